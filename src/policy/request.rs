//! What a sandbox asks to do, and the policy's decision on it.

use std::net::IpAddr;

use super::{
    Builtin, Credential, Decision, Guards, Outcome, Policy, Program, Query, Reason, RequestPath, Standing,
    decide::applies_whatever_is_called,
};
use crate::{
    calls::{Call, Effect, Readers},
    net::{Protocol, Target},
};

#[derive(Debug, Clone, PartialEq)]
pub enum Request {
    /// A TCP connection or a tunnel, with whatever it will carry.
    Connect(Endpoint),
    /// One HTTP request.
    Http(Endpoint, RequestLine),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Endpoint {
    pub target: Target,
    pub protocol: Protocol,
    /// The address that the client connected to. There is none in a tunnel.
    pub dialled: Option<IpAddr>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct RequestLine {
    pub method: String,
    /// Methods that a header such as `X-HTTP-Method-Override` asks the server to use instead.
    pub overrides: Vec<String>,
    pub path: RequestPath,
    /// There are none unless the policy wanted it examined.
    pub calls: Vec<Call>,
    pub credential: Credential,
    /// A hash of what was read of its body, so that an answer covers this request and no other.
    pub digest: Option<[u8; 32]>,
}

/// What has to be found out about a request before it can be decided.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Examination {
    pub readers: Readers,
    /// Whether it carries only the user's own.
    pub credentials: bool,
    /// Its host is a provider's.
    pub has_key: bool,
}

/// Who makes a request.
#[derive(Debug, Clone, Copy)]
pub struct Requester<'a> {
    pub program: Program<'a>,
    /// Its run was started with `--audit`.
    pub audit: bool,
    pub standing: Standing<'a>,
}

impl RequestLine {
    pub fn new(method: String, overrides: Vec<String>, path: RequestPath) -> Self {
        Self { method, overrides, path, calls: Vec::new(), credential: Credential::Unchecked, digest: None }
    }

    /// Whether it changes something on the server, with a credential of the user's.
    pub fn is_own_write(&self) -> bool {
        self.credential == Credential::Own && self.calls.iter().all(|call| call.effect != Effect::Read)
    }

    /// Each that a server may take it to have.
    pub fn methods(&self) -> impl Iterator<Item = &str> {
        self.overrides.iter().chain([&self.method]).map(String::as_str)
    }
}

impl Request {
    pub fn endpoint(&self) -> &Endpoint {
        match self {
            Self::Connect(endpoint) | Self::Http(endpoint, _) => endpoint,
        }
    }

    pub fn target(&self) -> &Target {
        &self.endpoint().target
    }

    pub fn line(&self) -> Option<&RequestLine> {
        match self {
            Self::Connect(_) => None,
            Self::Http(_, line) => Some(line),
        }
    }

    /// One query for each of its calls, with each method that a server may take it to have.
    pub fn queries<'a>(&'a self, who: Requester<'a>) -> impl Iterator<Item = Query<'a>> {
        let Target { host, port } = self.target();
        let whole =
            Query { audit: who.audit, standing: who.standing, ..Query::new(host, *port, who.program) };
        let of_line = self.line().into_iter().flat_map(move |line| {
            let calls = line.calls.iter().map(Some).chain(line.calls.is_empty().then_some(None));
            calls.flat_map(move |call| {
                let query = Query { call, credential: &line.credential, ..whole };
                line.methods().map(move |method| Query { request: Some((method, &line.path)), ..query })
            })
        });
        of_line.chain(self.line().is_none().then_some(whole))
    }
}

impl Policy {
    /// Decides with no lookup, question or log. Of several methods or calls, the one that fares worst decides.
    pub fn decide(&self, request: &Request, who: Requester) -> Decision {
        let denied = |builtin| Decision::denied(Reason::Builtin(builtin));
        let decisions = request.queries(who).map(|query| self.network.decide(&query));
        let Some(decision) = decisions.min_by_key(|decision| decision.outcome).filter(|_| self.is_defined)
        else {
            return denied(Builtin::GONE);
        };
        let Endpoint { target, protocol, .. } = request.endpoint();
        let fits_port = match (target.port, protocol) {
            (_, Protocol::Connect) | (443, Protocol::Tls | Protocol::Https) | (80, Protocol::Http) => true,
            (80 | 443, _) => decision.any_protocol,
            _ => true,
        };
        match decision.outcome {
            Outcome::Deny => decision,
            _ if decision.inspect && *protocol == Protocol::Tcp => denied(Builtin::NOT_HTTP),
            _ if !fits_port => denied(Builtin::PROTOCOL),
            _ => decision,
        }
    }

    /// The method and the call by which `decide` checks a request, for the log and for hints.
    pub fn decisive<'a>(
        &self,
        request: &'a Request,
        who: Requester<'a>,
    ) -> Option<(&'a str, Option<&'a Call>)> {
        match request.line()? {
            line if line.overrides.is_empty() && line.calls.len() <= 1 => {
                Some((&line.method, line.calls.first()))
            }
            _ => {
                let query = request.queries(who).min_by_key(|query| self.network.decide(query).outcome)?;
                Some((query.request?.0, query.call))
            }
        }
    }

    /// For a request that has not been examined yet. `None` if there is no need.
    pub fn examination(&self, request: &Request, who: Requester) -> Option<Examination> {
        let mut needs = Examination::default();
        for query in request.queries(who).filter(|_| self.network.inspects) {
            let mut rules = self.network.rules_for(query.host);
            rules.retain(|rule| applies_whatever_is_called(rule, &query));
            let readers = rules.iter().filter_map(|rule| Some(rule.calls.as_ref()?.readers()));
            needs.readers = readers.fold(needs.readers, Readers::with);
            rules.retain(|rule| rule.calls.is_none());
            let (guards @ Guards { credentials, .. }, has_key) = self.network.guards(&query, &rules);
            needs.readers = needs.readers.with(guards.readers());
            (needs.credentials, needs.has_key) = (needs.credentials || credentials, needs.has_key || has_key);
        }
        Some(needs).filter(|needs| *needs != Examination::default())
    }
}
