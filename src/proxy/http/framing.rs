//! Notices a request with both `Content-Length` and `Transfer-Encoding`.
//!
//! hyper drops the length without a word, and we frame each request anew, so a server never sees the two
//! together. This is only so that the client is refused and the attempt logged.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Exchange, MAX_HEAD};

pub(super) struct Watched<T> {
    pub client: T,
    exchange: Arc<Exchange>,
    /// What has come of a request's head. `None` from its end until the reply.
    head: Option<Vec<u8>>,
}

impl<T> Watched<T> {
    pub fn new(client: T, exchange: Arc<Exchange>) -> Self {
        Self { client, exchange, head: Some(Vec::new()) }
    }

    fn see(&mut self, read: &[u8]) {
        let Some(mut head) = self.head.take() else { return };
        if !head.is_empty() {
            head.extend_from_slice(read);
            // Only a line's end can finish it, so one that comes byte by byte is not parsed again for each.
            if !read.contains(&b'\n') {
                self.head = Some(head).filter(|head| head.len() < MAX_HEAD);
                return;
            }
        }
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        let partial =
            request.parse(if head.is_empty() { read } else { &head }).is_ok_and(|status| status.is_partial());
        let has = |name| request.headers.iter().any(|header| header.name.eq_ignore_ascii_case(name));
        self.exchange.ambiguous.store(has("content-length") && has("transfer-encoding"), Relaxed);
        if partial && head.len() < MAX_HEAD {
            self.head = Some(if head.is_empty() { read.to_vec() } else { head });
        }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Watched<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        match ready!(Pin::new(&mut self.client).poll_read(cx, buffer)) {
            // Many clients end TLS with no close_notify. Framing shows whether a request was whole.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
            result => result?,
        }
        self.see(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Watched<T> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.head = Some(Vec::new());
        Pin::new(&mut self.client).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.head = Some(Vec::new());
        Pin::new(&mut self.client).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.client.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.client).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.client).poll_shutdown(cx)
    }
}
