//! Moves frames between a connection's transport and its state.

use std::{
    future::poll_fn,
    io,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::StreamExt;
use h2::{
    Codec, Reason,
    frame::{self, Frame},
    proto::Error,
};
use parking_lot::Mutex;

use super::{
    state::{Arrival, Role, State},
    stream::{Handle, Stream},
    transport::FrameTransport,
};
use crate::{
    net::http::RequestHead,
    os::Traced,
    proxy::http::message::{Broken, Framing, MAX_HEAD, Transport},
    workload::{Budget, Lease, OverBudget},
};

pub const PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// The codec's two buffers and two HPACK tables, and the frames that are being gathered.
const CONNECTION_COST: usize = 72 << 10;
/// How long a peer that broke the protocol has to take our GOAWAY.
const GOAWAY_TIMEOUT: Duration = Duration::from_secs(1);

/// A request that a client has opened a stream with, or why the stream was refused.
pub type Accepted = Result<(Stream, RequestHead, Framing), Broken>;

pub struct Driver {
    codec: Codec<FrameTransport, Bytes>,
    state: Arc<Mutex<State>>,
    role: Role,
    _lease: Lease,
}

enum End {
    /// Its streams have ended, and no more will be opened.
    Spent,
    ByPeer(Broken),
    Violation(Reason, Broken),
}

impl Driver {
    /// Toward a client, whose preface has been read.
    pub fn server(transport: Transport, budget: &Arc<Budget>) -> Result<Box<Self>, OverBudget> {
        Self::new(transport, Role::Server, &[], budget)
    }

    /// Toward a server, which is yet to be sent `preface`.
    pub fn client(
        transport: Transport,
        preface: &[u8],
        budget: &Arc<Budget>,
    ) -> Result<(Box<Self>, Handle), OverBudget> {
        let driver = Self::new(transport, Role::Client, preface, budget)?;
        let handle = Handle(driver.state.clone());
        Ok((driver, handle))
    }

    fn new(
        transport: Transport,
        role: Role,
        first: &[u8],
        budget: &Arc<Budget>,
    ) -> Result<Box<Self>, OverBudget> {
        let _lease = budget.lease(CONNECTION_COST)?;
        let mut codec = Codec::new(FrameTransport::new(transport, first, budget.empty_lease()));
        codec.set_max_recv_header_list_size(MAX_HEAD);
        Ok(Box::new(Self {
            codec,
            state: Arc::new(Mutex::new(State::new(role, budget.clone()))),
            role,
            _lease,
        }))
    }

    /// Runs until the connection ends.
    pub async fn run(mut self: Box<Self>, mut accept: impl FnMut(Accepted)) {
        let end = poll_fn(|cx| self.poll(cx, &mut accept)).await;
        let (reason, why) = match end {
            End::Spent => (Some(Reason::NO_ERROR), Broken::Closed),
            End::ByPeer(why) => (None, why),
            End::Violation(reason, why) => {
                accept(Err(why));
                (Some(reason), why)
            }
        };
        // However a client has left, the requests that it completed are to be delivered.
        self.state.lock().close(if self.role == Role::Server { Broken::Closed } else { why });
        match reason {
            Some(Reason::NO_ERROR) => _ = self.send_go_away(Reason::NO_ERROR).await.traced("sending GOAWAY"),
            Some(reason) => {
                _ = tokio::time::timeout(GOAWAY_TIMEOUT, self.send_go_away(reason))
                    .await
                    .traced("sending GOAWAY")
            }
            None => {}
        }
    }

    async fn send_go_away(&mut self, reason: Reason) -> io::Result<()> {
        poll_fn(|cx| self.codec.poll_ready(cx)).await?;
        let go_away = self.state.lock().go_away(reason);
        self.codec.buffer(go_away).map_err(io::Error::other)?;
        poll_fn(|cx| self.codec.shutdown(cx)).await
    }

    fn poll(&mut self, cx: &mut Context, accept: &mut impl FnMut(Accepted)) -> Poll<End> {
        loop {
            self.state.lock().driver = None;
            let is_congested = match self.poll_read(cx, accept) {
                Poll::Ready(Err(end)) => return Poll::Ready(end),
                read => read.is_ready(),
            };
            let written = self.poll_write(cx);
            let mut state = self.state.lock();
            state.driver = Some(cx.waker().clone());
            match ready!(written) {
                Err(error) => return Poll::Ready(End::ByPeer(error.into())),
                Ok(()) if state.is_spent() => return Poll::Ready(End::Spent),
                Ok(()) if !is_congested => return Poll::Pending,
                Ok(()) => {}
            }
        }
    }

    /// Is ready when so much waits to be written that reading has to pause.
    fn poll_read(&mut self, cx: &mut Context, accept: &mut impl FnMut(Accepted)) -> Poll<Result<(), End>> {
        let violation = |reason| End::Violation(reason, Broken::Invalid("it broke the rules of HTTP/2"));
        while !self.state.lock().is_congested() {
            let arrival = match ready!(self.codec.poll_next_unpin(cx)).ok_or(End::ByPeer(Broken::Closed))? {
                Ok(frame) => self.receive(frame).map_err(violation)?,
                Err(Error::Reset(id, ..)) => self.state.lock().reject(id.into(), "a frame is malformed"),
                Err(Error::GoAway(_, reason, _)) => return Poll::Ready(Err(violation(reason))),
                Err(Error::Io(io::ErrorKind::OutOfMemory, _)) => {
                    return Poll::Ready(Err(End::Violation(Reason::ENHANCE_YOUR_CALM, Broken::OverBudget)));
                }
                Err(Error::Io(kind, _)) => {
                    return Poll::Ready(Err(End::ByPeer(io::Error::from(kind).into())));
                }
            };
            match arrival {
                Some(Arrival::Request(id, head, framing)) => {
                    accept(Ok((Stream { state: self.state.clone(), id }, head, framing)))
                }
                Some(Arrival::Refused(why)) => accept(Err(why)),
                None => {}
            }
        }
        Poll::Ready(Ok(()))
    }

    fn receive(&mut self, frame: Frame) -> Result<Option<Arrival>, Reason> {
        let mut padded_length = None;
        match &frame {
            Frame::Data(data) if data.is_padded() => {
                padded_length = self.codec.get_mut().next_padded_length()
            }
            Frame::Headers(_) => self.codec.get_mut().header_block_ended(),
            // A peer may offer a larger table than we care to keep.
            Frame::Settings(settings) => {
                if let Some(size) = settings.header_table_size() {
                    self.codec.set_send_header_table_size(
                        frame::DEFAULT_SETTINGS_HEADER_TABLE_SIZE.min(size as usize),
                    );
                }
            }
            _ => {}
        }
        self.state.lock().receive(frame, padded_length)
    }

    /// Is ready when all that can be sent has been.
    fn poll_write(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        loop {
            ready!(self.codec.poll_ready(cx))?;
            let Some(frame) = self.state.lock().next_frame() else { break };
            self.codec.buffer(frame).map_err(io::Error::other)?;
        }
        ready!(self.codec.flush(cx))?;
        self.codec.get_mut().poll_send(cx).map(Ok)
    }
}

/// Its streams must not wait for a driver that has gone.
impl Drop for Driver {
    fn drop(&mut self) {
        self.state.lock().close(Broken::Reset);
    }
}
