//! The answer to "would this be allowed?", and the way to make it so.

use serde::Serialize;

use super::{
    Action, Builtin, CallPatterns, Invocation, Layer, Outcome, Policy, Probe, Reason, RequestPath, Rule,
    command_words::base_name,
};
use crate::{
    calls::Call,
    net::{Host, Target},
    os::text::{is_unsafe, shell_word},
};

/// The log keeps no more of a path, so a longer one could not be allowed from an event.
pub const LOGGED_PATH: usize = 512;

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
                let calls = request.map(|(method, path)| probe.calls(method, &RequestPath::new(path)));
                self.hint(Some(&probe.target), request, calls.iter().flatten().next(), &decision.reason)
            },
            inspected: decision.inspect,
        }
    }

    /// Whether a rule has the requests to a target read.
    pub fn reads_requests(&self, target: &Target) -> bool {
        self.network.inspects && self.rules_on(target).any(Rule::reads_requests)
    }

    /// The command that would allow a target, or else the reason why none would. Where rules have methods or
    /// paths, it allows the one request.
    pub fn hint(
        &self,
        target: Option<&Target>,
        request: Option<(&str, &str)>,
        call: Option<&Call>,
        reason: &Reason,
    ) -> String {
        if let Some(hint) =
            target.zip(call).and_then(|(target, call)| self.call_hint(target, request?, call, reason))
        {
            return hint;
        }
        let filtered = |target: &Target| self.rules_on(target).any(Rule::filters_requests);
        let allow = |target: &Target| match request.filter(|_| filtered(target)) {
            Some((method, path)) => self.request_hint(target, method, path),
            None => self.command(target, ""),
        };
        let command = |target, flags| self.command(target, flags);
        match (target, reason) {
            (Some(target), Reason::Rule(rule)) if rule.layer == Layer::Preset => allow(target),
            (_, Reason::Rule(rule)) if rule.layer == Layer::Project => {
                format!("remove or narrow the {} rule at {}", rule.action, rule.source)
            }
            (Some(target), Reason::Rule(rule)) if rule.action == Action::Deny => {
                let narrower = rule.host.exact().is_none() && rule.host.matches(&target.host);
                if narrower {
                    allow(target)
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
            ) => allow(target),
            (_, Reason::Builtin(builtin)) => builtin.explanation.into(),
            (None, _) => String::new(),
        }
    }

    /// Where what stands in the way is a guard on writes, or the lack of a rule for this very call.
    fn call_hint(
        &self,
        target: &Target,
        (method, path): (&str, &str),
        call: &Call,
        reason: &Reason,
    ) -> Option<String> {
        let mut patterns = CallPatterns::default();
        patterns.add_literal(call);
        match reason {
            Reason::Builtin(Builtin::OTHER_REPOSITORY) => {
                patterns = CallPatterns { repos: vec![call.repository.clone()?], ..CallPatterns::default() }
            }
            // A question of a guard's or of a rule's. Which rule would end it is for its answer to say.
            Reason::Builtin(
                Builtin::UNANSWERED | Builtin::DECLINED | Builtin::DELETION | Builtin::ACCOUNT_CHANGE,
            ) if call.is_named() || call.read_by.repositories => {
                return Some("try again, and answer its question: openshell approvals list".into());
            }
            Reason::Default(..) if call.is_named() => {}
            _ => return None,
        }
        let mut flags: String =
            patterns.flags().map(|(flag, text)| format!(" --{flag} {}", shell_word(text))).collect();
        if let ([path], true) =
            (&RequestPath::new(path).patterns()[..], patterns.repos.is_empty() && method == "POST")
        {
            flags += &format!(" --path {}", shell_word(path));
        }
        Some(self.command(target, &flags))
            .filter(|hint| hint.len() <= 2 * LOGGED_PATH && !hint.contains(is_unsafe))
    }

    fn request_hint(&self, target: &Target, method: &str, path: &str) -> String {
        let probe =
            Probe { method: Some(method.into()), path: Some(path.into()), ..Probe::new(target.clone()) };
        // On equal hosts an ask beats the new rule, unless that takes its place.
        if let Reason::Rule(rule) = self.network.probe(&probe, false).reason
            && rule.action == Action::Ask
            && rule.host.exact().is_some()
        {
            return match rule.filters_requests() {
                true => format!("remove or narrow the ask rule at {}", rule.source),
                false => self.command(target, ""),
            };
        }
        let patterns = RequestPath::new(path).patterns();
        let plain = |pattern: &String| {
            pattern.starts_with('/') && !pattern.contains(is_unsafe) && !pattern.contains(['?', '#'])
        };
        if path.len() > LOGGED_PATH
            || patterns.len() > 4
            || !patterns.iter().all(plain)
            || !method.chars().all(|c| c.is_ascii_alphabetic())
        {
            return "add a rule whose `methods` and `paths` cover this request".into();
        }
        let paths: String =
            patterns.iter().map(|pattern| format!(" --path {}", shell_word(pattern))).collect();
        self.command(target, &format!(" --method {}{paths}", method.to_ascii_uppercase()))
    }

    fn command(&self, target: &Target, flags: &str) -> String {
        format!("openshell policy allow {}{flags}{}", shell_word(&target.to_string()), self.flags)
    }

    fn rules_on(&self, target: &Target) -> impl Iterator<Item = &Rule> {
        let port = target.port;
        self.network
            .rules_for(&target.host)
            .into_iter()
            .map(|rule| &**rule)
            .filter(move |rule| rule.ports.contains(port))
    }
}
