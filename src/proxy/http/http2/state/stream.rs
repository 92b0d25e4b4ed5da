//! The state of one stream: what it has received, what it has to send, and its two windows.

use std::{collections::VecDeque, task::Waker};

use bytes::{Bytes, BytesMut};

use super::{INITIAL_WINDOW, wake};
use crate::{
    net::http::{Headers, ResponseHead},
    proxy::http::message::{Broken, Chunk, Framing},
    workload::Lease,
};

/// Enough for 40 MB/s at a round trip of 100 ms, with credit returned at half the window.
const MAX_WINDOW: usize = 8 << 20;
/// Small DATA frames are joined up to this size.
const PIECE: usize = 64 << 10;

pub struct StreamState {
    /// Interim responses, then the final one.
    pub responses: VecDeque<(ResponseHead, Framing)>,
    /// The request, or the final response, has come. What follows is its body.
    pub(super) has_head: bool,
    /// It is a request with a body.
    pub has_body: bool,
    data: VecDeque<BytesMut>,
    pub(super) trailers: Option<Headers>,
    pub(super) received_end: bool,
    /// How many bytes the peer may have in flight or buffered here. All of it is leased.
    pub(super) window_size: usize,
    /// How many of those it has yet to send.
    window_left: usize,
    /// Bytes that the reader is done with, and that the peer has not been credited for.
    pub(super) consumed: usize,
    /// The size of the chunk that the reader is passing on.
    handed_out: usize,
    pub(super) lease: Lease,

    /// Data that waits for its turn or for the peer's window, and whether the stream ends with it.
    pub(super) outgoing: Option<(Bytes, bool)>,
    pub(super) send_window: i64,
    pub(super) is_scheduled: bool,
    pub(super) sent_end: bool,
    /// An interim response waits to be written. A server may send any number, so the next has to wait for it.
    pub has_interim_queued: bool,

    pub broken: Option<Broken>,
    /// The whole connection is about to close, which tells the peer all that an RST_STREAM would.
    pub left_to_close: bool,
    /// The one task that reads, writes and watches the stream.
    pub task: Option<Waker>,
}

impl StreamState {
    pub(super) fn new(lease: Lease, send_window: i64) -> Self {
        Self {
            responses: VecDeque::new(),
            has_head: false,
            has_body: false,
            data: VecDeque::new(),
            trailers: None,
            received_end: false,
            window_size: INITIAL_WINDOW,
            window_left: INITIAL_WINDOW,
            consumed: 0,
            handed_out: 0,
            lease,
            outgoing: None,
            send_window,
            is_scheduled: false,
            sent_end: false,
            has_interim_queued: false,
            broken: None,
            left_to_close: false,
            task: None,
        }
    }

    pub fn check(&self) -> Result<(), Broken> {
        self.broken.map_or(Ok(()), Err)
    }

    pub fn is_sending(&self) -> bool {
        self.outgoing.is_some()
    }

    /// The next part of the body, if it has come. Asking for it shows that the reader is done with the last.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk>, Broken> {
        let piece = self.data.pop_front().map(BytesMut::freeze);
        self.consumed += std::mem::replace(&mut self.handed_out, piece.as_ref().map_or(0, Bytes::len));
        let is_last = self.received_end && self.data.is_empty();
        Ok(match piece {
            Some(piece) if is_last && self.trailers.is_none() => Some(Chunk::Last(piece)),
            Some(piece) => Some(Chunk::Data(piece)),
            None if is_last => Some(self.trailers.take().map_or(Chunk::Last(Bytes::new()), Chunk::Trailers)),
            None => return self.check().map(|()| None),
        })
    }

    pub(super) fn expects_data(&self) -> bool {
        !self.received_end && self.broken.is_none()
    }

    /// `length` counts the padding too. False if the peer has overrun the window.
    ///
    /// The payload is copied, since it would otherwise keep the connection's whole read buffer alive.
    pub(super) fn push_data(&mut self, payload: &[u8], length: usize) -> bool {
        let Some(left) = self.window_left.checked_sub(length) else { return false };
        (self.window_left, self.consumed) = (left, self.consumed + length - payload.len());
        match self.data.back_mut() {
            _ if payload.is_empty() => {}
            Some(last) if last.len() + payload.len() <= PIECE => last.extend_from_slice(payload),
            _ => self.data.push_back(payload.into()),
        }
        true
    }

    /// Returns the size of a WINDOW_UPDATE: what has been consumed, and a wider window if the budget can spare it.
    pub(super) fn grant_credit(&mut self) -> usize {
        let factor = if self.window_size == INITIAL_WINDOW { 3 } else { 1 };
        let growth = (factor * self.window_size).min(MAX_WINDOW - self.window_size);
        let growth = if growth > 0 && self.lease.grow_if_plentiful(growth) { growth } else { 0 };
        let credit = std::mem::take(&mut self.consumed) + growth;
        self.window_size += growth;
        self.window_left += credit;
        credit
    }

    /// As much as the peer's window allows, up to `most`, and whether the stream ends with it.
    pub(super) fn take_outgoing(&mut self, most: usize) -> Option<(Bytes, bool)> {
        let (data, is_last) = self.outgoing.as_mut().filter(|_| self.send_window > 0)?;
        let part = data.split_to(data.len().min(most).min(self.send_window as usize));
        self.send_window -= part.len() as i64;
        if data.is_empty() {
            (self.sent_end, self.outgoing) = (*is_last, None);
            self.wake();
        }
        Some((part, self.sent_end))
    }

    /// True if it had not failed before.
    pub(super) fn fail(&mut self, why: Broken) -> bool {
        let is_first = self.broken.is_none();
        self.broken.get_or_insert(why);
        // Data that is dropped here must look unsent to its writer.
        self.send_window = i64::MIN / 2;
        self.wake();
        is_first
    }

    pub(super) fn wake(&mut self) {
        wake(&mut self.task);
    }
}
