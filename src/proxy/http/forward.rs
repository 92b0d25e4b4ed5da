//! Sends a permitted request to its server, and streams the reply back.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body_util::Either;
use hyper::{
    Request, Response, StatusCode, Version,
    body::{Frame, Incoming, SizeHint},
    header,
    upgrade::{OnUpgrade, Upgraded},
};
use hyper_util::rt::TokioIo;

use super::{Exchange, Reply, Sequel, servers::Sender, text};
use crate::proxy::permit::Permit;

/// A reply's body. It holds the permit, so that a reload can end a long reply.
pub struct Body {
    inner: Incoming,
    permit: Option<Permit>,
    /// HTTP/1 can report a failure only by resetting the whole connection.
    resets: bool,
}

impl Exchange {
    pub(super) async fn forward(
        &self,
        mut request: Request<Incoming>,
        mut permit: Permit,
    ) -> io::Result<Reply> {
        let h2 = request.version() == Version::HTTP_2;
        let (session, target) = (&self.connection.session, permit.grant.intent.target.clone());
        let upgrade = prepare(&mut request, permit.decision.inspect);
        let ready = async {
            let server = self.server(&mut permit, h2, upgrade.is_some()).await?;
            server.address(&mut request, &session.services)?;
            let swaps = if server.secure {
                session.services.keys.insert(&session.policy(), &target, &mut request).await
            } else {
                Ok(Vec::new())
            };
            anyhow::Ok((
                server,
                swaps.inspect_err(|error| session.services.note_fault("keys", format!("{error:#}")))?,
            ))
        };
        let (mut server, swaps) = match ready.await {
            Ok(ready) => ready,
            Err(error) => {
                permit.fail(&format_args!("{error:#}"));
                return Ok(text(
                    StatusCode::BAD_GATEWAY,
                    format!("OpenShell allowed {target}, but could not reach it: {error:#}\n"),
                ));
            }
        };
        permit.log();
        let response = match &mut server.sender {
            Sender::Http1(sender) => Either::Left(sender.send_request(request)),
            Sender::Http2(sender) => Either::Right(sender.send_request(request)),
        };
        self.keep(server);
        let response = match response {
            Either::Left(response) => response.await,
            Either::Right(response) => response.await,
        };
        let broken = |error: io::Error| {
            if !h2 {
                self.connection.close();
            }
            error
        };
        let mut response: Response<Incoming> = response.map_err(io::Error::other).map_err(broken)?;
        swaps.iter().for_each(|swap| swap.undo(response.headers_mut()));
        let mut permit = Some(permit);
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let (client, permit) =
                upgrade.zip(permit.take()).ok_or(io::ErrorKind::InvalidData.into()).map_err(broken)?;
            *self.sequel.lock() = Some((client, Sequel::Upgraded(hyper::upgrade::on(&mut response), permit)));
        }
        Ok(response.map(|inner| Either::Left(Body { inner, permit, resets: !h2 })))
    }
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

pub async fn relay_upgraded(client: Upgraded, server: OnUpgrade, permit: Permit) -> io::Result<()> {
    let (mut client, mut server) =
        (TokioIo::new(client), TokioIo::new(server.await.map_err(io::Error::other)?));
    tokio::io::copy_bidirectional(&mut client, &mut server)
        .await
        .map(drop)
        .inspect_err(|_| permit.connection.close())
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.inner).poll_frame(cx));
        if let (Some(Err(_)), Some(permit), true) = (&frame, &self.permit, self.resets) {
            permit.connection.close();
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
