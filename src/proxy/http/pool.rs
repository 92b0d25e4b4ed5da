//! The connections to servers that one client's requests use. No two clients share one.

use std::{
    future::{pending, poll_fn},
    io,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    http1,
    http2::{self, Driver, PREFACE},
    message::{Broken, Sink, Source, Transport},
    outgoing::Outgoing,
};
use crate::{
    authorize::Permit,
    net::{Target, http::Version},
    policy::Builtin,
    proxy::{
        client::{Client, EarlyUpstream},
        socket::Socket,
        upstream::{ParentProxy, tls},
    },
    workload::{Lease, Slot},
};

/// rustls's state and its buffers.
pub const TLS_SESSION_COST: usize = 48 << 10;
/// For a client that speaks HTTP/1, and for one that speaks HTTP/2.
const MAX_IDLE: [usize; 2] = [8, 128];

const PRUNE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Pool {
    client: Client,
    /// Servers are reached over TLS, with a certificate that we verify.
    is_secure: bool,
    early: Mutex<Option<EarlyUpstream>>,
    /// The latest is last.
    #[expect(clippy::vec_box, reason = "each is boxed while in use, to keep the tasks small")]
    idle: Mutex<Vec<Box<Http1Upstream>>>,
    multiplexed: Mutex<Vec<(Peer, http2::Handle)>>,
    /// Held through a dial that may bring an HTTP/2 connection, which the requests that wait can then share. It
    /// keeps the last failure, which they share too.
    dialling: tokio::sync::Mutex<Option<(Instant, Target, String)>>,
    /// The server has declined HTTP/2.
    only_http1: AtomicBool,
    /// Each socket to a server holds a clone.
    sockets: Arc<()>,
}

/// Where a request's head has gone.
pub enum Upstream {
    Http1(Box<Http1Upstream>),
    Http2(http2::Stream),
}

pub struct Http1Upstream {
    pub reader: http1::Reader,
    pub writer: http1::Writer,
    pub socket: Socket,
    /// It is the parent proxy itself. Most allow no tunnel to port 80.
    pub is_parent: bool,
    /// After an upgrade, the permit under which it goes on. A reload can still revoke that.
    pub permit: Option<Permit>,
    peer: Peer,
    idle_since: Instant,
    _claim: Claim,
}

#[derive(Clone)]
struct Peer {
    target: Target,
    address: Option<IpAddr>,
}

/// A socket's share of the gateway's descriptors and memory.
struct Claim {
    _among: Arc<()>,
    _slot: Option<Slot>,
    _tls_session: Lease,
}

impl Pool {
    pub fn new(client: &Client, is_secure: bool, early: Option<EarlyUpstream>) -> Self {
        let (idle, multiplexed, dialling, only_http1, sockets) = Default::default();
        Self {
            client: client.clone(),
            is_secure,
            early: Mutex::new(early),
            idle,
            multiplexed,
            dialling,
            only_http1,
            sockets,
        }
    }

    /// Starts a request on a connection that the permit covers. Also says whether that had been used before.
    pub async fn send(&self, permit: &mut Permit, request: &Outgoing<'_>) -> io::Result<(Upstream, bool)> {
        if let Some(upstream) = self.reuse(permit, request)? {
            return Ok((upstream, true));
        }
        Box::pin(self.send_on_new(permit, request)).await
    }

    /// Keeps a connection whose exchange has ended well.
    pub fn put_back(&self, mut upstream: Box<Http1Upstream>, client_version: Version) {
        upstream.idle_since = Instant::now();
        let mut idle = self.idle.lock();
        if idle.len() >= MAX_IDLE[usize::from(client_version == Version::Http2)] {
            idle.remove(0);
        }
        idle.push(upstream);
    }

    pub fn has_idle(&self) -> bool {
        !self.idle.lock().is_empty()
    }

    /// Waits for the server that was used last to end its idle connection.
    pub async fn latest_hangup(&self) -> Broken {
        match self.has_idle() {
            true => {
                poll_fn(|cx| self.idle.lock().last_mut().map_or(Poll::Pending, |idle| idle.poll_unusable(cx)))
                    .await
            }
            false => pending().await,
        }
    }

