//! How a run's traffic reaches the gateway, and how the gateway learns where it was headed and whose it is.

mod ebpf;
pub mod process;

use std::{
    io,
    net::{SocketAddr, TcpListener, UdpSocket},
    os::fd::OwnedFd,
};

pub use ebpf::EbpfCapture;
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
