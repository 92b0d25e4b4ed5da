//! A wire tap, so that a denial is proved even for ports and addresses where nothing listens.

use std::io::Read;
use std::net::IpAddr;

use nix::libc::{ETH_P_IP, ETH_P_IPV6};
use nix::sys::socket::{setsockopt, sockopt::RcvBufForce};
use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};

/// A packet that begins something, by its destination. The port is 0 where there is none.
#[derive(Clone, Debug, PartialEq)]
pub struct Packet {
    pub protocol: Protocol,
    pub address: String,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Tcp,
    Udp,
    Ping,
    Other(u8),
}

/// The kernel queues the packets, and they are read only on demand, so none can be still on its way.
/// The queue holds some 128 MB of traffic between two looks.
pub(super) struct Tap {
    sockets: [Socket; 2],
    seen: Mutex<Vec<Packet>>,
}

impl Tap {
    pub(super) fn open() -> Self {
        let sockets = [ETH_P_IP, ETH_P_IPV6].map(|kind| {
            let protocol = i32::from((kind as u16).to_be()).into();
            let socket = Socket::new(Domain::PACKET, Type::DGRAM.nonblocking(), Some(protocol)).unwrap();
            setsockopt(&socket, RcvBufForce, &(64 << 20)).unwrap();
            socket
        });
        Self { sockets, seen: Mutex::default() }
    }

    pub(super) fn packets(&self) -> Vec<Packet> {
        let mut seen = self.seen.lock();
        for mut socket in &self.sockets {
            let mut head = [0; 64];
            while socket.read(&mut head).is_ok() {
                seen.extend(classify(&head));
            }
        }
        seen.clone()
    }
}

fn classify(head: &[u8; 64]) -> Option<Packet> {
    let (number, address, payload) = match head[0] >> 4 {
        4 => (head[9], IpAddr::from(*head[16..].first_chunk::<4>()?), &head[usize::from(head[0] & 15) * 4..]),
        _ => (head[6], IpAddr::from(*head[24..].first_chunk::<16>()?), &head[40..]),
    };
    let port = u16::from_be_bytes([payload[2], payload[3]]);
    let (protocol, port) = match (number, payload[0]) {
        (6, _) if payload.get(13)? & 0x12 == 0x02 => (Protocol::Tcp, port),
        (17, _) => (Protocol::Udp, port),
        (1, 8) | (58, 128) => (Protocol::Ping, 0),
        // The rest of a TCP stream, and the kernels' own talk: errors, neighbours and multicast groups.
        (0 | 1 | 2 | 6 | 58, _) => return None,
        _ => (Protocol::Other(number), 0),
    };
    Some(Packet { protocol, address: address.to_string(), port })
}
