//! The handles through which tasks use a connection and its streams.

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll},
};

use h2::{Reason, frame};
use parking_lot::Mutex;

use super::{
    convert,
    state::{State, StreamState},
};
use crate::{
    net::http::{RequestHead, ResponseHead},
    proxy::http::message::{Broken, Chunk, Framing, ResponseSink, ResponseSource, Sink, Source},
};

/// Opens streams to a server. Once it is dropped, the connection ends with its last stream.
pub struct Handle(pub(super) Arc<Mutex<State>>);

/// It is for one task. Dropping it cancels the stream, unless that is complete.
pub struct Stream {
    pub(super) state: Arc<Mutex<State>>,
    pub(super) id: u32,
}

impl Handle {
    pub fn has_room(&self) -> bool {
        self.0.lock().has_room()
    }

    pub fn is_draining(&self) -> bool {
        self.0.lock().is_draining()
    }

    pub fn open(&self, head: &RequestHead, framing: Framing, has_secrets: bool) -> Result<Stream, Broken> {
        let (pseudo, fields) = convert::request_parts(head, has_secrets)?;
        let id = self.0.lock().open(pseudo, fields, framing == Framing::Empty)?;
        Ok(Stream { state: self.0.clone(), id })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.lock().drain();
    }
}

impl Stream {
    pub fn reset(&self, reason: Reason) {
        self.state.lock().reset(self.id, reason, Broken::StreamReset(reason));
    }

    /// Waits for the stream to be reset. The end of the whole connection does not count, since a request that
    /// came before it is still to be delivered.
    pub async fn cancelled(&self) -> Broken {
        poll_fn(|cx| self.poll(cx, |stream| stream.broken.filter(|broken| *broken != Broken::Closed))).await
    }

    fn poll<T>(&self, cx: &mut Context, check: impl FnOnce(&mut StreamState) -> Option<T>) -> Poll<T> {
        let mut state = self.state.lock();
        let stream = state.stream(self.id);
        let found = check(stream);
        if found.is_none() {
            stream.task = Some(cx.waker().clone());
        }
        found.map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.state.lock().release(self.id);
    }
}

impl Source for &Stream {
    fn poll_chunk(&mut self, cx: &mut Context) -> Poll<Result<Chunk, Broken>> {
        let chunk = self.poll(cx, |stream| stream.next_chunk().transpose());
        self.state.lock().return_credit(self.id);
        chunk
    }

    fn poll_hangup(&mut self, cx: &mut Context) -> Poll<Broken> {
        self.poll(cx, |stream| stream.broken)
    }
}

impl ResponseSource for &Stream {
    fn poll_response(&mut self, cx: &mut Context, _: &str) -> Poll<Result<(ResponseHead, Framing), Broken>> {
        self.poll(cx, |stream| stream.responses.pop_front().map(Ok).or(stream.broken.map(Err)))
    }
}

impl Sink for &Stream {
    /// Returns once the peer's window has taken all of it. That is how back-pressure reaches the other side.
    async fn send(&mut self, chunk: Chunk) -> Result<(), Broken> {
        let id = self.id;
        match chunk {
            Chunk::Data(data) => self.state.lock().send_data(id, data, false)?,
            Chunk::Last(data) => self.state.lock().send_data(id, data, true)?,
            Chunk::Trailers(trailers) => {
                let frame = frame::Headers::trailers(id.into(), convert::fields(&trailers)?);
                self.state.lock().send_head(id, frame, true)?;
            }
        }
        let sent = |stream: &mut StreamState| {
            if stream.is_sending() { stream.broken.map(Err) } else { Some(Ok(())) }
        };
        poll_fn(|cx| self.poll(cx, sent)).await
    }

    /// The connection's driver writes whatever it finds, so there is only back-pressure to apply.
    async fn flush(&mut self) -> Result<(), Broken> {
        let flushed = |stream: &mut StreamState| {
            if stream.has_interim_queued { stream.broken.map(Err) } else { Some(Ok(())) }
        };
        poll_fn(|cx| self.poll(cx, flushed)).await
    }

    async fn hang_up(&mut self) {
        self.state.lock().stream(self.id).left_to_close = true;
    }
}

impl ResponseSink for &Stream {
    fn start_response(&mut self, mut head: ResponseHead, framing: Framing) -> Result<(), Broken> {
        let is_last = framing == Framing::Empty && !head.is_interim();
        // curl 7.88 hangs if `content-length: 0` comes while it is uploading. END_STREAM says the same.
        if is_last
            && head.status >= 300
            && head.headers.content_length() == Ok(Some(0))
            && self.state.lock().stream(self.id).has_body
        {
            head.headers.remove("content-length");
        }
        self.state.lock().stream(self.id).has_interim_queued = head.is_interim();
        let (pseudo, fields) = convert::response_parts(head)?;
        self.state.lock().send_head(self.id, frame::Headers::new(self.id.into(), pseudo, fields), is_last)
    }
}
