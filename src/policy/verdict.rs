//! The answer to "would this be allowed?".

use serde::Serialize;

use super::{Invocation, Layer, Outcome, Policy, Probe, Reason, Rule, command_words::base_name};
use crate::net::Target;

#[derive(Debug, Serialize)]
pub struct Verdict {
    pub target: Target,
    /// The method and the path, if the question named either.
    pub request: Option<(String, String)>,
    pub sandbox: String,
    pub decision: Outcome,
    pub allowed: bool,
    pub rule: String,
    pub source: String,
    /// That of the rule, if a rule decided.
    pub layer: Option<Layer>,
    pub hint: String,
    pub inspected: bool,
}

#[derive(Debug, Serialize)]
pub struct CommandVerdict {
    pub command: String,
    pub decision: Outcome,
    pub allowed: bool,
    pub rule: String,
    pub source: String,
    pub layer: Option<Layer>,
}

impl CommandVerdict {
    /// The rule, and where it is written.
    pub fn decider(&self) -> String {
        if self.source.is_empty() { self.rule.clone() } else { format!("{} ({})", self.rule, self.source) }
    }
}

impl Policy {
    /// For a command that the run's own command starts. It goes by names alone.
    pub fn command_verdict(&self, command: &Invocation) -> CommandVerdict {
        let names = || command.words.iter().take(1).chain(&command.aliases);
        let is_listed = |listed: &super::Listed| names().any(|name| name == base_name(&listed.name));
        let rule = self.command_rules.decide(command);
        let (decision, label) = match rule {
            _ if self.commands.as_ref().is_some_and(|list| !list.iter().any(is_listed)) => {
                (Outcome::Deny, "commands.default=deny".into())
            }
            Some(rule) => (rule.action.into(), rule.label()),
            None => (Outcome::Allow, "commands.default=allow".into()),
        };
        let rule = rule.filter(|rule| rule.label() == label);
        CommandVerdict {
            command: command.to_string(),
            decision,
            allowed: decision.passes(),
            rule: label,
            source: rule.map(|rule| rule.source.to_string()).unwrap_or_default(),
            layer: rule.map(|rule| rule.layer),
        }
    }

    /// Looks no name up, so it says nothing of where a name leads.
    pub fn verdict(&self, probe: &Probe) -> Verdict {
        let decision = self.network.probe(probe, false);
        let request = probe.request();
        Verdict {
            request: request.clone(),
            target: probe.target.clone(),
            sandbox: self.name.to_string(),
            decision: decision.outcome,
            allowed: decision.outcome.passes(),
            rule: decision.reason.label(),
            source: decision.reason.source().map(ToString::to_string).unwrap_or_default(),
            layer: if let Reason::Rule(rule) = &decision.reason { Some(rule.layer) } else { None },
            hint: if decision.outcome == Outcome::Allow {
                String::new()
            } else {
                let request = request.as_ref().map(|(method, path)| (method.as_str(), path.as_str()));
                self.hint(Some(&probe.target), request, probe.first_call().as_ref(), &decision.reason)
            },
            inspected: decision.inspect,
        }
    }

    /// Whether a rule has the requests to a target read.
    pub fn reads_requests(&self, target: &Target) -> bool {
        self.network.inspects && self.rules_on(target).any(Rule::reads_requests)
    }
}
