//! Chooses how to carry a stream: wait for the name on the wire, or dial first and let the server speak.

use std::{io, net::SocketAddr, sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::{
    io::AsyncWriteExt,
    net::{TcpStream, tcp::ReadHalf},
    time::timeout,
};

use super::{
    connection::Connection,
    destination::Destination,
    http,
    permit::Permit,
    relay::{self, Ends},
    report::Refusal,
    sniff::{Opening, Sniffer},
    wire::Wire,
};
use crate::{
    audit::Protocol,
    policy::{Builtin, Reason},
};

/// For a hello or a request that is needed before anything can be dialled.
const PATIENCE: Duration = Duration::from_secs(30);
/// For bytes that may never come, because the client is waiting for the server.
const MOMENT: Duration = Duration::from_millis(250);
/// A fatal `access_denied` alert.
const ALERT: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

/// A connection to the server that was made before the client spoke.
pub type Early = (Permit, TcpStream);

pub async fn serve_captured(client: Wire, address: SocketAddr) -> io::Result<()> {
    let destination = Destination::guess(&client.connection, address);
    carry(client, destination).await
}

pub async fn carry(mut client: Wire, destination: Destination) -> io::Result<()> {
    let connection = client.connection.clone();
    let policy = connection.session.policy();
    let passes = |protocol| connection.decide(&policy, &destination.intent(protocol)).outcome.passes();
    let patience = match destination.target.port {
        _ if passes(Protocol::Tcp) => None,
        _ if passes(Protocol::Connect) => Some(PATIENCE),
        80 | 443 => Some(MOMENT * 4),
        _ => Some(MOMENT),
    };
    drop(policy);
    let mut sniffer = Sniffer::within(connection.session.unfinished.clone());
    let mut opening = sniffer.feed(&std::mem::take(&mut client.unread));
    if let Some(patience) = patience.filter(|_| opening.is_none()) {
        let sniffed = sniff(&mut client.stream.split().0, &mut sniffer, patience).await;
        opening = sniffed.inspect_err(|_| destination.abandoned(&connection))?;
        // A browser opens connections ahead of need, and may close them unused.
        if opening.is_none() && patience == PATIENCE && sniffer.bytes.is_empty() {
            return Ok(());
        }
    }
    let (opening, early) = match opening {
        Some(opening) => (opening, None),
        None => match Box::pin(server_first(&mut client, &destination, &mut sniffer)).await? {
            Some(rerouted) => rerouted,
            None => return Ok(()),
        },
    };
    client.unread = std::mem::take(&mut sniffer.bytes).into();
    drop(sniffer);
    if let Opening::Http1 | Opening::Http2 = opening {
        return Box::pin(http::serve_plain(client, opening == Opening::Http2, destination, early)).await;
    }
    drop(early);
    let permit = match destination.on_the_wire(&connection, &opening) {
        Ok(intent) => Box::pin(connection.admit(intent)).await,
        Err(refusal) => Err(refusal),
    };
    match permit {
        Ok(permit) if permit.decision.inspect => {
            let destination = Destination { target: permit.grant.intent.target.clone(), dialled: None };
            drop(permit);
            Box::pin(http::serve_inspected(client, destination)).await
        }
        Ok(permit) => pass_through(client, permit).await,
        Err(refusal) => Box::pin(explain(&mut client, Some(opening), &refusal)).await,
    }
}

async fn pass_through(mut client: Wire, mut permit: Permit) -> io::Result<()> {
    let mut server = Box::pin(permit.dial()).await.inspect_err(|_| client.connection.close())?;
    // A new socket has room, though the runtime may not have heard so yet.
    let sent = rustix::net::send(&server, &client.unread, rustix::net::SendFlags::NOSIGNAL).unwrap_or(0);
    let first = server.write_all(&client.unread[sent..]).await;
    permit.log();
    let traffic = &client.connection.traffic;
    traffic.sent.fetch_add(std::mem::take(&mut client.unread).len() as u64, Relaxed);
    let ((from_client, mut to_client), (from_server, to_server)) = (client.stream.split(), server.split());
    let ends = Ends::default();
    let up = relay::upward(&client.connection, from_client, to_server, &ends);
    let down = relay::one_way(from_server, &mut to_client, &traffic.received, &ends);
    let result = tokio::try_join!(up, down).and_then(|_| ends.result());
    first.and(result).inspect_err(|_| reset(&client.connection, &server))
}

/// Dials at once and relays what the server says, while the client's first bytes wait to be judged.
/// Returns if those bytes call for another route; `None` once the connection has been carried or refused.
async fn server_first(
    client: &mut Wire,
    destination: &Destination,
    sniffer: &mut Sniffer,
) -> io::Result<Option<(Opening, Option<Early>)>> {
    let connection = client.connection.clone();
    let mut permit = match connection.admit(destination.intent(Protocol::Tcp)).await {
        Ok(permit) => permit,
        Err(refusal) => {
            let opening = sniff(&mut client.stream.split().0, sniffer, MOMENT / 5).await?;
            return explain(client, opening, &refusal).await.map(|()| None);
        }
    };
    let mut server = permit.dial().await.inspect_err(|_| connection.close())?;
    let ((mut from_client, mut to_client), (from_server, mut to_server)) =
        (client.stream.split(), server.split());
    let (traffic, ends) = (&connection.traffic, Ends::default());
    let down =
        async { relay::one_way(from_server, &mut to_client, &traffic.received, &ends).await.map_err(Err) };
    let up = async {
        let (mut passed, mut patience) = (0, MOMENT / 5);
        let opening = loop {
            match sniff(&mut from_client, sniffer, patience).await.map_err(Err)? {
                Some(opening) => break opening,
                // An unfinished line holds no name yet, and the server may be waiting for it.
                None => to_server
                    .write_all(&sniffer.bytes[std::mem::replace(&mut passed, sniffer.bytes.len())..])
                    .await
                    .map_err(Err)?,
            }
            permit.log();
            patience = if passed == 0 { Duration::MAX } else { MOMENT / 5 };
        };
        match &opening {
            Opening::Other | Opening::Tls(None) => {}
            Opening::Tls(Some(name))
                if destination.named(name, Protocol::Tls).target == destination.target =>
            {
                permit.protocol = Protocol::Tls
            }
            _ if traffic.received.load(Relaxed) == 0 => return Err(Ok((opening, passed == 0))),
            _ => {
                let (intent, why) = match &opening {
                    Opening::Tls(Some(name)) => (destination.named(name, Protocol::Tls), Builtin::MISMATCH),
                    _ => (destination.intent(opening.protocol()), Builtin::MALFORMED),
                };
                connection.refuse(&intent, Reason::Builtin(why));
                return Err(Err(io::ErrorKind::PermissionDenied.into()));
            }
        }
        let first = std::mem::take(sniffer).bytes;
        to_server.write_all(&first[passed..]).await.map_err(Err)?;
        traffic.sent.fetch_add(first.len() as u64, Relaxed);
        drop(first);
        permit.log();
        relay::upward(&connection, from_client, to_server, &ends).await.map_err(Err)
    };
    match tokio::try_join!(down, up) {
        Ok(_) => ends.result().map(|()| None).inspect_err(|_| reset(&connection, &server)),
        Err(Ok((opening, untouched))) => Ok(Some((opening, untouched.then_some((permit, server))))),
        Err(Err(error)) => Err(error).inspect_err(|_| reset(&connection, &server)),
    }
}

/// `None` if the client is silent, or has paused in a line, for `patience`.
async fn sniff(
    from: &mut ReadHalf<'_>,
    sniffer: &mut Sniffer,
    patience: Duration,
) -> io::Result<Option<Opening>> {
    let mut deadline = None;
    loop {
        let wait = deadline
            .map_or(patience, |deadline: tokio::time::Instant| deadline - tokio::time::Instant::now());
        let read =
            relay::read_with(from, |bytes| if bytes.is_empty() { Err(()) } else { Ok(sniffer.feed(bytes)) });
        match timeout(wait, read).await.ok().transpose()? {
            Some(Ok(Some(opening))) => return Ok(Some(opening)),
            Some(Ok(None)) if sniffer.in_hello() => {
                deadline = deadline.or(Some(tokio::time::Instant::now() + PATIENCE))
            }
            Some(Ok(None)) if patience == Duration::MAX => return Ok(None),
            Some(Ok(None)) => {}
            _ if sniffer.in_hello() => return Ok(Some(Opening::Malformed)),
            Some(Err(())) if patience != PATIENCE => return Ok(Some(Opening::Other)),
            _ => return Ok(None),
        }
    }
}

/// Answers a refused client in its own protocol.
async fn explain(client: &mut Wire, opening: Option<Opening>, refusal: &Refusal) -> io::Result<()> {
    match opening {
        Some(Opening::Tls(_) | Opening::Malformed) => client.write_all(&ALERT).await?,
        Some(Opening::Http1) => client.write_all(&http::forbidden_bytes(refusal)).await?,
        _ => {
            client.connection.close();
            return Ok(());
        }
    }
    // Closing with input unread would send a reset, which can overtake the answer.
    client.shutdown().await?;
    timeout(MOMENT * 4, tokio::io::copy(client, &mut tokio::io::sink())).await?.map(drop)
}

fn reset(connection: &Connection, server: &TcpStream) {
    connection.close();
    let _ = server.set_zero_linger();
}
