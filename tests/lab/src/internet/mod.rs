//! The far end. Every server listens on every address there, and records what reaches it.
//!
//! | port | server |
//! |---|---|
//! | 53 | [`Dns`], over UDP and TCP |
//! | 80, 443 | HTTP/1.1, and HTTP/2 over TLS: see [`Internet::route`] |
//! | 587, 993 | SMTP with STARTTLS, and IMAPS |
//! | 7 | echo |

mod dns;
mod http;
mod mail;
mod tap;
mod tls;
mod websocket;

use std::io;
use std::net::{Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

pub use dns::{Dns, Query};
pub use hickory_proto::op::ResponseCode;
pub use hickory_proto::rr as records;
pub use http::{Body, Request, Response};
use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};
pub use tap::{Packet, Protocol};
pub use tls::{Authority, TlsStream};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::{Machine, PATIENCE};

pub struct Internet {
    /// For real servers: `internet.machine.command("nginx …").spawn()`.
    pub machine: Machine,
    pub dns: Arc<Dns>,
    pub authority: Arc<Authority>,
    web: Arc<http::Web>,
    mail: Arc<Mutex<Vec<String>>>,
    tap: tap::Tap,
    runtime: Handle,
    _stop: oneshot::Sender<()>,
}

impl Internet {
    /// Answers requests whose target starts with `prefix`; the longest prefix wins. The handler may block.
    /// With no route, the answer is `hello from HOST`, and a WebSocket upgrade gets an echo.
    pub fn route(&self, prefix: &str, handler: impl Fn(&Request) -> Response + Send + Sync + 'static) {
        self.web.route(prefix, Arc::new(handler));
    }

    /// Serves plain HTTP on one more port.
    pub fn http(&self, port: u16) {
        let web = self.web.clone();
        self.accept(port, move |stream| drop(tokio::spawn(web.clone().serve(stream, None))));
    }

    /// Serves HTTPS on one more port. `&Authority::new()` makes a server that nobody trusts.
    pub fn https(&self, port: u16, authority: &Arc<Authority>) {
        let (web, config) = (self.web.clone(), authority.config(&["h2", "http/1.1"]));
        self.accept(port, move |stream| drop(tokio::spawn(web.clone().serve(stream, Some(config.clone())))));
    }

    /// Serves a port with a blocking handler, one thread a connection.
    pub fn tcp(&self, port: u16, handler: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) {
        let handler = Arc::new(handler);
        self.accept(port, move |stream| {
            let (handler, stream) = (handler.clone(), stream.into_std().unwrap());
            std::thread::spawn(move || {
                stream.set_nonblocking(false)?;
                stream.set_read_timeout(Some(PATIENCE))?;
                stream.set_write_timeout(Some(PATIENCE))?;
                handler(stream)
            });
        });
    }

    /// As [`tcp`](Self::tcp), under TLS with a trusted certificate for whichever name is asked for.
    pub fn tls(&self, port: u16, handler: impl Fn(TlsStream) -> io::Result<()> + Send + Sync + 'static) {
        let authority = self.authority.clone();
        self.tcp(port, move |stream| handler(authority.accept(stream)));
    }

    pub fn ca_pem(&self) -> String {
        self.authority.pem()
    }

    pub fn requests(&self) -> Vec<Request> {
        self.web.requests()
    }

    /// Every line that the mail servers were sent.
    pub fn mail(&self) -> Vec<String> {
        self.mail.lock().clone()
    }

    /// Every TCP SYN, datagram and ping that arrived, whatever its address and whether or not a server heard.
    pub fn packets(&self) -> Vec<Packet> {
        self.tap.packets()
    }

    /// The packets, less queries to the host's own name server.
    pub fn contacts(&self) -> Vec<Packet> {
        let lookup = |packet: &Packet| packet.address == crate::address::DNS && packet.port == 53;
        self.packets().into_iter().filter(|packet| !lookup(packet)).collect()
    }

    /// Demands that nothing at all arrived, not even a lookup.
    #[track_caller]
    pub fn assert_untouched(&self) {
        assert_eq!(self.packets(), [], "something reached the internet");
    }

    /// Demands that no query, ClientHello or request named this, and that no packet went to it.
    #[track_caller]
    pub fn assert_never_saw(&self, name_or_address: &str) {
        let queries = self.dns.queries().into_iter().map(|query| query.name);
        let hosts = self.requests().into_iter().map(|request| request.host);
        let named =
            queries.chain(hosts).chain(self.authority.hellos()).any(|name| name.contains(name_or_address));
        let dialled = self.packets().iter().any(|packet| packet.address == name_or_address);
        assert!(!named && !dialled, "the internet saw {name_or_address}");
    }

    pub(crate) fn start(machine: Machine) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (stop, stopped) = oneshot::channel();
        let internet = Self {
            tap: machine.enter(tap::Tap::open),
            machine,
            dns: Arc::default(),
            authority: Authority::new(),
            web: Arc::default(),
            mail: Arc::default(),
            runtime: runtime.handle().clone(),
            _stop: stop,
        };
        std::thread::spawn(move || {
            let _ = runtime.block_on(stopped);
            runtime.shutdown_background();
        });
        dns::serve(&internet);
        mail::serve(&internet);
        internet.http(80);
        internet.https(443, &internet.authority);
        internet.tcp(7, |stream| io::copy(&mut &stream, &mut &stream).map(drop));
        internet
    }

    pub(crate) fn summary(&self) -> String {
        let packets =
            self.packets().into_iter().map(|p| format!("{:?} {} port {}\n", p.protocol, p.address, p.port));
        let queries = self.dns.queries().into_iter().map(|query| format!("{} {}?\n", query.name, query.kind));
        let requests = self.requests().into_iter().map(|r| format!("{} {}{}\n", r.method, r.host, r.target));
        packets.take(12).chain(queries.take(12)).chain(requests.take(12)).collect()
    }

    fn accept(&self, port: u16, each: impl Fn(tokio::net::TcpStream) + Send + 'static) {
        let socket =
            self.machine.enter(|| Socket::new(Domain::IPV6, Type::STREAM.nonblocking(), None)).unwrap();
        socket.bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)).into()).expect("the port is free");
        socket.set_tcp_nodelay(true).and_then(|()| socket.listen(4096)).unwrap();
        self.runtime.spawn(async move {
            let listener = tokio::net::TcpListener::from_std(TcpListener::from(socket)).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                each(stream);
            }
        });
    }
}
