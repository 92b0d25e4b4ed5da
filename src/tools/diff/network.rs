//! The connections that one policy lets through and another does not.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::samples;
use crate::{
    net::{PortSet, Target},
    policy::{Action, NewRule, Outcome, Policy, Probe, Rule, program_path},
};

/// One of each of a rule's programs, methods and paths, as it writes them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Conditions<'r>([Option<&'r str>; 3]);

/// What `b` lets through that `a` does not. Only a changed rule can make a difference, so each is tried.
pub fn network(a: &Policy, b: &Policy) -> BTreeSet<String> {
    let meaning = |rule: &Rule| NewRule { comment: None, ..rule.into() };
    let [of_a, of_b] =
        [a, b].map(|policy| policy.network.rules.iter().map(|rule| meaning(rule)).collect::<HashSet<_>>());
    let mut found: BTreeSet<_> =
        of_a.symmetric_difference(&of_b).flat_map(|rule| widened(rule, a, b)).collect();
    let fallback = |policy: &Policy| {
        if policy.network.audit {
            Outcome::Audit.max(policy.network.default.into())
        } else {
            policy.network.default.into()
        }
    };
    if fallback(b) > fallback(a) {
        found.insert(format!(
            "every public host that no rule names ({})",
            fallback(b).to_string().to_lowercase()
        ));
    }
    found
}

fn widened(rule: &NewRule, a: &Policy, b: &Policy) -> Vec<String> {
    let own = Conditions::of(&rule.process, &rule.methods, &rule.paths);
    let mut gains: BTreeMap<String, Vec<_>> = BTreeMap::new();
    for host in samples::hosts(&rule.host, [a, b]) {
        let rivals: Vec<_> = [a, b].iter().flat_map(|policy| policy.network.rules_for(&host)).collect();
        // A deny or an ask may have held back rules that only some programs or requests match.
        let held_back: BTreeSet<_> = rivals
            .iter()
            .filter(|other| other.action > rule.action && rule.action != Action::Allow)
            .flat_map(|other| Conditions::of_rule(other))
            .flat_map(|theirs| own.iter().flat_map(move |ours| [ours.or(theirs), theirs.or(*ours)]))
            .collect();
        // Between two of these ports, no outcome changes.
        let ranges = rivals.iter().flat_map(|other| other.ports.ranges());
        let edges: BTreeSet<u32> =
            ranges.flat_map(|range| [u32::from(*range.start()), u32::from(*range.end()) + 1]).collect();
        let stretches = edges.iter().zip(edges.iter().skip(1));
        for (first, next) in stretches.filter(|(first, _)| rule.ports.contains(**first as u16)) {
            let target = Target { host: host.clone(), port: *first as u16 };
            let gain = |conditions: &Conditions| conditions.gain(&target, a, b);
            let mut found: Vec<_> = own.iter().filter_map(gain).collect();
            if found.len() < own.len() {
                found.extend(held_back.iter().filter_map(gain));
            }
            for words in found {
                gains.entry(words).or_default().push(target.port..=(*next - 1) as u16);
            }
        }
    }
    gains
        .into_iter()
        .map(|(words, ports)| format!("{}:{}{words}", rule.host, PortSet::from_iter(ports)))
        .collect()
}

impl<'r> Conditions<'r> {
    fn of(processes: &'r [String], methods: &'r [String], paths: &'r [String]) -> Vec<Self> {
        let each = |items: &'r [String]| {
            items.iter().map(|item| Some(item.as_str())).chain(items.is_empty().then_some(None))
        };
        each(processes)
            .flat_map(|process| each(methods).map(move |method| (process, method)))
            .flat_map(|(process, method)| each(paths).map(move |path| Self([process, method, path])))
            .collect()
    }

    fn of_rule(rule: &'r Rule) -> Vec<Self> {
        let [processes, paths] =
            [&rule.process, &rule.paths].map(|globs| globs.as_ref().map_or(&[][..], |globs| &globs.written));
        Self::of(processes, &rule.methods, paths)
    }

    fn or(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index].or(other.0[index])))
    }

    /// In words, if `b` gives such a connection more than `a` does.
    fn gain(&self, target: &Target, a: &Policy, b: &Policy) -> Option<String> {
        let [process, method, path] = self.0;
        let programs = process.and_then(|pattern| program_path(pattern).ok());
        let programs =
            programs.map_or(vec![None], |pattern| samples::of(&pattern).into_iter().map(Some).collect());
        // With no filter, try a request that no filter lists.
        let paths = samples::of(path.unwrap_or("/*"));
        let mut probes = programs.iter().flat_map(|process| {
            paths.iter().map(|path| Probe {
                target: target.clone(),
                process: process.clone(),
                method: Some(method.unwrap_or("OTHER").into()),
                path: Some(path.clone()),
            })
        });
        let notes = probes.find_map(|probe| {
            let [before, after] = [a, b].map(|policy| policy.network.probe(&probe, false));
            let (open, better) = (after.outcome != Outcome::Deny, after.outcome > before.outcome);
            let notes = [
                (better && after.outcome != Outcome::Allow).then(|| after.outcome.to_string().to_lowercase()),
                (open && after.private && !before.private && !target.host.is_loopback())
                    .then(|| "at internal addresses".into()),
                (open && after.any_protocol && !before.any_protocol).then(|| "any protocol".into()),
            ];
            (better || notes.iter().any(Option::is_some)).then_some(notes)
        })?;
        let conditions =
            [process.map(|process| format!("from {process}")), method.map(Into::into), path.map(Into::into)];
        Some(conditions.into_iter().chain(notes).flatten().map(|word| format!(", {word}")).collect())
    }
}
