//! An event: an envelope, and a payload of one kind. `line` has its format on disk.

use std::{
    fmt,
    net::IpAddr,
    sync::{Arc, atomic::AtomicU64},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::line::Line;
use crate::{
    net::{Host, Protocol, Target},
    os::text::printable,
    policy::{Basis, ByCall, Outcome, Probe},
};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "Line", into = "Line")]
pub struct Event {
    /// Counts up, across restarts. The log gives it.
    pub id: u64,
    pub time: Timestamp,
    /// How many occurrences it stands for.
    pub count: u64,
    /// Both are empty for what concerns the gateway as a whole.
    pub run: String,
    pub sandbox: String,
    pub payload: Payload,
}

#[derive(Debug, Clone)]
pub enum Payload {
    Decision(Attempt, Ruling),
    Command(CommandRuling),
    /// A file of the host that a run in audit mode looked for and was not given.
    File {
        path: String,
        trigger: String,
    },
    /// Something that was allowed failed after its decision had been logged. The attempt has the error.
    Error(Attempt, String),
    /// Decisions of one outcome, or errors, that were counted and not listed.
    Overflow {
        outcome: Option<Outcome>,
        message: String,
        /// Why the log could not be written, if that is the cause.
        error: String,
    },
    /// A reload that left the last good policy in force.
    ReloadFailed {
        message: String,
        error: String,
        /// The `file:line` of the error.
        source: String,
    },
    Notice(Notice, String),
}

/// What an event that is only a message tells of.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Notice {
    Reload,
    Start,
    Exit,
    Edit,
    Cleanup,
    /// A kind that a later version wrote.
    Unknown,
}

/// What a program tried to reach.
#[derive(Debug, Clone)]
pub struct Attempt {
    pub pid: u32,
    pub trigger: String,
    pub exe: String,
    /// Not always a valid host: a bad name is logged too.
    pub host: String,
    pub port: u16,
    pub protocol: Protocol,
    /// Both are empty unless the request was inspected.
    pub method: String,
    pub path: String,
    /// The tool, the GraphQL field or the ref that decided the request, without its arguments.
    pub call: String,
    pub address: Option<IpAddr>,
    /// Why the dial or the transfer failed, if it did.
    pub error: String,
    /// Kept in memory only, since a command line may hold secrets.
    pub command: Option<Arc<str>>,
    /// Kept in memory only.
    pub traffic: Option<Arc<Traffic>>,
}

/// What was decided about an attempt.
#[derive(Debug, Clone)]
pub struct Ruling {
    pub outcome: Outcome,
    /// The label of what decided, and its `file:line`.
    pub rule: String,
    pub source: String,
    /// What would allow it.
    pub hint: String,
}

/// What a rule, the rate or a person decided about a command.
#[derive(Debug, Clone)]
pub struct CommandRuling {
    /// Such as `command git`.
    pub message: String,
    /// The program that starts it.
    pub trigger: String,
    pub exe: String,
    pub ruling: Ruling,
}

/// What a connection has carried so far.
#[derive(Debug, Default)]
pub struct Traffic {
    pub sent: AtomicU64,
    pub received: AtomicU64,
    /// 0 while it is open.
    pub lasted_micros: AtomicU64,
}

impl Event {
    /// One occurrence, now, in no run.
    pub fn new(payload: Payload) -> Self {
        Self { id: 0, time: Timestamp::now(), count: 1, run: String::new(), sandbox: String::new(), payload }
    }

    pub fn notice(kind: Notice, message: impl Into<String>) -> Self {
        Self::new(Payload::Notice(kind, message.into()))
    }

    pub fn in_run(self, run: &str, sandbox: &str) -> Self {
        Self { run: run.into(), sandbox: sandbox.into(), ..self }
    }

    pub fn decision(&self) -> Option<(&Attempt, &Ruling)> {
        match &self.payload {
            Payload::Decision(attempt, ruling) => Some((attempt, ruling)),
            _ => None,
        }
    }

    /// A decision that the rules made, or a person whom they named, and not a guard or a limit.
    pub fn policy_decision(&self) -> Option<(&Attempt, &Ruling)> {
        self.decision().filter(|(_, ruling)| ruling.basis() != Basis::Guard)
    }

    pub fn attempt(&self) -> Option<&Attempt> {
        match &self.payload {
            Payload::Decision(attempt, _) | Payload::Error(attempt, _) => Some(attempt),
            _ => None,
        }
    }

    /// Of a decision, or of those that an overflow counts.
    pub fn outcome(&self) -> Option<Outcome> {
        match &self.payload {
            Payload::Decision(_, ruling) | Payload::Command(CommandRuling { ruling, .. }) => {
                Some(ruling.outcome)
            }
            Payload::Overflow { outcome, .. } => *outcome,
            _ => None,
        }
    }

