//! An event as it stands in the log and in the API: one flat JSON object. This format is stored, and must not change.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Attempt, CommandRuling, Event, Notice, Payload, Ruling};
use crate::{net::Protocol, policy::Outcome};

/// What varies between repeats comes before `kind`. `Reader::folded` is quick because of it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Line {
    id: u64,
    time: Timestamp,
    count: u64,
    run: String,
    pid: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<IpAddr>,
    kind: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    decision: Option<Outcome>,
    sandbox: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    host: String,
    port: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    protocol: Option<Protocol>,
    #[serde(skip_serializing_if = "String::is_empty")]
    method: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    path: String,
    trigger: String,
    exe: String,
    rule: String,
    source: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    hint: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    error: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    #[default]
    Decision,
    Command,
    File,
    Error,
    Overflow,
    Reload,
    Start,
    Exit,
    Edit,
    Cleanup,
    #[serde(other)]
    Notice,
}

impl From<Event> for Line {
    fn from(Event { id, time, count, run, sandbox, payload }: Event) -> Self {
        let line = Self { id, time, count, run, sandbox, ..Self::default() };
        match payload {
            Payload::Decision(attempt, Ruling { outcome, rule, source, hint }) => Self {
                kind: Kind::Decision,
                decision: Some(outcome),
                rule,
                source,
                hint,
                message: attempt.call.clone(),
                ..line.with(attempt)
            },
            Payload::Command(CommandRuling {
                message,
                trigger,
                exe,
                ruling: Ruling { outcome, rule, source, hint },
            }) => Self {
                kind: Kind::Command,
                decision: Some(outcome),
                message,
                trigger,
                exe,
                rule,
                source,
                hint,
                ..line
            },
            Payload::File { path, trigger } => Self { kind: Kind::File, path, trigger, ..line },
            Payload::Error(attempt, message) => Self { kind: Kind::Error, message, ..line.with(attempt) },
            Payload::Overflow { outcome, message, error } => {
                Self { kind: Kind::Overflow, decision: outcome, message, error, ..line }
            }
            Payload::ReloadFailed { message, error, source } => {
                Self { kind: Kind::Reload, message, error, source, ..line }
            }
            Payload::Notice(notice, message) => {
                let kind = match notice {
                    Notice::Reload => Kind::Reload,
                    Notice::Start => Kind::Start,
                    Notice::Exit => Kind::Exit,
                    Notice::Edit => Kind::Edit,
                    Notice::Cleanup => Kind::Cleanup,
                    Notice::Unknown => Kind::Notice,
                };
                Self { kind, message, ..line }
            }
        }
    }
}

impl From<Line> for Event {
    fn from(line: Line) -> Self {
        let Line {
            id, time, count, run, sandbox, kind, decision, rule, source, hint, message, error, ..
        } = line;
        let Line { pid, trigger, exe, host, port, protocol, method, path, address, .. } = line;
        let protocol = protocol.unwrap_or(Protocol::Raw);
        let attempt = |error| Attempt {
            pid,
            trigger,
            exe,
            host,
            port,
            protocol,
            method,
            path,
            call: String::new(),
            address,
            error,
            command: None,
            traffic: None,
        };
        let payload = match (kind, decision) {
            (Kind::Decision, Some(outcome)) => Payload::Decision(
                Attempt { call: message, ..attempt(error) },
                Ruling { outcome, rule, source, hint },
            ),
            (Kind::Command, Some(outcome)) => {
                let Attempt { trigger, exe, .. } = attempt(error);
                Payload::Command(CommandRuling {
                    message,
                    trigger,
                    exe,
                    ruling: Ruling { outcome, rule, source, hint },
                })
            }
            (Kind::File, _) => {
                let Attempt { path, trigger, .. } = attempt(error);
                Payload::File { path, trigger }
            }
            (Kind::Error, _) => Payload::Error(attempt(error), message),
            (Kind::Overflow, outcome) => Payload::Overflow { outcome, message, error },
            (Kind::Reload, _) if !error.is_empty() => Payload::ReloadFailed { message, error, source },
            (Kind::Reload, _) => Payload::Notice(Notice::Reload, message),
            (Kind::Start, _) => Payload::Notice(Notice::Start, message),
            (Kind::Exit, _) => Payload::Notice(Notice::Exit, message),
            (Kind::Edit, _) => Payload::Notice(Notice::Edit, message),
            (Kind::Cleanup, _) => Payload::Notice(Notice::Cleanup, message),
            (Kind::Notice | Kind::Decision | Kind::Command, _) => Payload::Notice(Notice::Unknown, message),
        };
        Self { id, time, count, run, sandbox, payload }
    }
}

impl Line {
    fn with(self, attempt: Attempt) -> Self {
        let Attempt { pid, trigger, exe, host, port, protocol, method, path, address, error, .. } = attempt;
        Self { pid, trigger, exe, host, port, protocol: Some(protocol), method, path, address, error, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_that_the_first_release_wrote_is_written_again_byte_for_byte() {
        let log = include_str!("../../tests/e2e/fixtures/home-0.1/logs/policy.jsonl");
        assert!(log.lines().count() > 5);
        for line in log.lines() {
            assert_eq!(serde_json::to_string(&serde_json::from_str::<Event>(line).unwrap()).unwrap(), line);
        }
    }
}
