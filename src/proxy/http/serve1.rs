//! Serves a client that speaks HTTP/1, one request after the other.

use std::{future::poll_fn, time::Duration};

use bytes::Bytes;

use super::{
    answer::Answer,
    exchange::{Exchange, Outcome},
    http1::{self, Reader, Writer},
    message::{Broken, Framing, Sink, Transport},
    pool::Http1Upstream,
    transfer::{Failure, pump_until_close},
};
use crate::{
    net::Target,
    os::Traced,
    policy::Builtin,
    workload::{Connection, Latch},
};

/// For a connection with no server behind it. Where there is one, its timeout is the one that counts.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// What a connection becomes after CONNECT.
pub struct Tunnel {
    pub target: Target,
    /// What the client sent after its request.
    pub unread: Bytes,
}

/// What is left to do with the client's socket.
pub enum Ending {
    Closed,
    /// It has been sent a response and a FIN, and may still be sending.
    InputUnread,
    Reset,
    Tunnel(Tunnel),
}

pub async fn serve(exchange: &Exchange, transport: Transport) -> Ending {
    let connection = &exchange.admission.client.connection;
    let Ok((mut reader, mut writer)) = http1::open(transport, &connection.workload.memory) else {
        exchange.admission.refuse_over_budget();
        return Ending::Reset;
    };
    let failure = loop {
        // A client of the proxy port has no one server whose ending it should see.
        let follows_server = exchange.admission.entry.destination().is_some() && exchange.pool.has_idle();
        let request = tokio::select! {
            biased;
            request = poll_fn(|cx| reader.poll_request(cx)) => request,
            hangup = exchange.pool.latest_hangup(), if follows_server => break Failure::Server(hangup),
            () = tokio::time::sleep(IDLE_TIMEOUT), if !follows_server => break Failure::Server(Broken::Closed),
        };
        let (head, framing) = match request {
            Ok(request) => request,
            Err(broken) => break Failure::Client(broken),
        };
        match exchange.handle(head, framing, &mut reader, &mut writer).await {
            Outcome::Responded { is_persistent: true } => {}
            Outcome::Responded { is_persistent: false } => break Failure::Server(Broken::Closed),
            Outcome::Failed(failure) => break failure,
            Outcome::Revoked => return Ending::Reset,
            Outcome::Tunnel(target) => {
                writer.start(b"HTTP/1.1 200 OK\r\n\r\n".to_vec(), Framing::Empty);
                writer.flush().await.traced("accepting CONNECT");
                return Ending::Tunnel(Tunnel { target, unread: reader.take_unread() });
            }
            Outcome::Upgraded(server) => {
                return Box::pin(relay_upgraded(connection, &mut reader, &mut writer, server)).await;
            }
        }
    };
    Box::pin(end(exchange, &reader, &mut writer, failure)).await
}

/// Ends the connection as the side that `failure` names has ended its own.
async fn end(exchange: &Exchange, reader: &Reader, writer: &mut Writer, failure: Failure) -> Ending {
    let answer: Answer = match failure {
        // In a body, the response may have begun.
        Failure::Client(Broken::Invalid(_)) if !reader.is_between_messages() => {
            exchange.admission.refuse_unread(Builtin::MALFORMED);
            return Ending::Reset;
        }
        Failure::Client(Broken::Invalid(_)) => Answer::new(
            http::StatusCode::BAD_REQUEST,
            exchange.admission.refuse_unread(Builtin::MALFORMED).to_string(),
        ),
        Failure::Client(Broken::OverBudget) => {
            exchange.admission.refuse_over_budget();
            return Ending::Reset;
        }
        Failure::Client(how) => {
            exchange.pool.close(how).await;
            if how == Broken::Closed {
                writer.hang_up().await;
            }
            return Ending::Closed;
        }
        Failure::Server(Broken::Closed) => {
            writer.hang_up().await;
            return if reader.is_idle() { Ending::Closed } else { Ending::InputUnread };
        }
        Failure::Server(Broken::Truncated) => return Ending::Closed,
        Failure::Server(_) => return Ending::Reset,
    };
    answer.send(writer, true, true).await.traced("refusing a malformed request");
    writer.hang_up().await;
    Ending::InputUnread
}

/// Carries a WebSocket, or whatever else the two have switched to.
async fn relay_upgraded(
    connection: &Connection,
    reader: &mut Reader,
    writer: &mut Writer,
    mut server: Box<Http1Upstream>,
) -> Ending {
    let Http1Upstream { reader: from_server, writer: to_server, socket, .. } = &mut *server;
    reader.read_until_close();
    from_server.read_until_close();
    writer.write_until_close();
    to_server.write_until_close();
    let (uploaded, downloaded) = (Latch::default(), Latch::default());
    let upload = async {
        pump_until_close(reader, to_server).await?;
        uploaded.set();
        tokio::select! {
            () = connection.until_client_gone() => Ok(()),
            () = downloaded.wait() => Ok(()),
        }
    };
    let download = async {
        pump_until_close(from_server, writer).await?;
        downloaded.set();
        uploaded.wait().await;
        Ok(())
    };
    let ended: Result<(), Broken> = tokio::select! {
        ended = upload => ended,
        ended = download => ended,
    };
    if ended.is_ok() {
        return Ending::Closed;
    }
    socket.reset_on_close();
    Ending::Reset
}
