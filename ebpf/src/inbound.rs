//! Lets a container answer those who connect to it. A run has no route, and so none of this.

use aya_ebpf::{
    macros::{cgroup_skb, cgroup_sockopt},
    programs::{SkBuffContext, SockoptContext},
};

use crate::{
    PASS, PEERS,
    abi::{ANY_PORT, INBOUND, MEMBER_OPTION, Source, TCP, UDP, UDP_PORTS},
    filter::{LOOPBACK, Packet},
    kernel,
};

/// Notes who sent a datagram to a published port. The container's own don't count: it can choose their source.
#[cgroup_skb(ingress)]
fn osh_ingress(ctx: SkBuffContext) -> i32 {
    if kernel::arrived_by(&ctx) != LOOPBACK
        && let Some(packet) = Packet::read(&ctx)
        && packet.source.protocol == UDP
        && (kernel::udp_port(0) == ANY_PORT
            || (0..UDP_PORTS).any(|index| kernel::udp_port(index) == packet.port))
    {
        let _ = PEERS.insert(&packet.source, &packet.port, 0);
    }
    PASS
}

/// Attached for a moment, to tell the sockets that the cgroup has a say over from those made elsewhere.
#[cgroup_sockopt(getsockopt)]
fn osh_member(ctx: SockoptContext) -> i32 {
    kernel::grant_option(&ctx, MEMBER_OPTION);
    PASS
}

#[inline(always)]
pub fn is_reply(ctx: &SkBuffContext, packet: &Packet) -> bool {
    match packet.source.protocol {
        TCP => {
            // A reset holds no data, and tells the far end of a connection that `attach` cut.
            packet.is_reset
                || kernel::is_listening(ctx)
                || kernel::origin_of_packet(ctx).is_some_and(|origin| origin.protocol == INBOUND)
        }
        UDP => {
            let peer = Source { address: packet.destination, port: packet.port, protocol: UDP };
            kernel::port_reached_by(&peer) == Some(packet.source.port)
        }
        _ => false,
    }
}
