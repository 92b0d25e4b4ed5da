//! Chooses how to carry a stream: wait for the name on the wire, or dial first and let the server speak.
//!
//! Each step is boxed, so that an open connection holds the memory of only the step that it is in.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    client::{Client, EarlyUpstream},
    destination::Destination,
    detect::Opening,
    http::{self, Entry, Tunnel, forbidden},
    passthrough::{self, Rerouted},
    prefix::{OPENING_TIMEOUT, Prefix},
    relay,
    socket::Socket,
};
use crate::{
    authorize::{self, Refusal},
    net::{Host, Protocol, Target},
    os::Traced,
    policy::{Builtin, Outcome, Request},
};

/// A fatal `access_denied` alert.
const TLS_ALERT: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];
/// How long a refused client has to show its protocol, so that it can be told why in that protocol.
const EXPLAIN_WAIT: Duration = Duration::from_millis(50);

/// What the policy says of a destination before its client has spoken.
enum Strategy {
    /// Raw TCP may pass, so there is nothing to wait for.
    DialFirst,
    /// Only TLS or HTTP may pass, as on ports 443 and 80, and the client speaks first in both.
    RequireOpening,
    /// It is denied or asked about, though the client may yet name a host that is allowed. A client that waits for
    /// the server's greeting stays silent, so the wait is short.
    WaitBriefly(Duration),
}

/// How the wait for a client's opening ended.
enum Heard {
    Opening(Opening),
    /// A FIN or the time came first.
    Nothing,
    Reset,
    Limit(Builtin),
}

/// One stream: a captured connection, or a tunnel in one.
struct Stream<'a> {
    client: &'a Client,
    socket: &'a Socket,
    destination: Destination,
    prefix: Prefix,
}

/// Serves a connection that the kernel redirected to us on its way to `address`.
pub async fn serve_captured(client: Client, socket: Socket, address: SocketAddr) {
    let destination = Destination::guess(&client.connection, address);
    serve(&client, &socket, destination, Bytes::new()).await;
}

/// Serves a client of the `--proxy` port.
pub async fn serve_explicit(client: Client, socket: Socket, token: Option<Arc<str>>) {
    let served =
        http::serve_plain(&client, &socket, Bytes::new(), Entry::Explicit(token), Opening::Http1, None);
    if let Some(Tunnel { target, unread }) = Box::pin(served).await {
        serve(&client, &socket, Destination::tunnel(target), unread).await;
    }
}

/// A stream may be HTTP that opens a tunnel, which is a stream again.
async fn serve(client: &Client, socket: &Socket, mut destination: Destination, mut unread: Bytes) {
    loop {
        let prefix = Prefix::new(&std::mem::take(&mut unread), &client.connection.workload.memory);
        let Some(tunnel) = Stream { client, socket, destination, prefix }.carry().await else { return };
        (destination, unread) = (Destination::tunnel(tunnel.target), tunnel.unread);
    }
}

