//! The web server, with handlers that are plain blocking functions.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;

/// A request as it arrived.
#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The Host header or the authority, with any port.
    pub host: String,
    /// The path and the query, undecoded.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub http2: bool,
    /// The address that was dialled.
    pub address: String,
}

pub struct Response(hyper::Response<BoxBody<Bytes, Infallible>>);

/// The body of a streamed response. Each chunk is sent at once.
pub struct Body(mpsc::Sender<Frame<Bytes>>);

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

impl Response {
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self(hyper::Response::new(Full::new(body.into()).boxed()))
    }

    /// A response whose body is written by a thread of its own, and ends when that returns.
    pub fn stream(write: impl FnOnce(Body) -> io::Result<()> + Send + 'static) -> Self {
        let (sender, mut frames) = mpsc::channel(1);
        std::thread::spawn(move || write(Body(sender)));
        let stream =
            futures_util::stream::poll_fn(move |context| frames.poll_recv(context).map(|f| f.map(Ok)));
        Self(hyper::Response::new(StreamBody::new(stream).boxed()))
    }

    pub fn status(mut self, code: u16) -> Self {
        *self.0.status_mut() = code.try_into().unwrap();
        self
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.0.headers_mut().append(name, value.parse().unwrap());
        self
    }
}

impl Body {
    pub fn send(&self, chunk: impl Into<Bytes>) -> io::Result<()> {
        self.frame(Frame::data(chunk.into()))
    }

    pub fn trailer(self, name: &'static str, value: &'static str) -> io::Result<()> {
        let field = (HeaderName::from_static(name), HeaderValue::from_static(value));
        self.frame(Frame::trailers(HeaderMap::from_iter([field])))
    }

    fn frame(&self, frame: Frame<Bytes>) -> io::Result<()> {
        self.0.blocking_send(frame).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

type Handler = Arc<dyn Fn(&Request) -> Response + Send + Sync>;

#[derive(Default)]
pub(super) struct Web {
    routes: Mutex<BTreeMap<String, Handler>>,
    requests: Mutex<Vec<Request>>,
}

impl Web {
    pub(super) fn route(&self, prefix: &str, handler: Handler) {
        self.routes.lock().insert(prefix.into(), handler);
    }

    pub(super) fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }

    pub(super) async fn serve(self: Arc<Self>, stream: TcpStream, tls: Option<Arc<ServerConfig>>) {
        let address = stream.local_addr().unwrap().ip().to_canonical().to_string();
        let Some(config) = tls else { return self.speak(stream, address, false).await };
        if let Ok(stream) = TlsAcceptor::from(config).accept(stream).await {
            let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            self.speak(stream, address, http2).await;
        }
    }

    async fn speak<S>(self: Arc<Self>, stream: S, address: String, http2: bool)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let service =
            hyper::service::service_fn(move |request| self.clone().answer(request, address.clone()));
        let stream = TokioIo::new(stream);
        // Tests break connections on purpose, so an error here is no news.
        let _ = if http2 {
            http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await
        } else {
            http1::Builder::new().half_close(true).serve_connection(stream, service).with_upgrades().await
        };
    }

    async fn answer(
        self: Arc<Self>,
        mut incoming: hyper::Request<Incoming>,
        address: String,
    ) -> hyper::Result<hyper::Response<BoxBody<Bytes, Infallible>>> {
        let upgrade = hyper::upgrade::on(&mut incoming);
        let (head, body) = incoming.into_parts();
        let host = head.headers.get("host").map(|host| String::from_utf8_lossy(host.as_bytes()).into());
        let body = body.collect().await.map(|body| body.to_bytes());
        let request = Request {
            method: head.method.to_string(),
            host: head.uri.authority().map(ToString::to_string).or(host).unwrap_or_default(),
            target: head.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
            headers: head.headers,
            body: body.as_ref().cloned().unwrap_or_default(),
            http2: head.version == hyper::Version::HTTP_2,
            address,
        };
        self.requests.lock().push(request.clone());
        body?;
        let response = match (self.handler(&request.target), request.header("sec-websocket-key")) {
            (Some(handler), _) => tokio::task::spawn_blocking(move || handler(&request)).await.unwrap(),
            (None, Some(key)) => super::websocket::accept(key, upgrade),
            (None, None) => Response::new(format!("hello from {}\n", request.host)),
        };
        Ok(response.0)
    }

    fn handler(&self, target: &str) -> Option<Handler> {
        let routes = self.routes.lock();
        routes
            .iter()
            .rev()
            .find(|(prefix, _)| target.starts_with(*prefix))
            .map(|(_, handler)| handler.clone())
    }
}
