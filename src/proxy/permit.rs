//! Leave to reach a target, and its line in the log.

use std::{
    io,
    net::IpAddr,
    sync::{Arc, OnceLock, Weak},
};

use tokio::net::TcpStream;

use super::{Services, connection::Connection, judge::Intent, report::Subject, via::Via};
use crate::{
    audit::Protocol,
    policy::{Decision, Policy},
};

/// The part of a permit that a reload judges again.
pub struct Grant {
    pub intent: Intent,
    /// Set once it is dialled. There is none through an upstream proxy.
    pub address: OnceLock<Option<IpAddr>>,
}

/// Leave to reach a target. It is logged once: by `log`, or on drop if anything was dialled.
pub struct Permit {
    pub connection: Arc<Connection>,
    pub grant: Arc<Grant>,
    pub decision: Decision,
    /// What the log is to say, which may be known only after the dial.
    pub protocol: Protocol,
    /// Checked, best first. The error says why a name has none.
    addresses: Result<Vec<IpAddr>, String>,
    judged_by: Weak<Policy>,
    state: State,
}

#[derive(PartialEq)]
enum State {
    Unused,
    Dialled,
    Logged,
}

impl Permit {
    pub fn new(
        connection: &Arc<Connection>,
        intent: Intent,
        policy: &Arc<Policy>,
        decision: Decision,
        addresses: Result<Vec<IpAddr>, String>,
    ) -> Self {
        let grant = Arc::new(Grant { intent, address: OnceLock::new() });
        connection.grants.lock().push(grant.clone());
        Self {
            connection: connection.clone(),
            protocol: grant.intent.protocol,
            grant,
            decision,
            addresses,
            judged_by: Arc::downgrade(policy),
            state: State::Unused,
        }
    }

    pub async fn dial(&mut self) -> io::Result<TcpStream> {
        if self.state == State::Unused {
            self.state = State::Dialled;
        }
        let dialled = match self.decision.inspect && self.grant.intent.request.is_none() {
            true => Err(io::Error::other("its requests are inspected")),
            false => self.connection.session.services.reach(&self.grant.intent.target, &self.addresses).await,
        };
        let checked = dialled.and_then(|(stream, address)| self.settle(address).map(|()| stream));
        checked.inspect_err(|error| self.fail(error))
    }

    /// For one more try of a request that is logged already. It keeps to the address that a reload would judge.
    pub fn again(&self) -> Self {
        let address = self.grant.address.get().copied().flatten();
        let grant = Arc::new(Grant { intent: self.grant.intent.clone(), address: OnceLock::new() });
        Self {
            connection: self.connection.clone(),
            grant,
            decision: self.decision.clone(),
            protocol: self.protocol,
            addresses: address.map_or_else(|| self.addresses.clone(), |address| Ok(vec![address])),
            judged_by: self.judged_by.clone(),
            state: State::Logged,
        }
    }

    /// The upstream proxy that it goes through, if any.
    pub fn via<'a>(&self, services: &'a Services) -> Option<&'a Via> {
        services.via(&self.grant.intent.target, self.addresses.as_deref().ok())
    }

    /// Whether a connection that is already open to `address` may be used.
    pub fn covers(&self, address: Option<IpAddr>) -> bool {
        address
            .is_none_or(|address| self.addresses.as_ref().is_ok_and(|addresses| addresses.contains(&address)))
    }

    /// Fixes the address in use, and judges it again if a reload has come since `admit`.
    pub fn settle(&mut self, address: Option<IpAddr>) -> io::Result<()> {
        let _ = self.grant.address.set(address);
        let policy = self.connection.session.policy();
        if !std::ptr::eq(Arc::as_ptr(&policy), self.judged_by.as_ptr())
            && self.connection.close_if_denied(&policy)
        {
            self.state = State::Logged;
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(())
    }

    pub fn log(&mut self) {
        self.record(String::new());
    }

    pub fn fail(&mut self, error: &dyn std::fmt::Display) {
        self.record(error.to_string());
    }

    /// Takes over from the permit under which a connection was dialled, so that it is logged once.
    pub fn succeed(&mut self, mut earlier: Permit) {
        self.state = std::mem::replace(&mut earlier.state, State::Logged);
    }

    fn record(&mut self, error: String) {
        if std::mem::replace(&mut self.state, State::Logged) != State::Logged {
            let subject = Subject {
                address: self.grant.address.get().copied().flatten(),
                traffic: Some(&self.connection.traffic),
                error,
                protocol: self.protocol,
                ..Subject::of(&self.grant.intent)
            };
            self.connection.session.record(&self.connection.process, subject, &self.decision);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.state == State::Dialled {
            self.log();
        }
        self.connection.grants.lock().retain(|grant| !Arc::ptr_eq(grant, &self.grant));
    }
}
