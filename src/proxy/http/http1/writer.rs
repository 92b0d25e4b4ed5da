//! Writes messages to an HTTP/1 connection. A head and a small body leave in one write.

use std::io::Write;

use bytes::Buf;
use tokio::io::{AsyncWriteExt, WriteHalf};

use super::head;
use crate::{
    net::http::ResponseHead,
    os::Traced,
    proxy::http::message::{Broken, Chunk, Framing, ResponseSink, Sink, Transport},
};

/// Up to this much is gathered by copying.
const GATHERED: usize = 8 << 10;

pub struct Writer {
    output: WriteHalf<Transport>,
    pending: Vec<u8>,
    is_chunked: bool,
}

impl Writer {
    pub(super) fn new(output: WriteHalf<Transport>) -> Self {
        Self { output, pending: Vec::new(), is_chunked: false }
    }

    /// Starts a message with these bytes of its head.
    pub fn start(&mut self, head: Vec<u8>, framing: Framing) {
        (self.pending, self.is_chunked) = (head, framing == Framing::Streamed);
    }

    /// Has `send` write bytes as they are, as after `101 Switching Protocols`.
    pub fn write_until_close(&mut self) {
        self.is_chunked = false;
    }
}

impl Sink for Writer {
    async fn send(&mut self, chunk: Chunk) -> Result<(), Broken> {
        let data = chunk.data();
        let is_framed = self.is_chunked && !data.is_empty();
        if is_framed {
            write!(self.pending, "{:x}\r\n", data.len())?;
        }
        let end_of_chunk: &[u8] = if is_framed { b"\r\n" } else { b"" };
        if self.pending.len() + data.len() <= GATHERED {
            self.pending.extend_from_slice(data);
            self.pending.extend_from_slice(end_of_chunk);
        } else {
            let pending = std::mem::take(&mut self.pending);
            self.output.write_all_buf(&mut pending.as_slice().chain(data).chain(end_of_chunk)).await?;
        }
        if self.is_chunked && chunk.is_last() {
            self.pending.extend_from_slice(b"0\r\n");
            if let Chunk::Trailers(trailers) = &chunk {
                head::write_headers(&mut self.pending, trailers);
            }
            self.pending.extend_from_slice(b"\r\n");
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Broken> {
        self.output.write_all(&std::mem::take(&mut self.pending)).await?;
        Ok(self.output.flush().await?)
    }

    async fn hang_up(&mut self) {
        if self.flush().await.is_ok() {
            self.output.shutdown().await.traced("ending an HTTP connection");
        }
    }
}

impl ResponseSink for Writer {
    fn start_response(&mut self, head: ResponseHead, framing: Framing) -> Result<(), Broken> {
        head::write_response(&mut self.pending, &head);
        self.is_chunked = framing == Framing::Streamed;
        Ok(())
    }
}
