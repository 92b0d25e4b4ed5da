//! What a sandbox asks to do, and the policy's decision on it.

use std::net::IpAddr;

use super::{Builtin, Decision, Outcome, Policy, Program, Query, Reason, RequestPath};
use crate::net::{Protocol, Target};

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
}

/// Who makes a request.
#[derive(Debug, Clone, Copy)]
pub struct Requester<'a> {
    pub program: Program<'a>,
    /// Its run was started with `--audit`.
    pub audit: bool,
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

    /// One query for each method that a server may take the request to have.
    pub fn queries<'a>(&'a self, who: Requester<'a>) -> impl Iterator<Item = Query<'a>> {
        let Target { host, port } = self.target();
        let query =
            move |request| Query { host, port: *port, program: who.program, request, audit: who.audit };
        let overrides = self.line().into_iter().flat_map(move |line| {
            line.overrides.iter().map(move |method| query(Some((method.as_str(), &line.path))))
        });
        overrides.chain([query(self.line().map(|line| (line.method.as_str(), &line.path)))])
    }
}

impl Policy {
    /// Decides with no lookup, question or log. Of several methods, the one that fares worst decides.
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

    /// The method by which `decide` checks a request, for the log and for hints.
    pub fn decisive_method<'a>(&self, request: &'a Request, who: Requester<'a>) -> Option<&'a str> {
        match request.line()? {
            line if line.overrides.is_empty() => Some(&line.method),
            _ => {
                Some(request.queries(who).min_by_key(|query| self.network.decide(query).outcome)?.request?.0)
            }
        }
    }
}
