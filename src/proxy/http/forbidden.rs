//! Tells a client why its HTTPS connection is denied, with the 403 that plain HTTP gets.
//!
//! The denial has been logged already. Nothing is looked up or dialled, and no request is examined or logged.

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    Request, Response,
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::server::Acceptor;
use tokio_rustls::TlsAcceptor;

use super::pool;
use crate::{
    authorize::Refusal,
    net::Target,
    proxy::{client::Client, downstream::Downstream, socket::Socket},
};

/// A client that keeps the connection would go on being refused after its host has been allowed.
const LIFETIME: Duration = Duration::from_secs(5);
/// Of a request's head, and of its body on the way.
const BUFFER: u32 = 64 << 10;

/// Whether a ClientHello is that of an HTTP client. One that names no protocol is taken to be so on port 443.
pub fn expects_http(mut hello: &[u8], port: u16) -> bool {
    let mut acceptor = Acceptor::default();
    while acceptor.read_tls(&mut hello).is_ok_and(|length| length > 0) {}
    let Ok(Some(accepted)) = acceptor.accept() else { return false };
    accepted
        .client_hello()
        .alpn()
        .map_or(port == 443, |mut names| names.any(|name| matches!(name, b"h2" | b"http/1.1")))
}

pub async fn explain(
    client: &Client,
    socket: &Socket,
    hello: Bytes,
    target: &Target,
    refusal: &Refusal,
) -> Result<()> {
    let workload = &client.connection.workload;
    let Ok(_lease) = workload.memory.lease(pool::TLS_SESSION_COST + 2 * BUFFER as usize) else {
        anyhow::bail!("the run has used up its memory budget");
    };
    let config = client.proxy.authorities.get(&workload.info.sandbox).await?.config(&target.host)?;
    let (text, answered) = (refusal.to_string(), tokio::sync::Notify::new());
    let answer = service_fn(|request| {
        answered.notify_one();
        std::future::ready(Ok::<_, Infallible>(response(&request, &text)))
    });
    let serve = async {
        let stream = TlsAcceptor::from(config).accept(Downstream::new(socket.clone(), hello)).await?;
        if stream.get_ref().1.alpn_protocol() != Some(b"h2") {
            let mut server = http1::Builder::new();
            server.keep_alive(false).max_buf_size(BUFFER as usize);
            return Ok(server.serve_connection(TokioIo::new(stream), answer).await?);
        }
        let mut server = http2::Builder::new(TokioExecutor::new());
        server.max_concurrent_streams(16).max_header_list_size(BUFFER).initial_connection_window_size(BUFFER);
        let mut connection = std::pin::pin!(server.serve_connection(TokioIo::new(stream), answer));
        tokio::select! {
            ended = connection.as_mut() => return Ok(ended?),
            () = answered.notified() => connection.as_mut().graceful_shutdown(),
        }
        anyhow::Ok(connection.await?)
    };
    tokio::time::timeout(LIFETIME, serve).await?
}

fn response(request: &Request<Incoming>, text: &str) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(text.to_owned()));
    *response.status_mut() = http::StatusCode::FORBIDDEN;
    let headers = response.headers_mut();
    headers.insert("content-type", http::HeaderValue::from_static("text/plain; charset=utf-8"));
    // npm shows this header, and not a body of text.
    if request.headers().get("user-agent").is_some_and(|agent| agent.as_bytes().starts_with(b"npm/"))
        && let Ok(line) = text.trim_end().replace('\n', " ").parse()
    {
        headers.insert("npm-notice", line);
    }
    response
}
