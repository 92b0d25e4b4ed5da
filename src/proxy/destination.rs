//! Which host a stream is for: a guess from its address, until it names one.

use std::net::{IpAddr, SocketAddr};

use crate::{
    authorize::{self, record},
    net::{Host, Name, Protocol, Target},
    policy::{Endpoint, Outcome, Request},
    workload::Connection,
};

/// Where a stream is headed before it has said anything.
#[derive(Debug, Clone)]
pub struct Destination {
    pub target: Target,
    /// The address that the client connected to. `None` in a tunnel, where names on the wire must be the target's.
    pub dialled: Option<IpAddr>,
}

impl Destination {
    /// The latest of the address's names that may pass, or else the address itself.
    pub fn guess(connection: &Connection, address: SocketAddr) -> Self {
        let (ip, port) = (address.ip(), address.port());
        let to = |host| Self { target: Target { host, port }, dialled: Some(ip) };
        if ip.is_loopback() || ip.is_unspecified() {
            return to(Host::Name(Name::localhost()));
        }
        let mut table = connection.workload.names.lock();
        let names = table.names(ip).to_vec();
        let is_stand_in = names.first().is_some_and(|name| !table.gave(ip, name));
        drop(table);
        let latest = to(names.first().cloned().map_or(ip.into(), Host::Name));
        if is_stand_in {
            return latest;
        }
        let may_pass = |destination: &Self| {
            authorize::preview(connection, &destination.request(Protocol::Connect)).outcome != Outcome::Deny
        };
        names.into_iter().map(Host::Name).chain([ip.into()]).map(to).find(may_pass).unwrap_or(latest)
    }

    pub fn tunnel(target: Target) -> Self {
        Self { target, dialled: None }
    }

    pub fn is_tunnel(&self) -> bool {
        self.dialled.is_none()
    }

    pub fn request(&self, protocol: Protocol) -> Request {
        self.request_for(self.target.host.clone(), protocol)
    }

    /// For the host that the stream has named, at the destination's port.
    pub fn request_for(&self, host: Host, protocol: Protocol) -> Request {
        Request::Connect(Endpoint {
            target: Target { host, port: self.target.port },
            protocol,
            dialled: self.dialled,
        })
    }

    /// Logs the denial of a client that left before it spoke, as a port scanner does.
    pub fn log_if_denied(&self, connection: &Connection) {
        let decision = authorize::preview(connection, &self.request(Protocol::Connect));
        if decision.outcome == Outcome::Deny {
            record::refuse(connection, &self.request(Protocol::Tcp), decision.reason);
        }
    }
}
