//! Takes a run's connections, finds out whose they are, and hands each to its thread.

use std::{
    io,
    net::{self, SocketAddr, TcpListener, TcpStream},
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    net::{SocketFlags, acceptfrom_with, sockopt},
};
use tokio::{
    io::{Interest, unix::AsyncFd},
    net::UdpSocket,
    task::JoinSet,
};

use super::{
    Session, connection::Connection, destination::Destination, drops, http, lookups, report::Subject, route,
    wire::Wire,
};
use crate::{
    audit::Protocol,
    capture::{Process, abi},
    os::raw,
    policy::{Builtin, Reason},
};

/// A run's listeners.
pub struct Inlets {
    sockets: Vec<(Listener, Arc<UdpSocket>)>,
}

/// Not tokio's own, which would tie each connection to the thread that accepts it.
type Listener = Arc<AsyncFd<OwnedFd>>;

impl Inlets {
    /// Whether a connection or a query waits to be taken.
    pub fn have_input(&self) -> bool {
        let all = self.sockets.iter().flat_map(|(tcp, udp)| [tcp.as_fd(), udp.as_fd()]);
        let mut all: Vec<_> = all.map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN)).collect();
        poll(&mut all, Some(&Timespec::default())) != Ok(0)
    }
}

/// Serves a run on the current runtime, until the returned tasks are dropped.
pub fn serve_capture(
    session: &Arc<Session>,
    listeners: Vec<(TcpListener, net::UdpSocket)>,
) -> io::Result<JoinSet<()>> {
    let adopt = |(tcp, udp)| Ok((watch(tcp)?, Arc::new(UdpSocket::from_std(udp)?)));
    let sockets = listeners.into_iter().map(adopt).collect::<io::Result<_>>()?;
    let inlets = session.inlets.get_or_init(|| Inlets { sockets });
    let mut tasks = JoinSet::new();
    for (tcp, udp) in &inlets.sockets {
        tasks.spawn(accept_forever(session.clone(), tcp.clone(), captured));
        tasks.spawn(lookups::serve_datagrams(session.clone(), udp.clone()));
    }
    tasks.spawn(lookups::watch_unfollowed(session.clone()));
    tasks.spawn(drops::watch(session.clone())?);
    Ok(tasks)
}

/// Serves an ordinary HTTP proxy port.
pub fn serve_explicit(
    session: Arc<Session>,
    listener: TcpListener,
    token: Option<Arc<str>>,
) -> io::Result<impl Future<Output = ()> + use<>> {
    Ok(accept_forever(session, watch(listener)?, move |session, stream, peer| {
        let _ = stream.set_nodelay(true);
        let process =
            Arc::new(Process { trigger: format!("proxy client {}", peer.ip()), ..Process::default() });
        let token = token.clone();
        start(session, stream, process, peer, |client| http::serve_explicit(client, token));
    }))
}

fn watch(listener: TcpListener) -> io::Result<Listener> {
    raw::watch_input(listener.into()).map(Arc::new)
}

async fn accept_forever(
    session: Arc<Session>,
    listener: Listener,
    each: impl Fn(&Arc<Session>, TcpStream, SocketAddr),
) {
    let accept = |listener: &OwnedFd| {
        let (stream, peer) = acceptfrom_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)?;
        Ok((stream.into(), peer.ok_or(io::ErrorKind::NotConnected)?.try_into()?))
    };
    loop {
        match listener.async_io(Interest::READABLE, accept).await {
            Ok((stream, peer)) => each(&session, stream, peer),
            Err(error) => {
                session.services.note_fault("connections", format!("can't accept a connection: {error}"));
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }
}

fn captured(session: &Arc<Session>, stream: TcpStream, peer: SocketAddr) {
    super::pace::beat();
    let origin = session.maps.as_ref().and_then(|maps| maps.origin(peer, abi::TCP));
    // A source port can be reused only once this socket has been reset. If it is still connected after
    // the lookup, the entry was its own and not a successor's.
    let reset = stream.peer_addr().is_err();
    let Some(origin) = origin else {
        reset_on_close(&stream);
        return session.report_lost(1, "had connections whose entries were pushed out of the kernel's map");
    };
    let (process, destination) = (session.identifier.label(origin.pid, origin.comm), origin.destination);
    if reset {
        // Nothing is dialled on the entry's word. Even a successor's says truly who tried to reach what.
        if destination.port() != 53
            && let Some(connection) = Connection::open(session, process)
        {
            Destination::guess(&connection, destination).abandoned(&connection);
        }
    } else if destination.port() == 53 {
        start(session, stream, process, destination, lookups::serve_stream);
    } else {
        start(session, stream, process, destination, move |client| {
            route::serve_captured(client, destination)
        });
    }
}

fn start<F: Future<Output = io::Result<()>> + Send>(
    session: &Arc<Session>,
    stream: TcpStream,
    process: Arc<Process>,
    address: SocketAddr,
    serve: impl FnOnce(Wire) -> F + Send + 'static,
) {
    let Some(connection) = Connection::open(session, process.clone()) else {
        reset_on_close(&stream);
        let host = session.host_at(address.ip());
        session.deny(
            &process,
            Subject::new(Ok(&host), address.port(), Protocol::Tcp),
            Reason::Builtin(Builtin::CONNECTIONS),
        );
        return;
    };
    session.crew.thread(connection.seat).spawn(async move {
        let Ok(stream) = tokio::net::TcpStream::from_std(stream) else { return };
        tokio::select! {
            biased;
            () = connection.closing.notified() => {}
            _ = serve(Wire::new(stream, connection.clone())) => {}
        }
    });
}

fn reset_on_close(stream: &TcpStream) {
    let _ = sockopt::set_socket_linger(stream, Some(Duration::ZERO));
}
