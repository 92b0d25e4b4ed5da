//! What access one policy gives that another does not, and which past connections that would change.

mod network;
mod relevant_rules;
mod samples;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    io,
    path::{Path, PathBuf},
};

use network::network;
use serde::Serialize;

use crate::{
    audit::{Event, Reader},
    net::Target,
    os::paths::{rebase, tidy},
    os::text::shell_line,
    policy::{Access, Action, CommandRules, HomeKind, Layer, Outcome, Policy, PolicySet, Rate},
};

/// The destinations that a replay lists. The newest are kept.
const MAX_REPLAYED: usize = 10_000;

/// By sandbox, destination, and the outcomes before and after.
type Changed = BTreeMap<(String, Target, Outcome, Outcome), Replayed>;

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
    /// That of the rule that makes the difference.
    pub layer: Layer,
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

/// For one sandbox, or for all.
pub fn between(old: &PolicySet, new: &PolicySet, sandbox: Option<&str>, log: &Reader) -> io::Result<Diff> {
    let (mut diff, nothing) = (Diff::default(), Policy::default());
    let names = old.sandboxes.keys().chain(new.sandboxes.keys()).map(|name| &**name);
    let pairs: BTreeMap<_, _> = names
        .filter(|name| sandbox.is_none_or(|only| only == *name))
        .map(|name| {
            (name, [old, new].map(|set| set.sandboxes.get(name).map_or(&nothing, |policy| &**policy)))
        })
        .collect();
    for (name, [old, new]) in &pairs {
        diff.gained.extend(gains(name, old, new));
        diff.lost.extend(gains(name, new, old));
    }
    let mut changed = Changed::new();
    log.folded(|event| {
        if let Some(pair) = pairs.get(&*event.sandbox) {
            replay(*pair, &event, &mut changed);
        }
    })?;
    diff.replayed = changed.into_values().collect();
    diff.replayed.sort_by_key(|replayed| std::cmp::Reverse(replayed.count));
    Ok(diff)
}

/// What `b` grants that `a` does not.
pub fn gains(sandbox: &str, a: &Policy, b: &Policy) -> Vec<Difference> {
    // What no rule of its own brings comes from a setting, of the last layer that could differ.
    let last =
        if a.project_file.is_some() || b.project_file.is_some() { Layer::Project } else { Layer::User };
    let hosts = network(a, b).into_iter().map(|(what, layer)| ("network", what, layer));
    let others = others(a, b).into_iter().map(|(section, what)| {
        let layer = layer_of(&what, a, b);
        (section, what, layer)
    });
    let difference = |(section, what, layer): (_, _, Option<Layer>)| Difference {
        sandbox: sandbox.into(),
        section,
        what,
        layer: layer.unwrap_or(last),
    };
    hosts.chain(others).map(difference).collect()
}

/// The layer of the rule on a path or a variable that only one of the policies has.
fn layer_of(what: &str, a: &Policy, b: &Policy) -> Option<Layer> {
    let subject = what.strip_prefix("read ").or(what.strip_prefix("write ")).unwrap_or(what);
    let [of_a, of_b] = [a, b].map(|policy| -> BTreeSet<_> {
        let paths = policy.filesystem.rules.iter().filter(|rule| rule.path == subject);
        let variables = policy.env.rules.iter().filter(|rule| rule.pattern.written == [subject]);
        let paths = paths.map(|rule| (rule.layer, rule.mode()));
        paths.chain(variables.map(|rule| (rule.layer, rule.action.to_string()))).collect()
    });
    of_b.difference(&of_a).chain(of_a.difference(&of_b)).next().map(|(layer, _)| *layer)
}

