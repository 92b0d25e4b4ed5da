//! The connections that one policy lets through and another does not.

use std::{
    array::from_fn,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use super::{relevant_rules::RelevantRules, samples};
use crate::{
    net::{PortSet, Target},
    policy::{
        Action, ByCall, HostPattern, Layer, Outcome, Policy, Probe, Reach, Rule, graphql_field, program_path,
    },
};

const PARTS: usize = 7;

/// One of each of a rule's programs, methods, paths, tools, GraphQL fields, repositories and refs, as it writes them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Conditions<'r>([Option<&'r str>; PARTS]);

/// A rule that matches the host that is being tried.
struct Rival<'p> {
    rule: &'p Arc<Rule>,
    /// 0 or 1: the policy that has it.
    side: usize,
    /// The other policy lacks this rule, and its host pattern is the one being tested.
    tried: bool,
}

/// What `b` lets through that `a` does not. Only a changed rule can make a difference, so each is tried.
pub fn network(a: &Policy, b: &Policy) -> BTreeMap<String, Option<Layer>> {
    let key = |rule: &Rule| (rule.terms(), rule.layer);
    let [of_a, of_b] =
        [a, b].map(|policy| policy.network.rules.iter().map(|rule| key(rule)).collect::<HashSet<_>>());
    let changed: HashSet<_> = of_a.symmetric_difference(&of_b).collect();
    let mut found = BTreeMap::new();
    for (pattern, layer) in changed.iter().map(|(rule, layer)| (&rule.host, *layer)).collect::<HashSet<_>>() {
        let tried =
            |rule: &Rule| rule.host == *pattern && rule.layer == layer && changed.contains(&key(rule));
        for what in widened(pattern, [a, b], tried) {
            let known = found.entry(what).or_default();
            *known = Some(layer).max(*known);
        }
    }
    found.extend(lifted_guards(a, b));
    let fallback = |policy: &Policy| {
        if policy.network.audit {
            Outcome::Audit.max(policy.network.default.into())
        } else {
            policy.network.default.into()
        }
    };
    if fallback(b) > fallback(a) {
        found.insert(
            format!("every public host that no rule names ({})", fallback(b).to_string().to_lowercase()),
            None,
        );
    }
    found
}

/// Where `b` takes the credentials of others, and `a` does not. A lost guard on writes shows in the outcomes.
fn lifted_guards<'p>(a: &'p Policy, b: &'p Policy) -> impl Iterator<Item = (String, Option<Layer>)> {
    let guards =
        |policy: &'p Policy| policy.network.guarded.iter().filter(|guarded| guarded.guards.credentials);
    let lost = guards(a).filter(move |old| {
        let is_open = b.network.rules.iter().any(|rule| rule.host == old.host && rule.action != Action::Deny);
        is_open && !guards(b).any(|new| new.host == old.host && new.ports.covers(&old.ports))
    });
    let lifts =
        |policy: &'p Policy| policy.network.rules.iter().filter(|rule| rule.credentials == Some(Reach::Any));
    let lifting = lifts(b)
        .filter(move |new| guards(a).next().is_some() && !lifts(a).any(|old| old.terms() == new.terms()));
    let lifting = lifting
        .map(|rule| (format!("{}:{}, {}", rule.host, rule.ports, rule.conditions()), Some(rule.layer)));
    lost.map(|old| (format!("{}:{}, any credentials", old.host, old.ports), None)).chain(lifting)
}

/// What the changed rules for one pattern gain, with a line for each rule's ports.
fn widened(pattern: &HostPattern, policies: [&Policy; 2], tried: impl Fn(&Rule) -> bool) -> Vec<String> {
    let mut gains: HashMap<_, Vec<_>> = HashMap::new();
    for host in samples::hosts(pattern, policies) {
        let rules = (0..2).flat_map(|side| {
            policies[side].network.rules_for(&host).into_iter().map(move |rule| (rule, side))
        });
        let rivals: Vec<_> = rules.map(|(rule, side)| Rival { rule, side, tried: tried(rule) }).collect();

        // At each of these ports, some rules start or stop matching. Between two, no outcome changes.
        let mut edges: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
        for (index, rival) in rivals.iter().enumerate() {
            for range in rival.rule.ports.ranges() {
                edges.entry(u32::from(*range.start())).or_default().push(index);
                edges.entry(u32::from(*range.end()) + 1).or_default().push(index);
            }
        }
        let mut matching = BTreeMap::new();
        for ((first, turning), next) in edges.iter().zip(edges.keys().skip(1)) {
            for index in turning {
                if matching.remove(index).is_none() {
                    matching.insert(index, &rivals[*index]);
                }
            }
            let target = Target { host: host.clone(), port: *first as u16 };
            for gain in gains_at(&target, policies, &matching.values().copied().collect::<Vec<_>>()) {
                gains.entry(gain).or_default().push(target.port..=(*next - 1) as u16);
            }
        }
    }
    gains
        .into_iter()
        .map(|((_, words), ports)| format!("{pattern}:{}{words}", PortSet::from_iter(ports)))
        .collect()
}

