//! Asks the host's name servers, one after the other. A later server hears of a name only if the earlier ones fail.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use hickory_proto::{
    op::{Edns, Message, MessageType, Query, ResponseCode},
    rr::{self, RecordType},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UdpSocket},
    time::timeout,
};

use super::ResolvConf;
use crate::net::Name;

const MAX_DATAGRAM: u16 = 1232;

/// Returns a response whose code is NOERROR or NXDOMAIN, or else the last server's failure.
///
/// The query is built here from the name and the type, so nothing else of a client's query leaves the machine.
pub async fn query(conf: &ResolvConf, name: &Name, kind: RecordType) -> io::Result<Message> {
    static QUERIES: AtomicUsize = AtomicUsize::new(0);
    let labels = name.as_str().split('.').map(str::as_bytes);
    let mut request = Message::query();
    request.metadata.recursion_desired = true;
    request.queries.push(Query::query(rr::Name::from_labels(labels).map_err(io::Error::other)?, kind));
    if conf.edns0 {
        request.edns.insert(Edns::new()).set_max_payload(MAX_DATAGRAM);
    }
    let first = if conf.rotate { QUERIES.fetch_add(1, Relaxed) % conf.servers.len() } else { 0 };
    let mut failure = io::ErrorKind::NotFound.into();
    for server in conf.servers.iter().cycle().skip(first).take(conf.servers.len() * conf.attempts) {
        let response = timeout(conf.timeout, exchange(conf, *server, &request)).await;
        let error = match response.unwrap_or(Err(io::ErrorKind::TimedOut.into())) {
            Ok(response) => match response.metadata.response_code {
                ResponseCode::NoError | ResponseCode::NXDomain => return Ok(response),
                code => io::Error::other(code.to_str()),
            },
            Err(error) => error,
        };
        failure = io::Error::new(error.kind(), format!("{}: {error}", server.ip()));
    }
    Err(failure)
}

async fn exchange(conf: &ResolvConf, server: SocketAddr, request: &Message) -> io::Result<Message> {
    let bytes = request.to_vec().map_err(io::Error::other)?;
    if !conf.use_tcp {
        let any: IpAddr =
            if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).await?;
        socket.connect(server).await?;
        socket.send(&bytes).await?;
        let mut datagram = vec![0; 4096];
        let response = loop {
            let length = receive(&socket, &mut datagram).await?;
            if let Some(response) = response_to(request, &datagram[..length]) {
                break response;
            }
        };
        if !response.metadata.truncation {
            return Ok(response);
        }
    }
    let mut stream = TcpStream::connect(server).await?;
    stream.write_all(&[&(bytes.len() as u16).to_be_bytes(), &bytes[..]].concat()).await?;
    let mut bytes = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut bytes).await?;
    response_to(request, &bytes).ok_or(io::ErrorKind::InvalidData.into())
}

/// An ICMP "port unreachable" marks the socket with an error, and does not make it readable.
async fn receive(socket: &UdpSocket, datagram: &mut [u8]) -> io::Result<usize> {
    tokio::select! {
        received = socket.recv(datagram) => received,
        _ = socket.ready(tokio::io::Interest::ERROR) => {
            Err(socket.take_error()?.unwrap_or(io::ErrorKind::ConnectionRefused.into()))
        }
    }
}

/// `None` for bytes that are no response to this very query, such as a forgery.
fn response_to(request: &Message, bytes: &[u8]) -> Option<Message> {
    Message::from_vec(bytes).ok().filter(|response| {
        response.metadata.message_type == MessageType::Response
            && response.metadata.id == request.metadata.id
            && response.queries == request.queries
    })
}
