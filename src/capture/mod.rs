//! How a run's traffic reaches the gateway, and how the gateway learns where it was headed and whose it is.

pub mod abi;
mod install;
mod maps;
mod pod;
pub mod process;

use std::{
    io,
    net::{IpAddr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

pub use install::{Wall, governs, hide_kernel_types, install, uninstall};
pub use maps::Maps;
pub use process::{Identifier, Process, ProcessId};

use crate::net::{PortSet, Protocol};

/// A way to capture traffic. It sends all of a run's TCP and DNS to `Sockets`, and drops everything else.
pub trait Capture: Send + Sync {
    /// Where the TCP connection or the UDP datagram that came from `peer` was headed.
    fn origin(&self, peer: SocketAddr, protocol: Protocol) -> Option<Origin>;

    /// Has connections to these ports of loopback sent to the gateway too.
    fn set_host_ports(&self, ports: &PortSet) -> anyhow::Result<()>;

    /// A descriptor that becomes readable when `next_drop` has something.
    fn drop_signal(&self) -> io::Result<OwnedFd>;

    /// The next packet that was dropped.
    fn next_drop(&self) -> Option<Origin>;

    /// How many drops have gone unreported since the last call.
    fn take_lost_drops(&self) -> u64;
}

/// A TCP listener and a UDP socket for each address family.
pub type Sockets = Vec<(TcpListener, UdpSocket)>;

#[derive(Debug, Clone, Copy)]
pub struct Origin {
    pub destination: SocketAddr,
    pub protocol: Protocol,
    pub program: ProcessId,
}

/// All that passes from the set-up to the gateway. It holds no program, so it can't detach one.
#[derive(Debug)]
pub struct Handoff {
    /// `ORIGINS`, `HOST_PORTS`, `DROPS` and `LOST`.
    pub maps: [OwnedFd; 4],
    /// Answers a pid with its executable, where the gateway may not look for itself.
    pub identify: OwnedFd,
    /// A TCP listener and a UDP socket for each address family.
    pub listeners: Vec<[OwnedFd; 2]>,
    /// A sock_diag socket of the run's network namespace. A run that 0.1 started has none.
    pub socket_table: Option<OwnedFd>,
}

impl Handoff {
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.maps
            .iter()
            .chain([&self.identify])
            .chain(self.listeners.iter().flatten())
            .chain(&self.socket_table)
            .map(AsFd::as_fd)
            .collect()
    }

    pub fn from_descriptors(descriptors: Vec<OwnedFd>) -> anyhow::Result<Self> {
        let mut all = descriptors.into_iter();
        let mut take = || {
            let (maps, identify) = ([all.next()?, all.next()?, all.next()?, all.next()?], all.next()?);
            let listeners: Vec<_> =
                (0..all.len() / 2).map(|_| Some([all.next()?, all.next()?])).collect::<Option<_>>()?;
            (!listeners.is_empty()).then_some(Self { maps, identify, listeners, socket_table: all.next() })
        };
        take().ok_or_else(|| anyhow::anyhow!("the hand-off is missing descriptors"))
    }
}

fn to_abi(address: IpAddr) -> abi::Address {
    let octets = match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
        IpAddr::V6(v6) => v6.octets(),
    };
    std::array::from_fn(|word| u32::from_ne_bytes(octets.as_chunks().0[word]))
}

fn from_abi(address: abi::Address) -> IpAddr {
    Ipv6Addr::from(std::array::from_fn::<u8, 16, _>(|byte| address[byte / 4].to_ne_bytes()[byte % 4]))
        .to_canonical()
}
