//! From the log to the smallest rules that would have let the denied and audited connections pass.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet, btree_map::Entry},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{
    MAX_TRIGGERS,
    suggest_files::{MissedFile, Offer, offer},
};
use crate::{
    audit::{Event, Payload, Ruling},
    config::Home,
    net::{Host, PortSet, Protocol, Target},
    os::{
        fingerprint,
        text::{counted, printable, shell_word},
    },
    policy::{Access, Action, Basis, Builtin, Draft, HostPattern, MAIN, NewRule, Outcome, Policy, Reason},
    sandbox::view::View,
};

const HEADER: &str =
    "# Suggested from the log. A hostile program can put any name there, so read before you trust.\n";

/// Far more than a person can read. The newest are kept.
const MAX_SUGGESTIONS: usize = 10_000;

#[derive(Debug, Default, Serialize)]
pub struct Suggestions {
    pub rules: Vec<Suggestion>,
    /// Names that were looked up and never connected to, so that no port is known.
    pub only_looked_up: BTreeSet<String>,
    /// The host's files that audited runs looked for, and were not given.
    pub files: Vec<MissedFile>,
    /// How many more of them are not offered, since they may hold secrets.
    pub withheld_files: usize,
    /// Older denials, for which there was no room.
    pub left_out: u64,
}

#[derive(Debug, Serialize)]
pub struct Suggestion {
    pub host: Host,
    pub ports: BTreeSet<u16>,
    /// Method and path, where the host's requests are checked one by one.
    pub request: Option<(String, String)>,
    /// The tool, the GraphQL field or the ref that the request called.
    pub call: String,
    /// Without its ports and its comment.
    #[serde(skip)]
    rule: NewRule,
    pub triggers: BTreeSet<String>,
    pub count: u64,
}

/// Gathers suggestions from events, which may come in any order.
pub struct Collector<'p> {
    policy: &'p Policy,
    /// By the text of the rule, which has no port.
    wanted: BTreeMap<(Target, String), Suggestion>,
    /// Refused by a guard, an address rule or a person, which no suggested rule may undo.
    refused: HashSet<u64>,
    /// Each path, with the program that looked for it.
    missed: BTreeMap<PathBuf, String>,
    suggestions: Suggestions,
}

impl<'p> Collector<'p> {
    pub fn new(policy: &'p Policy) -> Self {
        Self {
            policy,
            wanted: BTreeMap::new(),
            refused: HashSet::new(),
            missed: BTreeMap::new(),
            suggestions: Suggestions::default(),
        }
    }

    /// Keeps only what the default refused then, and would still refuse now.
    pub fn add(&mut self, event: &Event) {
        if let Payload::File { path, trigger } = &event.payload
            && *event.sandbox == *self.policy.name
            && self.missed.len() < MAX_SUGGESTIONS
        {
            self.missed.insert(path.into(), trigger.clone());
        }
        let Some((attempt, ruling)) = event.decision().filter(|_| *event.sandbox == *self.policy.name) else {
            return;
        };
        let Some(probe) = attempt.probe().filter(|_| ruling.outcome != Outcome::Allow) else { return };
        if is_final_refusal(ruling) {
            self.refused.insert(fingerprint(&probe.target));
        }
        if ruling.basis() != Basis::Default {
            return;
        }
        let decision = self.policy.network.probe(&probe, false);
        if decision.outcome == Outcome::Allow || !matches!(decision.reason, Reason::Default(..)) {
            return;
        }
        if attempt.protocol == Protocol::Dns {
            if self.suggestions.only_looked_up.len() < MAX_SUGGESTIONS {
                self.suggestions.only_looked_up.insert(attempt.host.clone());
            }
            return;
        }
        let (call, request) = (probe.first_call(), probe.method.zip(probe.path));
        let rule = match &request {
            Some((method, path)) => self.policy.rule_to_allow(&probe.target, method, path, call.as_ref()),
            None => Some(NewRule::new(Action::Allow, probe.target.host.clone().into(), PortSet::all())),
        };
        let Some(rule) = rule.map(|rule| NewRule { ports: PortSet::all(), ..rule }) else { return };
        let key = (probe.target, rule.to_string());
        if self.wanted.len() >= MAX_SUGGESTIONS && !self.wanted.contains_key(&key) {
            self.suggestions.left_out += event.count;
            return;
        }
        let suggestion = self.wanted.entry(key).or_insert_with_key(|(target, _)| Suggestion {
            host: target.host.clone(),
            ports: [target.port].into(),
            request,
            call: attempt.call.clone(),
            rule,
            triggers: BTreeSet::new(),
            count: 0,
        });
        if suggestion.triggers.len() < MAX_TRIGGERS {
            suggestion.triggers.insert(attempt.trigger.clone());
        }
        suggestion.count += event.count;
    }

