//! A TCP socket that ends as its counterpart did: with a FIN or an RST, and after the bytes that came before it.

use std::{
    future::poll_fn,
    io::{self, ErrorKind, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use rustix::net::{SendAncillaryBuffer, SendFlags, Shutdown};
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
    runtime::Handle,
};

use crate::{
    os::{Traced, raw::unsent_bytes},
    workload::Connection,
};

/// How long a closed socket is kept for a peer that takes nothing more. The kernel then carries on alone, as it does
/// for any closed socket. This is less than the reaper waits, which would reset it.
const LINGER_STALL: Duration = Duration::from_secs(9);

/// Clones share the socket, which is closed when the last is dropped.
#[derive(Clone)]
pub struct Socket(Arc<Shared>);

struct Shared {
    stream: Arc<TcpStream>,
    role: Role,
    received_fin: AtomicBool,
    /// The kernel reports an RST once, to a read or to a write. After that a read would look like a FIN.
    received_rst: AtomicBool,
    reset_on_close: AtomicBool,
    expects_urgent_data: AtomicBool,
}

enum Role {
    Client(Arc<Connection>),
    Upstream(Arc<Connection>),
    /// It belongs to no run's connection, as with a published port.
    Unowned,
}

impl Socket {
    pub fn client(stream: TcpStream, connection: &Arc<Connection>) -> Self {
        let socket = Self::new(stream, Role::Client(connection.clone()));
        connection.set_client(&socket.0.stream);
        socket
    }

    pub fn upstream(stream: TcpStream, connection: &Arc<Connection>) -> Self {
        let socket = Self::new(stream, Role::Upstream(connection.clone()));
        connection.add_upstream(&socket.0.stream);
        socket
    }

    pub fn unowned(stream: TcpStream) -> Self {
        Self::new(stream, Role::Unowned)
    }

    fn new(stream: TcpStream, role: Role) -> Self {
        let (received_fin, received_rst, reset_on_close, expects_urgent_data) = Default::default();
        Self(Arc::new(Shared {
            stream: Arc::new(stream),
            role,
            received_fin,
            received_rst,
            reset_on_close,
            expects_urgent_data,
        }))
    }

    /// For system calls that this type does not make. Pass their results through `note_read` or `note_written`.
    pub fn stream(&self) -> &TcpStream {
        &self.0.stream
    }

    /// Has it end with an RST, once what was written to it has been sent.
    pub fn reset_on_close(&self) {
        self.0.reset_on_close.store(true, Relaxed);
    }

    /// For raw TCP, where FTP and telnet send urgent bytes. They are read in line with the others.
    pub fn expect_urgent_data(&self) {
        self.0.expects_urgent_data.store(true, Relaxed);
        rustix::net::sockopt::set_socket_oobinline(self.stream(), true).traced("setting SO_OOBINLINE");
    }

    /// If so, a read may stop short of the input, at an urgent byte.
    pub fn expects_urgent_data(&self) -> bool {
        self.0.expects_urgent_data.load(Relaxed)
    }

    pub fn was_reset(&self) -> bool {
        self.0.received_rst.load(Relaxed)
    }

    /// Sends a FIN, unless the connection was aborted: that must not look like a clean end.
    pub fn shut_down(&self) {
        if !self.0.is_aborted() {
            rustix::net::shutdown(self.stream(), Shutdown::Write).traced("sending a FIN");
        }
    }

    pub fn poll_read(&self, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<usize>> {
        let (stream, room) = (self.stream(), buffer.remaining());
        loop {
            ready!(stream.poll_read_ready(cx))?;
            let mut short_read = None;
            // A short read has emptied the socket. `WouldBlock` tells tokio so, which saves the next system call.
            let result = stream.try_io(Interest::READABLE, || match stream.try_read_buf(buffer)? {
                length if length > 0 && length < room && !self.expects_urgent_data() => {
                    short_read = Some(length);
                    Err(ErrorKind::WouldBlock.into())
                }
                length => Ok(length),
            });
            match short_read.map_or(result, Ok) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return Poll::Ready(self.note_read(result)),
            }
        }
    }

    /// Writes what fits now, which may be nothing.
    pub fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
        match self.send(&[IoSlice::new(bytes)]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
            result => self.note_written(result),
        }
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[poll_fn(|cx| self.poll_send(cx, &[IoSlice::new(bytes)])).await?..];
        }
        Ok(())
    }

    pub fn note_read(&self, result: io::Result<usize>) -> io::Result<usize> {
        match (&result, &self.0.role) {
            (Ok(0), _) if self.was_reset() => return Err(ErrorKind::ConnectionReset.into()),
            (Ok(0), _) => self.0.received_fin.store(true, Relaxed),
            (Ok(length), Role::Client(connection)) => {
                _ = connection.traffic.sent.fetch_add(*length as u64, Relaxed)
            }
            (Ok(_), _) => {}
            (Err(error), _) => self.note_error(error),
        }
        result
    }

    pub fn note_written(&self, result: io::Result<usize>) -> io::Result<usize> {
        match (&result, &self.0.role) {
            (Ok(length), Role::Client(connection)) => {
                connection.traffic.received.fetch_add(*length as u64, Relaxed);
            }
            (Ok(length), Role::Upstream(connection)) => connection.count_written_upstream(*length),
            (Ok(_), Role::Unowned) => {}
            (Err(error), _) => self.note_error(error),
        }
        result
    }

    /// EPIPE means that the peer sent a FIN before its RST, so its bytes did end cleanly.
    fn note_error(&self, error: &io::Error) {
        let side = if matches!(self.0.role, Role::Upstream(_)) { "server" } else { "client" };
        tracing::debug!("the {side}'s socket failed: {error}");
        self.0.received_rst.fetch_or(error.kind() != ErrorKind::BrokenPipe, Relaxed);
    }

    /// Tries before it asks tokio, which does not know that a new socket has room until its next turn.
    fn poll_send(&self, cx: &mut Context, slices: &[IoSlice]) -> Poll<io::Result<usize>> {
        let mut result = self.send(slices);
        while result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            ready!(self.stream().poll_write_ready(cx))?;
            result = self.stream().try_io(Interest::WRITABLE, || self.send(slices));
        }
        Poll::Ready(self.note_written(result))
    }

    fn send(&self, slices: &[IoSlice]) -> io::Result<usize> {
        Ok(match slices {
            _ if self.0.is_aborted() => return Err(ErrorKind::ConnectionAborted.into()),
            [only] => rustix::net::send(self.stream(), only, SendFlags::NOSIGNAL)?,
            _ => rustix::net::sendmsg(
                self.stream(),
                slices,
                &mut SendAncillaryBuffer::default(),
                SendFlags::NOSIGNAL,
            )?,
        })
    }
}

