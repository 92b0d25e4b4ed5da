//! The answer to "would this be allowed?", and the way to make it so.

use serde::Serialize;

use super::{Action, Builtin, Outcome, Policy, Probe, Reason};
use crate::{
    net::{Host, Target},
    os::text::shell_word,
};

#[derive(Debug, Serialize)]
pub struct Verdict {
    pub target: Target,
    pub sandbox: String,
    pub decision: Outcome,
    pub allowed: bool,
    pub rule: String,
    pub source: String,
    pub hint: String,
    pub inspected: bool,
}

impl Policy {
    /// Looks no name up, so it says nothing of where a name leads.
    pub fn verdict(&self, probe: &Probe) -> Verdict {
        let decision = self.network.probe(probe, false);
        Verdict {
            target: probe.target.clone(),
            sandbox: self.name.to_string(),
            decision: decision.outcome,
            allowed: decision.outcome.passes(),
            rule: decision.reason.label(),
            source: decision.reason.source().map(ToString::to_string).unwrap_or_default(),
            hint: if decision.outcome == Outcome::Allow {
                String::new()
            } else {
                self.hint(Some(&probe.target), &decision.reason)
            },
            inspected: decision.inspect,
        }
    }

    /// The command that would allow a target, or else the reason why none would.
    pub fn hint(&self, target: Option<&Target>, reason: &Reason) -> String {
        let command = |target: &Target, flag: &str| {
            format!("openshell policy allow {}{flag}{}", shell_word(&target.to_string()), self.flags)
        };
        match (target, reason) {
            (Some(target), Reason::Rule(rule)) if rule.action == Action::Deny => {
                let narrower = rule.host.exact().is_none() && rule.host.matches(&target.host);
                if narrower {
                    command(target, "")
                } else {
                    format!("remove or narrow the deny rule at {}", rule.source)
                }
            }
            (Some(target), Reason::Builtin(Builtin::INTERNAL)) => command(
                target,
                if matches!(&target.host, Host::Name(name) if !name.is_localhost()) {
                    " --private"
                } else {
                    ""
                },
            ),
            (Some(target), Reason::Builtin(Builtin::PROTOCOL)) => command(target, " --tcp"),
            (
                Some(target),
                Reason::Rule(_)
                | Reason::Default(..)
                | Reason::Builtin(Builtin::UNANSWERED | Builtin::DECLINED),
            ) => command(target, ""),
            (_, Reason::Builtin(builtin)) => builtin.explanation.into(),
            (None, _) => String::new(),
        }
    }
}
