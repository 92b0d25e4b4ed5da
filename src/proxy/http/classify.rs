//! Finds the one host that a request is for, or refuses it as ambiguous. It does no I/O.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use subtle::ConstantTimeEq;

use crate::{
    net::{
        Protocol, Target,
        http::{Headers, RequestHead, Version},
    },
    policy::{Builtin, Endpoint, Request, RequestLine, RequestPath},
    proxy::destination::Destination,
};

const MAX_OVERRIDES: usize = 8;

/// How a client came in.
#[derive(Clone)]
pub enum Entry {
    Plain(Destination),
    /// Inside TLS that we have ended.
    Inspected(Destination),
    /// The proxy port, with the token that it wants.
    Explicit(Option<Arc<str>>),
}

/// Why a request is refused before the policy sees it.
#[derive(Debug, PartialEq)]
pub enum Objection {
    /// It names no valid host. This is the text that it has instead.
    NoHost(String, Builtin),
    Ambiguous(Box<Request>, Builtin),
}

impl Entry {
    pub fn destination(&self) -> Option<&Destination> {
        match self {
            Self::Plain(destination) | Self::Inspected(destination) => Some(destination),
            Self::Explicit(_) => None,
        }
    }

    pub fn is_inspected(&self) -> bool {
        matches!(self, Self::Inspected(_))
    }

    pub(super) fn port(&self) -> u16 {
        self.destination().map_or(80, |destination| destination.target.port)
    }

    /// The proxy port's token must come as a Bearer token, or as the password of Basic authentication.
    pub(super) fn admits(&self, headers: &Headers) -> bool {
        let Self::Explicit(Some(token)) = self else { return true };
        let offered = || {
            let (scheme, value) =
                str::from_utf8(headers.get("proxy-authorization")?).ok()?.split_once(' ')?;
            if scheme.eq_ignore_ascii_case("bearer") {
                return Some(value.as_bytes().to_vec());
            }
            Some(BASE64_STANDARD.decode(value).ok()?.splitn(2, |byte| *byte == b':').nth(1)?.to_vec())
        };
        offered().is_some_and(|offered| offered.ct_eq(token.as_bytes()).into())
    }

    pub(super) fn classify(&self, head: &RequestHead) -> Result<Request, Objection> {
        let is_connect = head.method == "CONNECT";
        let (scheme, protocol) =
            if self.is_inspected() { ("https", Protocol::Https) } else { ("http", Protocol::Http) };
        // Only a request that is meant for a proxy chooses the port. Otherwise it is the connection's.
        let to_proxy = head.authority.is_some() && head.version != Version::Http2;
        let host = host_header(&head.headers, self.port())?;
        let usual_port = if is_connect || self.is_inspected() { 443 } else { 80 };
        let authority = head.authority.as_ref().map(|text| parse_target(text, usual_port)).transpose()?;
        let target = match (authority, &host, self.destination()) {
            (Some(target), ..) if to_proxy => target,
            (Some(target), ..) => Target { port: self.port(), ..target },
            (None, Some(host), Some(_)) => Target { port: self.port(), ..host.clone() },
            (None, None, Some(Destination { target, dialled })) => {
                Target { port: target.port, host: dialled.map_or(target.host.clone(), Into::into) }
            }
            (None, _, None) => return Err(Objection::NoHost(String::new(), Builtin::BAD_NAME)),
        };

        let tunnel = self.destination().filter(|destination| destination.is_tunnel());
        let is_mismatched = host.is_some_and(|host| host.host != target.host && !is_connect)
            || tunnel.is_some_and(|tunnel| tunnel.target != target || is_connect);
        let has_scheme =
            |wanted: &str| head.scheme.as_ref().is_some_and(|given| given.eq_ignore_ascii_case(wanted));
        let is_malformed = match head.version {
            _ if is_connect => !to_proxy,
            _ if !is_valid_path(&head.path) => true,
            // A server that joins the pseudo-headers into a URL would find another host in any other scheme.
            Version::Http2 => !has_scheme("http") && !has_scheme("https"),
            _ => to_proxy && !has_scheme(scheme),
        };
        let overrides = head.method_overrides().take(MAX_OVERRIDES + 1);
        let overrides: Vec<String> = overrides.map(|method| String::from_utf8_lossy(method).into()).collect();
        let is_malformed = is_malformed
            || overrides.len() > MAX_OVERRIDES
            || overrides.iter().any(|method| !method.bytes().all(|byte| byte.is_ascii_graphic()))
            || !has_one_framing(head);

        let dialled = self.destination().and_then(|destination| destination.dialled);
        let request = match is_connect {
            true => Request::Connect(Endpoint { target, protocol: Protocol::Connect, dialled }),
            false => Request::Http(
                Endpoint { target, protocol, dialled },
                RequestLine::new(head.method.clone(), overrides, RequestPath::new(&head.path)),
            ),
        };
        match (is_mismatched, is_malformed) {
            (true, _) => Err(Objection::Ambiguous(request.into(), Builtin::MISMATCH)),
            (_, true) => Err(Objection::Ambiguous(request.into(), Builtin::MALFORMED)),
            _ => Ok(request),
        }
    }
}

