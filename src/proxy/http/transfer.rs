//! Streams a request's body to the server and the response back, both at once.
//!
//! Neither waits for the other, so `100 Continue`, an early 413 and a two-way gRPC stream work as they do outside.

use std::{
    future::poll_fn,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    task::{Context, Poll, ready},
    time::Duration,
};

use super::filter::Inspector;
use super::message::{Broken, Chunk, Framing, ResponseSink, ResponseSource, Sink, Source};
use crate::{
    net::http::Headers,
    workload::{Connection, Lease},
};

/// A request's body is kept up to this size, so that it can be sent again.
const MAX_REPLAY: usize = 64 << 10;
/// How long a response may take whose client has gone, and has left more requests behind.
const PIPELINE_GRACE: Duration = Duration::from_secs(1);
/// A server that takes trailers for headers would otherwise find these after the request was authorized.
const FORBIDDEN_TRAILERS: [&str; 10] = [
    "authorization",
    "cookie",
    "x-api-key",
    "x-goog-api-key",
    "host",
    "content-length",
    "transfer-encoding",
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
];

/// Which side cut a transfer short.
#[derive(Debug, Clone, Copy)]
pub enum Failure {
    Client(Broken),
    Server(Broken),
}

/// The client's side of a transfer, which outlasts a try that the server turns away.
pub struct ClientSide<'a, B, R> {
    pub connection: &'a Connection,
    pub method: &'a str,
    pub body: RequestBody<'a, B>,
    pub reply: &'a mut R,
    /// The final response has begun, so no other can be given.
    pub has_responded: bool,
}

/// A request's body, checked against its `Content-Length`.
pub struct RequestBody<'a, B> {
    source: &'a mut B,
    framing: Framing,
    length: u64,
    /// What has been read so far, while that is all kept.
    kept: Option<(Vec<Chunk>, Lease)>,
    /// How many of the kept chunks this try has had.
    replayed: usize,
}

enum Failed {
    Source(Broken),
    Sink(Broken),
}

/// The request's head has been given to `to_server`. Returns, after a whole response, whether the server also
/// took the whole request.
pub async fn transfer(
    client: &mut ClientSide<'_, impl Source, impl ResponseSink>,
    to_server: &mut impl Sink,
    from_server: &mut impl ResponseSource,
    filter: &mut Inspector<'_>,
) -> Result<bool, Failure> {
    let ClientSide { connection, method, body, reply, has_responded } = client;
    let (upload_ended, uploaded, downloaded) =
        (AtomicBool::new(false), AtomicBool::new(false), AtomicBool::new(false));
    let upload = async {
        match pump(body.framing, body, to_server, |_| {}).await {
            Ok(()) => uploaded.store(true, Relaxed),
            Err(Failed::Source(broken)) if !broken.is_end_of_input() => return Err(Failure::Client(broken)),
            // The server's response says why it stopped reading, or what it makes of half a request.
            Err(Failed::Sink(_) | Failed::Source(_)) => {}
        }
        upload_ended.store(true, Relaxed);
        if downloaded.load(Relaxed) {
            return Ok(());
        }
        // The end of a client's input is not seen while a pipelined request lies before it.
        let abandoned = async {
            connection.client_gone.wait().await;
            Box::pin(tokio::time::sleep(PIPELINE_GRACE)).await;
        };
        let hangup = tokio::select! {
            biased;
            hangup = poll_fn(|cx| body.poll_hangup(cx)) => hangup,
            () = abandoned => Broken::Closed,
        };
        if hangup.is_end_of_input() {
            to_server.hang_up().await;
            connection.until_client_gone().await;
        }
        Err(Failure::Client(hangup))
    };
    let download = async {
        let framing = loop {
            let (mut head, framing) =
                poll_fn(|cx| from_server.poll_response(cx, method)).await.map_err(Failure::Server)?;
            filter.head(&mut head, framing).map_err(Failure::Server)?;
            let is_interim = head.is_interim();
            reply.start_response(head, framing).map_err(blame_for_response)?;
            if !is_interim {
                break framing;
            }
            reply.flush().await.map_err(Failure::Client)?;
        };
        *has_responded = true;
        pump(framing, from_server, *reply, |trailers| filter.trailers(trailers)).await.map_err(|failed| {
            match failed {
                Failed::Source(broken) => Failure::Server(broken),
                Failed::Sink(broken) => blame_for_response(broken),
            }
        })?;
        downloaded.store(true, Relaxed);
        if !upload_ended.load(Relaxed) {
            poll_fn(|cx| from_server.poll_hangup(cx)).await;
        }
        Ok(())
    };
    let ended = tokio::select! {
        biased;
        ended = upload => ended,
        ended = download => ended,
    };
    ended.map(|()| uploaded.load(Relaxed))
}

