//! The state of one connection. It does no I/O: frames go in by `receive`, and come out of `next_frame`.

mod receive;
mod stream;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    task::Waker,
};

use bytes::Bytes;
use h2::{
    Reason,
    frame::{self, Frame, Pseudo},
};
use http::HeaderMap;
pub use receive::Arrival;
pub use stream::StreamState;

use crate::{
    proxy::http::message::{Broken, MAX_HEAD, head_cost},
    workload::{Budget, Lease},
};

/// How many streams a client may have open.
pub const MAX_STREAMS: usize = 1000;
const INITIAL_WINDOW: usize = frame::DEFAULT_INITIAL_WINDOW_SIZE as usize;
/// So large that only the streams' own windows hold a peer back.
const CONNECTION_WINDOW: usize = 1 << 30;
const MAX_FRAME: usize = frame::DEFAULT_MAX_FRAME_SIZE as usize;
/// With this many frames unsent, nothing more is read. It bounds a flood of PINGs from a peer that does not read.
const MAX_QUEUED: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Client,
    Server,
}

pub struct State {
    role: Role,
    budget: Arc<Budget>,
    streams: HashMap<u32, StreamState>,
    last_stream_id: u32,
    /// The frames that flow control does not apply to, each with the memory that it holds.
    queue: VecDeque<(Frame, Option<Lease>)>,
    /// Streams that have data to send, in the order of their turns.
    sendable: VecDeque<u32>,
    send_window: i64,
    /// Bytes received since the last WINDOW_UPDATE for the connection.
    received: usize,
    peer_initial_window: i64,
    peer_max_streams: usize,
    /// No more streams will be opened.
    draining: bool,
    pub driver: Option<Waker>,
}

impl State {
    pub fn new(role: Role, budget: Arc<Budget>) -> Self {
        // Some of these are the defaults, and undo any SETTINGS of the real server's that reached the client first.
        let mut settings = frame::Settings::default();
        settings.set_initial_window_size(Some(INITIAL_WINDOW as u32));
        settings.set_max_frame_size(Some(MAX_FRAME as u32));
        settings.set_max_header_list_size(Some(MAX_HEAD as u32));
        match role {
            Role::Client => settings.set_enable_push(false),
            Role::Server => settings.set_max_concurrent_streams(Some(MAX_STREAMS as u32)),
        }
        let window = frame::WindowUpdate::new(0.into(), (CONNECTION_WINDOW - INITIAL_WINDOW) as u32);
        Self {
            role,
            budget,
            streams: HashMap::new(),
            last_stream_id: 0,
            queue: [(settings.into(), None), (window.into(), None)].into(),
            sendable: VecDeque::new(),
            send_window: INITIAL_WINDOW as i64,
            received: 0,
            peer_initial_window: INITIAL_WINDOW as i64,
            // What RFC 9113 asks a server to allow at least, until its SETTINGS say.
            peer_max_streams: 100,
            draining: false,
            driver: None,
        }
    }

    /// The stream exists from its opening until `release`.
    pub fn stream(&mut self, id: u32) -> &mut StreamState {
        self.streams.get_mut(&id).expect("a stream is kept for as long as its handle")
    }

    pub fn has_room(&self) -> bool {
        !self.draining && self.streams.len() < self.peer_max_streams.clamp(1, MAX_STREAMS)
    }

    pub fn is_draining(&self) -> bool {
        self.draining
    }

    /// Whether a connection to a server has nothing more to do.
    pub fn is_spent(&self) -> bool {
        self.role == Role::Client && self.draining && self.streams.is_empty()
    }

    pub fn is_congested(&self) -> bool {
        self.queue.len() > MAX_QUEUED + 2 * self.streams.len()
    }

    /// Opens a stream to the server. It is `Unprocessed` if the connection has no room.
    pub fn open(&mut self, pseudo: Pseudo, fields: HeaderMap, is_last: bool) -> Result<u32, Broken> {
        if !self.has_room() {
            return Err(Broken::Unprocessed);
        }
        let id = if self.last_stream_id == 0 { 1 } else { self.last_stream_id + 2 };
        let stream = StreamState::new(self.budget.lease(INITIAL_WINDOW)?, self.peer_initial_window);
        self.streams.insert(id, stream);
        self.send_head(id, frame::Headers::new(id.into(), pseudo, fields), is_last).inspect_err(|_| {
            self.streams.remove(&id);
        })?;
        self.last_stream_id = id;
        // Ids have 31 bits.
        self.draining |= id > 1 << 30;
        self.widen_window(id);
        Ok(id)
    }

