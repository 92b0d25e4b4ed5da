//! From what a client wants to a permit or a refusal. Nothing is dialled without a `Permit`.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use super::{
    connection::Connection,
    permit::Permit,
    report::{Refusal, Subject},
};
use crate::{
    audit::Protocol,
    net::{Host, Target},
    policy::{Builtin, Decision, Outcome, Policy, Program, Query, Reason, RequestPath},
};

#[derive(Debug, Clone)]
pub struct Intent {
    pub target: Target,
    pub protocol: Protocol,
    pub request: Option<(String, RequestPath)>,
    /// The address that the client connected to.
    pub dialled: Option<IpAddr>,
}

impl Connection {
    /// The policy's word on an intent, with no lookup, question or log.
    pub fn decide(&self, policy: &Policy, intent: &Intent) -> Decision {
        let denied = |builtin| Decision::denied(Reason::Builtin(builtin));
        if policy.file.is_empty() {
            return denied(Builtin::GONE);
        }
        let decision = policy.network.decide(&self.query(policy, intent));
        let fits_port = match (intent.target.port, intent.protocol) {
            (_, Protocol::Connect) | (443, Protocol::Tls | Protocol::Https) | (80, Protocol::Http) => true,
            (80 | 443, _) => decision.any_protocol,
            _ => true,
        };
        match decision.outcome {
            Outcome::Deny => decision,
            _ if decision.inspect && intent.protocol == Protocol::Tcp => denied(Builtin::NOT_HTTP),
            _ if !fits_port => denied(Builtin::PROTOCOL),
            _ => decision,
        }
    }

    /// Decides, asks a person if the policy says so, resolves the name and checks its addresses.
    pub async fn admit(self: &Arc<Self>, intent: Intent) -> Result<Permit, Refusal> {
        let mut policy = self.session.policy();
        let mut decision = self.decide(&policy, &intent);
        self.session.followed(&intent.target.host);
        // Where requests are inspected, the connection is only a wrapper: each request is judged in its turn.
        let wrapper = decision.inspect && intent.request.is_none();
        if decision.outcome == Outcome::Ask && !wrapper {
            (policy, decision) = Box::pin(self.ask(&intent, decision.inspect)).await;
        }
        if decision.outcome == Outcome::Deny {
            return Err(self.refuse(&intent, decision.reason));
        }
        let mut addresses = if wrapper { Ok(Vec::new()) } else { self.resolve(&intent).await };
        if let Ok(addresses) = &mut addresses {
            let mut reason = None;
            addresses.retain(|address| {
                self.refuses(&policy, &intent, &decision, *address)
                    .map(|why| reason.get_or_insert(why))
                    .is_none()
            });
            if let Some(reason) = reason.filter(|_| addresses.is_empty()) {
                return Err(self.refuse(&intent, reason));
            }
        }
        Ok(Permit::new(self, intent, &policy, decision, addresses))
    }

    /// Logs a denial, and returns what to tell the client.
    pub fn refuse(&self, intent: &Intent, reason: Reason) -> Refusal {
        self.session.followed(&intent.target.host);
        self.session.deny(&self.process, Subject::of(intent), reason)
    }

    pub fn close_if_denied(&self, policy: &Policy) -> bool {
        let grants = self.grants.lock().clone();
        // One that has dialled nothing yet is judged again when it has.
        let mut dialled = grants.iter().filter_map(|grant| Some((grant, *grant.address.get()?)));
        let denial = dialled
            .find_map(|(grant, address)| Some((grant, self.now_denies(policy, &grant.intent, address)?)));
        let Some((grant, reason)) = denial else { return false };
        self.close();
        self.refuse(&grant.intent, reason);
        true
    }

    fn now_denies(&self, policy: &Policy, intent: &Intent, address: Option<IpAddr>) -> Option<Reason> {
        let decision = self.decide(policy, intent);
        match decision.outcome {
            Outcome::Deny => Some(decision.reason),
            _ if decision.filtered => Some(Reason::Builtin(Builtin::NOT_HTTP)),
            _ => self.refuses(policy, intent, &decision, address?),
        }
    }

    fn query<'a>(&'a self, policy: &Policy, intent: &'a Intent) -> Query<'a> {
        Query {
            host: &intent.target.host,
            port: intent.target.port,
            program: if policy.network.names_programs { self.program() } else { Program::Unknown },
            request: intent.request.as_ref().map(|(method, path)| (method.as_str(), path)),
            audit: self.session.info.audit,
        }
    }

    fn refuses(
        &self,
        policy: &Policy,
        intent: &Intent,
        decision: &Decision,
        address: IpAddr,
    ) -> Option<Reason> {
        let services = &self.session.services;
        let own = services.is_own(address);
        if own && services.own_ports.get().is_none_or(|ports| ports.contains(&intent.target.port)) {
            Some(Reason::Builtin(Builtin::GATEWAY))
        } else if services.is_stand_in(address) {
            Some(Reason::Builtin(Builtin::STAND_IN))
        } else {
            policy.network.refuses(&self.query(policy, intent), decision, address, own)
        }
    }

    /// The client's own choice of address counts only as a preference among those of the name.
    async fn resolve(&self, intent: &Intent) -> Result<Vec<IpAddr>, String> {
        let upstream = &self.session.services.upstream;
        let loopback = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
        let mut addresses = match &intent.target.host {
            Host::Name(name) if name.is_localhost() => loopback.to_vec(),
            Host::Addr(address) => vec![*address],
            Host::Name(name) => {
                match intent.dialled.filter(|address| self.session.gave_out(*address, name)) {
                    Some(given) if intent.protocol == Protocol::Tcp => upstream
                        .known_addresses(name)
                        .into_iter()
                        .filter(|other| *other != given)
                        .chain([given])
                        .collect(),
                    Some(given) => upstream.addresses(name).await.unwrap_or_else(|_| vec![given]),
                    None => upstream.addresses(name).await?,
                }
            }
        };
        addresses.sort_by_key(|address| Some(*address) != intent.dialled);
        Ok(addresses)
    }
}
