//! The bytes under `h2`'s codec.
//!
//! The codec writes each DATA frame by itself, so here frames are gathered into fewer system calls. And it hides two
//! things about what it reads, so here the frame headers are followed: how much padding counts against flow
//! control, and whether it is holding an unfinished header block.

use std::{
    collections::VecDeque,
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::{
    os::Traced,
    proxy::http::message::{MAX_HEAD, Transport},
    workload::Lease,
};

const GATHERED: usize = 24 << 10;
/// The most that an unfinished header block can take once it is decoded.
const HEADER_BLOCK_COST: usize = 4 * MAX_HEAD;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const PUSH_PROMISE: u8 = 5;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;
const PADDED: u8 = 8;

pub struct FrameTransport {
    inner: Transport,
    output: Vec<u8>,
    written: usize,
    /// After a failed write, output is dropped. What the peer sent before it left can still be read.
    write_failed: bool,
    header: [u8; 9],
    header_length: usize,
    left_in_frame: usize,
    /// The full length of each padded DATA frame that has been read and not yet asked about.
    padded_lengths: VecDeque<usize>,
    header_block: Lease,
}

impl FrameTransport {
    /// `first` is written before any frame.
    pub fn new(inner: Transport, first: &[u8], header_block: Lease) -> Self {
        Self {
            inner,
            output: first.to_vec(),
            written: 0,
            write_failed: false,
            header: [0; 9],
            header_length: 0,
            left_in_frame: 0,
            padded_lengths: VecDeque::new(),
            header_block,
        }
    }

    pub fn next_padded_length(&mut self) -> Option<usize> {
        self.padded_lengths.pop_front()
    }

    /// Really writes what has been gathered. `poll_flush` does not, since the codec calls it after each frame.
    pub fn poll_send(&mut self, cx: &mut Context) -> Poll<()> {
        ready!(self.poll_write_output(cx));
        self.output = Vec::new();
        if !self.write_failed {
            self.write_failed =
                ready!(Pin::new(&mut self.inner).poll_flush(cx)).traced("flushing HTTP/2").is_none();
        }
        Poll::Ready(())
    }

    fn poll_write_output(&mut self, cx: &mut Context) -> Poll<()> {
        while self.written < self.output.len() && !self.write_failed {
            match ready!(Pin::new(&mut self.inner).poll_write(cx, &self.output[self.written..]))
                .traced("writing HTTP/2")
            {
                Some(length @ 1..) => self.written += length,
                _ => self.write_failed = true,
            }
        }
        self.output.clear();
        self.written = 0;
        Poll::Ready(())
    }

    fn follow_frames(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        loop {
            let skipped = self.left_in_frame.min(bytes.len());
            self.left_in_frame -= skipped;
            let [first, rest @ ..] = &bytes[skipped..] else { return Ok(()) };
            (self.header[self.header_length], bytes) = (*first, rest);
            self.header_length = (self.header_length + 1) % self.header.len();
            if self.header_length > 0 {
                continue;
            }
            let [high, middle, low, kind, flags, ..] = self.header;
            self.left_in_frame = u32::from_be_bytes([0, high, middle, low]) as usize;
            match kind {
                DATA if flags & PADDED != 0 => self.padded_lengths.push_back(self.left_in_frame),
                HEADERS | PUSH_PROMISE | CONTINUATION if flags & END_HEADERS == 0 => {
                    self.header_block.grow_to(HEADER_BLOCK_COST).map_err(|_| io::ErrorKind::OutOfMemory)?;
                }
                _ => {}
            }
        }
    }

    /// Call it when the codec has given a whole header block.
    pub fn header_block_ended(&mut self) {
        self.header_block.shrink_to(0);
    }
}

impl AsyncRead for FrameTransport {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.inner).poll_read(cx, buffer))?;
        Poll::Ready(self.follow_frames(&buffer.filled()[before..]))
    }
}

impl AsyncWrite for FrameTransport {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.output.len() >= GATHERED {
            ready!(self.poll_write_output(cx));
        }
        self.output.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx));
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}