/// Relays all that `source` gives, and then its end. For a connection that has been upgraded.
pub async fn pump_until_close(source: &mut impl Source, sink: &mut impl Sink) -> Result<(), Broken> {
    match pump(Framing::UntilClose, source, sink, |_| {}).await {
        Ok(()) | Err(Failed::Source(Broken::Truncated)) => {
            sink.hang_up().await;
            Ok(())
        }
        // The other direction goes on, since the sink's last words may be waiting to be read.
        Err(Failed::Sink(_)) => Ok(()),
        Err(Failed::Source(broken)) => Err(broken),
    }
}

/// A response may be one that the client's protocol can't carry, which is not the client's doing.
fn blame_for_response(broken: Broken) -> Failure {
    if matches!(broken, Broken::Invalid(_) | Broken::OverBudget) {
        Failure::Server(broken)
    } else {
        Failure::Client(broken)
    }
}

/// The sink is flushed whenever the source has nothing more at hand.
async fn pump(
    framing: Framing,
    source: &mut impl Source,
    sink: &mut impl Sink,
    filter_trailers: impl Fn(&mut Headers),
) -> Result<(), Failed> {
    let mut is_done = framing == Framing::Empty;
    while !is_done {
        let mut chunk = match poll_fn(|cx| Poll::Ready(source.poll_chunk(cx))).await {
            Poll::Ready(Ok(chunk)) => chunk,
            not_at_hand => {
                sink.flush().await.map_err(Failed::Sink)?;
                let next = if let Poll::Ready(error) = not_at_hand {
                    error
                } else {
                    poll_fn(|cx| source.poll_chunk(cx)).await
                };
                next.map_err(Failed::Source)?
            }
        };
        if let Chunk::Trailers(trailers) = &mut chunk {
            filter_trailers(trailers);
        }
        is_done = chunk.is_last();
        sink.send(chunk).await.map_err(Failed::Sink)?;
    }
    sink.flush().await.map_err(Failed::Sink)
}

impl<'a, B: Source> RequestBody<'a, B> {
    /// With a `lease`, a short body is kept for `rewind`.
    pub fn new(source: &'a mut B, framing: Framing, lease: Option<Lease>) -> Self {
        Self { source, framing, length: 0, kept: lease.map(|lease| (Vec::new(), lease)), replayed: 0 }
    }

    /// Starts the body again for another try. False if too much of it has gone.
    pub fn rewind(&mut self) -> bool {
        self.replayed = 0;
        self.kept.is_some()
    }

    fn keep(&mut self, chunk: &Chunk) {
        let Some((chunks, lease)) = &mut self.kept else { return };
        let size = chunk.data().len() + size_of::<Chunk>();
        if lease.bytes() + size <= MAX_REPLAY && lease.grow(size).is_ok() {
            chunks.push(chunk.clone());
            self.replayed = chunks.len();
        } else {
            self.kept = None;
        }
    }
}

impl<B: Source> Source for RequestBody<'_, B> {
    fn poll_chunk(&mut self, cx: &mut Context) -> Poll<Result<Chunk, Broken>> {
        if let Some(chunk) = self.kept.as_ref().and_then(|(chunks, _)| chunks.get(self.replayed)) {
            self.replayed += 1;
            return Poll::Ready(Ok(chunk.clone()));
        }
        let mut chunk = ready!(self.source.poll_chunk(cx))?;
        self.length += chunk.data().len() as u64;
        // HTTP/2 frames a body by itself. Bytes past the declared length would be a second request in HTTP/1.
        if let Framing::Length(declared) = self.framing
            && (self.length > declared || (chunk.is_last() && self.length < declared))
        {
            return Poll::Ready(Err(Broken::Invalid("its body is not as long as it said")));
        }
        if let Chunk::Trailers(trailers) = &mut chunk {
            FORBIDDEN_TRAILERS.iter().for_each(|name| trailers.remove(name));
        }
        self.keep(&chunk);
        Poll::Ready(Ok(chunk))
    }

    fn poll_hangup(&mut self, cx: &mut Context) -> Poll<Broken> {
        self.source.poll_hangup(cx)
    }
}
