//! Tells from a client's first bytes what it speaks. rustls reads the hello, and hyper will read the request.

use std::sync::Arc;

use rustls::server::Acceptor;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{audit::Protocol, net::Name};

/// A hello or a request line that is longer than this is refused.
const MAX_OPENING: usize = 80 << 10;

/// How many unfinished openings longer than `SHORT` a run may have.
pub const MAX_UNFINISHED: usize = 256;
const SHORT: usize = 2048;

#[derive(Debug, Clone, PartialEq)]
pub enum Opening {
    Tls(Option<Name>),
    Http1,
    Http2,
    Other,
    /// It starts like TLS, and is no hello that we can read.
    Malformed,
    /// It is unfinished, and the run has no room to wait for another.
    Crowded,
}

/// Holds the bytes, which nobody has passed on yet.
#[derive(Default)]
pub struct Sniffer {
    pub bytes: Vec<u8>,
    acceptor: Option<Box<Acceptor>>,
    /// How many of the bytes have been looked at.
    seen: usize,
    room: Option<Arc<Semaphore>>,
    place: Option<OwnedSemaphorePermit>,
}

impl Opening {
    pub fn protocol(&self) -> Protocol {
        match self {
            Self::Tls(_) | Self::Malformed => Protocol::Tls,
            Self::Http1 | Self::Http2 => Protocol::Http,
            Self::Other | Self::Crowded => Protocol::Tcp,
        }
    }
}

impl Sniffer {
    /// Waiting on more than a few bytes takes a place in `room`.
    pub fn within(room: Arc<Semaphore>) -> Self {
        Self { room: Some(room), ..Self::default() }
    }

    /// `None` until there is enough to tell.
    pub fn feed(&mut self, more: &[u8]) -> Option<Opening> {
        self.bytes.extend_from_slice(more);
        let opening = match self.bytes.as_slice() {
            [] | [0x16] => None,
            [0x16, 0x03, ..] => self.hello(),
            _ => self.first_line(),
        };
        if let Some(room) = self.room.take_if(|_| opening.is_none() && self.bytes.len() > SHORT) {
            self.place = room.try_acquire_owned().ok();
            if self.place.is_none() {
                return Some(Opening::Crowded);
            }
        }
        opening.or((self.bytes.len() > MAX_OPENING).then_some(Opening::Malformed))
    }

    /// Whether a hello has begun. Until then the bytes hold no name, and another protocol may be waiting on them.
    pub fn in_hello(&self) -> bool {
        self.acceptor.is_some()
    }

    fn hello(&mut self) -> Option<Opening> {
        let acceptor = self.acceptor.get_or_insert_default();
        while self.seen < self.bytes.len() {
            let Ok(taken @ 1..) = acceptor.read_tls(&mut &self.bytes[self.seen..]) else {
                return Some(Opening::Malformed);
            };
            self.seen += taken;
            match acceptor.accept() {
                Ok(None) => {}
                Ok(Some(hello)) => {
                    return Some(
                        hello
                            .client_hello()
                            .server_name()
                            .map(str::parse)
                            .transpose()
                            .map_or(Opening::Malformed, Opening::Tls),
                    );
                }
                Err(_) => return Some(Opening::Malformed),
            }
        }
        None
    }

    /// Errs toward HTTP: whatever a lenient server might take for a request goes to hyper, which is strict.
    fn first_line(&mut self) -> Option<Opening> {
        let start = self.bytes.iter().position(|byte| !byte.is_ascii_whitespace())?;
        let text = &self.bytes[start..];
        let method = text
            .iter()
            .take_while(|byte| byte.is_ascii_alphanumeric() || b"-_!#$%&'*+.^`|~".contains(byte))
            .count();
        if method == 0 || text.get(method).is_some_and(|byte| !b" \t\x0b\x0c\r".contains(byte)) {
            return Some(Opening::Other);
        }
        let line = &text[..memchr::memchr(b'\n', text)?];
        Some(match line.windows(5).any(|word| word.eq_ignore_ascii_case(b"HTTP/")) {
            true if line.starts_with(b"PRI * HTTP/2.0") => Opening::Http2,
            true => Opening::Http1,
            false => Opening::Other,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hello(name: &str) -> Vec<u8> {
        let builder = rustls::ClientConfig::builder_with_provider(crate::net::tls::provider());
        let mut config = builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(rustls::RootCertStore::empty())
            .with_no_client_auth();
        config.alpn_protocols = vec![vec![b'x'; 200]; 5];
        let mut bytes = Vec::new();
        rustls::ClientConnection::new(Arc::new(config), name.to_owned().try_into().unwrap())
            .unwrap()
            .write_tls(&mut bytes)
            .unwrap();
        bytes
    }

    #[test]
    fn a_hello_is_read_wherever_it_is_split() {
        let whole = hello("A.Example");
        let records: Vec<u8> = whole[5..]
            .chunks(97)
            .flat_map(|part| [&[0x16, 3, 1, 0, part.len() as u8], part].concat())
            .collect();
        for bytes in [whole, records] {
            for split in 0..bytes.len() {
                let mut sniffer = Sniffer::default();
                assert_eq!(sniffer.feed(&bytes[..split]), None, "{split}");
                assert_eq!(
                    sniffer.feed(&bytes[split..]),
                    Some(Opening::Tls(Some("a.example".parse().unwrap())))
                );
            }
        }
    }

    #[test]
    fn a_damaged_hello_is_never_taken_for_another_protocol() {
        let (whole, mut rng) = (hello("a.example"), fastrand::Rng::with_seed(2));
        for _ in 0..2000 {
            let mut bytes = whole.clone();
            bytes[rng.usize(2..whole.len())] = rng.u8(..);
            assert!(matches!(
                Sniffer::default().feed(&bytes),
                None | Some(Opening::Tls(_) | Opening::Malformed)
            ));
        }
    }

    #[test]
    fn anything_like_a_request_is_http() {
        for (bytes, expected) in [
            (&b"GET / HTTP/1.1\r\n"[..], Some(Opening::Http1)),
            (b"\r\n get\t/  http/1.0\n", Some(Opening::Http1)),
            (b"PRI * HTTP/2.0\r\n", Some(Opening::Http2)),
            (b"GET /unfinished", None),
            (b"EHLO a.example\r\n", Some(Opening::Other)),
            (b"SSH-2.0-OpenSSH\r\n", Some(Opening::Other)),
            (b"\0\0\0\x08\x04\xd2\x16\x2f", Some(Opening::Other)),
        ] {
            assert_eq!(Sniffer::default().feed(bytes), expected, "{}", bytes.escape_ascii());
        }
    }
}
