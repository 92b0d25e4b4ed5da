//! Accepts a run's connections, finds out whose they are, and hands each to the proxy on its thread.

use std::{
    io,
    net::{SocketAddr, TcpListener, TcpStream},
    os::fd::OwnedFd,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use rustix::net::{SocketFlags, acceptfrom_with, sockopt};
use tokio::io::{Interest, unix::AsyncFd};
use tracing::Instrument;

use super::{drops, lookups::DnsServer};
use crate::{
    audit::Part,
    authorize::record::{self, Subject},
    capture::{Capture, Origin, Process, ProcessId},
    jailer::ruleset::DNS_PORT,
    net::Protocol,
    os::{self, Traced},
    policy::{Builtin, Reason},
    proxy::{self, Client, Destination, Proxy, Socket, busy_poll},
    workload::{Connection, Workload},
};

pub struct Listener {
    /// Not tokio's own, which would tie each connection to the thread that accepts it.
    socket: AsyncFd<OwnedFd>,
    proxy: Arc<Proxy>,
    workload: Arc<Workload>,
    /// A connection has been accepted, and is not yet on the run's list.
    is_identifying: AtomicBool,
}

impl Listener {
    pub fn new(listener: TcpListener, proxy: &Arc<Proxy>, workload: &Arc<Workload>) -> io::Result<Arc<Self>> {
        let socket = os::raw::watch_input(listener.into())?;
        Ok(Arc::new(Self {
            socket,
            proxy: proxy.clone(),
            workload: workload.clone(),
            is_identifying: false.into(),
        }))
    }

    /// Whether a connection waits to be served.
    pub fn has_pending(&self) -> bool {
        self.is_identifying.load(Relaxed) || os::is_readable(&self.socket)
    }

    pub async fn serve_captured(self: Arc<Self>, capture: Arc<dyn Capture>, dns: Arc<DnsServer>) {
        loop {
            let (stream, peer) = self.accept().await;
            busy_poll::note_event();
            let origin = capture.origin(&stream, peer);
            // A source port can be reused only once its socket has been reset. So if this one is still connected
            // after the lookup, the origin is its own and not that of a later connection.
            let was_reset = stream.peer_addr().is_err();
            let Some(Origin { destination, sender, .. }) = origin else {
                reset_on_close(&stream);
                drops::report_lost(
                    &self.workload,
                    1,
                    "had connections whose entries were pushed out of the kernel's map",
                );
                continue;
            };
            self.is_identifying.store(true, Relaxed);
            let program = sender.identify(&capture).await;
            self.is_identifying.store(false, Relaxed);
            let Some(connection) = self.open(&stream, program, destination) else {
                continue;
            };
            let dns = dns.clone();
            self.spawn(connection, stream, move |client, socket| async move {
                Box::pin(client.connection.identify()).await;
                tracing::debug!("process {} connects to {destination}", program.pid);
                match destination.port() {
                    DNS_PORT if was_reset => {}
                    DNS_PORT => Box::pin(dns.serve_stream(&client.connection, socket)).await,
                    // Nothing is dialled on the word of an origin that may be another's. It still says truly who
                    // tried to reach what, so a denial is logged.
                    _ if was_reset => {
                        Destination::guess(&client.connection, destination).log_if_denied(&client.connection)
                    }
                    _ => proxy::serve_captured(client, socket, destination).await,
                }
            });
        }
    }

    pub async fn serve_explicit(self: Arc<Self>, token: Option<Arc<str>>) {
        loop {
            let (stream, peer) = self.accept().await;
            stream.set_nodelay(true).traced("setting TCP_NODELAY");
            if let Some(connection) = self.open(&stream, ProcessId::default(), peer) {
                let trigger = format!("proxy client {}", peer.ip());
                connection.set_process(Arc::new(Process { trigger, ..Process::default() }));
                let token = token.clone();
                self.spawn(connection, stream, |client, socket| proxy::serve_explicit(client, socket, token));
            }
        }
    }

    async fn accept(&self) -> (TcpStream, SocketAddr) {
        let accept = |listener: &OwnedFd| {
            let (stream, peer) = acceptfrom_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)?;
            Ok((stream.into(), peer.ok_or(io::ErrorKind::NotConnected)?.try_into()?))
        };
        let failed = |error| {
            self.workload.audit.faults.note(Part::Connections, format!("can't accept a connection: {error}"))
        };
        os::accept_next(|| self.socket.async_io(Interest::READABLE, accept), failed).await
    }

    /// A connection past the sandbox's limit is logged, and gets an RST.
    fn open(&self, stream: &TcpStream, program: ProcessId, address: SocketAddr) -> Option<Arc<Connection>> {
        Connection::open(&self.workload, program).or_else(|| {
            let process =
                self.workload.identifier.recent_label(program).unwrap_or_else(|| Arc::new(program.into()));
            reset_on_close(stream);
            let host = self.workload.names.lock().host_at(address.ip());
            let subject = Subject::new(Ok(&host), address.port(), Protocol::Tcp);
            record::deny(&self.workload, &process, subject, Reason::Builtin(Builtin::CONNECTIONS));
            None
        })
    }

    fn spawn<F: Future<Output = ()> + Send>(
        &self,
        connection: Arc<Connection>,
        stream: TcpStream,
        serve: impl FnOnce(Client, Socket) -> F + Send + 'static,
    ) {
        let client = Client { proxy: self.proxy.clone(), connection: connection.clone() };
        let span =
            tracing::debug_span!("connection", run = %self.workload.info.id, from = ?stream.peer_addr().ok());
        let worker = connection.worker().clone();
        let task = async move {
            let connection = client.connection.clone();
            let socket = match tokio::net::TcpStream::from_std(stream) {
                Ok(stream) => Socket::client(stream, &connection),
                Err(error) => return record::unserved(&connection, &error),
            };
            tokio::select! {
                biased;
                () = connection.aborted.wait() => tracing::debug!("aborted"),
                () = serve(client, socket) => tracing::debug!("ended"),
            }
        };
        worker.spawn(task.instrument(span));
    }
}

fn reset_on_close(stream: &TcpStream) {
    sockopt::set_socket_linger(stream, Some(Duration::ZERO)).traced("setting SO_LINGER");
}