    pub fn has_missed_files(&self) -> bool {
        !self.missed.is_empty()
    }

    /// `view` is what a run would see now.
    pub fn offer_files(&mut self, view: &View, home: &Home) {
        let files = &mut self.suggestions.files;
        for (path, trigger) in std::mem::take(&mut self.missed) {
            match offer(&path, view, home) {
                Offer::Path(path)
                    if files.iter().all(|earlier| !Path::new(&path).starts_with(&earlier.path)) =>
                {
                    files.push(MissedFile { path, trigger })
                }
                Offer::Withheld => self.suggestions.withheld_files += 1,
                _ => {}
            }
        }
    }

    /// One suggestion for each host and request, with all of its ports.
    pub fn finish(self) -> Suggestions {
        let Self { wanted, refused, mut suggestions, .. } = self;
        let mut merged: BTreeMap<_, Suggestion> = BTreeMap::new();
        for ((target, text), one) in wanted {
            if refused.contains(&fingerprint(&target)) || (one.request.is_some() && !one.rule().reads_back())
            {
                continue;
            }
            suggestions.only_looked_up.remove(&target.host.to_string());
            match merged.entry((target.host, text)) {
                Entry::Vacant(entry) => _ = entry.insert(one),
                Entry::Occupied(entry) => {
                    let all = entry.into_mut();
                    all.ports.extend(one.ports);
                    all.triggers.extend(one.triggers);
                    all.count += one.count;
                }
            }
        }
        Suggestions { rules: merged.into_values().collect(), ..suggestions }
    }
}

fn is_final_refusal(ruling: &Ruling) -> bool {
    let guards = [Builtin::INTERNAL, Builtin::GATEWAY, Builtin::STAND_IN, Builtin::DECLINED];
    guards.iter().any(|guard| guard.label == ruling.rule)
        || matches!(ruling.basis(), Basis::Rule(Action::Deny, host) if matches!(host.parse(), Ok(HostPattern::Net(_))))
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
        let left_out = match self.left_out {
            0 => String::new(),
            count => {
                format!("# {count} older denials are left out, past the limit of {MAX_SUGGESTIONS} rules.\n")
            }
        };
        // An include can't grant a file, so these are commands, in comments.
        let offered = self.files.iter().map(|MissedFile { path, trigger }| {
            format!(
                "# {} looked for a file: openshell policy allow --path {}\n",
                printable(trigger),
                shell_word(path)
            )
        });
        let withheld = (self.withheld_files > 0).then(|| {
            format!(
                "# Not offered, since they may hold secrets: {}. `logs policy --all` names them.\n",
                counted(self.withheld_files, "path")
            )
        });
        let files: String = offered.chain(withheld).collect();
        format!(
            "{HEADER}allow:{}\n{rules}{lookups}{files}{left_out}",
            if rules.is_empty() { " []" } else { "" }
        )
    }

    /// Appends the rules to the sandbox's file of suggestions, and lists that. Files are granted in its own, read-only.
    pub fn apply(&self, draft: &mut Draft) -> Result<()> {
        self.files.iter().try_for_each(|file| draft.add_path(&file.path, Access::Read))?;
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
        let comment = Some(format!("asked for by {who}, {}", counted(self.count as usize, "time")));
        NewRule { ports, comment, ..self.rule.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::tests::policy;

    #[test]
    fn a_request_that_no_rule_can_name_does_not_spoil_the_others() {
        let event = |(method, path): (&str, &str)| {
            let line = serde_json::json!({
                "decision": "deny", "protocol": "https", "sandbox": "default", "host": "a.example", "port": 443,
                "method": method, "path": path, "rule": "network.default=deny",
            });
            serde_json::from_value::<Event>(line).unwrap()
        };
        let requests = [
            ("GET", "/a%3Fb"),
            ("GET", "/c%23"),
            ("GET", "/d%20"),
            ("G3T", "/"),
            ("OPTIONS", "*"),
            ("GET", "/e%20f"),
        ];
        let empty = policy("network: {}");
        let mut collector = Collector::new(&empty);
        requests.map(event).iter().for_each(|event| collector.add(event));
        let suggestions = collector.finish();
        let suggested = policy(&format!("network:\n  {}", suggestions.text().replace('\n', "\n  ")));
        let paths: Vec<_> = suggested.network.rules.iter().flat_map(|rule| rule.path_patterns()).collect();
        assert_eq!(paths, ["/e f"]);
    }
}
