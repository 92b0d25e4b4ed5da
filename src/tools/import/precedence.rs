//! Elsewhere a denial always wins; here the most specific host does. These passes make up the difference.

use std::collections::HashSet;

use super::{Effect, draft::Rule, input::Input};
use crate::{
    net::PortSet,
    policy::{Action, HostPattern},
};

/// Repeats each denial on every more specific host that is allowed under it.
pub fn let_denials_win(input: &mut Input, rules: &mut Vec<Rule>) {
    let denials: Vec<_> = rules.iter().filter(|rule| rule.action == Action::Deny).cloned().collect();
    let (mut repeats, mut seen) = (Vec::new(), HashSet::new());
    rules.retain(|allow| {
        let beaten = |deny: &&Rule| deny.host.rank() < allow.host.rank() && overlap(deny, allow);
        for deny in denials.iter().filter(|_| allow.action == Action::Allow).filter(beaten) {
            let total = deny.process.is_empty() && deny.methods.is_empty() && deny.paths.is_empty();
            if total && covers(&deny.ports, &allow.ports) {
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
    let any_depth: Vec<_> =
        allowed().filter(|rule| !rule.one_label && rule.host.to_string().starts_with("*.")).collect();
    let (mut fences, mut seen) = (Vec::new(), HashSet::new());
    for rule in allowed().filter(|rule| rule.one_label) {
        let deeper = HostPattern::Wildcard(format!("*.{}", rule.host).into());
        let comment = Some(format!("{} is for one label only", rule.host));
        let fence = Rule { comment, ..Rule::new(Action::Deny, deeper, rule.ports.clone(), 0) };
        let differs = format!("{} matches one label there, and subdomains at any depth here", rule.host);
        if any_depth.iter().any(|other| other.host.rank() <= fence.host.rank() && overlap(other, &fence)) {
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

/// Whether some host and port may match both. In doubt, yes.
pub fn overlap(one: &Rule, other: &Rule) -> bool {
    let meets = |port: u16, rule: &Rule| rule.ports.contains(port);
    let starts_in = |a: &Rule, b: &Rule| a.ports.ranges().iter().any(|range| meets(*range.start(), b));
    (starts_in(one, other) || starts_in(other, one)) && hosts_overlap(&one.host, &other.host)
}

pub fn covers(outer: &PortSet, inner: &PortSet) -> bool {
    outer.ranges().iter().chain(inner.ranges()).cloned().collect::<PortSet>() == *outer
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
