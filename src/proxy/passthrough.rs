//! Carries a stream whose bytes are not changed: TLS that is not inspected, and any protocol but HTTP.

use std::{io, pin::pin, sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    client::{Client, EarlyUpstream},
    destination::Destination,
    detect::{Opening, Progress},
    prefix::{OPENING_TIMEOUT, Prefix},
    relay,
    socket::Socket,
};
use crate::{
    authorize::{Permit, record},
    net::{Host, Protocol},
    os::Traced,
    policy::Builtin,
    workload::Latch,
};

/// How long the log line of a connection waits to learn its protocol.
const LOG_DELAY: Duration = Duration::from_millis(50);

/// A stream that was dialled as raw TCP, and has turned out to be HTTP, or TLS for another name.
pub struct Rerouted {
    pub opening: Opening,
    pub upstream: EarlyUpstream,
}

/// Why a screened stream is not relayed to its end.
enum Stop {
    Detected(Opening),
    Limit(Builtin),
}

/// Dials and relays, with no further look at the bytes.
pub async fn carry(client: &Client, socket: &Socket, mut permit: Permit, prefix: &mut Prefix) {
    let Some(server) = Box::pin(dial(client, socket, &mut permit, prefix)).await else { return };
    prefix.pass_on(&server).await.traced("sending the first bytes");
    prefix.clear();
    permit.log();
    relay::both_ways(socket, &server, client.connection.until_client_gone()).await;
}

/// Dials at once, since the server may be the one to speak first, and screens the client's bytes as they pass.
/// Returns `None` once the stream has been carried or refused.
pub async fn carry_screened(
    client: &Client,
    socket: &Socket,
    destination: &Destination,
    mut permit: Permit,
    prefix: &mut Prefix,
) -> Option<Box<Rerouted>> {
    let server = Box::pin(dial(client, socket, &mut permit, prefix)).await?;
    let (connection, screen_passed) = (&client.connection, Latch::default());
    let received_before = connection.traffic.received.load(Relaxed);
    let screened = async {
        let opening = Box::pin(screen(socket, &server, prefix, &mut permit)).await.map_err(Stop::Limit)?;
        match opening {
            Opening::Other | Opening::Tls(None) => {}
            Opening::Tls(Some(name)) if matches!(&destination.target.host, Host::Name(own) if *own == name) =>
            {
                permit.protocol = Protocol::Tls;
            }
            opening => return Err(Stop::Detected(opening)),
        }
        screen_passed.set();
        permit.log();
        prefix.pass_on(&server).await.traced("sending the first bytes");
        prefix.clear();
        Ok(())
    };
    let (greeted, gone) =
        (Box::pin(hold_back_settings(&server, &screen_passed)), connection.until_client_gone());
    let stop = relay::both_ways_after(socket, &server, screened, greeted, gone).await.err()?;
    // The client has heard from this server, so it can't be handed to another.
    let server_spoke = connection.traffic.received.load(Relaxed) != received_before;
    let (request, why) = match stop {
        Stop::Detected(opening) if !server_spoke => {
            return Some(Box::new(Rerouted {
                opening,
                upstream: EarlyUpstream { permit, socket: server, passed: Vec::new() },
            }));
        }
        Stop::Detected(Opening::Tls(Some(name))) => {
            (destination.request_for(Host::Name(name), Protocol::Tls), Builtin::MISMATCH)
        }
        Stop::Detected(opening) => (destination.request(opening.protocol()), Builtin::MALFORMED),
        Stop::Limit(limit) => (destination.request(Protocol::Tls), limit),
    };
    client.refuse(&request, why);
    connection.abort();
    None
}

/// A failure is logged, and the client gets an RST.
async fn dial(client: &Client, socket: &Socket, permit: &mut Permit, prefix: &Prefix) -> Option<Socket> {
    let error = match client.dial(permit).await {
        Ok(server) => {
            if permit.protocol == Protocol::Tcp {
                socket.expect_urgent_data();
                server.expect_urgent_data();
            }
            return Some(server);
        }
        Err(error) => error,
    };
    permit.fail(&error);
    // Its `connect` and its writes succeeded, and it is no longer there to get the RST.
    let wrote = !prefix.is_empty() || socket.stream().try_read(&mut [0]).is_ok_and(|length| length > 0);
    if permit.protocol == Protocol::Tcp && wrote && client.connection.check_client_gone() {
        record::undelivered(&client.connection, permit.target(), &error);
    }
    client.connection.abort();
    None
}

/// Passes harmless bytes on until the opening is known. An end of the stream is left for the relay to find again.
async fn screen(
    client: &Socket,
    server: &Socket,
    prefix: &mut Prefix,
    permit: &mut Permit,
) -> Result<Opening, Builtin> {
    let (mut log_delay, mut logged, mut deadline) = (pin!(sleep(LOG_DELAY)), false, None);
    loop {
        match prefix.progress().clone() {
            Progress::Known(opening) => return Ok(opening),
            Progress::Hold => {
                prefix.check_room()?;
                deadline.get_or_insert(Instant::now() + OPENING_TIMEOUT);
            }
            Progress::Harmless if prefix.pass_on(server).await.is_err() => return Ok(Opening::Other),
            Progress::Harmless => {}
        }
        let more: io::Result<bool> = tokio::select! {
            biased;
            () = &mut log_delay, if !logged => {
                logged = true;
                permit.log();
                continue;
            }
            more = prefix.read(client) => more,
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => Ok(false),
        };
        if !more.unwrap_or(false) {
            return Ok(if deadline.is_some() { Opening::Malformed } else { Opening::Other });
        }
    }
}

/// An HTTP/2 server, such as gRPC's, may send its SETTINGS without waiting for the client. They are for us, if the
/// client turns out to speak HTTP/2, since we then stand between the two.
async fn hold_back_settings(server: &Socket, screen_passed: &Latch) {
    let mut header = [0; 9];
    let peeked = tokio::select! {
        biased;
        () = screen_passed.wait() => return,
        peeked = server.stream().peek(&mut header) => peeked,
    };
    match (peeked, header) {
        (Ok(9), [0, 0, length, 4, 0, 0, 0, 0, 0]) if length % 6 == 0 => {
            timeout(OPENING_TIMEOUT, screen_passed.wait()).await.traced("waiting for an HTTP/2 preface");
        }
        (Err(error), _) => _ = server.note_read(Err(error)).traced("reading from the server"),
        _ => {}
    }
}
