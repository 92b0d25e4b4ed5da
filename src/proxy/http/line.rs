//! A server's socket, which ends with a reset if its client's connection was broken off.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

use crate::{
    policy::Builtin,
    proxy::{connection::Connection, services::Slot},
};

pub(super) struct Line {
    stream: TcpStream,
    broken: Arc<AtomicBool>,
    /// The client's own end has been passed on, and a reset would discard what is still on its way.
    ended: bool,
    _claim: Claim,
}

/// A socket's share of the gateway's descriptors.
pub(super) struct Claim {
    _among: Arc<()>,
    _slot: Option<Slot>,
}

impl Claim {
    /// A client's first socket to a server comes with its connection. Each further one counts as a connection.
    pub fn new(lines: &Arc<()>, client: &Connection) -> io::Result<Self> {
        let session = &client.session;
        let slot = || {
            session
                .services
                .enter(&session.info.sandbox)
                .ok_or_else(|| io::Error::other(Builtin::CONNECTIONS.explanation))
        };
        Ok(Self { _slot: (Arc::strong_count(lines) > 1).then(slot).transpose()?, _among: lines.clone() })
    }
}

impl Line {
    pub fn new(stream: TcpStream, client: &Connection, _claim: Claim) -> Self {
        Self { stream, broken: client.broken.clone(), ended: false, _claim }
    }

    /// Nothing more leaves once the connection is broken: no data, and no FIN or TLS close that would pass for its end.
    fn writer(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        match self.broken.load(Relaxed) {
            true => Err(io::ErrorKind::ConnectionAborted.into()),
            false => Ok(Pin::new(&mut self.stream)),
        }
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        if self.broken.load(Relaxed) && !self.ended {
            let _ = self.stream.set_zero_linger();
        }
    }
}

impl AsyncRead for Line {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Line {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.writer()?.poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.writer()?.poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let result = self.writer()?.poll_shutdown(cx);
        self.ended = true;
        result
    }
}
