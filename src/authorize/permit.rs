//! Leave to reach a target, and its line in the log.

use std::{
    fmt, io,
    net::IpAddr,
    sync::{Arc, Weak},
};

use super::{
    Authorizer,
    record::{self, Subject},
};
use crate::{
    net::{Protocol, Target},
    policy::{Decision, Policy},
    workload::{Access, Connection, Route},
};

/// It is logged once: by `log` or `fail`, or on drop if anything was dialled.
pub struct Permit {
    pub access: Arc<Access>,
    pub decision: Decision,
    /// What the log is to say, which may be known only after the dial.
    pub protocol: Protocol,
    authorizer: Arc<Authorizer>,
    connection: Arc<Connection>,
    /// Checked, best first. The error says why a name has none.
    addresses: Result<Vec<IpAddr>, String>,
    checked_by: Weak<Policy>,
    state: State,
}

#[derive(PartialEq)]
enum State {
    Unused,
    Dialled,
    Logged,
}

impl Permit {
    pub(super) fn new(
        authorizer: &Arc<Authorizer>,
        connection: &Arc<Connection>,
        access: Access,
        policy: &Arc<Policy>,
        decision: Decision,
        addresses: Result<Vec<IpAddr>, String>,
    ) -> Self {
        let access = Arc::new(access);
        connection.accesses.lock().push(access.clone());
        Self {
            protocol: access.request.endpoint().protocol,
            access,
            decision,
            authorizer: authorizer.clone(),
            connection: connection.clone(),
            addresses,
            checked_by: Arc::downgrade(policy),
            state: State::Unused,
        }
    }

    pub fn target(&self) -> &Target {
        self.access.request.target()
    }

    /// The addresses that may be dialled, best first, or why there are none.
    pub fn addresses(&self) -> Result<&[IpAddr], &str> {
        self.addresses.as_deref().map_err(String::as_str)
    }

    /// Whether a connection that is already open may be used. One through an upstream proxy has no address.
    pub fn covers(&self, target: &Target, address: Option<IpAddr>) -> bool {
        target == self.target()
            && address
                .is_none_or(|address| self.addresses().is_ok_and(|addresses| addresses.contains(&address)))
    }

    /// From here on the permit is logged, even if it is dropped before the dial has ended.
    pub fn dialling(&mut self) {
        if self.state == State::Unused {
            self.state = State::Dialled;
        }
    }

    /// Notes the address in use. Fails if a reload has denied it meanwhile.
    pub fn connected(&mut self, address: Option<IpAddr>) -> io::Result<()> {
        *self.access.route.lock() = address.map_or(Route::ByParentProxy, Route::Direct);
        let policy = self.connection.workload.policy();
        let reloaded = !std::ptr::eq(Arc::as_ptr(&policy), self.checked_by.as_ptr());
        if reloaded && self.authorizer.revoke_if_denied(&self.connection, &self.access, &policy) {
            self.state = State::Logged;
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(())
    }

    /// Takes over from the permit under which a connection was dialled, so that it is logged once.
    pub fn replace(&mut self, mut earlier: Permit) {
        self.state = std::mem::replace(&mut earlier.state, State::Logged);
    }

    pub fn log(&mut self) {
        if self.state != State::Logged {
            self.record(String::new());
        }
    }

    /// Logs why the target was not reached: in the decision's line, or else in an `error` event after it.
    pub fn fail(&mut self, error: &dyn fmt::Display) {
        match self.state {
            State::Logged if self.access.revoked.is_set() => {}
            State::Logged => record::failure(&self.connection, &self.access.request, error),
            _ => self.record(error.to_string()),
        }
    }

    fn record(&mut self, error: String) {
        self.state = State::Logged;
        let subject = Subject {
            address: self.access.address(),
            traffic: Some(&self.connection.traffic),
            error,
            protocol: self.protocol,
            ..Subject::of(&self.connection, &self.access.request)
        };
        record::decision(&self.connection.workload, self.connection.process(), subject, &self.decision);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.state == State::Dialled {
            self.log();
        }
        if self.connection.client_gone.is_set() {
            *self.connection.last_target.lock() = Some(self.target().clone());
        }
        self.connection.accesses.lock().retain(|access| !Arc::ptr_eq(access, &self.access));
    }
}
