//! From the log to the smallest rules that would have let the denied and audited connections pass.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::{
    audit::{Event, Protocol},
    net::{Host, PortSet},
    os::text::counted,
    policy::{Action, Builtin, Draft, MAIN, NewRule, Outcome, Policy, Reason},
};

const HEADER: &str =
    "# Suggested from the log. A hostile program can put any name there, so read before you trust.\n";

#[derive(Debug, Default, Serialize)]
pub struct Suggestions {
    pub rules: Vec<Suggestion>,
    /// Names that were looked up and never connected to, so that no port is known.
    pub only_looked_up: BTreeSet<String>,
}

#[derive(Debug, Serialize)]
pub struct Suggestion {
    pub host: Host,
    pub ports: BTreeSet<u16>,
    /// Method and path, where the host's requests are judged one by one.
    pub request: Option<(String, String)>,
    pub triggers: BTreeSet<String>,
    pub count: u64,
}

/// Only what the default refused then, and would still refuse now.
pub fn from_events(policy: &Policy, events: &[Event]) -> Suggestions {
    let events = || {
        events.iter().filter(|event| {
            *event.sandbox == *policy.name && event.decision.is_some_and(|outcome| outcome != Outcome::Allow)
        })
    };
    let guarded = |event: &&Event| {
        [Builtin::INTERNAL, Builtin::GATEWAY, Builtin::STAND_IN, Builtin::DECLINED]
            .iter()
            .any(|guard| guard.label == event.rule)
    };
    let by_address_rule = |event: &&Event| {
        event.rule.strip_prefix("network.deny=").is_some_and(|host| {
            host.parse::<ipnet::IpNet>().is_ok() || host.parse::<std::net::IpAddr>().is_ok()
        })
    };
    let refused: HashSet<_> = events()
        .filter(|event| guarded(event) || by_address_rule(event))
        .map(|event| (&event.host, event.port))
        .collect();
    let (mut found, mut only_looked_up) = (BTreeMap::new(), BTreeSet::new());
    for event in events().filter(|event| {
        event.rule.starts_with("network.default=") && !refused.contains(&(&event.host, event.port))
    }) {
        let Some(probe) = event.probe() else { continue };
        let decision = policy.network.probe(&probe, false);
        if decision.outcome == Outcome::Allow || !matches!(decision.reason, Reason::Default(..)) {
            continue;
        } else if event.protocol == Some(Protocol::Dns) {
            only_looked_up.insert(event.host.clone());
            continue;
        }
        let (host, request) = (probe.target.host, probe.method.zip(probe.path));
        let new = || Suggestion {
            host: host.clone(),
            ports: BTreeSet::new(),
            request: request.clone(),
            triggers: BTreeSet::new(),
            count: 0,
        };
        let suggestion = found.entry((host.clone(), request.clone())).or_insert_with(new);
        suggestion.ports.insert(probe.target.port);
        suggestion.triggers.insert(event.trigger.clone());
        suggestion.count += event.count;
    }
    found.retain(|_, suggestion| suggestion.request.is_none() || suggestion.rule().reads_back());
    found.keys().for_each(|(host, _)| _ = only_looked_up.remove(&host.to_string()));
    Suggestions { rules: found.into_values().collect(), only_looked_up }
}

impl Suggestions {
    /// As an include file.
    pub fn text(&self) -> String {
        let rules: String = self.rules.iter().map(|suggestion| suggestion.rule().item().block(2)).collect();
        let lookups: String = self
            .only_looked_up
            .iter()
            .take(50)
            .map(|name| format!("# Looked up, but never connected to: {name}\n"))
            .collect();
        format!("{HEADER}allow:{}\n{rules}{lookups}", if rules.is_empty() { " []" } else { "" })
    }

    /// Appends the rules to the sandbox's file of suggestions, and lists that.
    pub fn apply(&self, draft: &mut Draft) -> Result<()> {
        if self.rules.is_empty() {
            return Ok(());
        }
        let suffix =
            if *draft.policy.file == *MAIN { String::new() } else { format!("-{}", draft.policy.name) };
        let file = format!("includes/suggested{suffix}.yaml");
        ensure!(
            draft.lists(&file) || draft.original(&file).is_none_or(|text| text == HEADER),
            "{file} holds earlier suggestions and is not listed; delete it, or list it under network.include"
        );
        draft.include(&file, HEADER)?;
        draft.append(&file, Action::Allow, &self.rules.iter().map(Suggestion::rule).collect::<Vec<_>>())
    }
}

impl Suggestion {
    fn rule(&self) -> NewRule {
        let ports: PortSet = self.ports.iter().map(|port| *port..=*port).collect();
        let who = self.triggers.iter().take(5).cloned().collect::<Vec<_>>().join(", ");
        let rule = NewRule {
            comment: Some(format!("asked for by {who}, {}", counted(self.count as usize, "time"))),
            ..NewRule::new(Action::Allow, self.host.clone().into(), ports)
        };
        match &self.request {
            Some((method, path)) => rule.for_request(method, path),
            None => rule,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::tests::policy;

    #[test]
    fn a_request_that_no_rule_can_name_does_not_spoil_the_others() {
        let event = |(method, path): (&str, &str)| Event {
            decision: Some(Outcome::Deny),
            protocol: Some(Protocol::Https),
            sandbox: "default".into(),
            host: "a.example".into(),
            port: 443,
            method: method.into(),
            path: path.into(),
            rule: "network.default=deny".into(),
            ..Event::default()
        };
        let requests = [
            ("GET", "/a%3Fb"),
            ("GET", "/c%23"),
            ("GET", "/d%20"),
            ("G3T", "/"),
            ("OPTIONS", "*"),
            ("GET", "/e%20f"),
        ];
        let suggestions = from_events(&policy("network: {}"), &requests.map(event));
        let suggested = policy(&format!("network:\n  {}", suggestions.text().replace('\n', "\n  ")));
        let paths: Vec<_> = suggested.network.rules.iter().flat_map(|rule| rule.path_patterns()).collect();
        assert_eq!(paths, ["/e f"]);
    }
}