/// Each gain in words, with the ports of the rule that brings it. `rivals` are the rules on the target.
fn gains_at<'p>(
    target: &Target,
    policies: [&'p Policy; 2],
    rivals: &[&Rival<'p>],
) -> Vec<(&'p PortSet, String)> {
    let mut tried: HashMap<_, BTreeSet<_>> = HashMap::new();
    for rule in rivals.iter().filter(|rival| rival.tried).map(|rival| rival.rule) {
        tried.entry((&rule.ports, rule.action)).or_default().extend(Conditions::of(rule));
    }
    if tried.is_empty() {
        return Vec::new();
    }
    let rule_sets = [0, 1].map(|side| {
        let rules = rivals.iter().filter(|rival| rival.side == side).map(|rival| rival.rule);
        RelevantRules::new(&policies[side].network, rules)
    });
    let mut gains = Vec::new();
    for ((ports, action), own) in tried {
        let gain = |conditions: &Conditions| conditions.gain(target, &rule_sets);
        let mut found: Vec<_> = own.iter().filter_map(gain).collect();
        // It may differ only for the programs or requests that a rule of another action names.
        if found.len() < own.len() {
            let others = rivals.iter().filter(|rival| rival.rule.action != action);
            let theirs = others.flat_map(|rival| Conditions::of(rival.rule)).collect();
            found.extend(
                Conditions::fill(&own, &theirs).union(&Conditions::fill(&theirs, &own)).filter_map(gain),
            );
        }
        gains.extend(found.into_iter().map(|words| (ports, words)));
    }
    gains
}

impl<'r> Conditions<'r> {
    fn of(rule: &'r Rule) -> impl Iterator<Item = Self> {
        let calls = rule.calls.iter().flat_map(|calls| calls.entries()).map(|(_, globs)| &globs.written[..]);
        let lists = [rule.programs(), &rule.methods, rule.path_patterns()].into_iter().chain(calls);
        let mut all = vec![Self([None; PARTS])];
        for (part, items) in lists.enumerate().filter(|(_, items)| !items.is_empty()) {
            let with = |Self(mut own): Self, item: &'r String| {
                own[part] = Some(item);
                Self(own)
            };
            all = all.into_iter().flat_map(|own| items.iter().map(move |item| with(own, item))).collect();
        }
        all.into_iter()
    }

    /// Each of `all`, with its unset parts filled in from each of `others` in turn.
    fn fill(all: &BTreeSet<Self>, others: &BTreeSet<Self>) -> BTreeSet<Self> {
        let (mut filled, mut fillings) = (BTreeSet::new(), HashMap::<_, BTreeSet<_>>::new());
        for Self(own) in all {
            let open = own.map(|part| part.is_none());
            let filling =
                |Self(other): &Self| -> [_; PARTS] { from_fn(|part| other[part].filter(|_| open[part])) };
            let fillings = fillings.entry(open).or_insert_with(|| others.iter().map(filling).collect());
            filled.extend(fillings.iter().map(|other| Self(from_fn(|part| own[part].or(other[part])))));
        }
        filled
    }

    /// In words, if the second policy gives such a connection more than the first.
    fn gain(&self, target: &Target, rule_sets: &[RelevantRules; 2]) -> Option<String> {
        let [process, method, path, tools, graphql, repos, refs] = self.0;
        let written = ByCall { tools, graphql, repos, refs };
        let sample =
            |pattern: &Option<&str>| pattern.and_then(|pattern| samples::of(pattern).into_iter().next());
        let mut call = written.map(sample);
        call.graphql = call.graphql.and_then(|field| sample(&Some(&graphql_field(&field).ok()?)));
        call.repos = call.repos.map(|name| name.to_ascii_lowercase());
        // A rule that names a repository lets a run push there.
        if call.repos.is_some() && call.graphql.is_none() {
            call.refs = call.refs.or(sample(&Some("*")));
        }
        let has_call = call != ByCall::default();
        let programs = process.and_then(|pattern| program_path(pattern).ok());
        let programs =
            programs.map_or(vec![None], |pattern| samples::of(&pattern).into_iter().map(Some).collect());
        // With no filter, try a request that no filter lists.
        let paths = samples::of(path.unwrap_or("/*"));
        let mut probes = programs.iter().flat_map(|process| {
            paths.iter().map(|sampled| Probe {
                process: process.clone(),
                method: Some(method.unwrap_or(if has_call { "POST" } else { "OTHER" }).into()),
                path: Some(sampled.clone()),
                call: call.clone(),
                ..Probe::new(target.clone())
            })
        });
        let notes = probes.find_map(|probe| {
            let [before, after] = rule_sets.each_ref().map(|rules| rules.probe(&probe));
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
        let calls = written.map(|pattern| Vec::from_iter(pattern.map(String::from)));
        let calls = calls.flags().map(|(flag, pattern)| Some(format!("{flag} {pattern}")));
        Some(
            conditions
                .into_iter()
                .chain(calls)
                .chain(notes)
                .flatten()
                .map(|word| format!(", {word}"))
                .collect(),
        )
    }
}
