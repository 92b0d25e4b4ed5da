//! Sends a permitted request to its server, and streams the reply back.

use std::{
    io,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body_util::Either;
use hyper::{
    Request, Response, StatusCode, Version,
    body::{Frame, Incoming, SizeHint},
    ext::ReasonPhrase,
    header,
    upgrade::{OnUpgrade, Upgraded},
};
use hyper_util::rt::TokioIo;

use super::{
    Door, Exchange, Reply, Sequel,
    request::methods,
    servers::{Sender, Server},
    text,
};
use crate::{providers::Swap, proxy::permit::Permit};

const MAX_TRIES: usize = 4;

/// A request's body or a reply's. It holds the permit, so that a reload can end a long one.
pub struct Body {
    inner: Incoming,
    permit: Arc<Permit>,
    /// It is an HTTP/1 reply, which has the whole connection to itself, and can report a failure only by a reset.
    alone: bool,
    /// To be undone in the trailers.
    swaps: Vec<Swap>,
}

impl Exchange {
    pub(super) async fn forward(
        &self,
        mut request: Request<Incoming>,
        mut permit: Permit,
    ) -> io::Result<Reply> {
        let h2 = request.version() == Version::HTTP_2;
        let upgrade = prepare(&mut request, permit.decision.inspect);
        // A proxy may answer TRACE itself, with the password that we gave it.
        let tunnel = upgrade.is_some() || is_trace(&request);
        let (server, swaps) = match self.make_ready(&mut request, &mut permit, tunnel).await {
            Ok(ready) => ready,
            Err(error) => {
                permit.fail(&format_args!("{error:#}"));
                super::hear_out(&mut request).await;
                return Ok(unreachable(&permit, &format!("{error:#}")));
            }
        };
        permit.log();
        let (permit, by_proxy) = (Arc::new(permit), server.is_proxy);
        let body = |inner, alone, swaps| Body { inner, permit: permit.clone(), alone, swaps };
        let request = request.map(|inner| body(inner, false, Vec::new()));
        let response = self.send(server, request, &permit).await;
        let broken = |error: io::Error| {
            if !h2 {
                self.connection.close();
            }
            error
        };
        let mut response = response.map_err(broken)?;
        if by_proxy && is_proxys_own(&response) {
            let why = format!("the upstream proxy answered {}", response.status().as_u16());
            return Ok(unreachable(&permit, &why));
        }
        for swap in &swaps {
            swap.undo(response.headers_mut());
            response.extensions_mut().remove::<ReasonPhrase>();
        }
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let client = upgrade.ok_or(io::ErrorKind::InvalidData.into()).map_err(broken)?;
            let server = hyper::upgrade::on(&mut response);
            *self.sequel.lock() = Some((client, Sequel::Upgraded(server, permit.clone())));
        } else if !h2 && Arc::strong_count(&permit) == 1 {
            // The request's body has let go of the permit, so it is all sent. No end of input is read until the
            // reply has ended, and a run must not wait for that.
            self.connection.delivered.store(true, Relaxed);
        }
        Ok(response.map(|inner| Either::Left(body(inner, !h2, swaps))))
    }

    /// An HTTP/2 server's GOAWAY shows only when a request is handed back unsent. That one goes to a new connection.
    async fn send(
        &self,
        mut server: Server,
        mut request: Request<Body>,
        permit: &Permit,
    ) -> io::Result<Response<Incoming>> {
        for _ in 0..MAX_TRIES {
            let sent = match &mut server.sender {
                Sender::Http1(sender) => Either::Left(sender.send_request(request)),
                Sender::Http2(sender) => Either::Right(sender.try_send_request(request)),
            };
            self.keep(server);
            request = match sent {
                Either::Left(sent) => return sent.await.map_err(io::Error::other),
                Either::Right(sent) => match sent.await {
                    Ok(response) => return Ok(response),
                    Err(mut error) => {
                        error.take_message().ok_or_else(|| io::Error::other(error.into_error()))?
                    }
                },
            };
            server = self.server(&mut permit.again(), true, true).await?;
            server.address(&mut request, &self.connection.session.services).map_err(io::Error::other)?;
        }
        Err(io::ErrorKind::ConnectionAborted.into())
    }

    /// The keys come first: a password manager may take longer than a server keeps an idle connection.
    async fn make_ready(
        &self,
        request: &mut Request<Incoming>,
        permit: &mut Permit,
        tunnel: bool,
    ) -> anyhow::Result<(Server, Vec<Swap>)> {
        let (session, mut swaps) = (&self.connection.session, Vec::new());
        if matches!(self.door, Door::Inspected(_)) && !is_trace(request) {
            let inserted =
                session.services.keys.insert(&session.policy(), &permit.grant.intent.target, request).await;
            swaps =
                inserted.inspect_err(|error| session.services.note_fault("keys", format!("{error:#}")))?;
        }
        let server = self.server(permit, request.version() == Version::HTTP_2, tunnel).await?;
        anyhow::ensure!(server.secure || swaps.is_empty(), "a key is sent only over verified TLS");
        server.address(request, &session.services)?;
        Ok((server, swaps))
    }
}

