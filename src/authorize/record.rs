//! Writes decisions and failures to the log, and to the run's closing summary.

use std::{fmt, net::IpAddr, sync::Arc};

use super::{Question, Refusal, refusal::RefusedRequest};
use crate::{
    audit::{Attempt, Event, Payload, Ruling, Traffic},
    calls::{Call, Unreadable},
    capture::Process,
    net::{Host, Protocol, Target},
    os::text::clipped,
    policy::{Builtin, Credential, Decision, Ecosystem, LOGGED_PATH, Outcome, Reason, Request},
    workload::{Connection, Denial, RunKind, Workload},
};

/// What a decision was about.
pub struct Subject<'a> {
    /// Not always a valid host: a bad name is logged too.
    pub host: Result<&'a Host, &'a str>,
    pub port: u16,
    pub protocol: Protocol,
    /// The method and the path.
    pub request: Option<(&'a str, &'a str)>,
    pub call: Option<&'a Call>,
    pub address: Option<IpAddr>,
    pub traffic: Option<&'a Arc<Traffic>>,
    pub error: String,
}

impl<'a> Subject<'a> {
    pub fn new(host: Result<&'a Host, &'a str>, port: u16, protocol: Protocol) -> Self {
        Self {
            host,
            port,
            protocol,
            request: None,
            call: None,
            address: None,
            traffic: None,
            error: String::new(),
        }
    }

    pub(super) fn of(connection: &'a Connection, request: &'a Request) -> Self {
        let policy = request.line().map(|_| connection.workload.policy());
        let decisive = policy.and_then(|policy| policy.decisive(request, connection.requester(&policy)));
        let line = decisive.zip(request.line()).map(|((method, _), line)| (method, line.path.sent.as_str()));
        let Target { host, port } = request.target();
        let call = decisive.and_then(|(_, call)| call);
        Self { request: line, call, ..Self::new(Ok(host), *port, request.endpoint().protocol) }
    }

    /// A path can hold a secret, so it is logged only where the owner asked for requests to be inspected.
    fn for_log(self, inspected: bool) -> Self {
        Self { request: self.request.filter(|_| inspected || self.protocol == Protocol::Https), ..self }
    }
}

/// Logs the denial of a request, and returns what to tell the client.
pub fn refuse(connection: &Connection, request: &Request, reason: Reason) -> Refusal {
    let detail = match (&reason, request.line().map(|line| &line.credential)) {
        (Reason::Builtin(Builtin::FOREIGN_CREDENTIAL), Some(Credential::Foreign(place))) => {
            format!("the credential in {place} is not yours")
        }
        _ => String::new(),
    };
    refuse_with(connection, request, reason, detail)
}

pub fn refuse_unreadable(connection: &Connection, request: &Request, Unreadable(why): Unreadable) -> Refusal {
    refuse_with(connection, request, Reason::Builtin(Builtin::UNREADABLE_BODY), why.into())
}

fn refuse_with(connection: &Connection, request: &Request, reason: Reason, error: String) -> Refusal {
    connection_follows_lookup(&connection.workload, &request.target().host);
    deny(
        &connection.workload,
        connection.process(),
        Subject { error, ..Subject::of(connection, request) },
        reason,
    )
}

/// Logs the denial of something that never became a `Request`, such as a UDP packet.
pub fn deny(workload: &Workload, process: &Process, subject: Subject, reason: Reason) -> Refusal {
    let policy = workload.policy();
    let target = subject.host.ok().map(|host| Target { host: host.clone(), port: subject.port });
    let request = subject.request.map(|(method, path)| {
        let (call, detail) = (subject.call.cloned(), subject.error.clone());
        Box::new(RefusedRequest { method: method.into(), path: path.into(), call, detail })
    });
    let inspect = request.is_some() && target.as_ref().is_some_and(|target| policy.reads_requests(target));
    decision(workload, process, subject, &Decision { inspect, ..Decision::denied(reason.clone()) });
    let (sandbox, ecosystem) = (workload.info.sandbox.clone(), Ecosystem::of_command(&process.command));
    let can_request = workload.info.kind == RunKind::Command && !workload.info.is_unattended;
    Refusal { target, request, reason, policy, sandbox, ecosystem, can_request }
}

pub fn decision(workload: &Workload, process: &Process, subject: Subject, decision: &Decision) {
    let subject = subject.for_log(decision.inspect);
    let describe = || {
        let attempt = attempt(process, &subject);
        let ruling = ruling(workload, &attempt, &subject, decision);
        (attempt, ruling)
    };
    let is_quiet = matches!(&decision.reason, Reason::Rule(rule) if rule.is_quiet);
    if decision.outcome == Outcome::Deny && !is_quiet {
        let destination = (subject.host.cloned().map_err(String::from), subject.port, subject.protocol);
        workload.tally.lock().add_denial(destination, || {
            let (attempt, Ruling { rule, hint, .. }) = describe();
            let call = if attempt.call.is_empty() { String::new() } else { format!(" ({})", attempt.call) };
            Denial { destination: attempt.destination() + &call, rule, hint, count: 1 }
        });
    } else if decision.outcome == Outcome::Audit && subject.protocol != Protocol::Dns {
        workload.tally.lock().audited += 1;
    }
    let who = (&workload.info.id, process.pid, &process.trigger);
    let call = subject.call.map(|call| (&call.kind, &call.repository));
    let what = (subject.host, subject.port, subject.protocol, subject.request, call, &subject.error);
    workload.audit.throttled((who, what, decision.outcome, decision.reason.identity()), || {
        let (attempt, ruling) = describe();
        event(workload, Payload::Decision(attempt, ruling))
    });
}

