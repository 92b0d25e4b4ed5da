//! Serves HTTP, judging each request by the host that it names.

mod forward;
mod framing;
mod line;
mod request;
mod servers;

use std::{
    io,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{BodyExt, Either, Full};
use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header,
    server::conn::{http1, http2},
    service::service_fn,
    upgrade::OnUpgrade,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{OwnedSemaphorePermit, watch},
};
use tokio_rustls::TlsAcceptor;

use super::{
    connection::Connection,
    destination::Destination,
    permit::Permit,
    report::Refusal,
    route::{self, Early},
    wire::Wire,
};
use crate::{
    audit::Protocol,
    net::Target,
    policy::{Builtin, Reason},
};

/// The longest head of a request. It also bounds the buffers that a client can have hyper keep.
const MAX_HEAD: usize = 128 << 10;

/// For each run. These connections have buffers, which one that is passed through does not.
pub(super) const MAX_EXCHANGES: usize = 2048;

type Reply = Response<Either<forward::Body, Full<Bytes>>>;

/// The requests of one client connection.
pub struct Exchange {
    connection: Arc<Connection>,
    door: Door,
    early: Mutex<Option<Early>>,
    servers: Mutex<Vec<servers::Server>>,
    sequel: Mutex<Option<(OnUpgrade, Sequel)>>,
    /// The request at hand came with two framings.
    ambiguous: AtomicBool,
    /// Never sent on: its drop tells the servers' connections that the client's has ended.
    alive: watch::Sender<()>,
    /// Each socket to a server holds a clone.
    lines: Arc<()>,
    _place: OwnedSemaphorePermit,
}

/// How the client came in.
pub enum Door {
    Stream(Destination),
    /// Inside TLS that we have ended.
    Inspected(Destination),
    /// The proxy port, with the token that it wants.
    Explicit(Option<Arc<str>>),
}

/// What the connection becomes when HTTP has ended.
enum Sequel {
    Tunnel(Target),
    Upgraded(OnUpgrade, Arc<Permit>),
}

pub async fn serve_plain(
    client: Wire,
    h2: bool,
    destination: Destination,
    early: Option<Early>,
) -> io::Result<()> {
    Exchange::new(client.connection.clone(), Door::Stream(destination), early)?.serve(client, h2).await
}

/// Ends the client's TLS as the host that its hello named. Nothing is dialled until a request is allowed.
pub async fn serve_inspected(client: Wire, destination: Destination) -> io::Result<()> {
    let (connection, session) = (client.connection.clone(), client.connection.session.clone());
    let exchange = Exchange::new(connection.clone(), Door::Inspected(destination.clone()), None)?;
    let config = session
        .services
        .authority(&session.info.sandbox)
        .and_then(|authority| authority.config(&destination.target.host));
    let config = config.map_err(io::Error::other).inspect_err(|error| {
        session.services.note_fault("keys", format!("can't make a certificate: {error}"))
    })?;
    let accepted =
        tokio::time::timeout(Duration::from_secs(30), TlsAcceptor::from(config).accept(client)).await;
    let Ok(Ok(client)) = accepted else {
        connection.refuse(&destination.intent(Protocol::Tls), Reason::Builtin(Builtin::UNTRUSTED));
        return Ok(());
    };
    let h2 = client.get_ref().1.alpn_protocol() == Some(b"h2");
    exchange.serve(client, h2).await
}

pub async fn serve_explicit(client: Wire, token: Option<Arc<str>>) -> io::Result<()> {
    Exchange::new(client.connection.clone(), Door::Explicit(token), None)?.serve(client, false).await
}

/// A 403 for a client whose request we have not parsed.
pub fn forbidden_bytes(refusal: &Refusal) -> Vec<u8> {
    let body = refusal.to_string();
    let head = "HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain; charset=utf-8\r\nConnection: close";
    format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).into()
}

impl Exchange {
    pub fn new(connection: Arc<Connection>, door: Door, early: Option<Early>) -> io::Result<Arc<Self>> {
        let Ok(_place) = connection.session.exchanges.clone().try_acquire_owned() else {
            door.refuse(&connection, Builtin::HTTP);
            let run = &connection.session.info.id;
            connection.session.services.note_fault(
                "connections",
                format!("run {run} is at its limit of {MAX_EXCHANGES} HTTP connections"),
            );
            connection.close();
            return Err(io::ErrorKind::QuotaExceeded.into());
        };
        Ok(Arc::new(Self {
            connection,
            door,
            early: Mutex::new(early),
            servers: Mutex::default(),
            sequel: Mutex::default(),
            ambiguous: AtomicBool::new(false),
            alive: watch::Sender::default(),
            lines: Arc::default(),
            _place,
        }))
    }

