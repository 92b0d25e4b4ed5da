//! Hosts and paths that stand for a pattern, chosen so that no narrower rule decides in its place.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::LazyLock,
};

use ipnet::IpNet;

use crate::{
    net::Host,
    os::text::random_hex,
    policy::{HostPattern, Policy},
};

/// What fills a `*`. It is random, so that no rule can be written to hide a change behind it.
static FILLER: LazyLock<String> = LazyLock::new(|| format!("q{}z", random_hex(4)));
const MAX_SAMPLES: usize = 256;
const PUBLIC: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(198, 51, 100, 0)), IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0))];

pub fn hosts(pattern: &HostPattern, policies: [&Policy; 2]) -> Vec<Host> {
    let HostPattern::Net(block) = pattern else {
        let filled = |filler: &str| pattern.to_string().replace('*', filler).parse().ok();
        // A label may have no room for the filler.
        return filled(&FILLER).or_else(|| filled("q")).into_iter().collect();
    };
    let starts = PUBLIC.into_iter().filter(|address| block.contains(address)).chain([block.addr()]);
    starts.map(|start| unclaimed(block, start, policies).unwrap_or(start).into()).collect()
}

/// The first address of the block, from `address` on, that no narrower block holds.
fn unclaimed(block: &IpNet, mut address: IpAddr, policies: [&Policy; 2]) -> Option<IpAddr> {
    while block.contains(&address) {
        let rules = policies.into_iter().flat_map(|policy| policy.network.rules_for(&address.into()));
        let ends = rules.filter_map(|rule| match &rule.host {
            HostPattern::Net(net) if net != block && block.contains(net) && net.contains(&address) => {
                Some(net.broadcast())
            }
            _ => None,
        });
        address = match ends.max() {
            None => return Some(address),
            Some(IpAddr::V4(end)) => Ipv4Addr::from_bits(end.to_bits().checked_add(1)?).into(),
            Some(IpAddr::V6(end)) => Ipv6Addr::from_bits(end.to_bits().checked_add(1)?).into(),
        };
    }
    None
}

/// Texts that a shell pattern matches: one for each of its alternatives.
pub fn of(pattern: &str) -> Vec<String> {
    let Some(start) = pattern.find(['*', '?', '[', '{']) else { return vec![pattern.into()] };
    let (head, opener, rest) = (&pattern[..start], &pattern[start..=start], &pattern[start + 1..]);
    let (choices, rest) = match (opener, rest.split_once(if opener == "{" { '}' } else { ']' })) {
        ("{", Some((inner, rest))) => (inner.split(',').flat_map(of).collect(), rest),
        ("[", Some((inner, rest))) if inner.starts_with(['!', '^']) => (vec!["~".into()], rest),
        ("[", Some((inner, rest))) => (inner.chars().map(String::from).collect(), rest),
        ("*", _) if rest.starts_with('*') => {
            (vec![format!("{0}/{0}", *FILLER)], rest.trim_start_matches('*'))
        }
        ("*", _) => (vec![FILLER.clone()], rest),
        _ => (vec!["q".to_owned()], rest),
    };
    let tails = of(rest);
    let joined =
        choices.iter().flat_map(|choice| tails.iter().map(move |tail| format!("{head}{choice}{tail}")));
    joined.take(MAX_SAMPLES).collect()
}
