//! A run has a loopback of its own. Where a connection finds no server there and the host has one, a rule is missing.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
};

use crate::{
    authorize::{
        Authorizer,
        record::{self, Subject},
    },
    capture::{Process, ProcessId},
    net::{Host, Name, Protocol, Target},
    os::{Traced, paths::entries, socket_table::SocketTable},
    policy::{Outcome, Probe},
    workload::Workload,
};

/// It may block, to read /proc.
pub fn report_refusal(workload: &Workload, authorizer: &Authorizer, destination: SocketAddr) {
    let port = destination.port();
    let target = Target { host: Host::Name(Name::localhost()), port };
    let decision = workload.policy().network.probe(&Probe::new(target.clone()), false);
    let could_be_allowed = destination.ip().is_loopback() && !authorizer.local.is_gateway_port(port);
    if could_be_allowed && decision.outcome == Outcome::Deny && is_served(workload, port) {
        let subject = Subject::new(Ok(&target.host), port, Protocol::Tcp);
        record::deny(workload, &Process::from(ProcessId::default()), subject, decision.reason);
    }
}

/// A port that the run has published does not count, since it leads back inside.
fn is_served(workload: &Workload, port: u16) -> bool {
    let Some(table) = SocketTable::open().traced("opening sock_diag").map(SocketTable::from) else {
        return false;
    };
    let addresses: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    let listener = addresses.into_iter().find_map(|address| table.listener((address, port).into()).ok()?);
    listener.is_some_and(|inode| {
        let (name, descriptors) =
            (format!("socket:[{inode}]"), format!("/proc/{}/fd", workload.info.launcher));
        !entries(descriptors.as_ref())
            .any(|path| fs::read_link(path).is_ok_and(|held| held == Path::new(&name)))
    })
}
