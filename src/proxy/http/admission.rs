//! Whether a request may go to its server, and with which keys.

use std::io;

use super::{
    answer::Answer,
    classify::{Entry, Objection},
    examine::{Examiner, Findings, Obstacle},
    message::{Broken, Framing, ResponseSink, Source, head_cost},
    read_ahead::ReadAhead,
};
use crate::{
    audit::Part,
    authorize::{
        Permit, Refusal,
        record::{self, Subject},
    },
    calls::Call,
    credentials::{Holder, HostKeys, Swap},
    net::{
        Protocol, Target,
        http::{RequestHead, Version},
    },
    policy::{Builtin, Policy, Reason, Request, RequestPath},
    proxy::client::Client,
    workload::Lease,
};

/// For the requests of one client connection.
pub struct Admission {
    pub client: Client,
    pub entry: Entry,
}

/// A request that may go to its server.
pub struct Admitted {
    pub permit: Permit,
    /// For a head that is larger than usual.
    pub lease: Lease,
    pub findings: Findings,
    /// Its host is a provider's.
    pub has_key: bool,
}

/// Why one does not.
pub enum Stop {
    Answer(Answer),
    Broken(Broken),
}

impl Admission {
    /// Logs the denial of a connection or a stream whose request could not be read.
    pub fn refuse_unread(&self, why: Builtin) -> Refusal {
        match self.entry.destination() {
            Some(destination) => self.client.refuse(&destination.request(Protocol::Http), why),
            None => self.refuse_hostless("", why),
        }
    }

    pub fn note_over_budget(&self) -> Refusal {
        let workload = &self.client.connection.workload;
        let why = format!("run {} has used up its memory budget for HTTP", workload.info.id);
        workload.audit.faults.note(Part::Connections, why);
        self.refuse_unread(Builtin::HTTP)
    }

    pub fn refuse_over_budget(&self) {
        self.note_over_budget();
        self.client.connection.abort();
    }

    /// Classifies a request, examines it if the policy needs that, and has it authorized.
    pub async fn admit(
        &self,
        head: &mut RequestHead,
        framing: Framing,
        body: &mut ReadAhead<'_, impl Source>,
        reply: &mut impl ResponseSink,
    ) -> Result<Admitted, Stop> {
        if !self.entry.admits(&head.headers) {
            return Err(Stop::Answer(Answer::token_required()));
        }
        let mut request = self.entry.classify(head).map_err(|objection| match objection {
            Objection::NoHost(text, why) => self.refuse_hostless(&text, why),
            Objection::Ambiguous(request, why) => self.client.refuse(&request, why),
        })?;
        let Client { proxy, connection } = &self.client;
        let cost = head_cost(head.path.len() + head.headers.size() + size_of_readings(&request));
        let mut lease = connection.workload.memory.lease(cost).map_err(|_| self.note_over_budget())?;
        let policy = connection.workload.policy();
        let needs = policy.examination(&request, connection.requester(&policy));
        let mut findings = Findings::default();
        if let (Some(needs), Request::Http(endpoint, line)) = (needs, &mut request) {
            let path = line.path.clone();
            let keys = self.keys_for(&policy, &endpoint.target, &path).await;
            let keys = &keys.map_err(|error| Stop::Answer(Answer::unreachable(&endpoint.target, &error)))?;
            let examiner = Examiner {
                client: &self.client,
                keys,
                endpoint,
                needs,
                is_secure: self.entry.is_inspected(),
            };
            findings = match Box::pin(examiner.examine(line, head, framing, body, reply)).await {
                Ok(findings) => findings,
                Err(Obstacle::Broken(Broken::OverBudget)) => return Err(self.note_over_budget().into()),
                Err(Obstacle::Broken(broken)) => return Err(Stop::Broken(broken)),
                Err(Obstacle::Unreadable(why)) => {
                    return Err(record::refuse_unreadable(connection, &request, why).into());
                }
            };
        }
        let calls = request.line().into_iter().flat_map(|line| &line.calls).filter(|call| call.is_named());
        lease.grow_to(cost + calls.map(Call::size).sum::<usize>()).map_err(|_| self.note_over_budget())?;
        let permit = proxy.authorizer.authorize(connection, request, head.version == Version::Http2).await?;
        Ok(Admitted { permit, lease, findings, has_key: needs.is_some_and(|needs| needs.has_key) })
    }

    fn refuse_hostless(&self, text: &str, why: Builtin) -> Refusal {
        let (connection, subject) =
            (&self.client.connection, Subject::new(Err(text), self.entry.port(), Protocol::Http));
        record::deny(&connection.workload, connection.process(), subject, Reason::Builtin(why))
    }

    /// Only into a request that came by TLS, and so will leave by verified TLS.
    pub async fn insert_keys(
        &self,
        head: &mut RequestHead,
        body: &mut ReadAhead<'_, impl Source>,
        Admitted { permit, findings: Findings { presented, .. }, has_key, .. }: &Admitted,
    ) -> io::Result<Vec<Swap>> {
        let may_have_any =
            self.entry.is_inspected() && (!presented.is_empty() || *has_key) && !head.is_trace();
        let Some(line) = permit.access.request.line().filter(|_| may_have_any) else { return Ok(Vec::new()) };
        let policy = self.client.connection.workload.policy();
        let keys = self.keys_for(&policy, permit.target(), &line.path).await?;
        let whole = body.is_whole.then_some(&mut body.bytes);
        Box::pin(keys.insert(presented, head, whole)).await.map_err(|error| self.note_key_fault(&error))
    }

    async fn keys_for<'a>(
        &'a self,
        policy: &'a Policy,
        target: &'a Target,
        path: &'a RequestPath,
    ) -> io::Result<HostKeys<'a>> {
        let info = &self.client.connection.workload.info;
        let holder = Holder { run: &info.id, policy, signs_in: info.signs_in, exported: &info.exported_keys };
        HostKeys::new(&self.client.proxy.keys, holder, target, path)
            .await
            .map_err(|error| self.note_key_fault(&error))
    }

    fn note_key_fault(&self, error: &anyhow::Error) -> io::Error {
        self.client.connection.workload.audit.faults.note(Part::Keys, format!("{error:#}"));
        io::Error::other(format!("{error:#}"))
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Answer(refusal.into())
    }
}

fn size_of_readings(request: &Request) -> usize {
    request.line().map_or(0, |line| line.path.readings().iter().map(String::len).sum())
}
