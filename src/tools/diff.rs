//! What access one policy gives that another does not, and which past connections that would change.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Serialize;

use crate::{
    audit::Event,
    net::{Host, PortSet, Target},
    policy::{Access, Action, HostPattern, NewRule, Outcome, Policy, PolicySet, Probe, Rule, program_path},
};

#[derive(Debug, Default, Serialize)]
pub struct Diff {
    pub gained: Vec<Difference>,
    pub lost: Vec<Difference>,
    pub replayed: Vec<Replayed>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Difference {
    pub sandbox: String,
    pub section: &'static str,
    pub what: String,
}

#[derive(Debug, Serialize)]
pub struct Replayed {
    pub sandbox: String,
    pub target: Target,
    pub before: Outcome,
    pub after: Outcome,
    pub triggers: BTreeSet<String>,
    pub count: u64,
}

pub fn between(old: &PolicySet, new: &PolicySet, events: &[Event]) -> Diff {
    let (mut diff, nothing) = (Diff::default(), Policy::default());
    for name in old.sandboxes.keys().chain(new.sandboxes.keys()).collect::<BTreeSet<_>>() {
        let [old, new] = [old, new].map(|set| set.sandboxes.get(name).map_or(&nothing, |policy| &**policy));
        for (list, a, b) in [(&mut diff.gained, old, new), (&mut diff.lost, new, old)] {
            let found = network(a, b).into_iter().map(|what| ("network", what)).chain(others(a, b));
            list.extend(found.map(|(section, what)| Difference { sandbox: name.to_string(), section, what }));
        }
        diff.replayed.extend(replay(
            old,
            new,
            events.iter().filter(|event| *event.sandbox == **name && event.is_by_policy()),
        ));
    }
    diff.replayed.sort_by_key(|replayed| std::cmp::Reverse(replayed.count));
    diff
}

/// What `b` lets through that `a` does not. Only a changed rule can make a difference, so each is tried.
fn network(a: &Policy, b: &Policy) -> BTreeSet<String> {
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
    let sample = |pattern: &String| pattern.replace("**", "*").replace(['*', '?'], "x");
    let host = match &rule.host {
        HostPattern::Net(net) => Ok(Host::from(net.addr())),
        pattern => sample(&pattern.to_string()).parse(),
    };
    let Ok(host) = host else { return Vec::new() };
    // Between two of these ports, no outcome changes.
    let edges = [a, b]
        .into_iter()
        .flat_map(|policy| policy.network.rules_for(&host))
        .flat_map(|other| other.ports.ranges());
    let edges: BTreeSet<u32> =
        edges.flat_map(|range| [u32::from(*range.start()), u32::from(*range.end()) + 1]).collect();
    let each = |items: &[String]| {
        items.iter().cloned().map(Some).chain(items.is_empty().then_some(None)).collect::<Vec<_>>()
    };
    let mut gains: BTreeMap<String, Vec<_>> = BTreeMap::new();
    for process in each(&rule.process) {
        for (method, path) in each(&rule.methods)
            .into_iter()
            .flat_map(|method| each(&rule.paths).into_iter().map(move |path| (method.clone(), path)))
        {
            for (first, next) in edges
                .iter()
                .zip(edges.iter().skip(1))
                .filter(|(first, _)| rule.ports.contains(**first as u16))
            {
                // A rule with no filter is tried on a request that no filter is likely to list.
                let probe = Probe {
                    target: Target { host: host.clone(), port: *first as u16 },
                    process: process
                        .as_ref()
                        .and_then(|pattern| program_path(pattern).ok())
                        .as_ref()
                        .map(sample),
                    method: method.clone().or(Some("OTHER".into())),
                    path: path.as_ref().map(sample).or(Some("/other".into())),
                };
                let [before, after] = [a, b].map(|policy| policy.network.probe(&probe, false));
                let open = after.outcome != Outcome::Deny;
                let notes = [
                    (after.outcome > before.outcome && after.outcome != Outcome::Allow)
                        .then(|| after.outcome.to_string().to_lowercase()),
                    (open && after.private && !before.private && !host.is_loopback())
                        .then(|| "at internal addresses".into()),
                    (open && after.any_protocol && !before.any_protocol).then(|| "any protocol".into()),
                ];
                if after.outcome > before.outcome || notes.iter().any(Option::is_some) {
                    let conditions = [
                        process.clone().map(|process| format!("from {process}")),
                        method.clone(),
                        path.clone(),
                    ];
                    let words: String = conditions
                        .into_iter()
                        .chain(notes)
                        .flatten()
                        .map(|word| format!(", {word}"))
                        .collect();
                    gains.entry(words).or_default().push(*first as u16..=(*next - 1) as u16);
                }
            }
        }
    }
    gains
        .into_iter()
        .map(|(words, ports)| format!("{}:{}{words}", rule.host, PortSet::from_iter(ports)))
        .collect()
}

/// The same, for the sections that are fixed when a run starts.
fn others(a: &Policy, b: &Policy) -> Vec<(&'static str, String)> {
    let mut found = BTreeSet::new();
    let access = |policy: &Policy, path: &str| {
        let rules = || policy.filesystem.rules.iter();
        let longest = std::path::Path::new(path).ancestors().find_map(|above| {
            rules()
                .filter(|rule| above == std::path::Path::new(&rule.path))
                .map(|rule| rule.access)
                .reduce(Access::with)
        });
        longest.unwrap_or(if policy.filesystem.show_host { Access::Read } else { Access::Deny })
    };
    for path in [a, b]
        .into_iter()
        .flat_map(|policy| &policy.filesystem.rules)
        .map(|rule| rule.path.as_str())
        .chain(["/"])
    {
        let (before, after) = (access(a, path), access(b, path));
        let rights = [
            (after.reads() && !before.reads()).then_some("read"),
            (after.writes() && !before.writes()).then_some("write"),
        ];
        found.extend(rights.into_iter().flatten().map(|right| ("filesystem", format!("{right} {path}"))));
    }
    found.extend(
        (a.filesystem.ephemeral_home && !b.filesystem.ephemeral_home)
            .then(|| ("filesystem", "a home that is kept".into())),
    );
    for pattern in
        [a, b].into_iter().flat_map(|policy| &policy.env.rules).map(|rule| rule.pattern.to_string())
    {
        // A deny that goes frees whatever the allows match, which no one sample could show.
        let denies = |policy: &Policy| {
            policy
                .env
                .rules
                .iter()
                .any(|rule| rule.action == Action::Deny && rule.pattern.to_string() == pattern)
        };
        let sample = pattern.replace('*', "X");
        if b.env.passes(&sample) && !a.env.passes(&sample) {
            found.insert(("env", pattern));
        } else if denies(a) && !denies(b) && !b.file.is_empty() {
            found.insert(("env", format!("{pattern}, where an allow matches")));
        }
    }
    let new_in = |old: &[crate::policy::Listed], new: &[crate::policy::Listed]| {
        new.iter()
            .filter(|item| old.iter().all(|other| other.name != item.name))
            .map(|item| item.name.clone())
            .collect::<Vec<_>>()
    };
    match (&a.commands, &b.commands) {
        (Some(old), Some(new)) => found.extend(new_in(old, new).into_iter().map(|name| ("commands", name))),
        (Some(_), None) if !b.file.is_empty() => _ = found.insert(("commands", "every command".into())),
        _ => {}
    }
    found.extend(
        new_in(&a.providers, &b.providers)
            .into_iter()
            .map(|name| ("providers", format!("the key of {name}"))),
    );
    let limits = |policy: &Policy| {
        let limits = policy.limits;
        [
            ("memory", limits.memory.map(|n| n as f64)),
            ("processes", limits.processes.map(f64::from)),
            ("cpu", limits.cpu),
            ("tmp", limits.tmp.map(|n| n as f64)),
        ]
    };
    let raised = limits(a)
        .into_iter()
        .zip(limits(b))
        .filter(|((_, old), (_, new))| new.unwrap_or(f64::MAX) > old.unwrap_or(f64::MAX));
    found.extend(
        raised.filter(|_| !b.file.is_empty()).map(|((name, _), _)| ("limits", format!("more {name}"))),
    );
    found.into_iter().collect()
}

fn replay<'a>(
    old: &Policy,
    new: &Policy,
    events: impl Iterator<Item = &'a Event>,
) -> impl Iterator<Item = Replayed> {
    let mut changed = BTreeMap::new();
    for (event, probe) in events.filter_map(|event| Some((event, event.probe()?))) {
        let [before, after] = [old, new].map(|policy| policy.network.probe(&probe, false).outcome);
        if before != after {
            let first = || Replayed {
                sandbox: event.sandbox.clone(),
                target: probe.target.clone(),
                before,
                after,
                triggers: BTreeSet::new(),
                count: 0,
            };
            let replayed = changed.entry((probe.target.clone(), before, after)).or_insert_with(first);
            replayed.triggers.insert(event.trigger.clone());
            replayed.count += event.count;
        }
    }
    changed.into_values()
}