/// What `b` grants that `a` does not, in the sections that are fixed when a run starts.
fn others(a: &Policy, b: &Policy) -> Vec<(&'static str, String)> {
    let mut found = BTreeSet::new();
    let [of_a, of_b] = [a, b].map(|policy| {
        let mut by_path: HashMap<PathBuf, Access> = HashMap::new();
        for rule in &policy.filesystem.rules {
            by_path
                .entry(comparable(&rule.path))
                .and_modify(|access| *access = access.with(rule.access))
                .or_insert(rule.access);
        }
        move |path: &str| {
            let longest = comparable(path).ancestors().find_map(|above| by_path.get(above).copied());
            longest.unwrap_or(if policy.filesystem.show_host { Access::Read } else { Access::Deny })
        }
    });
    for path in [a, b]
        .into_iter()
        .flat_map(|policy| &policy.filesystem.rules)
        .map(|rule| rule.path.as_str())
        .chain(["/"])
    {
        let (before, after) = (of_a(path), of_b(path));
        let rights = [
            (after.reads() && !before.reads()).then_some("read"),
            (after.writes() && !before.writes()).then_some("write"),
        ];
        found.extend(rights.into_iter().flatten().map(|right| ("filesystem", format!("{right} {path}"))));
    }
    let (before, after) = (&a.filesystem, &b.filesystem);
    let home = match after.home {
        HomeKind::Persistent => "a home that all projects share",
        _ => "a home that is kept",
    };
    found.extend((after.home > before.home && !b.file.is_empty()).then(|| ("filesystem", home.into())));
    found.extend(
        (after.in_project && !before.in_project)
            .then(|| ("filesystem", "the whole project, from any subfolder".into())),
    );
    let parts = after.setup.iter().filter(|part| !before.setup.contains(part));
    found.extend(parts.map(|part| ("filesystem", format!("your set-up: {part}"))));
    let servers = b.ssh.iter().filter(|server| !a.ssh.contains(server));
    found.extend(servers.map(|server| ("ssh", format!("your ssh-agent, for {server}"))));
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
        if samples::of(&pattern).iter().any(|name| b.env.passes(name) && !a.env.passes(name)) {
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
        command_gains(&a.command_rules, &b.command_rules)
            .filter(|_| !b.file.is_empty())
            .map(|what| ("commands", what)),
    );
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

/// One spelling for a rule's path. A run may start anywhere, so `.` is a deep folder that no rule names.
fn comparable(path: &str) -> PathBuf {
    let in_home = std::env::home_dir().and_then(|home| rebase(path.as_ref(), "~".as_ref(), &home));
    tidy(&in_home.unwrap_or_else(|| Path::new(&"/*".repeat(16)).join(path)))
}

/// Notes the event if the old policy and the new one decide it differently.
fn replay(policies: [&Policy; 2], event: &Event, changed: &mut Changed) {
    let Some((attempt, _)) = event.policy_decision() else { return };
    let Some(probe) = attempt.probe() else { return };
    let [before, after] = policies.map(|policy| policy.network.probe(&probe, false).outcome);
    let key = (event.sandbox.clone(), probe.target, before, after);
    if before == after || (changed.len() >= MAX_REPLAYED && !changed.contains_key(&key)) {
        return;
    }
    let replayed = changed.entry(key).or_insert_with_key(|(sandbox, target, ..)| Replayed {
        sandbox: sandbox.clone(),
        target: target.clone(),
        before,
        after,
        triggers: BTreeSet::new(),
        count: 0,
    });
    if replayed.triggers.len() < super::MAX_TRIGGERS {
        replayed.triggers.insert(attempt.trigger.clone());
    }
    replayed.count += event.count;
}

/// It compares patterns by their text, so one that is only reworded shows as a gain and a loss.
fn command_gains(old: &CommandRules, new: &CommandRules) -> impl Iterator<Item = String> {
    let loosened = old.rules.iter().filter_map(|rule| {
        let same = new.rules.iter().filter(|other| other.pattern.to_string() == rule.pattern.to_string());
        match same.map(|other| other.action).min() {
            None => Some(rule.pattern.to_string()),
            Some(action) => (action > rule.action).then(|| format!("{}, after asking", rule.pattern)),
        }
    });
    let approved = new.approved.iter().filter(|words| !old.approved.contains(words));
    let is_kept =
        |rate: &&Rate| new.rates.iter().any(|other| other.count <= rate.count && other.period >= rate.period);
    let rates = old.rates.iter().filter(move |rate| !is_kept(rate)).map(|rate| format!("more than {rate}"));
    loosened.chain(approved.map(|words| format!("{}, without asking", shell_line(words)))).chain(rates)
}

#[cfg(test)]
mod tests;