    /// Closes the connections that a burst of streams has left unused, and those that their servers have closed.
    pub async fn prune_forever(&self) {
        loop {
            tokio::time::sleep(PRUNE_INTERVAL).await;
            let mut idle = self.idle.lock();
            let latest = idle.last().map(|latest| latest.idle_since);
            idle.retain_mut(|upstream| {
                (upstream.idle_since.elapsed() < PRUNE_INTERVAL || Some(upstream.idle_since) == latest)
                    && upstream.is_usable()
            });
        }
    }

    pub fn forget_idle(&self) {
        self.idle.lock().clear();
    }

    /// Ends the idle connections in the way that the client ended its own.
    pub async fn close(&self, how: Broken) {
        let idle = std::mem::take(&mut *self.idle.lock());
        for mut upstream in idle {
            match how {
                Broken::Closed => upstream.writer.hang_up().await,
                Broken::Reset => upstream.socket.reset_on_close(),
                _ => {}
            }
        }
    }

    fn reuse(&self, permit: &mut Permit, request: &Outgoing) -> io::Result<Option<Upstream>> {
        let mut multiplexed = self.multiplexed.lock();
        multiplexed.retain(|(_, handle)| !handle.is_draining());
        for (peer, handle) in multiplexed.iter().filter(|(_, handle)| handle.has_room()) {
            if !peer.is_for(permit) {
                continue;
            }
            permit.connected(peer.address)?;
            // The server's GOAWAY may have come in the meantime.
            if let Some(upstream) = open_stream(handle, request)? {
                return Ok(Some(upstream));
            }
        }
        let mut idle = self.idle.lock();
        while let Some(position) = idle
            .iter()
            .rposition(|idle| idle.peer.is_for(permit) && !(idle.is_parent && request.needs_tunnel))
        {
            let mut upstream = idle.remove(position);
            if upstream.is_usable() {
                permit.connected(upstream.peer.address)?;
                let parent = self.parent_for(permit).filter(|_| upstream.is_parent);
                upstream.writer.start(request.http1_bytes(permit.target(), parent), request.framing);
                return Ok(Some(Upstream::Http1(upstream)));
            }
        }
        Ok(None)
    }

    async fn send_on_new(&self, permit: &mut Permit, request: &Outgoing<'_>) -> io::Result<(Upstream, bool)> {
        let (waiting_since, is_http2) = (Instant::now(), request.head.version == Version::Http2);
        let mut turn =
            if is_http2 && !self.only_http1.load(Relaxed) { Some(self.dialling.lock().await) } else { None };
        if let Some(Some((at, target, why))) = turn.as_deref()
            && *at > waiting_since
            && target == permit.target()
        {
            return Err(io::Error::other(why.clone()));
        } else if let Some(upstream) = self.reuse(permit, request)? {
            return Ok((upstream, true));
        }
        turn.take_if(|_| self.only_http1.load(Relaxed));
        let connected = self.connect(permit, request).await;
        if let (Some(last_failure), Err(error)) = (&mut turn, &connected) {
            **last_failure = Some((Instant::now(), permit.target().clone(), error.to_string()));
        }
        Ok((connected?, false))
    }

