//! Tells TLS and HTTP from other bytes, as those bytes go by.
//!
//! Bytes are harmless until they start to name a host, in an SNI or a `Host` header. So a stream of another
//! protocol is never held up, even if it starts like TLS or HTTP, and no name gets out unchecked, however it is
//! split or paced.

mod http;
mod tls;

use crate::net::{Name, Protocol};

/// What a stream's first bytes turned out to be.
#[derive(Debug, Clone, PartialEq)]
pub enum Opening {
    /// A ClientHello, with its SNI.
    Tls(Option<Name>),
    Http1,
    Http2,
    Other,
    /// A ClientHello whose SNI is ambiguous, invalid or unfinished.
    Malformed,
}

/// What may be done with all the bytes seen so far.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Progress {
    /// They name no host, and may be passed on.
    #[default]
    Harmless,
    /// An SNI has begun. Nothing more may be passed on until the ClientHello is whole.
    Hold,
    Known(Opening),
}

/// It keeps none of the bytes, but for an SNI.
#[derive(Default)]
pub struct Detector {
    state: State,
    progress: Progress,
}

#[derive(Default)]
enum State {
    #[default]
    Silent,
    MaybeTls(tls::Scanner),
    MaybeHttp(http::Scanner),
}

impl Opening {
    pub fn protocol(&self) -> Protocol {
        match self {
            Self::Tls(_) | Self::Malformed => Protocol::Tls,
            Self::Http1 | Self::Http2 => Protocol::Http,
            Self::Other => Protocol::Tcp,
        }
    }
}

