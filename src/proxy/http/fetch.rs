//! A small request that the gateway sends by itself, and whose answer it reads whole.

use std::{future::poll_fn, io, time::Duration};

use bytes::Bytes;

use super::{
    message::{Broken, Chunk, Framing, ResponseSource, Sink},
    outgoing::Outgoing,
    pool::{Pool, Upstream},
    read_ahead::{ReadAhead, Unread},
};
use crate::{
    authorize::Permit,
    net::http::{RequestHead, Version},
    proxy::client::Client,
};

const MAX_ANSWER: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(60);

/// Over verified TLS, on a connection of its own. Returns the status and the body.
pub async fn fetch(
    client: &Client,
    permit: &mut Permit,
    mut head: RequestHead,
    body: Vec<u8>,
) -> io::Result<(u16, Bytes)> {
    head.version = Version::Http11;
    for name in ["transfer-encoding", "expect", "upgrade", "te", "proxy-authorization", "proxy-connection"] {
        head.headers.remove(name);
    }
    head.headers.set("content-length", body.len().to_string());
    head.headers.set("accept-encoding", "identity");
    head.headers.set("connection", "close");
    let framing = Framing::Length(body.len() as u64);
    let request = Outgoing { head: &head, framing, has_secrets: true, needs_tunnel: true };
    let failed = |broken: Broken| io::Error::other(broken.to_string());
    let exchange = async {
        let (Upstream::Http1(mut server), _) = Pool::new(client, true, None).send(permit, &request).await?
        else {
            return Err(io::Error::other("the server chose a protocol that was not offered"));
        };
        permit.log();
        server.writer.send(Chunk::Last(body.into())).await.map_err(failed)?;
        server.writer.flush().await.map_err(failed)?;
        let (response, framing) = loop {
            let (response, framing) =
                poll_fn(|cx| server.reader.poll_response(cx, &head.method)).await.map_err(failed)?;
            if !response.is_interim() {
                break (response, framing);
            }
        };
        let mut answer = ReadAhead::new(&mut server.reader, client.connection.workload.memory.empty_lease());
        match answer.read(framing, MAX_ANSWER, |_| framing == Framing::Empty).await {
            Ok(()) => Ok((response.status, answer.bytes)),
            Err(Unread::TooLong) => Err(io::Error::other("its answer is longer than 1 MiB")),
            Err(Unread::Broken(broken)) => Err(failed(broken)),
        }
    };
    tokio::time::timeout(TIMEOUT, exchange).await?
}
