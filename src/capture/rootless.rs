//! The rootless back end, as the gateway sees it.
//!
//! TPROXY leaves a connection's addresses as they were, so its destination is the accepted socket's own address. The
//! kernel does not say who sent a packet, so its socket is looked up, and then that socket's holder.

use std::{
    fs, io,
    net::{IpAddr, SocketAddr, TcpStream},
    os::fd::OwnedFd,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use anyhow::{Context, Result};
use netlink_packet_netfilter::{
    NetfilterMessage, NetfilterMessageInner,
    nflog::{PacketNla, ULogMessage},
};
use parking_lot::Mutex;

use super::{
    Capture, Members, Origin, ProcessId, Sender,
    owners::{Inode, SocketOwners},
    protocol_of,
};
use crate::{
    jailer::ruleset,
    net::{PortSet, Protocol},
    os::{Traced, netlink, nftables, raw, socket_table::SocketTable},
};

pub struct RootlessCapture {
    rules: OwnedFd,
    /// What the rules were last given.
    host_ports: Mutex<Option<PortSet>>,
    drops: OwnedFd,
    lost_seen: AtomicU32,
    sockets: Arc<SocketTable>,
    owners: SocketOwners,
    /// The run's process 1, whose `/proc/PID/net` lists the run's sockets.
    init: u32,
}

impl RootlessCapture {
    pub fn new(
        rules: OwnedFd,
        drops: OwnedFd,
        sockets: Arc<SocketTable>,
        members: Members,
        init: u32,
    ) -> Self {
        // An earlier gateway has counted those.
        let lost_seen = raw::dropped_input(&drops).into();
        let (host_ports, owners) = (Mutex::default(), SocketOwners::new(members));
        Self { rules, host_ports, drops, lost_seen, sockets, owners, init }
    }

    fn datagram_socket(&self, protocol: Protocol, port: u16) -> Option<Inode> {
        let tables = if protocol == Protocol::Icmp { ["icmp", "icmp6"] } else { ["udp", "udp6"] };
        let read = |table| fs::read_to_string(format!("/proc/{}/net/{table}", self.init)).ok();
        tables.into_iter().find_map(|table| socket_on_port(&read(table)?, port))
    }
}

impl Capture for RootlessCapture {
    fn origin(&self, stream: &TcpStream, peer: SocketAddr) -> Option<Origin> {
        let destination = stream.local_addr().traced("reading a connection's destination")?;
        let socket = self.sockets.inode(peer, destination).traced("asking sock_diag").flatten();
        // A socket that no process holds any more has the inode 0.
        let sender = socket.filter(|socket| *socket != 0).map_or(Sender::default(), |socket| {
            self.owners.guess(socket).map_or(Sender::Socket(socket), Sender::Process)
        });
        Some(Origin { destination, protocol: Protocol::Tcp, sender })
    }

    fn query_sender(&self, peer: SocketAddr) -> Sender {
        Sender::Port(Protocol::Udp, peer.port())
    }

    fn identify(&self, sender: Sender) -> ProcessId {
        let socket = match sender {
            Sender::Process(id) => return id,
            Sender::Socket(socket) => Some(socket),
            Sender::Port(protocol, port) => self.datagram_socket(protocol, port),
        };
        socket.and_then(|socket| self.owners.find(socket)).unwrap_or_default()
    }

    fn set_host_ports(&self, ports: &PortSet) -> Result<()> {
        let mut in_force = self.host_ports.lock();
        if in_force.take().as_ref() != Some(ports) {
            nftables::apply(&self.rules, &ruleset::replace_host_ports(ports.ranges()))
                .context("changing the run's nftables rules")?;
        }
        *in_force = Some(ports.clone());
        Ok(())
    }

    fn drop_signal(&self) -> io::Result<OwnedFd> {
        self.drops.try_clone()
    }

    fn next_drop(&self) -> Option<Origin> {
        loop {
            let message = match netlink::receive::<NetfilterMessage>(&self.drops) {
                // The kernel says once that its queue overflowed. `take_lost_drops` counts what that cost.
                Err(error) if error.raw_os_error() == Some(rustix::io::Errno::NOBUFS.raw_os_error()) => {
                    continue;
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return None,
                message => message.traced("reading NFLOG")??,
            };
            if let NetfilterMessageInner::ULog(ULogMessage::Packet(attributes)) = message.inner
                && let Some(origin) = attributes.iter().find_map(|attribute| match attribute {
                    PacketNla::Payload(packet) => origin_of_packet(packet),
                    _ => None,
                })
            {
                return Some(origin);
            }
        }
    }

    fn take_lost_drops(&self) -> u64 {
        let total = raw::dropped_input(&self.drops);
        total.wrapping_sub(self.lost_seen.swap(total, Relaxed)).into()
    }
}

/// From the start of an IP packet.
pub fn origin_of_packet(packet: &[u8]) -> Option<Origin> {
    let (address, number, header_length): (IpAddr, _, _) = match packet.first()? {
        first @ 0x40..0x50 => ((*packet.get(16..)?.first_chunk::<4>()?).into(), packet[9], (first & 15) * 4),
        _ => ((*packet.get(24..)?.first_chunk::<16>()?).into(), packet[6], 40),
    };
    let word = |at: usize| {
        packet.get(usize::from(header_length) + at..)?.first_chunk().copied().map(u16::from_be_bytes)
    };
    let protocol = protocol_of(number.into());
    let (source_port, port) = match protocol {
        Protocol::Udp => (word(0), word(2)),
        // It is the kernel's refusal of a connection, and so comes from the port that was wanted.
        Protocol::Tcp => (None, word(0)),
        // An echo request's identifier is the port of its socket.
        Protocol::Icmp => (word(4), None),
        _ => (None, None),
    };
    let sender = source_port.map_or(Sender::default(), |port| Sender::Port(protocol, port));
    Some(Origin { destination: (address, port.unwrap_or(0)).into(), protocol, sender })
}

/// From the text of `/proc/net/udp` or its like.
pub fn socket_on_port(table: &str, port: u16) -> Option<Inode> {
    let ending = format!(":{port:04X}");
    table.lines().find_map(|line| {
        let mut columns = line.split_whitespace();
        columns.nth(1)?.ends_with(&ending).then(|| columns.nth(7)?.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;

    use super::*;

    #[test]
    fn a_datagram_socket_is_found_by_its_port() {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let table = fs::read_to_string("/proc/net/udp").unwrap();
        let found = socket_on_port(&table, socket.local_addr().unwrap().port());
        assert_eq!(found.map(u64::from), Some(rustix::fs::fstat(&socket).unwrap().st_ino));
    }
}