    pub fn send_head(&mut self, id: u32, mut head: frame::Headers, is_last: bool) -> Result<(), Broken> {
        self.stream(id).check()?;
        let size = head.fields().iter().map(|(name, value)| name.as_str().len() + value.len() + 100).sum();
        let lease =
            Some(head_cost(size)).filter(|cost| *cost > 0).map(|cost| self.budget.lease(cost)).transpose()?;
        if is_last {
            head.set_end_stream();
            self.stream(id).sent_end = true;
        }
        self.queue.push_back((head.into(), lease));
        self.wake_driver();
        Ok(())
    }

    /// The stream's earlier data must have left.
    pub fn send_data(&mut self, id: u32, data: Bytes, is_last: bool) -> Result<(), Broken> {
        let stream = self.stream(id);
        stream.check()?;
        if !data.is_empty() {
            stream.outgoing = Some((data, is_last));
            self.schedule(id);
        } else if is_last {
            stream.sent_end = true;
            self.enqueue(data_frame(id, data, true));
        }
        Ok(())
    }

    /// Tells the peer of the room that a stream's reader has made, once that is half the window.
    pub fn return_credit(&mut self, id: u32) {
        let stream = self.stream(id);
        if stream.consumed >= stream.window_size / 2 && stream.expects_data() {
            self.widen_window(id);
        }
    }

    pub fn reset(&mut self, id: u32, reason: Reason, why: Broken) {
        if self.streams.get_mut(&id).is_none_or(|stream| stream.fail(why)) {
            self.enqueue(frame::Reset::new(id.into(), reason).into());
        }
    }

    /// Forgets a stream, and cancels it if it is not complete.
    pub fn release(&mut self, id: u32) {
        let is_server = self.role == Role::Server;
        let stream = self.stream(id);
        let reason = match (stream.sent_end, stream.received_end) {
            (true, true) => None,
            (true, false) if stream.left_to_close => None,
            // The response is complete, and the rest of the request is not wanted.
            (true, false) if is_server => Some(Reason::NO_ERROR),
            _ if is_server => Some(Reason::INTERNAL_ERROR),
            _ => Some(Reason::CANCEL),
        };
        if let Some(reason) = reason {
            self.reset(id, reason, Broken::StreamReset(reason));
        }
        self.streams.remove(&id);
        if self.is_spent() {
            self.wake_driver();
        }
    }

    pub fn drain(&mut self) {
        self.draining = true;
        self.wake_driver();
    }

    /// The connection has ended. What its streams have received can still be read.
    pub fn close(&mut self, why: Broken) {
        self.draining = true;
        self.queue.clear();
        self.streams.values_mut().for_each(|stream| _ = stream.fail(why));
    }

    pub fn go_away(&self, reason: Reason) -> Frame {
        let last_processed = if self.role == Role::Server { self.last_stream_id } else { 0 };
        frame::GoAway::new(last_processed.into(), reason).into()
    }

    /// Streams take turns, a frame each.
    pub fn next_frame(&mut self) -> Option<Frame> {
        if let Some((frame, _lease)) = self.queue.pop_front() {
            if let Frame::Headers(head) = &frame
                && let Some(stream) = self.streams.get_mut(&head.stream_id().into())
                && std::mem::take(&mut stream.has_interim_queued)
            {
                stream.wake();
            }
            return Some(frame);
        }
        while self.send_window > 0 {
            let id = self.sendable.pop_front()?;
            let Some(stream) = self.streams.get_mut(&id) else { continue };
            stream.is_scheduled = false;
            if let Some((data, is_last)) = stream.take_outgoing(MAX_FRAME.min(self.send_window as usize)) {
                self.send_window -= data.len() as i64;
                self.schedule(id);
                return Some(data_frame(id, data, is_last));
            }
        }
        None
    }

    fn schedule(&mut self, id: u32) {
        let stream = self.stream(id);
        if stream.outgoing.is_some() && !std::mem::replace(&mut stream.is_scheduled, true) {
            self.sendable.push_back(id);
            self.wake_driver();
        }
    }

    fn widen_window(&mut self, id: u32) {
        let credit = self.stream(id).grant_credit();
        if credit > 0 {
            self.enqueue(frame::WindowUpdate::new(id.into(), credit as u32).into());
        }
    }

    fn enqueue(&mut self, frame: Frame) {
        self.queue.push_back((frame, None));
        self.wake_driver();
    }

    fn wake_driver(&mut self) {
        wake(&mut self.driver);
    }
}

fn data_frame(id: u32, data: Bytes, is_last: bool) -> Frame {
    let mut frame = frame::Data::new(id.into(), data);
    frame.set_end_stream(is_last);
    frame.into()
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}
