//! Checks on a whole policy: its own tests, and rules that can never win.

use std::collections::HashMap;

use super::{Action, Decision, Globs, HostPattern, Layer, NewRule, Outcome, Policy, Rule, Tested};
use crate::{
    net::PortSet,
    yaml::{Problem, Problems, Severity},
};

/// Returns how many tests failed.
pub fn check(policy: &Policy, problems: &mut Problems) -> usize {
    let mut failed = 0;
    for test in &policy.tests {
        let (subject, outcome, decider) = match &test.subject {
            Tested::Connection(probe) => {
                let Decision { outcome, reason, .. } = policy.network.probe(probe, false);
                // What audit mode lets through is still not allowed.
                let outcome = if outcome == Outcome::Audit { policy.network.default.into() } else { outcome };
                (probe.to_string(), outcome, reason.to_string())
            }
            Tested::Command(command) => {
                let verdict = policy.command_verdict(command);
                (format!("`{command}`"), verdict.decision, verdict.decider())
            }
        };
        if outcome != test.action.into() {
            failed += 1;
            let message =
                format!("test failed: expected {} for {subject}, but {decider} decides", test.action);
            problems.push(Problem::new(
                Severity::Error,
                test.source.clone(),
                message,
                "change the rule, or the test",
            ));
        }
    }
    let mut stronger: HashMap<&HostPattern, Vec<&Rule>> = HashMap::new();
    for rule in policy.network.rules.iter().filter(|rule| rule.action != Action::Allow) {
        stronger.entry(&rule.host).or_default().push(rule);
    }
    for rule in
        policy.network.rules.iter().filter(|rule| rule.action != Action::Deny && rule.layer != Layer::Preset)
    {
        if let Some(rival) = stronger.get(&rule.host).and_then(|rivals| beaten_by(rivals, rule)) {
            let message = format!("this rule can never win: {} at {} covers it", rival.label(), rival.source);
            problems.push(Problem::new(
                Severity::Warning,
                rule.source.clone(),
                message,
                "remove or narrow one of the two",
            ));
        }
    }
    failed
}

/// One of the stronger rules on the same host that between them cover all of this one's ports.
fn beaten_by<'a>(rivals: &[&'a Rule], rule: &Rule) -> Option<&'a Rule> {
    // Only so many, since the search takes quadratic time.
    let mut rivals = rivals[..rivals.len().min(64)].to_vec();

    rivals.retain(|rival| {
        rival.strength() < rule.strength()
            && (rival.layer, rule.layer) != (Layer::Preset, Layer::User)
            && rival.ports.overlaps(&rule.ports)
            && covers(rival, &rule.terms())
    });
    let taken: PortSet = rivals.iter().flat_map(|rival| rival.ports.ranges().to_vec()).collect();
    rivals.first().filter(|_| taken.covers(&rule.ports)).copied()
}

/// Whether `rival` surely matches every program and request that these conditions do.
pub(super) fn covers(rival: &Rule, NewRule { process, methods, paths, calls, .. }: &NewRule) -> bool {
    let theirs = rival.call_patterns();
    let has_calls = theirs.entries().into_iter().zip(calls.entries()).all(|((_, theirs), (_, ours))| {
        theirs.is_empty() || (!ours.is_empty() && ours.iter().all(|pattern| theirs.contains(pattern)))
    });
    let globs = |theirs: &Option<Box<Globs>>, ours: &[String]| {
        theirs.as_ref().is_none_or(|theirs| {
            let literal = |text: &str| !text.contains(['*', '?', '[', '{']);
            let covered = |text: &String| {
                theirs.written.contains(text) || (literal(text) && theirs.matches(text) == Some(true))
            };
            !ours.is_empty() && ours.iter().all(covered)
        })
    };
    (rival.methods.is_empty()
        || (!methods.is_empty() && methods.iter().all(|method| rival.methods.contains(method))))
        && globs(&rival.process, process)
        && globs(&rival.paths, paths)
        && has_calls
}
