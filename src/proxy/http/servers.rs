//! The connections to servers that one client's requests use.

use std::{io, net::IpAddr, sync::atomic::Ordering::Relaxed, time::Duration};

use hyper::{
    Request, Uri, Version,
    client::conn::{http1, http2},
    header,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

use super::{
    Door, Exchange,
    forward::Body,
    line::{Claim, Line},
};
use crate::{
    net::Target,
    proxy::{Services, outbound, permit::Permit},
};

/// Kept for the client's later requests.
const MAX_SERVERS: usize = 8;
/// How long a server may take over the rest of a request whose client has left.
const AFTER_CLIENT: Duration = Duration::from_secs(30);

pub struct Server {
    target: Target,
    address: Option<IpAddr>,
    /// Over TLS, with a certificate that we have verified.
    pub secure: bool,
    /// It is the upstream proxy itself. Most allow no tunnel to port 80.
    pub is_proxy: bool,
    pub sender: Sender,
}

pub enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

impl Exchange {
    /// With `tunnel`, an upstream proxy carries the request without reading it.
    pub(super) async fn server(&self, permit: &mut Permit, h2: bool, tunnel: bool) -> io::Result<Server> {
        let (target, services) = (permit.grant.intent.target.clone(), &self.connection.session.services);
        let (secure, early) = (matches!(self.door, Door::Inspected(_)), self.take_early(permit)?);
        let proxy = permit.via(services).filter(|_| !secure && !h2 && !tunnel && early.is_none());
        while let Some(mut server) = self.take_kept(permit, h2, tunnel).filter(|_| early.is_none()) {
            let ready = match &mut server.sender {
                Sender::Http1(sender) => sender.ready().await,
                Sender::Http2(sender) => sender.ready().await,
            };
            if ready.is_ok() {
                return permit.settle(server.address).map(|()| server);
            }
        }
        let claim = Claim::new(&self.lines, &self.connection)?;
        let stream = match (early, proxy) {
            (Some(stream), _) => stream,
            (None, Some(proxy)) => {
                proxy.connect(services).await.and_then(|stream| permit.settle(None).map(|()| stream))?
            }
            (None, None) => permit.dial().await?,
        };
        let stream = Line::new(stream, &self.connection, claim);
        let sender = if secure {
            let stream = outbound::secure(stream, &target.host, h2).await?;
            let h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            self.handshake(stream, h2).await
        } else {
            self.handshake(stream, h2).await
        };
        let address = permit.grant.address.get().copied().flatten();
        Ok(Server {
            target,
            address,
            secure,
            is_proxy: proxy.is_some(),
            sender: sender.map_err(io::Error::other)?,
        })
    }

    pub(super) fn keep(&self, server: Server) {
        let mut servers = self.servers.lock();
        servers.insert(0, server);
        servers.truncate(MAX_SERVERS);
    }

    async fn handshake(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        h2: bool,
    ) -> hyper::Result<Sender> {
        if h2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            let (sender, connection) =
                builder.max_header_list_size(128 << 10).handshake(TokioIo::new(stream)).await?;
            self.drive(connection);
            return Ok(Sender::Http2(sender));
        }
        let (sender, connection) =
            http1::Builder::new().preserve_header_case(true).handshake(TokioIo::new(stream)).await?;
        self.drive(connection.with_upgrades());
        Ok(Sender::Http1(sender))
    }

    /// Runs a server's connection. One that has stopped reading must not outlast the client's.
    fn drive(&self, server: impl Future<Output = hyper::Result<()>> + Send + 'static) {
        let (mut alive, broken) = (self.alive.subscribe(), self.connection.broken.clone());
        let abandoned = async move {
            let _ = alive.changed().await;
            if !broken.load(Relaxed) {
                tokio::time::sleep(AFTER_CLIENT).await;
            }
        };
        tokio::spawn(async {
            tokio::select! {
                _ = server => {}
                () = abandoned => {}
            }
        });
    }

    /// The connection that was made before the client spoke, if it is to the right place.
    fn take_early(&self, permit: &mut Permit) -> io::Result<Option<TcpStream>> {
        let Some((earlier, stream)) = self.early.lock().take() else { return Ok(None) };
        let same_target = earlier.grant.intent.target == permit.grant.intent.target;
        let Some(address) =
            earlier.grant.address.get().copied().filter(|address| same_target && permit.covers(*address))
        else {
            return Ok(None);
        };
        permit.succeed(earlier);
        permit.settle(address).map(|()| Some(stream))
    }

    /// An HTTP/1 client's last reply has ended, so its server is ready or about to be.
    fn take_kept(&self, permit: &Permit, h2: bool, tunnel: bool) -> Option<Server> {
        let mut servers = self.servers.lock();
        let fits = |server: &Server| {
            let busy = h2 && matches!(&server.sender, Sender::Http1(sender) if !sender.is_ready());
            server.target == permit.grant.intent.target
                && permit.covers(server.address)
                && !busy
                && !(tunnel && server.is_proxy)
        };
        servers.iter().position(fits).map(|position| servers.remove(position))
    }
}

impl Server {
    /// Writes a request's target and host as this server expects them.
    pub fn address<B>(
        &self,
        request: &mut Request<B>,
        services: &Services,
    ) -> Result<(), hyper::http::Error> {
        if matches!(self.sender, Sender::Http2(_)) {
            return Ok(());
        }
        if let Some(authority) = request.uri().authority().cloned() {
            request.headers_mut().entry(header::HOST).or_insert(authority.as_str().parse()?);
            *request.uri_mut() =
                request.uri().path_and_query().cloned().map_or(Uri::from_static("/"), Uri::from);
        }
        if self.is_proxy {
            let authority = self.target.to_string();
            *request.uri_mut() =
                format!("http://{}{}", authority.strip_suffix(":80").unwrap_or(&authority), request.uri())
                    .parse()?;
            let credentials = services.via.as_ref().and_then(|via| via.credentials.clone());
            request.headers_mut().extend(credentials.map(|value| (header::PROXY_AUTHORIZATION, value)));
        }
        if request.version() == Version::HTTP_2 {
            *request.version_mut() = Version::HTTP_11;
            let cookies: Vec<_> =
                request.headers().get_all(header::COOKIE).iter().map(|value| value.as_bytes()).collect();
            if cookies.len() > 1 {
                let joined = header::HeaderValue::from_bytes(&cookies.join(&b"; "[..]))?;
                request.headers_mut().insert(header::COOKIE, joined);
            }
        }
        Ok(())
    }
}
