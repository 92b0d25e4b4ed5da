//! Makes a new network namespace look connected, while it leads nowhere.
//!
//! With loopback alone, `getaddrinfo` asks for no addresses, and datagrams fail before the filter can
//! report them. So there is a veth pair with both ends inside, and a default route into it.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    os::fd::OwnedFd,
};

use anyhow::{Context, Result};
use libc::{IFA_ADDRESS, IFA_LOCAL, IFLA_IFNAME, IFLA_INFO_DATA, IFLA_INFO_KIND, IFLA_LINKINFO, RTA_OIF};
use rustix::{
    io::Errno,
    net::{self, AddressFamily, SocketType},
};

/// From the block for addresses that never appear on a wire (RFC 7335), and a unique-local one.
const OWN: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(192, 0, 0, 4)), IpAddr::V6(Ipv6Addr::new(0xfd4f, 0x5300, 0, 0, 0, 0, 0, 4))];
const LOOPBACK: u32 = 1;
/// Above any of the tunnel devices that a new namespace may be born with.
const ETH0: u32 = 64;
const VETH_INFO_PEER: u16 = 1;
const IFLA_GSO_IPV4_MAX_SIZE: u16 = 63;
/// The most that TCP hands loopback at once. Four times the usual makes uploads a fifth cheaper.
const SEGMENT: u32 = 256 << 10;

/// Configures the current namespace, and returns its addresses.
pub fn configure() -> Result<Vec<IpAddr>> {
    // These belong to the new namespace. Servers may use any port, and `ping` gets as far as the filter.
    for (name, value) in [("ip_unprivileged_port_start", "0"), ("ping_group_range", "0 2147483647")] {
        let _ = fs::write(format!("/proc/sys/net/ipv4/{name}"), value);
    }
    let socket = net::socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    let up = (libc::IFF_UP | libc::IFF_NOARP) as u32;
    // Linux before 6.3 skips the second, which it does not know.
    let segments =
        [libc::IFLA_GSO_MAX_SIZE, IFLA_GSO_IPV4_MAX_SIZE].map(|kind| attribute(kind, &SEGMENT.to_ne_bytes()));
    let loopback = [link(LOOPBACK, libc::IFF_UP as u32), segments.concat()].concat();
    request(&socket, libc::RTM_SETLINK, &loopback).context("raising loopback")?;
    let one_queue = [
        attribute(libc::IFLA_NUM_TX_QUEUES, &1u32.to_ne_bytes()),
        attribute(libc::IFLA_NUM_RX_QUEUES, &1u32.to_ne_bytes()),
    ]
    .concat();
    let peer = [link(ETH0 + 1, 0), attribute(IFLA_IFNAME, b"nowhere\0"), one_queue.clone()].concat();
    let kind =
        [attribute(IFLA_INFO_KIND, b"veth\0"), attribute(IFLA_INFO_DATA, &attribute(VETH_INFO_PEER, &peer))]
            .concat();
    let pair = [link(ETH0, 0), attribute(IFLA_IFNAME, b"eth0\0"), one_queue, attribute(IFLA_LINKINFO, &kind)]
        .concat();
    request(&socket, libc::RTM_NEWLINK, &pair).context("making a veth pair")?;
    for index in [ETH0 + 1, ETH0] {
        request(&socket, libc::RTM_SETLINK, &link(index, up)).context("raising the veth pair")?;
    }
    let mut own = Vec::new();
    for address in OWN {
        match add_address_and_route(&socket, address) {
            // IPv6 is switched off.
            Err(Errno::OPNOTSUPP | Errno::AFNOSUPPORT | Errno::ACCESS) if address.is_ipv6() => {}
            result => own.push(result.map(|()| address).with_context(|| format!("adding {address}"))?),
        }
    }
    Ok(own)
}

fn add_address_and_route(socket: &OwnedFd, address: IpAddr) -> rustix::io::Result<()> {
    let (family, bytes) = match address {
        IpAddr::V4(v4) => (libc::AF_INET as u8, v4.octets().to_vec()),
        IpAddr::V6(v6) => (libc::AF_INET6 as u8, v6.octets().to_vec()),
    };
    // struct ifaddrmsg
    let head = [
        [family, bytes.len() as u8 * 8, libc::IFA_F_NODAD as u8, libc::RT_SCOPE_UNIVERSE],
        ETH0.to_ne_bytes(),
    ]
    .concat();
    request(
        socket,
        libc::RTM_NEWADDR,
        &[head, attribute(IFA_LOCAL, &bytes), attribute(IFA_ADDRESS, &bytes)].concat(),
    )?;
    // struct rtmsg
    let head = vec![
        family,
        0,
        0,
        0,
        libc::RT_TABLE_MAIN,
        libc::RTPROT_BOOT,
        libc::RT_SCOPE_LINK,
        libc::RTN_UNICAST,
        0,
        0,
        0,
        0,
    ];
    request(socket, libc::RTM_NEWROUTE, &[head, attribute(RTA_OIF, &ETH0.to_ne_bytes())].concat())
}

/// struct ifinfomsg
fn link(index: u32, flags: u32) -> Vec<u8> {
    [0, index, flags, flags].map(u32::to_ne_bytes).concat()
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(value.len() as u16 + 4).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn request(socket: &OwnedFd, kind: u16, body: &[u8]) -> rustix::io::Result<()> {
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE) as u16;
    let message = [
        &(body.len() as u32 + 16).to_ne_bytes()[..],
        &kind.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &[0; 8],
        body,
    ]
    .concat();
    rustix::io::write(socket, &message)?;
    // The acknowledgement is a header and then a negative error number, or 0.
    let mut reply = [0; 512];
    rustix::io::read(socket, &mut reply)?;
    match i32::from_ne_bytes(reply.as_chunks().0[4]) {
        0 => Ok(()),
        error => Err(Errno::from_raw_os_error(-error)),
    }
}
