//! Serves a client that speaks HTTP/2, with a task for each stream.

use std::{future::poll_fn, sync::Arc, time::Duration};

use h2::Reason;
use tokio::{io::AsyncReadExt, task::JoinSet, time::timeout};

use super::{
    exchange::{Exchange, Outcome},
    http2::{Accepted, Driver, PREFACE, Stream},
    message::{Broken, Chunk, Framing, Source, Transport},
    transfer::Failure,
};
use crate::{net::http::RequestHead, os::Traced, policy::Builtin, proxy::prefix::OPENING_TIMEOUT};

/// After an early response, how long the rest of its request is read and dropped.
const HEAR_OUT: Duration = Duration::from_secs(1);

pub async fn serve(exchange: Arc<Exchange>, mut transport: Transport) {
    let connection = &exchange.admission.client.connection;
    let Ok(waiting) = connection.workload.memory.lease(16 << 10) else {
        return exchange.admission.refuse_over_budget();
    };
    let mut preface = [0; PREFACE.len()];
    // A client may finish its TLS handshake ahead of need, and close the connection unused.
    let Ok(Ok(_)) = timeout(OPENING_TIMEOUT, transport.read_exact(&mut preface)).await else { return };
    if preface != *PREFACE {
        return drop(exchange.admission.refuse_unread(Builtin::MALFORMED));
    }
    drop(waiting);
    let Ok(driver) = Driver::server(transport, &connection.workload.memory) else {
        return exchange.admission.refuse_over_budget();
    };

    let mut streams = JoinSet::new();
    let accept = |accepted: Accepted| match accepted {
        Ok((stream, head, framing)) => {
            while streams.try_join_next().is_some() {}
            streams.spawn(serve_stream(exchange.clone(), stream, head, framing));
        }
        Err(Broken::OverBudget) => drop(exchange.admission.note_over_budget()),
        Err(_) => drop(exchange.admission.refuse_unread(Builtin::MALFORMED)),
    };
    tokio::select! {
    biased;
    () = driver.run(accept) => {}
    () = exchange.pool.prune_forever() => {}
    }
    // HTTP/2 has no half-close, so no response can reach the client now. Its last requests are still delivered.
    connection.client_gone.set();
    while streams.join_next().await.is_some() {}
}

async fn serve_stream(exchange: Arc<Exchange>, stream: Stream, head: RequestHead, framing: Framing) {
    let (mut body, mut reply) = (&stream, &stream);
    // The exchange comes first, so that it can pass a cancellation's reason on to the server.
    let outcome = tokio::select! {
        biased;
        outcome = exchange.handle(head, framing, &mut body, &mut reply) => outcome,
        _ = stream.cancelled() => return,
    };
    match outcome {
        Outcome::Failed(Failure::Server(Broken::StreamReset(reason))) => stream.reset(reason),
        Outcome::Failed(Failure::Server(Broken::Unprocessed)) => stream.reset(Reason::REFUSED_STREAM),
        Outcome::Failed(Failure::Client(Broken::Invalid(_))) => {
            exchange.admission.refuse_unread(Builtin::MALFORMED);
            stream.reset(Reason::PROTOCOL_ERROR);
        }
        // A stream whose body is left unread is reset, and some clients report that in place of the response.
        Outcome::Responded { .. } if framing != Framing::Empty => {
            let hear_out =
                async { while let Ok(Chunk::Data(_)) = poll_fn(|cx| body.poll_chunk(cx)).await {} };
            timeout(HEAR_OUT, hear_out).await.traced("reading the rest of an answered request");
        }
        Outcome::Revoked => stream.reset(Reason::CANCEL),
        // Dropping the stream resets it with INTERNAL_ERROR, unless its response is complete.
        _ => {}
    }
}