impl Detector {
    pub fn feed(&mut self, bytes: &[u8]) -> &Progress {
        if let (State::Silent, [first, ..]) = (&self.state, bytes) {
            self.state = match tls::may_start_with(*first) {
                true => State::MaybeTls(tls::Scanner::default()),
                false => State::MaybeHttp(http::Scanner::default()),
            };
        }
        match (&mut self.state, &self.progress) {
            (State::Silent, _) | (_, Progress::Known(_)) => {}
            (State::MaybeTls(scanner), _) => self.progress = scanner.feed(bytes),
            (State::MaybeHttp(scanner), _) => self.progress = scanner.feed(bytes),
        }
        &self.progress
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// The opening, for a port where only TLS or HTTP is expected. There, a request line is proof enough.
    pub fn expected_opening(&self) -> Option<Opening> {
        match (&self.progress, &self.state) {
            (Progress::Known(opening), _) => Some(opening.clone()),
            (_, State::MaybeHttp(scanner)) if scanner.has_request_line() => Some(Opening::Http1),
            _ => None,
        }
    }

    /// Whether the bytes so far are the start of a ClientHello.
    pub fn is_in_hello(&self) -> bool {
        matches!(&self.state, State::MaybeTls(scanner) if scanner.is_in_hello())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    fn hello(name: &str) -> Vec<u8> {
        let builder = rustls::ClientConfig::builder_with_provider(crate::net::tls::provider());
        let builder = builder.with_safe_default_protocol_versions().unwrap();
        let mut config = builder.with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth();
        config.alpn_protocols = vec![vec![b'x'; 200]; 5];
        let mut client =
            rustls::ClientConnection::new(Arc::new(config), name.to_owned().try_into().unwrap()).unwrap();
        let mut bytes = Vec::new();
        client.write_tls(&mut bytes).unwrap();
        bytes
    }

    /// A TLS 1.0 ClientHello with these extensions.
    fn old_hello(extensions: &[u8]) -> Vec<u8> {
        let sized = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes(), bytes].concat();
        let extensions = if extensions.is_empty() { Vec::new() } else { sized(extensions) };
        let body = [&[3, 1][..], &[7; 32], &[0], &sized(&[0, 0x2f]), &[1, 0], &extensions].concat();
        [&[22, 3, 1][..], &sized(&[&[1, 0][..], &sized(&body)].concat())].concat()
    }

    fn sni(name: &str) -> Vec<u8> {
        let length = name.len() as u8;
        [&[0, 0, 0, length + 5, 0, length + 3, 0, 0, length], name.as_bytes()].concat()
    }

    fn detect(bytes: &[u8]) -> Progress {
        Detector::default().feed(bytes).clone()
    }

    fn named(name: &str) -> Progress {
        Progress::Known(Opening::Tls(Some(name.parse().unwrap())))
    }

    #[test]
    fn no_split_of_a_hello_lets_a_byte_of_its_name_pass() {
        let whole = hello("Qq.example");
        let record = |part: &[u8]| [&[22, 3, 1, 0, part.len() as u8], part].concat();
        let in_records: Vec<u8> = whole[5..].chunks(97).flat_map(record).collect();
        let after_an_alert = [&[21, 3, 1, 0, 2, 1, 0, 22, 3, 1, 0, 0], &whole[..]].concat();
        for bytes in [whole, in_records, after_an_alert, old_hello(&sni("Qq.example"))] {
            let name_ends = memchr::memmem::find(&bytes, b"q.example").unwrap_or(bytes.len());
            for split in 0..bytes.len() {
                let mut detector = Detector::default();
                let first = detector.feed(&bytes[..split]).clone();
                assert!(
                    first == Progress::Hold || (first == Progress::Harmless && split < name_ends),
                    "{split}"
                );
                assert_eq!(*detector.feed(&bytes[split..]), named("qq.example"));
            }
        }
    }

    #[test]
    fn a_hello_has_one_name_or_none() {
        assert_eq!(detect(&old_hello(&[])), Progress::Known(Opening::Tls(None)));
        assert_eq!(detect(&old_hello(&sni("192.0.2.1"))), Progress::Known(Opening::Tls(None)));
        let overrun = [&sni("a.example")[..], &[0, 9, 0, 9]].concat();
        for extensions in
            [[sni("a.example"), sni("b.example")].concat(), sni("a.example\0b.example"), overrun]
        {
            assert_eq!(detect(&old_hello(&extensions)), Progress::Known(Opening::Malformed));
        }
    }

    #[test]
    fn a_host_header_is_found_however_the_request_is_written() {
        for request in [
            "GET / HTTP/1.1\r\nHost:",
            "\r\n get\t/  http/1.0\nA: b\nnot a header\n hOST :",
            "GET /a b HTTP/1.1\r\nHost:",
            "1GET x HTTP/1.1 more\r\nHost:",
            "POST x HTTP/1.1\r\nContent-Length: 1\r\n\r\n",
            "GET /a\r\nConnection: keep-alive\r\n\r\n",
            "GET / HTTP/1.0\r\n\r\n",
            "GET http://a.example/ HTTP/1.1\r\n",
            "CONNECT a.example:443 HTTP/1.1\r\n",
        ] {
            let (last, start) = request.as_bytes().split_last().unwrap();
            let mut detector = Detector::default();
            assert!(start.iter().all(|byte| *detector.feed(&[*byte]) == Progress::Harmless), "{request:?}");
            assert_eq!(*detector.feed(&[*last]), Progress::Known(Opening::Http1), "{request:?}");
        }
        assert_eq!(detect(b"PRI * HTTP/2.0\r\n"), Progress::Known(Opening::Http2));
    }

    #[test]
    fn other_protocols_are_never_held() {
        for bytes in [
            &b"get net/http/client\r\n"[..],
            b"get a HTTP/1.1\r\nget b\r\n",
            b"get /index\r\nset k 0 0 7\r\nhost: a\r\n",
            b"ping",
            b"61 <13>1 - host app - - - GET / HTTP/1.1\nHost: a.example\n",
            b"OPTIONS rtsp://a.example/ RTSP/1.0\r\n",
            b"EHLO a.example\r\n",
            b"\0\0\0\x08\x04\xd2\x16\x2f",
            b"\x16\x03\0\0a message of 790 bytes",
            &[&[22, 3, 1, 2, 0, 1][..], &[0; 600]].concat(),
        ] {
            let progress = detect(bytes);
            let passes =
                matches!(progress, Progress::Harmless | Progress::Known(Opening::Other | Opening::Tls(None)));
            assert!(passes, "{progress:?} for {}", bytes.escape_ascii());
        }
    }

    #[test]
    fn the_outcome_does_not_depend_on_the_pieces() {
        let mut rng = fastrand::Rng::with_seed(2);
        let samples =
            [hello("a.example"), b"GET /a HTTP/1.1\r\nAccept: */*\r\nHost: a.example\r\n\r\n".to_vec()];
        for round in 0..4000 {
            let mut bytes = samples[round % 2].clone();
            let position = rng.usize(..bytes.len());
            bytes[position] = rng.u8(..);
            let mut detector = Detector::default();
            bytes.chunks(rng.usize(1..40)).for_each(|piece| _ = detector.feed(piece));
            assert_eq!(*detector.progress(), detect(&bytes), "{}", bytes.escape_ascii());
        }
    }
}