/// Such a request is sent back to the client, with whatever we put in it.
fn is_trace<B>(request: &Request<B>) -> bool {
    methods(request)
        .any(|method| method.eq_ignore_ascii_case("TRACE") || method.eq_ignore_ascii_case("TRACK"))
}

/// Squid's error pages quote the request, and with it our password.
fn is_proxys_own<B>(response: &Response<B>) -> bool {
    response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED
        || response.headers().contains_key("x-squid-error")
}

fn unreachable(permit: &Permit, why: &str) -> Reply {
    let target = &permit.grant.intent.target;
    text(StatusCode::BAD_GATEWAY, format!("OpenShell allowed {target}, but could not reach it: {why}\n"))
}

/// Takes out what was meant for a proxy. Returns the client's side of an upgrade, if one may follow.
fn prepare(request: &mut Request<Incoming>, inspected: bool) -> Option<OnUpgrade> {
    request.headers_mut().remove(header::PROXY_AUTHORIZATION);
    request.headers_mut().remove("proxy-connection");
    // After an upgrade to HTTP/2 or TLS, requests would pass unread. Without the header the server stays as it is.
    let harmless = |value: &header::HeaderValue| {
        let offer = String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase();
        offer == "websocket" || !(inspected || ["h2", "http", "tls"].iter().any(|name| offer.contains(name)))
    };
    if !request.headers().get_all(header::UPGRADE).iter().all(harmless) {
        for name in ["upgrade", "http2-settings", "connection"] {
            request.headers_mut().remove(name);
        }
    }
    request.headers().contains_key(header::UPGRADE).then(|| hyper::upgrade::on(request))
}

pub async fn relay_upgraded(client: Upgraded, server: OnUpgrade, permit: Arc<Permit>) -> io::Result<()> {
    let (mut client, mut server) =
        (TokioIo::new(client), TokioIo::new(server.await.map_err(io::Error::other)?));
    let copied = tokio::io::copy_bidirectional(&mut client, &mut server);
    copied.await.map(drop).inspect_err(|_| permit.connection.close())
}

impl Drop for Body {
    fn drop(&mut self) {
        if self.alone {
            self.permit.connection.delivered.store(false, Relaxed);
        }
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let mut frame = ready!(Pin::new(&mut self.inner).poll_frame(cx));
        match &mut frame {
            Some(Err(_)) if self.alone => self.permit.connection.close(),
            Some(Ok(frame)) => {
                if let Some(trailers) = frame.trailers_mut() {
                    self.swaps.iter().for_each(|swap| swap.undo(trailers));
                }
            }
            _ => {}
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
