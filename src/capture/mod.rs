//! How a run's traffic reaches the gateway, and how the gateway learns where it was headed and whose it is.

mod ebpf;
mod members;
mod owners;
pub mod process;
pub mod rootless;

use std::{
    io,
    net::{SocketAddr, TcpListener, TcpStream, UdpSocket},
    os::fd::OwnedFd,
    sync::Arc,
};

pub use ebpf::EbpfCapture;
pub use members::Members;
pub use process::{Identifier, Process, ProcessId};
pub use rootless::RootlessCapture;

use crate::net::{PortSet, Protocol};

/// A way to capture traffic. It sends all of a run's TCP and DNS to `Sockets`, and drops everything else.
pub trait Capture: Send + Sync {
    /// Where a connection that was accepted from `peer` was headed. It does not block.
    fn origin(&self, stream: &TcpStream, peer: SocketAddr) -> Option<Origin>;

    /// Who sent the DNS query that came from `peer` over UDP. It does not block.
    fn query_sender(&self, peer: SocketAddr) -> Sender;

    /// It may block, unless `sender` is a process already.
    fn identify(&self, sender: Sender) -> ProcessId;

    /// Has connections to these ports of loopback sent to the gateway too.
    fn set_host_ports(&self, ports: &PortSet) -> anyhow::Result<()>;

    /// A descriptor that becomes readable when `next_drop` has something.
    fn drop_signal(&self) -> io::Result<OwnedFd>;

    /// The next packet that was dropped, or the next TCP connection to loopback that found no server.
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
    pub sender: Sender,
}

/// As much as is known at once of who sent something.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Sender {
    Process(ProcessId),
    /// The holder of the socket with this inode number.
    Socket(u32),
    /// The holder of the datagram socket on this port.
    Port(Protocol, u16),
}

impl Default for Sender {
    fn default() -> Self {
        Self::Process(ProcessId::default())
    }
}

impl Sender {
    /// Searches on another thread, if it has to.
    pub async fn identify(self, capture: &Arc<dyn Capture>) -> ProcessId {
        if let Self::Process(id) = self {
            return id;
        }
        let capture = capture.clone();
        crate::os::unblock(move || capture.identify(self)).await
    }
}

/// From the protocol number of an IP header.
fn protocol_of(number: u16) -> Protocol {
    match number {
        6 => Protocol::Tcp,
        17 => Protocol::Udp,
        1 | 58 => Protocol::Icmp,
        _ => Protocol::Raw,
    }
}
