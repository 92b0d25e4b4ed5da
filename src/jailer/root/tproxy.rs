//! Captures a run's traffic with routing rules and nftables, which a user namespace is enough for.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    os::fd::OwnedFd,
};

use anyhow::{Context, Result};
use netlink_packet_core::NLM_F_ACK;
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterProtoFamily,
    nflog::{ConfigCmd, ConfigMode, ConfigNla, ULogMessage},
};
use rustix::net::{netlink::NETFILTER, sockopt};

use super::{listeners, network};
use crate::{
    jailer::{
        handoff::{Controls, Handoff},
        ruleset::{self, DNS_PORT, DROPS_GROUP},
    },
    os::{datagram, netlink, nftables, socket_table::SocketTable},
};

/// An IP header with its options, and the ports.
const LOGGED_BYTES: u32 = 68;

/// `own` are the current namespace's addresses, one for each family.
pub fn install(own: &[IpAddr]) -> Result<Handoff> {
    network::tune_for_tproxy();
    network::route_all_to_loopback(own).context(
        "the kernel has no routing rules (CONFIG_IP_MULTIPLE_TABLES, CONFIG_IPV6_MULTIPLE_TABLES)",
    )?;
    let rules = netlink::open(Some(NETFILTER))
        .and_then(|socket| nftables::apply(&socket, &ruleset::initial(own)).map(|()| socket))
        .context("the kernel has no nftables TPROXY (the modules nf_tables, nft_tproxy and nft_log)")?;
    let drops = subscribe_to_drops().context("the kernel has no NFLOG (the module nfnetlink_log)")?;
    Ok(Handoff {
        controls: Controls::Rootless { rules, drops },
        listeners: own
            .iter()
            .map(|own| listen(*own))
            .collect::<Result<_, _>>()
            .context("listening inside")?,
        socket_table: Some(SocketTable::open().context("opening sock_diag")?),
    })
}

fn listen(own: IpAddr) -> io::Result<[OwnedFd; 2]> {
    let any: IpAddr = if own.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let dns = listeners::udp((any, DNS_PORT).into(), |socket| {
        if own.is_ipv6() {
            sockopt::set_ipv6_v6only(socket, true)?;
        }
        datagram::report_destinations(socket, own.is_ipv6())?;
        datagram::make_transparent(socket)
    })?;
    Ok([listeners::tcp(ruleset::listener(own), datagram::make_transparent)?, dns])
}

fn subscribe_to_drops() -> io::Result<OwnedFd> {
    let socket = netlink::open(Some(NETFILTER))?;
    // The kernel grants as much of this as it allows.
    sockopt::set_socket_recv_buffer_size(&socket, 1 << 20)?;
    let settings = vec![
        ConfigNla::Cmd(ConfigCmd::Bind),
        ConfigNla::Mode(ConfigMode::new_packet(LOGGED_BYTES)),
        // Each packet is reported at once, while its sender may still be there.
        ConfigNla::QThresh(1),
    ];
    let header = NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, DROPS_GROUP);
    netlink::request(&socket, NLM_F_ACK, NetfilterMessage::new(header, ULogMessage::Config(settings)))?;
    Ok(socket)
}
