//! What each frame from the peer does to a connection's state.

use h2::{
    Reason,
    frame::{self, Frame},
};

use super::{CONNECTION_WINDOW, INITIAL_WINDOW, MAX_STREAMS, Role, State, StreamState};
use crate::{
    net::http::RequestHead,
    proxy::http::{
        http2::convert,
        message::{Broken, Framing, head_cost},
    },
};

/// The task that serves a client's stream, with an ordinary head.
const STREAM_COST: usize = 12 << 10;
const MAX_WINDOW: i64 = i32::MAX as i64;
const MAX_UNREAD_RESPONSES: usize = 16;

/// A client's attempt to open a stream.
pub enum Arrival {
    Request(u32, RequestHead, Framing),
    /// It has been reset.
    Refused(Broken),
}

impl State {
    /// `padded_length` is the full length of a padded DATA frame. An error is one for the whole connection.
    pub fn receive(&mut self, frame: Frame, padded_length: Option<usize>) -> Result<Option<Arrival>, Reason> {
        match frame {
            Frame::Headers(head) => return self.receive_headers(head),
            Frame::Data(data) => self.receive_data(&data, padded_length.unwrap_or(data.payload().len())),
            Frame::WindowUpdate(update) => {
                self.receive_credit(update.stream_id().into(), update.size_increment())?
            }
            Frame::Settings(settings) if !settings.is_ack() => self.receive_settings(&settings),
            Frame::Ping(ping) if !ping.is_ack() => {
                self.enqueue(frame::Ping::pong(ping.into_payload()).into())
            }
            Frame::Reset(reset) => {
                if let Some(stream) = self.streams.get_mut(&reset.stream_id().into()) {
                    stream.fail(match reset.reason() {
                        Reason::REFUSED_STREAM if self.role == Role::Client && !stream.has_head => {
                            Broken::Unprocessed
                        }
                        reason => Broken::StreamReset(reason),
                    });
                }
            }
            Frame::GoAway(go_away) if self.role == Role::Client => {
                self.draining = true;
                let unseen = self.streams.iter_mut().filter(|(id, _)| **id > go_away.last_stream_id().into());
                unseen.for_each(|(_, stream)| _ = stream.fail(Broken::Unprocessed));
            }
            Frame::PushPromise(_) => return Err(Reason::PROTOCOL_ERROR),
            Frame::GoAway(_) | Frame::Settings(_) | Frame::Ping(_) | Frame::Priority(_) => {}
        }
        Ok(None)
    }

    /// Resets a stream on which the peer broke the protocol.
    pub fn reject(&mut self, id: u32, what: &'static str) -> Option<Arrival> {
        self.reset(id, Reason::PROTOCOL_ERROR, Broken::Invalid(what));
        (self.role == Role::Server).then_some(Arrival::Refused(Broken::Invalid(what)))
    }

    fn receive_headers(&mut self, head: frame::Headers) -> Result<Option<Arrival>, Reason> {
        let (id, is_last) = (u32::from(head.stream_id()), head.is_end_stream());
        let is_new = id > self.last_stream_id;
        if id % 2 == 0 || (is_new && self.role == Role::Client) {
            return Err(Reason::PROTOCOL_ERROR);
        }
        self.last_stream_id = self.last_stream_id.max(id);
        if head.is_over_size() {
            return Ok(self.reject(id, "its head is longer than 128 KB"));
        } else if is_new {
            return Ok(self.accept(id, head));
        }
        let Some(stream) = self.streams.get_mut(&id).filter(|stream| stream.expects_data()) else {
            return Ok(None);
        };
        let size = if stream.has_head && is_last {
            stream.trailers.insert(convert::headers_from(head.fields())).size()
        } else if !stream.has_head
            && stream.responses.len() < MAX_UNREAD_RESPONSES
            && let Some((response, framing)) = convert::response_from(head)
        {
            let size = response.headers.size();
            stream.has_head = !response.is_interim();
            stream.responses.push_back((response, framing));
            size
        } else {
            return Ok(self.reject(id, "a HEADERS frame is out of place"));
        };
        stream.received_end = is_last;
        stream.wake();
        if head_cost(size) > 0 && stream.lease.grow(head_cost(size)).is_err() {
            (stream.trailers, stream.received_end) = (None, false);
            stream.responses.clear();
            self.reset(id, Reason::CANCEL, Broken::OverBudget);
        }
        Ok(None)
    }

    fn accept(&mut self, id: u32, frame: frame::Headers) -> Option<Arrival> {
        let Some((head, framing)) = convert::request_from(frame) else {
            return self.reject(id, "its head is malformed");
        };
        let window = if framing == Framing::Empty { 0 } else { INITIAL_WINDOW };
        let cost = STREAM_COST + window + head_cost(head.path.len() + head.headers.size());
        // A client counts a stream as closed a little before we release it.
        let has_room = self.streams.len() < 2 * MAX_STREAMS;
        let Some(lease) = self.budget.lease(cost).ok().filter(|_| has_room) else {
            self.reset(id, Reason::REFUSED_STREAM, Broken::OverBudget);
            return Some(Arrival::Refused(Broken::OverBudget));
        };
        let mut stream = StreamState::new(lease, self.peer_initial_window);
        (stream.has_head, stream.has_body) = (true, framing != Framing::Empty);
        stream.received_end = !stream.has_body;
        self.streams.insert(id, stream);
        Some(Arrival::Request(id, head, framing))
    }

    fn receive_data(&mut self, data: &frame::Data, length: usize) {
        self.received += length;
        if self.received > CONNECTION_WINDOW / 4 {
            let credit = std::mem::take(&mut self.received) as u32;
            self.enqueue(frame::WindowUpdate::new(0.into(), credit).into());
        }
        let id = data.stream_id().into();
        let Some(stream) = self.streams.get_mut(&id).filter(|stream| stream.expects_data()) else { return };
        if stream.has_head && stream.push_data(data.payload(), length) {
            stream.received_end = data.is_end_stream();
            stream.wake();
            // curl 7.88 does not notice that its own last frame has completed a stream until it reads another.
            if stream.received_end && stream.sent_end && self.role == Role::Server {
                self.enqueue(frame::Ping::new([0; 8]).into());
            }
        } else {
            self.reset(
                id,
                Reason::FLOW_CONTROL_ERROR,
                Broken::Invalid("it sent DATA that it had no credit for"),
            );
        }
    }

    fn receive_credit(&mut self, id: u32, credit: u32) -> Result<(), Reason> {
        let window = match self.streams.get_mut(&id) {
            _ if id == 0 => &mut self.send_window,
            Some(stream) => &mut stream.send_window,
            None => return Ok(()),
        };
        *window += i64::from(credit);
        if *window > MAX_WINDOW {
            return Err(Reason::FLOW_CONTROL_ERROR);
        } else if id != 0 {
            self.schedule(id);
        }
        Ok(())
    }

    fn receive_settings(&mut self, settings: &frame::Settings) {
        if let Some(most) = settings.max_concurrent_streams() {
            self.peer_max_streams = most as usize;
        }
        if let Some(size) = settings.initial_window_size().map(i64::from) {
            let change = size - std::mem::replace(&mut self.peer_initial_window, size);
            for id in self.streams.keys().copied().collect::<Vec<_>>() {
                self.stream(id).send_window += change;
                self.schedule(id);
            }
        }
        self.enqueue(frame::Settings::ack().into());
    }
}
