//! The gateway's sockets inside a run's network namespace.

use std::{io, net::SocketAddr, os::fd::OwnedFd};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

/// Less than the eBPF map `ORIGINS` holds.
const BACKLOG: i32 = 4096;

/// `prepare` is called before the socket is bound.
pub fn tcp(address: SocketAddr, prepare: impl FnOnce(&OwnedFd) -> io::Result<()>) -> io::Result<OwnedFd> {
    let listener = bind(SocketType::STREAM, address, |socket| {
        // Accepted sockets inherit these, which saves two calls on each connection.
        sockopt::set_tcp_nodelay(socket, true)?;
        sockopt::set_tcp_congestion(socket, "reno")?;
        sockopt::set_socket_reuseaddr(socket, true)?;
        prepare(socket)
    })?;
    net::listen(&listener, BACKLOG)?;
    Ok(listener)
}

pub fn udp(address: SocketAddr, prepare: impl FnOnce(&OwnedFd) -> io::Result<()>) -> io::Result<OwnedFd> {
    bind(SocketType::DGRAM, address, prepare)
}

fn bind(
    kind: SocketType,
    address: SocketAddr,
    prepare: impl FnOnce(&OwnedFd) -> io::Result<()>,
) -> io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
    prepare(&socket)?;
    net::bind(&socket, &address)?;
    Ok(socket)
}
