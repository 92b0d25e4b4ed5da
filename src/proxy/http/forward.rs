//! Sends a permitted request to its server, and streams the reply back.

use std::{
    io,
    net::IpAddr,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body_util::Either;
use hyper::{
    Request, Response, StatusCode, Uri, Version,
    body::{Frame, Incoming, SizeHint},
    client::conn::{http1, http2},
    header,
    upgrade::{OnUpgrade, Upgraded},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{Exchange, Reply, Sequel, text};
use crate::{net::Target, proxy::permit::Permit};

/// Connections kept for one client's later requests.
const MAX_SERVERS: usize = 8;

pub struct Server {
    target: Target,
    address: IpAddr,
    sender: Sender,
}

enum Sender {
    Http1(http1::SendRequest<Incoming>),
    Http2(http2::SendRequest<Incoming>),
}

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
        let mut server = match self.server(&mut permit, h2).await {
            Ok(server) => server,
            Err(error) => {
                permit.fail(&error);
                let target = &permit.grant.intent.target;
                return Ok(text(
                    StatusCode::BAD_GATEWAY,
                    format!("OpenShell allowed {target}, but could not reach it: {error}\n"),
                ));
            }
        };
        permit.log();
        let upgrade =
            prepare(&mut request, permit.decision.inspect, matches!(server.sender, Sender::Http2(_)))?;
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
        let mut permit = Some(permit);
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let (client, permit) =
                upgrade.zip(permit.take()).ok_or(io::ErrorKind::InvalidData.into()).map_err(broken)?;
            *self.sequel.lock() = Some((client, Sequel::Upgraded(hyper::upgrade::on(&mut response), permit)));
        }
        Ok(response.map(|inner| Either::Left(Body { inner, permit, resets: !h2 })))
    }

    async fn server(&self, permit: &mut Permit, h2: bool) -> io::Result<Server> {
        let target = permit.grant.intent.target.clone();
        while let Some(mut server) = self.take_kept(permit, h2) {
            let ready = match &mut server.sender {
                Sender::Http1(sender) => sender.ready().await,
                Sender::Http2(sender) => sender.ready().await,
            };
            if ready.is_ok() {
                return permit.settle(server.address).map(|()| server);
            }
        }
        let early = self.early.lock().take().and_then(|(earlier, stream)| {
            let address = *earlier.grant.address.get()?;
            (earlier.grant.intent.target == target && permit.covers(address))
                .then_some((earlier, stream, address))
        });
        let stream = match early {
            Some((earlier, stream, address)) => {
                permit.succeed(earlier);
                permit.settle(address).map(|()| stream)?
            }
            None => permit.dial().await?,
        };
        let address = *permit.grant.address.get().ok_or(io::ErrorKind::NotConnected)?;
        Ok(Server { target, address, sender: handshake(stream, h2).await.map_err(io::Error::other)? })
    }

    /// An HTTP/1 client's last reply has ended, so its server is ready or about to be.
    fn take_kept(&self, permit: &Permit, h2: bool) -> Option<Server> {
        let mut servers = self.servers.lock();
        let free = |sender: &Sender| !h2 || !matches!(sender, Sender::Http1(sender) if !sender.is_ready());
        let fits = |server: &Server| {
            server.target == permit.grant.intent.target
                && permit.covers(server.address)
                && free(&server.sender)
        };
        servers.iter().position(fits).map(|position| servers.remove(position))
    }

    fn keep(&self, server: Server) {
        let mut servers = self.servers.lock();
        servers.insert(0, server);
        servers.truncate(MAX_SERVERS);
    }
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    h2: bool,
) -> hyper::Result<Sender> {
    if h2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        let (sender, connection) =
            builder.max_header_list_size(128 << 10).handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        return Ok(Sender::Http2(sender));
    }
    let (sender, connection) =
        http1::Builder::new().preserve_header_case(true).handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(Sender::Http1(sender))
}

/// Takes out what was meant for a proxy. Returns the client's side of an upgrade, if one may follow.
fn prepare(request: &mut Request<Incoming>, inspected: bool, to_h2: bool) -> io::Result<Option<OnUpgrade>> {
    request.headers_mut().remove(header::PROXY_AUTHORIZATION);
    request.headers_mut().remove("proxy-connection");
    if let Some(authority) = request.uri().authority().filter(|_| !to_h2).cloned() {
        request
            .headers_mut()
            .entry(header::HOST)
            .or_insert(authority.as_str().parse().map_err(io::Error::other)?);
        *request.uri_mut() = request.uri().path_and_query().cloned().map_or(Uri::from_static("/"), Uri::from);
    }
    if request.version() == Version::HTTP_2 && !to_h2 {
        *request.version_mut() = Version::HTTP_11;
        let cookies: Vec<_> =
            request.headers().get_all(header::COOKIE).iter().map(|value| value.as_bytes()).collect();
        if cookies.len() > 1 {
            let joined =
                header::HeaderValue::from_bytes(&cookies.join(&b"; "[..])).map_err(io::Error::other)?;
            request.headers_mut().insert(header::COOKIE, joined);
        }
    }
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
    Ok(request.headers().contains_key(header::UPGRADE).then(|| hyper::upgrade::on(request)))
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
