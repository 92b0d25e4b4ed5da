//! The nftables rules of a rootless run. The jailer installs them, and the gateway keeps `HOST_PORTS` up to date.
//!
//! They only sort traffic. What holds a run in is its network namespace, which has no way out.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    ops::RangeInclusive,
};

use crate::os::nftables::{Change, HookPoint, Rule, flush_chain, new_chain, new_table};

pub const DNS_PORT: u16 = 53;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
/// The NFLOG group that hears of dropped packets.
pub const DROPS_GROUP: u16 = 0;
/// On the sockets that carry published ports, which must reach the run's own servers whatever the policy says.
pub const PUBLISHED_MARK: u32 = 1;

const INCOMING: &str = "incoming";
const OUTGOING: &str = "outgoing";
/// Picks out the ports of loopback that `localhost` rules give to the host.
const HOST_PORTS: &str = "host-ports";
const CAPTURE: &str = "capture";

/// The address of the TCP listener for the family of `own`. No interface has it, so a connection to it is captured
/// like any other.
pub fn listener(own: IpAddr) -> SocketAddr {
    match own {
        IpAddr::V4(_) => (Ipv4Addr::new(192, 0, 0, 5), 4).into(),
        IpAddr::V6(_) => (Ipv6Addr::new(0xfd4f, 0x5300, 0, 0, 0, 0, 0, 5), 4).into(),
    }
}

/// For a namespace with these addresses, in which every packet is routed to loopback.
pub fn initial(own: &[IpAddr]) -> Vec<Change> {
    let rule = Rule::default;
    let localhost: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    let stays_inside = || {
        let exact = own.iter().chain(&localhost[1..]).map(|address| rule().destination(*address));
        exact.chain([rule().destination_prefix(localhost[0], 1)]).map(Rule::accept)
    };

    let capture = own.iter().map(|own| rule().tproxy(listener(*own)).accept());

    // DNS over UDP needs no rule here: the gateway's socket is bound to port 53 of every address.
    let mut incoming = vec![
        rule().other_protocol(TCP).accept(),
        // Once a SYN has been captured, the kernel finds its socket by itself.
        rule().acknowledges().accept(),
        rule().mark(PUBLISHED_MARK).accept(),
        rule().destination_ports(DNS_PORT..=DNS_PORT).go_to(CAPTURE),
    ];
    incoming.extend(localhost.map(|address| rule().destination(address).go_to(HOST_PORTS)));
    incoming.extend(stays_inside());
    incoming.push(rule().go_to(CAPTURE));

    let mut outgoing = vec![
        rule().protocol(TCP).refuses().log(DROPS_GROUP),
        rule().protocol(TCP).accept(),
        rule().protocol(UDP).destination_ports(DNS_PORT..=DNS_PORT).accept(),
    ];
    outgoing.extend(stays_inside());
    outgoing.extend([rule().sent_by_program().log(DROPS_GROUP), rule().drop()]);

    let mut changes = vec![new_table(), new_chain(HOST_PORTS, None)];
    for (name, hook, rules) in [
        (CAPTURE, None, capture.collect()),
        (INCOMING, Some(HookPoint::PreRouting), incoming),
        (OUTGOING, Some(HookPoint::LocalOut), outgoing),
    ] {
        changes.push(new_chain(name, hook));
        changes.extend(rules.into_iter().map(|rule| rule.append_to(name)));
    }
    changes
}

pub fn replace_host_ports(ranges: &[RangeInclusive<u16>]) -> Vec<Change> {
    let rule = |ports: &RangeInclusive<u16>| {
        Rule::default().destination_ports(ports.clone()).go_to(CAPTURE).append_to(HOST_PORTS)
    };
    [flush_chain(HOST_PORTS)].into_iter().chain(ranges.iter().map(rule)).collect()
}
