//! Asks the kernel, through sock_diag, whether any process still holds the other end of a TCP connection.
//!
//! A FIN does not tell. A client sends one both when it has closed its socket and when it has only shut down its
//! sending side and waits for the reply.

use std::{io, net::SocketAddr, os::fd::OwnedFd};

use netlink_packet_sock_diag::{
    AF_INET, AF_INET6, IPPROTO_TCP, SockDiagMessage, TCP_LISTEN,
    inet::{ExtensionFlags, InetRequest, SocketId, StateFlags},
};
use parking_lot::Mutex;

use super::netlink;

/// The TCP sockets of the network namespace in which it was opened.
pub struct SocketTable(Mutex<OwnedFd>);

impl SocketTable {
    /// The descriptor can be passed to another process, and needs no privilege.
    pub fn open() -> io::Result<OwnedFd> {
        netlink::open(Some(rustix::net::netlink::SOCK_DIAG))
    }

    /// Whether the peer of the socket at `local` has been closed by every process that held it. Fails on a kernel
    /// without `CONFIG_INET_DIAG`.
    pub fn is_peer_closed(&self, local: SocketAddr, peer: SocketAddr) -> io::Result<bool> {
        match self.inode(peer, local)? {
            Some(inode) => Ok(inode == 0),
            // A kernel that can't answer also says ENOENT, so the answer counts only if it finds our own end.
            None => self.inode(local, peer)?.map(|_| true).ok_or(io::ErrorKind::Unsupported.into()),
        }
    }

    /// Of the connected socket with these addresses. It is 0 for an orphan, which no process holds.
    pub fn inode(&self, local: SocketAddr, peer: SocketAddr) -> io::Result<Option<u32>> {
        Ok(self.find(local, peer)?.filter(|(state, _)| *state != TCP_LISTEN).map(|(_, inode)| inode))
    }

    /// The inode number of the socket that would accept a connection to this address.
    pub fn listener(&self, address: SocketAddr) -> io::Result<Option<u32>> {
        Ok(self.find(address, (address.ip(), 0).into())?.map(|(_, inode)| inode))
    }

    /// A socket's state and inode number. Where no connection matches, the kernel gives a listener on the same port.
    fn find(&self, local: SocketAddr, peer: SocketAddr) -> io::Result<Option<(u8, u32)>> {
        let request = InetRequest {
            family: if local.is_ipv4() { AF_INET } else { AF_INET6 },
            protocol: IPPROTO_TCP,
            extensions: ExtensionFlags::empty(),
            states: StateFlags::all(),
            socket_id: SocketId {
                source_port: local.port(),
                destination_port: peer.port(),
                source_address: local.ip(),
                destination_address: peer.ip(),
                interface_id: 0,
                // INET_DIAG_NOCOOKIE
                cookie: [0xff; 8],
            },
        };
        match netlink::request(&*self.0.lock(), 0, SockDiagMessage::InetRequest(request)) {
            Ok(Some(SockDiagMessage::InetResponse(found))) => {
                Ok(Some((found.header.state, found.header.inode)))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.and(Err(io::ErrorKind::InvalidData.into())),
        }
    }
}

impl From<OwnedFd> for SocketTable {
    fn from(socket: OwnedFd) -> Self {
        netlink::discard_answers(&socket);
        Self(Mutex::new(socket))
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Shutdown, TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_half_closed_peer_is_told_from_a_closed_one() {
        let table = SocketTable::from(SocketTable::open().unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (server, peer) = listener.accept().unwrap();
        let is_closed = || table.is_peer_closed(server.local_addr().unwrap(), peer).unwrap();
        assert!(!is_closed());
        client.shutdown(Shutdown::Write).unwrap();
        assert!(!is_closed());
        drop(client);
        assert!(is_closed());
    }
}
