//! Tells the log, the client and the run's closing summary what was decided.

use std::{collections::HashMap, fmt, net::IpAddr, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Session, judge::Intent};
use crate::{
    approvals::Question,
    audit::{Event, Protocol, Traffic},
    capture::Process,
    net::{Host, Target},
    os::text::clipped,
    policy::{Decision, LOGGED_PATH, Outcome, Policy, Reason},
};

/// What a decision was about.
pub struct Subject<'a> {
    /// Not always a valid host: a bad name is logged too.
    pub host: Result<&'a Host, &'a str>,
    pub port: u16,
    pub protocol: Protocol,
    pub request: Option<(&'a str, &'a str)>,
    pub address: Option<IpAddr>,
    pub traffic: Option<&'a Arc<Traffic>>,
    pub error: String,
}

/// A denial that has been logged.
pub struct Refusal {
    target: Option<Target>,
    request: Option<Box<(String, String)>>,
    reason: Reason,
    policy: Arc<Policy>,
    /// The policy has no name once its sandbox has been removed.
    sandbox: Arc<str>,
}

/// What a run was denied, the most frequent first.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub denials: Vec<Denial>,
    /// Those to destinations beyond the list.
    pub others: u64,
    /// Connections, not lookups.
    pub audited: u64,
    /// One gateway did not see the run from start to end. Only the run can know.
    #[serde(skip)]
    pub partial: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Denial {
    pub destination: String,
    pub rule: String,
    pub hint: String,
    pub count: u64,
}

#[derive(Default)]
pub struct Tally {
    denials: HashMap<(Result<Host, String>, u16, Protocol), Denial>,
    pub others: u64,
    audited: u64,
}

impl<'a> Subject<'a> {
    pub fn new(host: Result<&'a Host, &'a str>, port: u16, protocol: Protocol) -> Self {
        Self { host, port, protocol, request: None, address: None, traffic: None, error: String::new() }
    }

    pub fn of(intent: &'a Intent) -> Self {
        let request = intent.request.as_ref().map(|(method, path)| (method.as_str(), path.sent.as_str()));
        Self { request, ..Self::new(Ok(&intent.target.host), intent.target.port, intent.protocol) }
    }

    /// A path can hold a secret, so it is logged only where the owner asked for requests to be judged.
    fn for_log(self, decision: &Decision) -> Self {
        Self {
            request: self.request.filter(|_| decision.inspect || self.protocol == Protocol::Https),
            ..self
        }
    }
}

impl Session {
    pub(super) fn deny(&self, process: &Process, subject: Subject, reason: Reason) -> Refusal {
        let target = subject.host.ok().map(|host| Target { host: host.clone(), port: subject.port });
        let (policy, request) =
            (self.policy(), subject.request.map(|(method, path)| Box::new((method.into(), path.into()))));
        let inspect =
            request.is_some() && target.as_ref().is_some_and(|target| policy.reads_requests(target));
        self.record(process, subject, &Decision { inspect, ..Decision::denied(reason.clone()) });
        Refusal { target, request, reason, policy, sandbox: self.info.sandbox.clone() }
    }

    pub(super) fn record(&self, process: &Process, subject: Subject, decision: &Decision) {
        let subject = subject.for_log(decision);
        let event = || self.event(process, &subject, decision);
        if decision.outcome == Outcome::Deny {
            let mut tally = self.tally.lock();
            let key = (subject.host.cloned().map_err(String::from), subject.port, subject.protocol);
            if let Some(denial) = tally.denials.get_mut(&key) {
                denial.count += 1;
            } else if tally.denials.len() < 200 {
                let event = event();
                tally.denials.insert(
                    key,
                    Denial { destination: event.destination(), rule: event.rule, hint: event.hint, count: 1 },
                );
            } else {
                tally.others += 1;
            }
        } else if decision.outcome == Outcome::Audit && subject.protocol != Protocol::Dns {
            self.tally.lock().audited += 1;
        }
        let who = (&self.info.id, process.pid, &process.trigger);
        let what = (subject.host, subject.port, subject.protocol, subject.request, &subject.error);
        self.services.audit.decision((who, what, decision.outcome, decision.reason.identity()), event);
    }

    /// Logs a new question, and tells the webhook.
    pub(super) fn announce(
        &self,
        process: &Process,
        intent: &Intent,
        decision: &Decision,
        question: &Question,
    ) {
        let event = || Event {
            hint: format!("openshell approvals allow {}", question.id),
            ..self.event(process, &Subject::of(intent).for_log(decision), decision)
        };
        self.services.audit.decision(question.id, event);
        super::webhook::tell(&self.services, question);
    }

    /// Logs what is outstanding, and sums up the run so far.
    pub fn summary(&self) -> Summary {
        // More than the ring holds, yet an end even if the run goes on filling it.
        for _ in 0..8 {
            if !self.report_drops() {
                break;
            }
        }
        self.report_unfollowed(true);
        let tally = self.tally.lock();
        let mut denials: Vec<_> = tally.denials.values().cloned().collect();
        denials.sort_by(|a, b| (b.count, &a.destination).cmp(&(a.count, &b.destination)));
        Summary { denials, others: tally.others, audited: tally.audited, partial: false }
    }

    fn event(&self, process: &Process, subject: &Subject, decision: &Decision) -> Event {
        let (method, path) = subject.request.unwrap_or_default();
        let mut event = Event {
            time: Timestamp::now(),
            count: 1,
            run: self.info.id.clone(),
            pid: process.pid,
            address: subject.address,
            decision: Some(decision.outcome),
            sandbox: self.info.sandbox.to_string(),
            host: subject.host.map_or_else(|text| clipped(text.as_bytes(), 255), Host::to_string),
            port: subject.port,
            protocol: Some(subject.protocol),
            method: clipped(method.as_bytes(), 32),
            path: clipped(path.as_bytes(), LOGGED_PATH),
            trigger: process.trigger.clone(),
            exe: process.exe.clone(),
            rule: decision.reason.label(),
            source: decision.reason.source().map(ToString::to_string).unwrap_or_default(),
            error: subject.error.clone(),
            command: Some(process.command.clone()),
            traffic: subject.traffic.cloned(),
            ..Event::default()
        };
        if decision.outcome != Outcome::Allow {
            event.hint = self.policy().hint(event.target().as_ref(), subject.request, &decision.reason);
        }
        event
    }
}

impl Refusal {
    pub fn rule(&self) -> String {
        self.reason.label()
    }
}

/// The body of a 403.
impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = self.target.as_ref().map_or("this request".into(), Target::to_string);
        writeln!(f, "OpenShell denied {target} in sandbox {}.\nRule: {}", self.sandbox, self.reason)?;
        let request = self.request.as_deref().map(|(method, path)| (method.as_str(), path.as_str()));
        match self.policy.hint(self.target.as_ref(), request, &self.reason) {
            hint if matches!(self.reason, Reason::Builtin(builtin) if builtin.explanation == hint) => Ok(()),
            hint => writeln!(f, "Its owner can allow it, outside the sandbox: {hint}"),
        }
    }
}
