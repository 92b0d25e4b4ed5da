//! The client's socket as HTTP and TLS read it, with the bytes that detection took put back in front.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::socket::Socket;
use crate::os::Traced;

/// A failed write is reported as a success. The client has gone then, but a request that it sent may still be
/// waiting to be read, and an error would have TLS or HTTP/2 give up before that. Reading finds the end.
pub struct Downstream {
    socket: Socket,
    unread: Bytes,
}

impl Downstream {
    pub fn new(socket: Socket, unread: Bytes) -> Self {
        Self { socket, unread }
    }
}

impl AsyncRead for Downstream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            // Frees the allocation.
            self.unread = Bytes::new();
            return Pin::new(&mut self.socket).poll_read(cx, buffer);
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread[..length]);
        self.unread.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Downstream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.socket).poll_write_vectored(cx, slices));
        let all = || slices.iter().map(|slice| slice.len()).sum();
        Poll::Ready(Ok(written.traced("writing to the client").unwrap_or_else(all)))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