    /// Empty if nothing failed.
    pub fn error(&self) -> &str {
        match &self.payload {
            Payload::Decision(Attempt { error, .. }, _)
            | Payload::Error(Attempt { error, .. }, _)
            | Payload::Overflow { error, .. }
            | Payload::ReloadFailed { error, .. } => error,
            Payload::Command(_) | Payload::File { .. } | Payload::Notice(..) => "",
        }
    }

    /// A copy that stands for `count` occurrences, and so for no one connection.
    pub(super) fn repeated(&self, count: u64) -> Self {
        let mut copy = Self { count, ..self.clone() };
        if let Payload::Decision(attempt, _) = &mut copy.payload {
            attempt.traffic = None;
        }
        copy
    }
}

impl Ruling {
    pub fn basis(&self) -> Basis<'_> {
        Basis::of_label(&self.rule)
    }
}

impl Attempt {
    /// The connection that would have to be allowed. A lone lookup most likely meant port 443.
    pub fn target(&self) -> Option<Target> {
        let port = match self.protocol {
            Protocol::Dns => 443,
            Protocol::Udp | Protocol::Icmp | Protocol::Raw => return None,
            _ => self.port,
        };
        Some(Target { host: self.host.parse().ok()?, port })
    }

    /// The question to put to a policy, to see what it would make of this connection.
    pub fn probe(&self) -> Option<Probe> {
        let some = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let (process, method, path) = (some(&self.exe), some(&self.method), some(&self.path));
        Some(Probe {
            process,
            method,
            path,
            call: ByCall::of_label(&self.call),
            ..Probe::new(self.target()?)
        })
    }

    /// Host and port, with the protocol when it is not TCP.
    pub fn destination(&self) -> String {
        let place = match self.host.parse::<Host>() {
            Ok(host) if self.port != 0 => Target { host, port: self.port }.to_string(),
            _ if self.port != 0 => format!("{}:{}", printable(&self.host), self.port),
            _ => printable(&self.host).into_owned(),
        };
        match self.protocol {
            Protocol::Udp => place + " (UDP)",
            Protocol::Icmp => place + " (ICMP)",
            Protocol::Raw => place + " (raw)",
            Protocol::Dns => place + " (DNS lookup)",
            _ => place,
        }
    }
}

/// Its line in `openshell logs policy`.
impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (label, message) = match &self.payload {
            Payload::Decision(attempt, ruling) => (&*ruling.outcome.to_string(), &attempt.destination()),
            Payload::Command(command) => (&*command.ruling.outcome.to_string(), &command.message),
            Payload::File { path, .. } => ("FILE", path),
            Payload::Error(_, message) => ("ERROR", message),
            Payload::Overflow { message, .. } => ("OVERFLOW", message),
            Payload::ReloadFailed { message, .. } | Payload::Notice(Notice::Reload, message) => {
                ("RELOAD", message)
            }
            Payload::Notice(Notice::Start, message) => ("START", message),
            Payload::Notice(Notice::Exit, message) => ("EXIT", message),
            Payload::Notice(Notice::Edit, message) => ("EDIT", message),
            Payload::Notice(Notice::Cleanup, message) => ("CLEANUP", message),
            Payload::Notice(Notice::Unknown, message) => ("NOTICE", message),
        };
        // A program chooses its own name and its files', and must not be able to add a field with one.
        let is_chosen = matches!(self.payload, Payload::Command(_) | Payload::File { .. });
        write!(f, "[{label}] {}", printable(message).replace('—', if is_chosen { "-" } else { "—" }))?;
        let attempt = self.attempt();
        let request =
            attempt.map(|attempt| format!("{} {}", attempt.method, attempt.path)).unwrap_or_default();
        let (trigger, ruling) = match &self.payload {
            Payload::Decision(attempt, ruling) => (Some(&attempt.trigger), Some(ruling)),
            Payload::Command(command) => (Some(&command.trigger), Some(&command.ruling)),
            Payload::Error(Attempt { trigger, .. }, _) | Payload::File { trigger, .. } => {
                (Some(trigger), None)
            }
            _ => (None, None),
        };
        let rule = ruling.filter(|ruling| ruling.outcome != Outcome::Allow);
        let count = if trigger.is_some() && self.count > 1 { self.count.to_string() } else { String::new() };
        let parts = [
            ("sandbox", &*self.sandbox),
            ("trigger", trigger.map_or("", String::as_str)),
            ("rule", rule.map_or("", |ruling| &ruling.rule)),
            ("request", request.trim()),
            ("call", attempt.map_or("", |attempt| &attempt.call)),
            ("error", self.error()),
            ("count", &count),
        ];
        let mut shown = parts.into_iter().filter(|(_, value)| !value.is_empty());
        shown.try_for_each(|(name, value)| write!(f, " — {name}: {}", printable(value).replace('—', "-")))
    }
}
