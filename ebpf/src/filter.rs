//! Drops and reports every packet that would leave the namespace.

use aya_ebpf::{macros::cgroup_skb, programs::SkBuffContext};

use crate::{
    DROPS, ORIGINS, PASS, REFUSE,
    abi::{Address, Origin, Source, TCP, UDP, mapped},
    inbound, is_docker_resolver, is_listener, kernel,
};

/// Loopback has this index in every network namespace.
pub const LOOPBACK: u32 = 1;

pub struct Packet {
    pub source: Source,
    pub destination: Address,
    pub port: u16,
    pub is_reset: bool,
}

#[cgroup_skb(egress)]
fn osh_egress(ctx: SkBuffContext) -> i32 {
    let Some(packet) = Packet::read(&ctx) else { return REFUSE };
    if kernel::interface(&ctx) == LOOPBACK && !is_docker_resolver(packet.destination) {
        if packet.source.protocol == UDP
            && is_listener(packet.destination, packet.port)
            && let Some(origin) = kernel::origin_of_packet(&ctx)
        {
            let _ = ORIGINS.insert(&packet.source, origin, 0);
        }
        return PASS;
    }
    if kernel::is_container() && inbound::is_reply(&ctx, &packet) {
        return PASS;
    }
    let sender = kernel::origin_of_packet(&ctx).map_or(Origin::default(), |origin| *origin);
    let report =
        Origin { address: packet.destination, port: packet.port, protocol: packet.source.protocol, ..sender };
    if DROPS.output(&report, 0).is_err() {
        kernel::count_lost();
    }
    REFUSE
}

impl Packet {
    #[inline(always)]
    pub fn read(ctx: &SkBuffContext) -> Option<Self> {
        let (source, destination, protocol, header_length) = if ctx.skb.protocol() == 0x0800u16.to_be().into()
        {
            let header: [u32; 5] = ctx.load(0).ok()?;
            let length = usize::from(header[0].to_ne_bytes()[0] & 15) * 4;
            (mapped(header[3]), mapped(header[4]), header[2].to_ne_bytes()[1], length)
        } else {
            let h: [u32; 10] = ctx.load(0).ok()?;
            ([h[2], h[3], h[4], h[5]], [h[6], h[7], h[8], h[9]], h[1].to_ne_bytes()[2], 40)
        };
        let protocol = u16::from(protocol);
        let ports: [u16; 2] =
            if protocol == TCP || protocol == UDP { ctx.load(header_length).ok()? } else { [0; 2] };
        let source = Source { address: source, port: u16::from_be(ports[0]), protocol };
        let is_reset = protocol == TCP && ctx.load::<u8>(header_length + 13).ok()? & 4 != 0;
        Some(Self { source, destination, port: u16::from_be(ports[1]), is_reset })
    }
}
