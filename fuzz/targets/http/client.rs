//! A client in memory, whose bytes come a few at a time.

use std::{
    collections::VecDeque,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub struct Client {
    unsent: VecDeque<u8>,
    step: usize,
    paused: bool,
    pub heard: Arc<Mutex<Vec<u8>>>,
}

impl Client {
    pub fn new(bytes: &[u8], step: usize) -> Self {
        Self { unsent: bytes.to_vec().into(), step, paused: false, heard: Arc::default() }
    }
}

impl AsyncRead for Client {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if std::mem::take(&mut self.paused) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let length = self.step.min(self.unsent.len()).min(buffer.remaining());
        buffer.put_slice(&self.unsent.make_contiguous()[..length]);
        self.unsent.drain(..length);
        self.paused = true;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Client {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.heard.lock().extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