fn host_header(headers: &Headers, port: u16) -> Result<Option<Target>, Objection> {
    let mut hosts = headers.get_all("host").map(String::from_utf8_lossy);
    let first = hosts.next().map(|text| parse_target(&text, port)).transpose()?;
    hosts.next().map_or(Ok(first), |second| Err(no_host(&second, Builtin::MALFORMED)))
}

fn parse_target(text: &str, port: u16) -> Result<Target, Objection> {
    Target::parse(text, port).map_err(|_| no_host(text, Builtin::BAD_NAME))
}

/// Whatever stands before an `@` may be a password.
fn no_host(text: &str, why: Builtin) -> Objection {
    Objection::NoHost(text.rsplit_once('@').map_or(text, |(_, host)| host).into(), why)
}

/// Servers disagree on whether a `#` ends the path. White space could start another request in HTTP/1.
fn is_valid_path(path: &str) -> bool {
    let is_odd = |byte: u8| byte == b'#' || byte == b' ' || byte.is_ascii_control();
    path == "*" || (path.starts_with('/') && !path.bytes().any(is_odd))
}

/// Whether every server would agree with us on where the body ends.
fn has_one_framing(head: &RequestHead) -> bool {
    let mut encodings = head.headers.get_all("transfer-encoding");
    match (encodings.next(), head.headers.content_length()) {
        (None, length) => length.is_ok(),
        (Some(only), Ok(None)) => {
            only.eq_ignore_ascii_case(b"chunked")
                && encodings.next().is_none()
                && head.version == Version::Http11
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proxy::http::http1::parse_request;

    /// The target that is authorized, or else the rule that refuses.
    fn verdict(entry: &Entry, head: &str) -> String {
        let head = parse_request(format!("{head}\n\n").replace('\n', "\r\n").into()).unwrap();
        match entry.classify(&head) {
            Ok(request) => request.target().to_string(),
            Err(Objection::NoHost(_, why) | Objection::Ambiguous(_, why)) => why.label.into(),
        }
    }

    #[test]
    fn a_request_has_one_host_and_one_framing() {
        let target = "a.example:8080".parse().unwrap();
        let captured = Entry::Plain(Destination { target, dialled: Some([192, 0, 2, 1].into()) });
        for (head, expected) in [
            ("GET /?q={\"a\":1} HTTP/1.1\nHost: B.example:1", "b.example:8080"),
            ("GET / HTTP/1.0", "192.0.2.1:8080"),
            ("GET http://b.example/ HTTP/1.1\nHost: b.example", "b.example:80"),
            ("CONNECT b.example HTTP/1.1", "b.example:443"),
            ("GET http://b.example/ HTTP/1.1\nHost: c.example", "guard.name-mismatch"),
            ("GET http://me@b.example/ HTTP/1.1", "guard.bad-name"),
            ("GET https://b.example/ HTTP/1.1", "guard.malformed"),
            ("GET / HTTP/1.1\nHost: a.example\nHost: a.example", "guard.malformed"),
            ("GET /a#/../b HTTP/1.1\nHost: a.example", "guard.malformed"),
            ("PUT / HTTP/1.1\nContent-Length: 1\nTransfer-Encoding: chunked", "guard.malformed"),
            ("PUT / HTTP/1.1\nTransfer-Encoding: gzip, chunked", "guard.malformed"),
            ("PUT / HTTP/1.0\nTransfer-Encoding: chunked", "guard.malformed"),
            ("PUT / HTTP/1.1\nContent-Length: 1\nContent-Length: 2", "guard.malformed"),
        ] {
            assert_eq!(verdict(&captured, head), expected, "{head}");
        }
    }

    #[test]
    fn an_http2_request_names_no_host_in_its_scheme() {
        let inspected = Entry::Inspected(Destination::tunnel("a.example".parse().unwrap()));
        for (scheme, is_valid) in [("https", true), ("http://b.example/admin?", false)] {
            let (method, path, scheme) = ("GET".into(), "/".into(), Some(scheme.into()));
            let head =
                RequestHead { method, path, scheme, version: Version::Http2, ..RequestHead::default() };
            assert_eq!(inspected.classify(&head).is_ok(), is_valid);
        }
    }

    #[test]
    fn a_tunnel_holds_requests_for_its_own_target_only() {
        let inspected = Entry::Inspected(Destination::tunnel("a.example".parse().unwrap()));
        assert_eq!(verdict(&inspected, "GET / HTTP/1.1\nHost: a.example"), "a.example:443");
        for head in ["GET / HTTP/1.1\nHost: b.example", "CONNECT a.example:443 HTTP/1.1"] {
            assert_eq!(verdict(&inspected, head), "guard.name-mismatch");
        }
    }
}
