//! The one place where a `Request` is decided, put to a person if the policy says so, and recorded.
//!
//! The result is a `Permit` or a `Refusal`. Nothing is dialled without a `Permit`.

mod addresses;
mod approvals;
mod ask;
pub mod command;
mod permit;
pub mod record;
mod refusal;

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

pub use addresses::LocalAddresses;
pub use approvals::{About, Approvals, Contents, HeldCommand, Question, Scope};
pub use permit::Permit;
pub use refusal::Refusal;

use crate::{
    dns::Resolver,
    net::{Host, Protocol},
    policy::{Builtin, Decision, Endpoint, Outcome, Policy, Reason, Request},
    workload::{Access, Connection, Latch, Route, Workload},
};

pub struct Authorizer {
    pub approvals: Approvals,
    pub resolver: Resolver,
    pub local: LocalAddresses,
}

/// The policy's word on a request, with no lookup, question or log.
pub fn preview(connection: &Connection, request: &Request) -> Decision {
    let policy = connection.workload.policy();
    policy.decide(request, connection.requester(&policy))
}

impl Authorizer {
    /// Decides, asks a person if need be, resolves the name and checks its addresses. `multiplexed` marks a
    /// request that is one HTTP/2 stream among others.
    pub async fn authorize(
        self: &Arc<Self>,
        connection: &Arc<Connection>,
        request: Request,
        multiplexed: bool,
    ) -> Result<Permit, Refusal> {
        let mut policy = connection.workload.policy();
        let mut decision = policy.decide(&request, connection.requester(&policy));
        record::connection_follows_lookup(&connection.workload, &request.target().host);
        // An inspected connection is only a wrapper: each HTTP request in it is authorized in its turn.
        let is_wrapper = decision.inspect && matches!(request, Request::Connect(_));
        if decision.outcome == Outcome::Ask && !is_wrapper {
            (policy, decision) = Box::pin(ask::ask(&self.approvals, connection, &request, &decision)).await;
        }
        if decision.outcome == Outcome::Deny {
            return Err(record::refuse(connection, &request, decision.reason));
        }
        let mut addresses = match is_wrapper {
            true => Err("its requests are inspected".into()),
            false => self.resolve(&connection.workload, request.endpoint()).await,
        };
        if let Ok(addresses) = &mut addresses {
            let mut first_objection = None;
            addresses.retain(|address| {
                let objection = self.objection(connection, &policy, &request, &decision, *address);
                objection.map(|reason| first_objection.get_or_insert(reason)).is_none()
            });
            if let Some(reason) = first_objection.filter(|_| addresses.is_empty()) {
                return Err(record::refuse(connection, &request, reason));
            }
        }
        let access = Access { request, route: Default::default(), revoked: Latch::default(), multiplexed };
        Ok(Permit::new(self, connection, access, &policy, decision, addresses))
    }

    /// Puts a policy in force for a run, and ends what it denies. Returns how many connections that touched.
    /// It may block.
    pub fn set_policy(&self, workload: &Workload, policy: &Arc<Policy>) -> usize {
        // So that no proxy thread has to read /proc for the sake of a new `process` rule.
        for connection in workload.connections() {
            connection.requester(policy);
        }
        workload.policy.send_replace(policy.clone());
        let revoke = |connection: &&Arc<Connection>| {
            let accesses = connection.accesses.lock().clone();
            accesses.iter().filter(|access| self.revoke_if_denied(connection, access, policy)).count() > 0
        };
        workload.connections().iter().filter(revoke).count()
    }

    /// An access that has dialled nothing yet is left alone. It is checked again by `Permit::connected`.
    fn revoke_if_denied(&self, connection: &Connection, access: &Access, policy: &Policy) -> bool {
        if matches!(*access.route.lock(), Route::NotYet) {
            return false;
        }
        let decision = policy.decide(&access.request, connection.requester(policy));
        let reason = match decision.outcome {
            Outcome::Deny => Some(decision.reason),
            _ if decision.filtered => Some(Reason::Builtin(Builtin::NOT_HTTP)),
            _ => access
                .address()
                .and_then(|address| self.objection(connection, policy, &access.request, &decision, address)),
        };
        let Some(reason) = reason else { return false };
        if !access.multiplexed {
            connection.abort();
        }
        if access.revoked.set() {
            record::refuse(connection, &access.request, reason);
        }
        true
    }

    /// Why a request that passed may not be dialled at `address`.
    fn objection(
        &self,
        connection: &Connection,
        policy: &Policy,
        request: &Request,
        decision: &Decision,
        address: IpAddr,
    ) -> Option<Reason> {
        let own = self.local.is_own(address);
        if own && self.local.is_gateway_port(request.target().port) {
            Some(Reason::Builtin(Builtin::GATEWAY))
        } else if self.local.is_stand_in(address) {
            Some(Reason::Builtin(Builtin::STAND_IN))
        } else {
            let mut queries = request.queries(connection.requester(policy));
            queries.find_map(|query| policy.network.refuses(&query, decision, address, own))
        }
    }

    /// The client's own choice of address counts only as a preference among those of the name.
    async fn resolve(&self, workload: &Workload, endpoint: &Endpoint) -> Result<Vec<IpAddr>, String> {
        let mut addresses = match &endpoint.target.host {
            Host::Name(name) if name.is_localhost() => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            Host::Addr(address) => vec![*address],
            Host::Name(name) => {
                match endpoint.dialled.filter(|address| workload.names.lock().gave(*address, name)) {
                    // Raw TCP names no host, so the client goes to the address that it was given, however long ago.
                    Some(given) if endpoint.protocol == Protocol::Tcp => {
                        let known = self.resolver.known_addresses(name).into_iter();
                        known.filter(|other| *other != given).chain([given]).collect()
                    }
                    Some(given) => self.resolver.addresses(name).await.unwrap_or_else(|_| vec![given]),
                    None => self.resolver.addresses(name).await?,
                }
            }
        };
        addresses.sort_by_key(|address| Some(*address) != endpoint.dialled);
        Ok(addresses)
    }
}
