//! Counts the decisions that each rule made.
//!
//! An event names its rule by a label, which rules share, and by a line, which edits move. So it is traced
//! to its rule while that line still holds, and counted under what the rule says.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::{App, events::catch_up};
use crate::{
    audit::{Attempt, Event, HISTORY, Ruling},
    policy::{Basis, Network, NewRule, Policy, Reason, Rule},
};

/// By sandbox, then by a rule's `terms`.
#[derive(Default)]
pub struct Hits(Mutex<HashMap<String, HashMap<NewRule, u64>>>);

/// Follows the log for as long as the gateway runs.
pub async fn count(app: Arc<App>) {
    let audit = &app.runtime.audit;
    let mut newest = audit.newest.subscribe();
    let mut after = newest.borrow().saturating_sub(HISTORY as u64);
    while let Ok(latest) = newest.wait_for(|id| *id > after).await.map(|id| *id) {
        let (events, reached) = catch_up(audit, after).await.unwrap_or((Vec::new(), latest));
        let set = app.runtime.policies.in_force().set.clone();
        let runs = app.runtime.runs.workloads();
        for event in &events {
            let of_run = runs.iter().find(|run| run.info.id == event.run).map(|run| run.policy());
            let policy = of_run.or_else(|| set.sandboxes.get(event.sandbox.as_str()).cloned());
            policy.inspect(|policy| app.hits.add(policy, event));
        }
        after = reached;
    }
}

impl Hits {
    /// Each rule with its hits. Of two that say the same, the first has them.
    pub fn of<'a>(&self, sandbox: &str, rules: &'a [Arc<Rule>]) -> impl Iterator<Item = (u64, &'a Rule)> {
        let mut hits = self.0.lock().get(sandbox).cloned().unwrap_or_default();
        rules.iter().map(move |rule| (hits.remove(&rule.terms()).unwrap_or(0), &**rule))
    }

    fn add(&self, policy: &Policy, event: &Event) {
        if let Some((attempt, ruling)) = event.policy_decision()
            && let Some(rule) = decider(&policy.network, attempt, ruling)
        {
            let mut hits = self.0.lock();
            *hits.entry(event.sandbox.clone()).or_default().entry(rule.terms()).or_default() += event.count;
        }
    }
}

fn decider<'a>(network: &'a Network, attempt: &Attempt, ruling: &Ruling) -> Option<&'a Rule> {
    // A deny on a block of addresses also stops the names that lead there. Its label has the first address.
    let labelled = if let Basis::Rule(_, host) = ruling.basis() { host.split('/').next() } else { None };
    let hosts = [attempt.host.as_str()].into_iter().chain(labelled).filter_map(|host| host.parse().ok());
    let fitting = hosts.flat_map(|host| network.rules_for(&host)).filter(|rule| {
        rule.label() == ruling.rule && (attempt.port == 0 || rule.ports.contains(attempt.port))
    });
    // Where the line has moved, or holds several rules, the policy is asked again.
    let again = attempt.probe().map(|probe| network.probe(&probe, false).reason);
    let wins = |rule| matches!(&again, Some(Reason::Rule(winner)) if Arc::ptr_eq(winner, rule));
    fitting.min_by_key(|rule| (rule.source.to_string() != ruling.source, !wins(rule))).map(|rule| &**rule)
}
