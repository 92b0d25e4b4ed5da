//! The one event type, and its line of text.

use std::{
    fmt,
    net::IpAddr,
    sync::{Arc, atomic::AtomicU64},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    net::{Host, Protocol, Target},
    os::text::printable,
    policy::{Outcome, Probe},
};

/// In the file, what varies between repeats comes before `kind`; `Reader::folded` is quick because of it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Event {
    /// Counts up, across restarts.
    pub id: u64,
    pub time: Timestamp,
    pub count: u64,
    pub run: String,
    pub pid: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    pub kind: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<Outcome>,
    pub sandbox: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub host: String,
    pub port: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub method: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub path: String,
    pub trigger: String,
    pub exe: String,
    pub rule: String,
    pub source: String,
    /// What would allow it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub hint: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Why a reload or a dial failed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub error: String,
    /// Kept in memory only, since a command line may hold secrets.
    #[serde(skip)]
    pub command: Option<Arc<str>>,
    #[serde(skip)]
    pub traffic: Option<Arc<Traffic>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Decision,
    /// Decisions that were counted and not listed.
    Overflow,
    Reload,
    Start,
    Exit,
    Edit,
    Cleanup,
    /// Something that was allowed failed after its decision had been logged.
    Error,
    #[serde(other)]
    Notice,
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
    pub fn notice(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), count: 1, time: Timestamp::now(), ..Self::default() }
    }

    /// The connection that would have to be allowed. A lone lookup most likely meant port 443.
    pub fn target(&self) -> Option<Target> {
        let port = match self.protocol? {
            Protocol::Dns => 443,
            Protocol::Udp | Protocol::Icmp | Protocol::Raw => return None,
            _ => self.port,
        };
        Some(Target { host: self.host.parse().ok()?, port })
    }

    /// The question to put to a policy, to see what it would make of this connection.
    pub fn probe(&self) -> Option<Probe> {
        let some = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        Some(Probe {
            target: self.target()?,
            process: some(&self.exe),
            method: some(&self.method),
            path: some(&self.path),
        })
    }

    /// Whether the rules decided it, or a person whom they named, and not a guard or a limit.
    pub fn is_by_policy(&self) -> bool {
        self.kind == Kind::Decision
            && ["network.", "providers=", "ask."].iter().any(|start| self.rule.starts_with(start))
    }

    /// Host and port, with the protocol when it is not TCP.
    pub fn destination(&self) -> String {
        let place = match self.host.parse::<Host>() {
            Ok(host) if self.port != 0 => Target { host, port: self.port }.to_string(),
            _ if self.port != 0 => format!("{}:{}", printable(&self.host), self.port),
            _ => printable(&self.host).into_owned(),
        };
        match self.protocol {
            Some(Protocol::Udp) => place + " (UDP)",
            Some(Protocol::Icmp) => place + " (ICMP)",
            Some(Protocol::Raw) => place + " (raw)",
            Some(Protocol::Dns) => place + " (DNS lookup)",
            _ => place,
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.kind, self.decision) {
            (Kind::Decision, Some(outcome)) => write!(f, "[{outcome}] {}", self.destination())?,
            (kind, _) => write!(f, "[{}] {}", format!("{kind:?}").to_uppercase(), printable(&self.message))?,
        }
        let rule = if self.decision == Some(Outcome::Allow) { "" } else { &self.rule };
        let request = format!("{} {}", self.method, self.path);
        let count = if matches!(self.kind, Kind::Decision | Kind::Error) && self.count > 1 {
            self.count.to_string()
        } else {
            String::new()
        };
        let parts = [
            ("sandbox", &*self.sandbox),
            ("trigger", &self.trigger),
            ("rule", rule),
            ("request", request.trim()),
            ("error", &self.error),
            ("count", &count),
        ];
        // A program chooses its own name, and must not be able to add a field with it.
        let mut shown = parts.into_iter().filter(|(_, value)| !value.is_empty());
        shown.try_for_each(|(name, value)| write!(f, " — {name}: {}", printable(value).replace('—', "-")))
    }
}
