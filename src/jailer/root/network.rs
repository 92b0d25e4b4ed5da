//! Makes a new network namespace look connected, while it leads nowhere.
//!
//! With loopback alone, `getaddrinfo` asks for no addresses, and datagrams fail before the filter can
//! report them. So there is a veth pair with both ends inside, and a default route into it.

use std::{
    fs, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    os::fd::OwnedFd,
};

use anyhow::{Context, Result};
use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE};
use netlink_packet_route::{
    AddressFamily, RouteNetlinkMessage,
    address::{AddressAttribute, AddressHeaderFlags, AddressMessage},
    link::{InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage},
    route::{RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType},
    rule::{RuleAction, RuleMessage},
};
use rustix::io::Errno;

use crate::os::{Traced, netlink};

/// From the block for addresses that never appear on a wire (RFC 7335), and a unique-local one.
const OWN: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(192, 0, 0, 4)), IpAddr::V6(Ipv6Addr::new(0xfd4f, 0x5300, 0, 0, 0, 0, 0, 4))];
const LOOPBACK: u32 = 1;
/// Above any of the tunnel devices that a new namespace may be born with.
const ETH0: u32 = 64;
const PEER: u32 = 65;
const CAPTURE_TABLE: u8 = 100;
/// The most that TCP hands loopback at once. Four times the usual makes uploads a fifth cheaper.
const SEGMENT: u32 = 256 << 10;

/// Configures the current namespace, and returns its addresses.
pub fn configure() -> Result<Vec<IpAddr>> {
    // These belong to the new namespace. Servers may use any port, and `ping` gets as far as the filter.
    set("ip_unprivileged_port_start", "0");
    // In a user namespace, only the one group that is mapped can be named.
    let group = rustix::process::getegid().as_raw();
    set("ping_group_range", "0 2147483647").or_else(|| set("ping_group_range", &format!("{group} {group}")));
    let socket = netlink::open(None)?;
    // Linux before 6.3 skips the second, which it does not know.
    let segments = vec![LinkAttribute::GsoMaxSize(SEGMENT), LinkAttribute::GsoIpv4MaxSize(SEGMENT)];
    request(&socket, RouteNetlinkMessage::SetLink(link(LOOPBACK, LinkFlags::Up, segments)))
        .context("raising loopback")?;
    add_veth_pair(&socket).context("making a veth pair")?;
    let mut own = Vec::new();
    for address in OWN {
        let is_switched_off = |error| {
            matches!(Errno::from_io_error(error), Some(Errno::OPNOTSUPP | Errno::AFNOSUPPORT | Errno::ACCESS))
        };
        match add_address_and_route(&socket, address) {
            Err(ref error) if address.is_ipv6() && is_switched_off(error) => {}
            result => own.push(result.map(|()| address).with_context(|| format!("adding {address}"))?),
        }
    }
    Ok(own)
}

/// Has every packet delivered inside the namespace, whatever its destination. This takes a table of its own, so that
/// programs still see an ordinary default route, and can't bind to an address that is not theirs.
pub fn route_all_to_loopback(own: &[IpAddr]) -> io::Result<()> {
    let socket = netlink::open(None)?;
    for address in own {
        let mut route = default_route(*address, LOOPBACK);
        (route.header.table, route.header.kind, route.header.scope) =
            (CAPTURE_TABLE, RouteType::Local, RouteScope::Host);
        route.attributes.push(RouteAttribute::PrefSource((*address).into()));
        request(&socket, RouteNetlinkMessage::NewRoute(route))?;
        let mut rule = RuleMessage::default();
        (rule.header.family, rule.header.table, rule.header.action) =
            (family(*address), CAPTURE_TABLE, RuleAction::ToTable);
        request(&socket, RouteNetlinkMessage::NewRule(rule))?;
    }
    Ok(())
}

/// For a rootless run, whose connections to the gateway no eBPF program tunes.
pub fn tune_for_tproxy() {
    // Reno is always built in, and does not pace.
    set("tcp_congestion_control", "reno");
    // The ACK that returns a cookie has no socket yet, and is not captured.
    set("tcp_syncookies", "0");
}

/// A sysctl of the current namespace.
fn set(name: &str, value: &str) -> Option<()> {
    fs::write(format!("/proc/sys/net/ipv4/{name}"), value).traced(name)
}

fn add_veth_pair(socket: &OwnedFd) -> io::Result<()> {
    let end = |index, name: &str| {
        let attributes = vec![
            LinkAttribute::IfName(name.into()),
            LinkAttribute::NumTxQueues(1),
            LinkAttribute::NumRxQueues(1),
        ];
        link(index, LinkFlags::empty(), attributes)
    };
    let (mut pair, peer) = (end(ETH0, "eth0"), InfoData::Veth(InfoVeth::Peer(end(PEER, "nowhere"))));
    pair.attributes.push(LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Veth), LinkInfo::Data(peer)]));
    request(socket, RouteNetlinkMessage::NewLink(pair))?;
    let raise =
        |index| RouteNetlinkMessage::SetLink(link(index, LinkFlags::Up | LinkFlags::Noarp, Vec::new()));
    [PEER, ETH0].into_iter().try_for_each(|index| request(socket, raise(index)))
}

fn add_address_and_route(socket: &OwnedFd, address: IpAddr) -> io::Result<()> {
    let mut message = AddressMessage::default();
    (message.header.family, message.header.prefix_len) =
        (family(address), if address.is_ipv4() { 32 } else { 128 });
    (message.header.flags, message.header.index) = (AddressHeaderFlags::Nodad, ETH0);
    message.attributes = vec![AddressAttribute::Local(address), AddressAttribute::Address(address)];
    request(socket, RouteNetlinkMessage::NewAddress(message))?;
    request(socket, RouteNetlinkMessage::NewRoute(default_route(address, ETH0)))
}

/// For the family of `address`.
fn default_route(address: IpAddr, interface: u32) -> RouteMessage {
    let mut route = RouteMessage::default();
    route.header = RouteHeader {
        address_family: family(address),
        table: RouteHeader::RT_TABLE_MAIN,
        protocol: RouteProtocol::Boot,
        scope: RouteScope::Link,
        kind: RouteType::Unicast,
        ..RouteHeader::default()
    };
    route.attributes = vec![RouteAttribute::Oif(interface)];
    route
}

fn family(address: IpAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}

fn link(index: u32, flags: LinkFlags, attributes: Vec<LinkAttribute>) -> LinkMessage {
    let mut message = LinkMessage::default();
    (message.header.index, message.header.flags, message.header.change_mask) = (index, flags, flags);
    message.attributes = attributes;
    message
}

fn request(socket: &OwnedFd, message: RouteNetlinkMessage) -> io::Result<()> {
    netlink::request(socket, NLM_F_ACK | NLM_F_CREATE, message).map(drop)
}