    pub async fn serve(
        self: Arc<Self>,
        client: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        h2: bool,
    ) -> io::Result<()> {
        let exchange = self.clone();
        let service = service_fn(move |request| exchange.clone().handle(request));
        let served = if h2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder
                .auto_date_header(false)
                .max_concurrent_streams(100)
                .max_header_list_size(MAX_HEAD as u32)
                .serve_connection(TokioIo::new(client), service)
                .await
        } else {
            let mut builder = http1::Builder::new();
            builder
                .half_close(true)
                .max_buf_size(MAX_HEAD)
                .preserve_header_case(true)
                .auto_date_header(false)
                .timer(TokioTimer::new());
            builder
                .header_read_timeout(Duration::from_secs(300))
                .serve_connection(TokioIo::new(framing::Watched::new(client, self.clone())), service)
                .with_upgrades()
                .await
        };
        if let Err(error) = served {
            if error.is_parse() {
                // hyper has answered it itself.
                self.door.refuse(&self.connection, Builtin::MALFORMED);
            }
            return Err(io::Error::other(error));
        }
        let Some((upgrade, sequel)) = self.sequel.lock().take() else { return Ok(()) };
        drop(self);
        let client = upgrade.await.map_err(io::Error::other)?;
        match sequel {
            Sequel::Upgraded(server, permit) => forward::relay_upgraded(client, server, permit).await,
            Sequel::Tunnel(target) => {
                let parts = client
                    .downcast::<TokioIo<framing::Watched<Wire>>>()
                    .map_err(|_| io::ErrorKind::Unsupported)?;
                let mut client = parts.io.into_inner().client;
                client.unread = [parts.read_buf, std::mem::take(&mut client.unread)].concat().into();
                tunnel(client, target).await
            }
        }
    }

    async fn handle(self: Arc<Self>, mut request: Request<Incoming>) -> io::Result<Reply> {
        if let Door::Explicit(Some(token)) = &self.door
            && !request::has_token(request.headers(), token)
        {
            let mut reply = text(
                StatusCode::PROXY_AUTHENTICATION_REQUIRED,
                "This proxy wants its token as the password.\n".into(),
            );
            reply.headers_mut().insert(
                header::PROXY_AUTHENTICATE,
                header::HeaderValue::from_static("Basic realm=\"OpenShell\""),
            );
            return Ok(reply);
        }
        let admitted = match self.intent(&request) {
            Ok(intent) => self.connection.admit(intent).await,
            Err(refusal) => Err(refusal),
        };
        let permit = match admitted {
            Ok(permit) => permit,
            Err(refusal) => {
                hear_out(&mut request).await;
                let mut reply = text(StatusCode::FORBIDDEN, refusal.to_string());
                reply.headers_mut().extend(
                    refusal
                        .rule()
                        .parse()
                        .ok()
                        .map(|rule| (header::HeaderName::from_static("x-openshell-rule"), rule)),
                );
                return Ok(reply);
            }
        };
        if request.method() == Method::CONNECT {
            *self.sequel.lock() =
                Some((hyper::upgrade::on(&mut request), Sequel::Tunnel(permit.grant.intent.target.clone())));
            return Ok(Response::new(Either::Right(Full::default())));
        }
        self.forward(request, permit).await
    }
}

impl Door {
    /// Logs a denial that no request was read for.
    fn refuse(&self, connection: &Connection, why: Builtin) {
        if let Self::Stream(destination) | Self::Inspected(destination) = self {
            connection.refuse(&destination.intent(Protocol::Http), Reason::Builtin(why));
        }
    }
}

/// Boxed, since a tunnel may hold HTTP again.
fn tunnel(client: Wire, target: Target) -> std::pin::Pin<Box<dyn Future<Output = io::Result<()>> + Send>> {
    Box::pin(route::carry(client, Destination { target, dialled: None }))
}

/// Drops a refused request's body. If it were left unread, its HTTP/2 stream would be reset, and some
/// clients would report that in place of our answer.
async fn hear_out(request: &mut Request<Incoming>) {
    if request.version() == hyper::Version::HTTP_2 && !request.headers().contains_key(header::EXPECT) {
        let body = async { while let Some(Ok(_)) = request.body_mut().frame().await {} };
        let _ = tokio::time::timeout(Duration::from_secs(1), body).await;
    }
}

fn text(status: StatusCode, body: String) -> Reply {
    let mut reply = Response::new(Either::Right(Full::from(body)));
    *reply.status_mut() = status;
    reply
        .headers_mut()
        .insert(header::CONTENT_TYPE, header::HeaderValue::from_static("text/plain; charset=utf-8"));
    reply
}