/// Logs that something which was allowed has failed.
pub fn failure(connection: &Connection, request: &Request, error: &dyn fmt::Display) {
    let subject = Subject { error: error.to_string(), ..Subject::of(connection, request).for_log(false) };
    error_event(connection, &subject, format!("the connection to {} failed", request.target()));
}

/// Logs that a connection could not be served at all.
pub fn unserved(connection: &Connection, error: &dyn fmt::Display) {
    let subject = Subject { error: error.to_string(), ..Subject::new(Err(""), 0, Protocol::Tcp) };
    error_event(connection, &subject, "a connection could not be served".into());
}

/// Tells the log and the closing summary that a server did not get all that a client wrote before it went.
pub fn undelivered(connection: &Connection, target: &Target, why: &dyn fmt::Display) {
    let subject =
        Subject { error: why.to_string(), ..Subject::new(Ok(&target.host), target.port, Protocol::Tcp) };
    error_event(connection, &subject, format!("bytes for {target} were dropped after their sender had gone"));
    connection.workload.tally.lock().add_undelivered(target.to_string(), subject.error);
}

/// Counts denials of which nothing else is known.
pub fn unlisted_denials(workload: &Workload, count: u64) {
    workload.tally.lock().others += count;
    workload.audit.overflow(&workload.info.id, &workload.info.sandbox, Outcome::Deny, count);
}

/// Notes that a connection to the host is being logged, so that its refused DNS lookup need not be.
pub fn connection_follows_lookup(workload: &Workload, host: &Host) {
    if let Host::Name(name) = host {
        workload.refused_lookups.lock().followed(name.as_str());
    }
}

pub(super) fn question(connection: &Connection, request: &Request, decision: &Decision, question: &Question) {
    let subject = Subject::of(connection, request).for_log(decision.inspect);
    let (workload, attempt) = (&connection.workload, attempt(connection.process(), &subject));
    let hint = format!("openshell approvals allow {}", question.id);
    let ruling = Ruling { hint, ..ruling(workload, &attempt, &subject, decision) };
    workload.audit.throttled(question.id, || event(workload, Payload::Decision(attempt, ruling)));
}

fn error_event(connection: &Connection, subject: &Subject, message: String) {
    let (workload, process) = (&connection.workload, connection.process());
    let make = || event(workload, Payload::Error(attempt(process, subject), message.clone()));
    workload.audit.throttled((&workload.info.id, process.pid, &message, &subject.error), make);
}

fn event(workload: &Workload, payload: Payload) -> Event {
    Event::new(payload).in_run(&workload.info.id, &workload.info.sandbox)
}

fn attempt(process: &Process, subject: &Subject) -> Attempt {
    let (method, path) = subject.request.unwrap_or_default();
    Attempt {
        pid: process.pid,
        trigger: process.trigger.clone(),
        exe: process.exe.clone(),
        host: subject.host.map_or_else(|text| clipped(text.as_bytes(), 255), Host::to_string),
        port: subject.port,
        protocol: subject.protocol,
        method: clipped(method.as_bytes(), 32),
        path: clipped(path.as_bytes(), LOGGED_PATH),
        call: subject.call.map(|call| clipped(call.to_string().as_bytes(), LOGGED_PATH)).unwrap_or_default(),
        address: subject.address,
        error: subject.error.clone(),
        command: Some(process.command.clone()),
        traffic: subject.traffic.cloned(),
    }
}

/// The subject has the method and the path in full, which the attempt may have cut short.
fn ruling(workload: &Workload, attempt: &Attempt, subject: &Subject, decision: &Decision) -> Ruling {
    let Decision { outcome, reason, .. } = decision;
    let hint = || {
        let (policy, target) = (workload.policy(), attempt.target());
        let for_packages = target.as_ref().and_then(|target| {
            policy.ecosystem_hint(Ecosystem::of_command(attempt.command.as_deref()?)?, target, reason)
        });
        for_packages.unwrap_or_else(|| policy.hint(target.as_ref(), subject.request, subject.call, reason))
    };
    Ruling {
        outcome: *outcome,
        rule: reason.label(),
        source: reason.source().map(ToString::to_string).unwrap_or_default(),
        hint: if *outcome == Outcome::Allow { String::new() } else { hint() },
    }
}
