//! Elsewhere a denial always wins; here the most specific host does. These passes make up the difference.

use std::{
    collections::{BTreeMap, HashSet},
    net::IpAddr,
};

use super::{Effect, draft::Rule, input::Input};
use crate::policy::{Action, HostPattern};

/// Repeats each denial on every more specific host that is allowed under it.
pub fn let_denials_win(input: &mut Input, rules: &mut Vec<Rule>) {
    let denials: Vec<_> = rules.iter().filter(|rule| rule.action == Action::Deny).cloned().collect();
    let denials = ByHost::new(&denials);
    let (mut repeats, mut seen) = (Vec::new(), HashSet::new());
    rules.retain(|allow| {
        if allow.action != Action::Allow {
            return true;
        }
        let beaten = |deny: &&Rule| deny.host.rank() < allow.host.rank() && overlap(deny, allow);
        for deny in denials.near(&allow.host).filter(beaten) {
            let total = deny.process.is_empty()
                && deny.methods.is_empty()
                && deny.paths.is_empty()
                && deny.calls.is_empty();
            if total && deny.ports.covers(&allow.ports) {
                let message = format!("left out {}: the denial of {} overrides it", allow.host, deny.host);
                input.note(Effect::Changed, allow.line, message);
                return false;
            }
            let repeat = Rule { host: allow.host.clone(), ..deny.clone() };
            if seen.insert(repeat.clone()) {
                let message =
                    format!("the denial of {} is repeated for {}, to win there", deny.host, allow.host);
                input.note(Effect::Changed, deny.line, message);
                repeats.push(repeat);
            }
        }
        true
    });
    rules.extend(repeats);
}

/// Our `*.` matches at any depth. Where the original's takes one label, this denies the deeper names.
pub fn fence_wildcards(input: &mut Input, rules: &mut Vec<Rule>) {
    let allowed = || rules.iter().filter(|rule| rule.action == Action::Allow);
    let any_depth =
        ByHost::new(allowed().filter(|rule| !rule.one_label && rule.host.to_string().starts_with("*.")));
    let (mut fences, mut seen) = (Vec::new(), HashSet::new());
    for rule in allowed().filter(|rule| rule.one_label) {
        let deeper = HostPattern::Wildcard(format!("*.{}", rule.host).into());
        let comment = Some(format!("{} is for one label only", rule.host));
        let fence = Rule { comment, ..Rule::new(Action::Deny, deeper, rule.ports.clone(), 0) };
        let differs = format!("{} matches one label there, and subdomains at any depth here", rule.host);
        if any_depth
            .near(&fence.host)
            .any(|other| other.host.rank() <= fence.host.rank() && overlap(other, &fence))
        {
            input.note(Effect::Wider, rule.line, differs);
        } else {
            input.note(Effect::Changed, rule.line, format!("{differs}, so {} is denied", fence.host));
            if seen.insert(fence.clone()) {
                fences.push(fence);
            }
        }
    }
    rules.extend(fences);
}

/// Rules by the fixed part of their host, so that each is compared only with those that it could overlap.
struct ByHost<'r>(BTreeMap<String, Vec<&'r Rule>>);

impl<'r> ByHost<'r> {
    fn new(rules: impl IntoIterator<Item = &'r Rule>) -> Self {
        let mut map: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for rule in rules {
            map.entry(fixed_part(&rule.host)).or_default().push(rule);
        }
        Self(map)
    }

    fn near(&self, host: &HostPattern) -> impl Iterator<Item = &'r Rule> {
        let key = fixed_part(host);
        let above: Vec<_> = (0..key.len()).filter_map(|end| self.0.get(&key[..end])).collect();
        let beneath = self.0.range(key.clone()..).take_while(move |(other, _)| other.starts_with(&key));
        above.into_iter().chain(beneath.map(|(_, rules)| rules)).flatten().copied()
    }
}

/// Labels from the right, or a block's bits. Where two hosts overlap, one's starts with the other's.
fn fixed_part(host: &HostPattern) -> String {
    let HostPattern::Net(net) = host else {
        let text = host.to_string();
        return text
            .rsplit('.')
            .take_while(|label| !label.contains('*'))
            .flat_map(|label| [label, "."])
            .collect();
    };
    let bits = match net.addr() {
        IpAddr::V4(address) => format!("/{:032b}", address.to_bits()),
        IpAddr::V6(address) => format!(":{:0128b}", address.to_bits()),
    };
    bits[..=usize::from(net.prefix_len())].into()
}

/// Whether some host and port may match both. In doubt, yes.
pub fn overlap(one: &Rule, other: &Rule) -> bool {
    one.ports.overlaps(&other.ports) && hosts_overlap(&one.host, &other.host)
}

fn hosts_overlap(one: &HostPattern, other: &HostPattern) -> bool {
    use HostPattern::{Any, Name, Net, Wildcard};
    match (one, other) {
        (Any, _) | (_, Any) => true,
        (Name(a), Name(b)) => a == b,
        (Net(a), Net(b)) => a.contains(b) || b.contains(a),
        (Wildcard(a), Wildcard(b)) => {
            let depth = |pattern: &str| pattern.matches('.').count();
            let reaches = |a: &str, b: &str| depth(a) >= depth(b) || a.starts_with("*.");
            let mut labels = a.rsplit('.').zip(b.rsplit('.'));
            reaches(a, b)
                && reaches(b, a)
                && labels.all(|(a, b)| a == b || a.contains('*') || b.contains('*'))
        }
        (exact @ Name(_), pattern) | (pattern, exact) => {
            exact.exact().is_some_and(|host| pattern.matches(&host))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::PortSet;

    fn rule(host: &str) -> Rule {
        Rule::new(Action::Deny, host.parse().unwrap(), PortSet::all(), 0)
    }

    #[test]
    fn a_search_finds_every_overlap_and_passes_over_other_domains() {
        let hosts = "* a.example b.a.example *.a.example *.*.a.example x-*.a.example *.b.a.example a.*.example \
                     10.0.0.0/8 10.1.0.0/16 10.1.2.3 0.0.0.0/0 2001:db8::/32 2001:db8::1";
        let rules: Vec<_> = hosts.split(' ').map(rule).collect();
        let index = ByHost::new(&rules);
        for one in &rules {
            for other in rules.iter().filter(|other| overlap(one, other)) {
                assert!(index.near(&one.host).any(|found| found == other), "{} {}", one.host, other.host);
            }
        }
        let many: Vec<_> = (0..1000).map(|n| rule(&format!("*.d{n}.example"))).collect();
        assert_eq!(ByHost::new(&many).near(&rule("h.d1.example").host).count(), 1);
    }
}
