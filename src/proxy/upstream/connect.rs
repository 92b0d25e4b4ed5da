//! Connects to the first of some checked addresses that answers.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use rustix::{
    io::Errno,
    net::{self, AddressFamily, SocketFlags, SocketType, sockopt},
};
use tokio::{net::TcpStream, time::timeout};

/// The wait before the next address is tried as well (RFC 8305).
const STAGGER: Duration = Duration::from_millis(250);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn first(addresses: &[IpAddr], port: u16) -> io::Result<(TcpStream, IpAddr)> {
    let connect = |address: IpAddr| async move {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket =
            net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
        match net::connect(&socket, &SocketAddr::new(address, port)) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(error) => return Err(error.into()),
        }
        let stream = TcpStream::from_std(socket.into())?;
        // A server on this machine has answered already, which saves a turn of the event loop.
        if stream.peer_addr().is_err() {
            timeout(CONNECT_TIMEOUT, stream.writable()).await??;
            stream.take_error()?.map_or(Ok(()), Err)?;
        }
        stream.set_nodelay(true)?;
        // The client's own keep-alives end with us, so the connection to the server gets ours.
        sockopt::set_tcp_keepidle(&stream, Duration::from_secs(60))?;
        sockopt::set_socket_keepalive(&stream, true)?;
        Ok((stream, address))
    };
    if let [only] = addresses {
        return connect(*only).await;
    }
    let (mut untried, mut attempts) = (addresses.iter().take(16), FuturesUnordered::new());
    let mut first_error = None;
    loop {
        attempts.extend(untried.next().copied().map(connect));
        match timeout(STAGGER, attempts.next()).await {
            Ok(Some(Ok(connected))) => return Ok(connected),
            Ok(Some(Err(error))) => first_error = first_error.or(Some(error)),
            Ok(None) => return Err(first_error.unwrap_or(io::ErrorKind::AddrNotAvailable.into())),
            Err(_) => {}
        }
    }
}
