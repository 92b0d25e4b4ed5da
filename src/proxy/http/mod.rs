//! Serves HTTP, authorizing each request by the host that it names.
//!
//! `serve1` and `serve2` read a client's requests. For each, `exchange` has `admission` decide it, takes a
//! server's connection from `pool`, and has `transfer` stream both bodies. Each module here uses only those that
//! are declared below it.

pub(super) mod forbidden;

mod serve1;
mod serve2;

mod exchange;

mod admission;

mod examine;

mod sign_in;

mod fetch;

mod issued;
mod read_ahead;

mod pool;
mod transfer;

mod answer;
mod filter;
mod outgoing;

pub mod http1;
pub mod http2;

mod classify;
pub mod message;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
pub use classify::Entry;
use exchange::Exchange;
pub use message::Transport;
pub use serve1::Tunnel;
use tokio_rustls::TlsAcceptor;

use super::{
    client::{Client, EarlyUpstream},
    destination::Destination,
    detect::Opening,
    downstream::Downstream,
    socket::Socket,
    upstream::tls,
};
use crate::{
    audit::Part,
    authorize::{Refusal, record},
    net::Protocol,
    os::Traced,
    policy::Builtin,
};

/// After a response that ends the connection, how long the rest of the request is read and dropped.
const LINGER: Duration = Duration::from_secs(30);

/// `unread` is what has been read from the socket so far.
pub(super) async fn serve_plain(
    client: &Client,
    socket: &Socket,
    unread: Bytes,
    entry: Entry,
    opening: Opening,
    early: Option<EarlyUpstream>,
) -> Option<Tunnel> {
    let transport = Box::new(Downstream::new(socket.clone(), unread));
    serve(Arc::new(Exchange::new(client, entry, early)), transport, Some(socket), opening == Opening::Http2)
        .await
}

/// Ends the client's TLS as the host that its SNI named. Nothing is dialled until a request is allowed.
pub(super) async fn serve_inspected(
    client: &Client,
    socket: &Socket,
    hello: Bytes,
    destination: Destination,
) {
    let (workload, request) = (&client.connection.workload, destination.request(Protocol::Tls));
    let exchange = Arc::new(Exchange::new(client, Entry::Inspected(destination), None));
    let Ok(_session) = workload.memory.lease(pool::TLS_SESSION_COST) else {
        return exchange.admission.refuse_over_budget();
    };
    let authority = client.proxy.authorities.get(&workload.info.sandbox).await;
    let config = match authority.and_then(|authority| authority.config(&request.target().host)) {
        Ok(config) => config,
        Err(error) => {
            let why = format!("can't make a certificate: {error:#}");
            record::failure(&client.connection, &request, &why);
            workload.audit.faults.note(Part::Keys, why);
            return client.connection.abort();
        }
    };
    let limit = |session: &mut rustls::ServerConnection| session.set_buffer_limit(Some(tls::SEND_BUFFER));
    let handshake = TlsAcceptor::from(config).accept_with(Downstream::new(socket.clone(), hello), limit);
    let shaken = tokio::time::timeout(tls::HANDSHAKE_TIMEOUT, Box::pin(handshake)).await;
    let shaken = shaken.map_err(Into::into).flatten().map(Box::new);
    // A client that refuses the certificate sends an alert. One that only hangs up has exited, or lost interest.
    let has_left = |error: &std::io::Error| {
        use std::io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
    };
    if shaken.as_ref().is_err_and(has_left) {
        return;
    }
    match shaken.traced("the client's TLS handshake") {
        Some(stream) => {
            let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            serve(exchange, stream, Some(socket), is_http2).await;
        }
        None => drop(client.refuse(&request, Builtin::UNTRUSTED)),
    }
}

/// Serves a client that has no socket. For tests and fuzzing.
pub async fn serve_transport(client: &Client, entry: Entry, transport: Transport, is_http2: bool) {
    serve(Arc::new(Exchange::new(client, entry, None)), transport, None, is_http2).await;
}

/// A 403 for a client whose request has not been parsed.
pub(super) fn forbidden_bytes(refusal: &Refusal) -> Vec<u8> {
    let body = refusal.to_string();
    let head = "HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain; charset=utf-8\r\nConnection: close";
    format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).into()
}

async fn serve(
    exchange: Arc<Exchange>,
    transport: Transport,
    socket: Option<&Socket>,
    is_http2: bool,
) -> Option<Tunnel> {
    if is_http2 {
        Box::pin(serve2::serve(exchange, transport)).await;
        return None;
    }
    let ending = Box::pin(serve1::serve(&exchange, transport)).await;
    drop(exchange);
    match (ending, socket?) {
        (serve1::Ending::Tunnel(tunnel), _) => return Some(tunnel),
        (serve1::Ending::Reset, socket) => socket.reset_on_close(),
        // Closing with input unread would send an RST, which can overtake the response.
        (serve1::Ending::InputUnread, socket) => {
            tokio::time::timeout(LINGER, super::relay::discard(socket)).await.traced("hearing a client out");
        }
        (serve1::Ending::Closed, _) => {}
    }
    None
}