impl Stream<'_> {
    async fn carry(&mut self) -> Option<Tunnel> {
        let heard = match self.strategy() {
            Strategy::DialFirst => Heard::Nothing,
            Strategy::RequireOpening => match Box::pin(self.wait_for_opening(OPENING_TIMEOUT)).await {
                // A browser opens connections ahead of need, and may close them unused.
                Heard::Nothing if self.prefix.is_empty() => return None,
                heard => heard,
            },
            Strategy::WaitBriefly(time) => Box::pin(self.wait_for_opening(time)).await,
        };
        match heard {
            Heard::Opening(opening) => Box::pin(self.carry_as(opening, None)).await,
            Heard::Nothing => {
                let Rerouted { opening, upstream } = *self.carry_as_tcp().await?;
                Box::pin(self.carry_as(opening, Some(upstream))).await
            }
            Heard::Reset => {
                self.destination.log_if_denied(&self.client.connection);
                None
            }
            Heard::Limit(limit) => self.refuse(limit),
        }
    }

    fn strategy(&self) -> Strategy {
        let decide =
            |protocol| authorize::preview(&self.client.connection, &self.destination.request(protocol));
        let as_tcp = decide(Protocol::Tcp);
        match self.destination.target.port {
            _ if as_tcp.outcome.passes() || (as_tcp.any_protocol && as_tcp.outcome == Outcome::Ask) => {
                Strategy::DialFirst
            }
            _ if decide(Protocol::Connect).outcome.passes() => Strategy::RequireOpening,
            80 | 443 => Strategy::WaitBriefly(Duration::from_secs(1)),
            _ => Strategy::WaitBriefly(Duration::from_millis(250)),
        }
    }

    /// A ClientHello that has begun gets the full `OPENING_TIMEOUT`.
    async fn wait_for_opening(&mut self, time: Duration) -> Heard {
        let started = Instant::now();
        loop {
            if let Some(opening) = self.prefix.detector.expected_opening() {
                return Heard::Opening(opening);
            } else if let Err(limit) = self.prefix.check_room() {
                return Heard::Limit(limit);
            }
            let is_in_hello = self.prefix.detector.is_in_hello();
            let deadline = started + if is_in_hello { OPENING_TIMEOUT } else { time };
            match timeout_at(deadline, self.prefix.read(self.socket)).await {
                Ok(Ok(true)) => {}
                Ok(Err(_)) => return Heard::Reset,
                Ok(Ok(false)) | Err(_) if is_in_hello => return Heard::Opening(Opening::Malformed),
                Ok(Ok(false)) | Err(_) => return Heard::Nothing,
            }
        }
    }

    /// Authorizes the destination itself, with no name from the wire.
    async fn carry_as_tcp(&mut self) -> Option<Box<Rerouted>> {
        let Self { client, socket, .. } = *self;
        match client.authorize(self.destination.request(Protocol::Tcp)).await {
            Ok(permit) if permit.decision.any_protocol => {
                Box::pin(passthrough::carry(client, socket, permit, &mut self.prefix)).await
            }
            Ok(permit) => {
                return Box::pin(passthrough::carry_screened(
                    client,
                    socket,
                    &self.destination,
                    permit,
                    &mut self.prefix,
                ))
                .await;
            }
            Err(refusal) => match Box::pin(self.wait_for_opening(EXPLAIN_WAIT)).await {
                Heard::Opening(opening) => Box::pin(self.explain(&opening, &refusal)).await,
                _ => client.connection.abort(),
            },
        }
        None
    }

    async fn carry_as(&mut self, opening: Opening, early: Option<EarlyUpstream>) -> Option<Tunnel> {
        let Self { client, socket, .. } = *self;
        if let Opening::Http1 | Opening::Http2 = opening {
            let (unread, passed) = match self.prefix.take() {
                Ok(bytes) => bytes,
                Err(limit) => return self.refuse(limit),
            };
            let entry = Entry::Plain(self.destination.clone());
            let early = early.map(|early| EarlyUpstream { passed, ..early });
            return Box::pin(http::serve_plain(client, socket, unread, entry, opening, early)).await;
        }
        drop(early);
        if let Err(limit) = self.prefix.rewind() {
            return self.refuse(limit);
        }
        let authorized = match self.request_for(&opening) {
            Ok(request) => client.authorize(request).await,
            Err(refusal) => Err(refusal),
        };
        match authorized {
            Ok(permit) if permit.decision.inspect => {
                let destination = Destination::tunnel(permit.target().clone());
                drop(permit);
                Box::pin(http::serve_inspected(client, socket, self.prefix.take().ok()?.0, destination))
                    .await;
            }
            Ok(permit) => Box::pin(passthrough::carry(client, socket, permit, &mut self.prefix)).await,
            Err(refusal) => Box::pin(self.explain(&opening, &refusal)).await,
        }
        None
    }

    /// What is to be authorized, now that the client has spoken something other than HTTP.
    fn request_for(&self, opening: &Opening) -> Result<Request, Refusal> {
        let Self { client, destination, .. } = self;
        match opening {
            Opening::Tls(Some(name)) => {
                match destination.request_for(Host::Name(name.clone()), Protocol::Tls) {
                    request if destination.is_tunnel() && *request.target() != destination.target => {
                        Err(client.refuse(&request, Builtin::MISMATCH))
                    }
                    request => Ok(request),
                }
            }
            // A client sends no SNI when it was given an address, which then must be allowed as one.
            Opening::Tls(None) => {
                let host = destination.dialled.map_or(destination.target.host.clone(), Host::from);
                let bare = destination.request_for(host, Protocol::Tls);
                let by_address = matches!(bare.target().host, Host::Addr(_))
                    && (*bare.target() == destination.target
                        || authorize::preview(&client.connection, &bare).outcome.passes());
                Ok(if by_address { bare } else { destination.request(Protocol::Tcp) })
            }
            Opening::Malformed => Err(client.refuse(&destination.request(Protocol::Tls), Builtin::MALFORMED)),
            _ => Ok(destination.request(Protocol::Tcp)),
        }
    }

    fn refuse(&self, why: Builtin) -> Option<Tunnel> {
        self.client.refuse(&self.destination.request(Protocol::Tcp), why);
        self.client.connection.abort();
        None
    }

    /// The hello of a client that would take an HTTP answer from us, with the server that it names.
    fn https_hello(&mut self, opening: &Opening) -> Option<(Bytes, Target)> {
        let Opening::Tls(Some(name)) = opening else { return None };
        let port = self.destination.target.port;
        self.client.connection.workload.info.fixed.trusts_authority.then_some(())?;
        let (hello, _) = self.prefix.take().ok()?;
        forbidden::expects_http(&hello, port)
            .then(|| (hello, Target { host: Host::Name(name.clone()), port }))
    }

    /// Answers a refused client in its own protocol, or else with an RST.
    async fn explain(&mut self, opening: &Opening, refusal: &Refusal) {
        let (socket, what) = (self.socket, "explaining a refusal");
        let https = self.https_hello(opening);
        self.prefix.clear();
        match (opening, https) {
            (_, Some((hello, target))) => {
                Box::pin(forbidden::explain(self.client, socket, hello, &target, refusal)).await.traced(what)
            }
            (Opening::Tls(_) | Opening::Malformed, _) => socket.write_all(&TLS_ALERT).await.traced(what),
            (Opening::Http1, _) => socket.write_all(&http::forbidden_bytes(refusal)).await.traced(what),
            (Opening::Http2 | Opening::Other, _) => return self.client.connection.abort(),
        };
        // Closing with input unread would send an RST, which can overtake the answer.
        self.socket.shut_down();
        timeout(Duration::from_secs(1), relay::discard(self.socket))
            .await
            .traced("waiting for a refused client");
    }
}