impl Shared {
    fn connection(&self) -> Option<&Arc<Connection>> {
        match &self.role {
            Role::Client(connection) | Role::Upstream(connection) => Some(connection),
            Role::Unowned => None,
        }
    }

    fn is_aborted(&self) -> bool {
        self.connection().is_some_and(|connection| connection.aborted.is_set())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let reset = self.reset_on_close.load(Relaxed);
        // After close(), the kernel goes on sending. But it drops the rest if it is to send an RST, or if the peer
        // says anything more.
        let at_risk = !self.is_aborted() && (reset || !self.received_fin.load(Relaxed));
        if at_risk
            && unsent_bytes(&*self.stream) > 0
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(linger(self.stream.clone(), self.connection().cloned(), reset));
        } else if reset || self.is_aborted() {
            self.stream.set_zero_linger().traced("setting SO_LINGER");
        }
    }
}

/// Keeps a socket open, discarding its input, until the kernel has sent all of its output.
async fn linger(stream: Arc<TcpStream>, connection: Option<Arc<Connection>>, reset: bool) {
    let is_aborted = || connection.as_ref().is_some_and(|connection| connection.aborted.is_set());
    let (mut unsent, mut moved, mut pause) = (usize::MAX, Instant::now(), Duration::from_millis(1));
    while unsent > 0 && moved.elapsed() < LINGER_STALL && stream.peer_addr().is_ok() && !is_aborted() {
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(50));
        let discard = || stream.try_read(&mut [0; 16 << 10]).is_ok_and(|length| length > 0);
        (0..256).all(|_| discard());
        if std::mem::replace(&mut unsent, unsent_bytes(&*stream)) != unsent {
            moved = Instant::now();
        }
    }
    if reset || is_aborted() {
        stream.set_zero_linger().traced("setting SO_LINGER");
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Socket::poll_read(&self, cx, buffer).map_ok(drop)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_send(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.shut_down();
        Poll::Ready(Ok(()))
    }
}
