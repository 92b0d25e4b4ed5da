//! How a client reaches the server.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use crate::Result;
use crate::wire::{MESSAGE, PORT};

/// The bound on each read and write.
pub const PATIENCE: Duration = Duration::from_secs(5);

pub struct Route {
    first_hop: SocketAddr,
    /// The CONNECT request, if the first hop needs one.
    request: Option<String>,
}

impl Route {
    pub fn new(name: &str, route: &str) -> Result<Self> {
        let connect =
            |headers| format!("CONNECT {name}:{PORT} HTTP/1.1\r\nHost: {name}:{PORT}\r\n{headers}\r\n");
        let (first_hop, request) = match route.split_once('=').unwrap_or((route, "")) {
            ("direct", _) => (format!("{name}:{PORT}"), None),
            ("via", relay) => (relay.into(), None),
            ("proxy", proxy) => (proxy.into(), Some(connect(String::new()))),
            ("env", _) => {
                let url = std::env::var("HTTPS_PROXY")?;
                let place = url.trim_start_matches("http://").trim_end_matches('/');
                let (headers, proxy) =
                    place.rsplit_once('@').map_or((String::new(), place), |(user, proxy)| {
                        (format!("Proxy-Authorization: Basic {}\r\n", base64(user.as_bytes())), proxy)
                    });
                (proxy.into(), Some(connect(headers)))
            }
            _ => return Err(format!("{route} is no route").into()),
        };
        let first_hop = first_hop.to_socket_addrs()?.find(SocketAddr::is_ipv4).ok_or("no IPv4 address")?;
        Ok(Self { first_hop, request })
    }

    /// Connects, sends the hello and reads the server's reply.
    pub fn open(&self, hello: &[u8]) -> Result<TcpStream> {
        let mut stream = TcpStream::connect(self.first_hop)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        if let Some(request) = &self.request {
            stream.write_all(request.as_bytes())?;
            read_consent(&mut stream)?;
        }
        stream.write_all(hello)?;
        let mut reply = [0; MESSAGE];
        stream.read_exact(&mut reply)?;
        if reply != [0x17; MESSAGE] {
            return Err("the reply is not the server's".into());
        }
        Ok(stream)
    }
}

fn read_consent(stream: &mut TcpStream) -> Result<()> {
    let (mut buffer, mut filled) = ([0; 1024], 0);
    while !buffer[..filled].ends_with(b"\r\n\r\n") {
        match stream.read(&mut buffer[filled..])? {
            0 => break,
            length => filled += length,
        }
    }
    let head = String::from_utf8_lossy(&buffer[..filled]);
    match head.split(' ').nth(1) {
        Some("200") => Ok(()),
        _ => Err(format!("the proxy answered {:?}", head.lines().next().unwrap_or_default()).into()),
    }
}

fn base64(bytes: &[u8]) -> String {
    const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let mut text = String::new();
    for chunk in bytes.chunks(3) {
        let bits = (0..3).fold(0_usize, |bits, at| bits << 8 | usize::from(*chunk.get(at).unwrap_or(&0)));
        let digit =
            |at: usize| if at <= chunk.len() { char::from(DIGITS[bits >> (18 - 6 * at) & 63]) } else { '=' };
        text.extend((0..4).map(digit));
    }
    text
}