    async fn connect(&self, permit: &mut Permit, request: &Outgoing<'_>) -> io::Result<Upstream> {
        let (connection, is_http2) = (&self.client.connection, request.head.version == Version::Http2);
        let (claim, budget) = (self.claim()?, &connection.workload.memory);
        let mut parent =
            self.parent_for(permit).filter(|_| !self.is_secure && !is_http2 && !request.needs_tunnel);
        let first_bytes =
            if is_http2 { PREFACE.to_vec() } else { request.http1_bytes(permit.target(), None) };
        let (socket, already_sent) = match (self.take_early(permit, &first_bytes)?, parent) {
            (Some(early), _) => {
                parent = None;
                early
            }
            (None, Some(parent)) => {
                let stream = self.client.proxy.dialer.connect_to(parent).await?;
                permit.connected(None)?;
                (Socket::upstream(stream, connection), 0)
            }
            (None, None) => (self.client.dial(permit).await?, 0),
        };
        let (transport, speaks_http2): (Transport, bool) = if self.is_secure {
            let stream = Box::pin(tls::connect(socket.clone(), &permit.target().host, is_http2)).await?;
            let speaks_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            (Box::new(stream), speaks_http2)
        } else {
            (Box::new(socket.clone()), is_http2)
        };
        let peer = Peer { target: permit.target().clone(), address: permit.access.address() };

        if speaks_http2 {
            let (driver, handle) =
                Driver::client(transport, &PREFACE[already_sent..], budget).map_err(over_budget)?;
            let (upstream, connection) = (open_stream(&handle, request), connection.clone());
            self.multiplexed.lock().push((peer, handle));
            tokio::spawn(async move {
                let _claim = claim;
                tokio::select! {
                    () = driver.run(drop) => {}
                    () = connection.aborted.wait() => {}
                }
            });
            return upstream?.ok_or_else(|| io::Error::other(Broken::Unprocessed.to_string()));
        }
        self.only_http1.store(true, Relaxed);
        let (reader, mut writer) = http1::open(transport, budget).map_err(over_budget)?;
        writer.start(request.http1_bytes(permit.target(), parent).split_off(already_sent), request.framing);
        Ok(Upstream::Http1(Box::new(Http1Upstream {
            reader,
            writer,
            socket,
            is_parent: parent.is_some(),
            permit: None,
            idle_since: Instant::now(),
            peer,
            _claim: claim,
        })))
    }

    /// The connection that was made before the client's protocol was known, if it is to the right place and what
    /// it has been sent is the start of `first_bytes`. Also returns how many those are.
    fn take_early(&self, permit: &mut Permit, first_bytes: &[u8]) -> io::Result<Option<(Socket, usize)>> {
        let Some(early) = self.early.lock().take() else { return Ok(None) };
        let address = early.permit.access.address();
        if !permit.covers(early.permit.target(), address) || !first_bytes.starts_with(&early.passed) {
            return Ok(None);
        }
        permit.replace(early.permit);
        permit.connected(address).map(|()| Some((early.socket, early.passed.len())))
    }

    fn parent_for(&self, permit: &Permit) -> Option<&ParentProxy> {
        self.client.proxy.dialer.parent_for(permit.target(), permit.addresses())
    }

    /// A client's first socket to a server comes with its connection. Each further one counts as a connection.
    fn claim(&self) -> io::Result<Claim> {
        let workload = &self.client.connection.workload;
        let slot = || workload.take_slot().ok_or_else(|| io::Error::other(Builtin::CONNECTIONS.explanation));
        Ok(Claim {
            _slot: (Arc::strong_count(&self.sockets) > 1).then(slot).transpose()?,
            _among: self.sockets.clone(),
            _tls_session: workload
                .memory
                .lease(if self.is_secure { TLS_SESSION_COST } else { 0 })
                .map_err(over_budget)?,
        })
    }
}

impl Http1Upstream {
    /// While it is idle. Bytes that nobody asked for, such as a 408, count as its end.
    fn poll_unusable(&mut self, cx: &mut Context) -> Poll<Broken> {
        match self.reader.poll_hangup(cx) {
            Poll::Pending if !self.reader.is_idle() => Poll::Ready(Broken::Closed),
            hangup => hangup,
        }
    }

    fn is_usable(&mut self) -> bool {
        self.poll_unusable(&mut Context::from_waker(Waker::noop())).is_pending()
    }
}

impl Peer {
    fn is_for(&self, permit: &Permit) -> bool {
        permit.covers(&self.target, self.address)
    }
}

fn open_stream(handle: &http2::Handle, request: &Outgoing) -> io::Result<Option<Upstream>> {
    match handle.open(request.head, request.framing, request.has_secrets) {
        Ok(stream) => Ok(Some(Upstream::Http2(stream))),
        Err(Broken::Unprocessed) => Ok(None),
        Err(Broken::OverBudget) => Err(over_budget(())),
        Err(broken) => Err(io::Error::other(broken.to_string())),
    }
}

fn over_budget<T>(_: T) -> io::Error {
    io::ErrorKind::OutOfMemory.into()
}
