//! Heads, from bytes and to bytes.

use bytes::Bytes;
use httparse::{EMPTY_HEADER, Header, ParserConfig, Status};

use crate::{
    net::http::{Headers, RequestHead, ResponseHead, Version, one_length},
    proxy::http::message::{Broken, Framing},
};

const MAX_HEADERS: usize = 1000;
const UNFINISHED: Broken = Broken::Invalid("a head is unfinished");

/// From a whole head. It is strict, since a server must not find more in a request than we did.
pub fn parse_request(bytes: Bytes) -> Result<RequestHead, Broken> {
    let mut headers = room_for_headers(&bytes);
    let mut request = httparse::Request::new(&mut headers);
    let (Status::Complete(_), Some(method), Some(target)) =
        (request.parse(&bytes).map_err(invalid)?, request.method, request.path)
    else {
        return Err(UNFINISHED);
    };
    let (scheme, authority, path) = match target.split_once("://") {
        _ if method == "CONNECT" => (None, Some(target), String::new()),
        Some((scheme, rest)) if !target.starts_with('/') => {
            let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
            (
                Some(scheme),
                Some(authority),
                if path.starts_with('/') { path.into() } else { format!("/{path}") },
            )
        }
        _ => (None, None, target.into()),
    };
    Ok(RequestHead {
        method: method.into(),
        scheme: scheme.map(String::from),
        authority: authority.map(String::from),
        path,
        version: version(request.version),
        headers: share(&bytes, request.headers),
    })
}

/// From a whole head. It is as lax as browsers are.
pub fn parse_response(bytes: Bytes) -> Result<ResponseHead, Broken> {
    let mut headers = room_for_headers(&bytes);
    let mut response = httparse::Response::new(&mut headers);
    let parsed = ParserConfig::default()
        .allow_multiple_spaces_in_response_status_delimiters(true)
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .ignore_invalid_headers_in_responses(true)
        .parse_response(&mut response, &bytes);
    let (Status::Complete(_), Some(status @ 100..)) = (parsed.map_err(invalid)?, response.code) else {
        return Err(UNFINISHED);
    };
    let mut headers = share(&bytes, response.headers);
    for (_, folded) in headers.0.iter_mut().filter(|(_, value)| value.contains(&b'\n')) {
        *folded = folded
            .split(|byte| *byte == b'\n')
            .map(<[u8]>::trim_ascii)
            .collect::<Vec<_>>()
            .join(&b' ')
            .into();
    }
    let reason = Bytes::copy_from_slice(response.reason.unwrap_or_default().as_bytes());
    Ok(ResponseHead { status, reason, version: version(response.version), headers })
}

pub fn parse_trailers(bytes: Bytes) -> Result<Headers, Broken> {
    match httparse::parse_headers(&bytes, &mut room_for_headers(&bytes)).map_err(invalid)? {
        Status::Complete((_, headers)) => Ok(share(&bytes, headers)),
        Status::Partial => Err(UNFINISHED),
    }
}

/// Whether more bytes could make these the head of a request, or else of a response.
pub fn may_start_head(bytes: &[u8], is_request: bool) -> bool {
    let start = bytes.trim_ascii_start();
    match is_request {
        true => httparse::Request::new(&mut room_for_headers(bytes)).parse(bytes).is_ok(),
        false => b"HTTP/".starts_with(&start[..start.len().min(5)]),
    }
}

/// An ambiguous framing is refused by `classify`, before any of the body is read.
pub fn request_framing(head: &RequestHead) -> Framing {
    match head.headers.content_length() {
        _ if head.headers.get("transfer-encoding").is_some() => Framing::Streamed,
        Ok(None | Some(0)) => Framing::Empty,
        Ok(Some(length)) => Framing::Length(length),
        Err(_) => Framing::UntilClose,
    }
}

/// RFC 9112, 6.3.
pub fn response_framing(head: &ResponseHead, method: &str) -> Framing {
    // `Content-Length: 2, 2` is two headers that something has joined.
    let length = one_length(head.headers.list("content-length"));
    match (head.headers.list("transfer-encoding").last(), length) {
        _ if method == "HEAD" || matches!(head.status, 100..200 | 204 | 304) => Framing::Empty,
        (Some(last), _) if last.eq_ignore_ascii_case(b"chunked") => Framing::Streamed,
        (None, Ok(Some(0))) => Framing::Empty,
        (None, Ok(Some(length))) => Framing::Length(length),
        _ => Framing::UntilClose,
    }
}

/// Whether the sender of a message keeps the connection open after it.
pub fn is_persistent(version: Version, headers: &Headers) -> bool {
    !headers.has_item("connection", "close")
        && (version != Version::Http10 || headers.has_item("connection", "keep-alive"))
}

/// `target` stands in the request line, and `extra` after the request's own headers.
pub fn request_bytes(head: &RequestHead, target: &str, extra: &Headers) -> Vec<u8> {
    let line = [&head.method, " ", target, " ", version_name(head.version), "\r\n"];
    let mut bytes = Vec::with_capacity(target.len() + head.headers.size() + 32);
    line.iter().for_each(|part| bytes.extend_from_slice(part.as_bytes()));
    write_headers(&mut bytes, &head.headers);
    write_headers(&mut bytes, extra);
    bytes.extend_from_slice(b"\r\n");
    bytes
}

pub fn write_response(bytes: &mut Vec<u8>, head: &ResponseHead) {
    let status = [head.status / 100, head.status / 10 % 10, head.status % 10].map(|digit| b'0' + digit as u8);
    let line: [&[u8]; 6] =
        [version_name(head.version).as_bytes(), b" ", &status, b" ", &head.reason, b"\r\n"];
    bytes.reserve(head.headers.size() + 64);
    line.iter().for_each(|part| bytes.extend_from_slice(part));
    write_headers(bytes, &head.headers);
    bytes.extend_from_slice(b"\r\n");
}

pub fn write_headers(bytes: &mut Vec<u8>, headers: &Headers) {
    for (name, value) in &headers.0 {
        [name, &b": "[..], value, b"\r\n"].iter().for_each(|part| bytes.extend_from_slice(part));
    }
}

fn room_for_headers<'a>(bytes: &[u8]) -> Vec<Header<'a>> {
    vec![EMPTY_HEADER; memchr::memchr_iter(b'\n', bytes).count().min(MAX_HEADERS)]
}

/// Headers that refer to `bytes`, with no copy.
fn share(bytes: &Bytes, headers: &[Header]) -> Headers {
    headers
        .iter()
        .map(|header| (bytes.slice_ref(header.name.as_bytes()), bytes.slice_ref(header.value)))
        .collect()
}

fn version(minor: Option<u8>) -> Version {
    if minor == Some(0) { Version::Http10 } else { Version::Http11 }
}

fn version_name(version: Version) -> &'static str {
    if version == Version::Http10 { "HTTP/1.0" } else { "HTTP/1.1" }
}

fn invalid(error: httparse::Error) -> Broken {
    Broken::Invalid(match error {
        httparse::Error::TooManyHeaders => "it has more than 1,000 headers",
        httparse::Error::HeaderName | httparse::Error::HeaderValue => "a header is malformed",
        _ => "its first line is malformed",
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_written_as_it_was_read() {
        let text = "GET /a?q={\"é\":[1]}|^ HTTP/1.1\r\nhOsT: a\r\nX-B: 1\r\nAccept: */*\r\nx-b: 2\r\n\r\n";
        let head = parse_request(text.into()).unwrap();
        assert_eq!(request_bytes(&head, &head.path, &Headers::default()), text.as_bytes());
    }

    #[test]
    fn a_folded_response_header_becomes_one_line() {
        let head = parse_response("HTTP/1.1 200\r\nA : 1\r\n\t2\r\nno header\r\n\r\n".into()).unwrap();
        assert_eq!(head.headers, Headers::from_iter([("A", "1 2")]));
    }

    #[test]
    fn a_responses_framing_follows_the_rfc() {
        for (method, head, expected) in [
            ("HEAD", "200 OK\r\nContent-Length: 5", Framing::Empty),
            ("GET", "304 OK\r\nContent-Length: 5", Framing::Empty),
            ("GET", "200 OK\r\nContent-Length: 5", Framing::Length(5)),
            ("GET", "200 OK\r\nContent-Length: 5\r\nTransfer-Encoding: gzip, Chunked", Framing::Streamed),
            ("GET", "200 OK\r\nContent-Length: 5\r\nTransfer-Encoding: gzip", Framing::UntilClose),
            ("GET", "200 OK\r\nContent-Length: 2, 2", Framing::Length(2)),
            ("GET", "200 OK", Framing::UntilClose),
        ] {
            let parsed = parse_response(format!("HTTP/1.1 {head}\r\n\r\n").into()).unwrap();
            assert_eq!(response_framing(&parsed, method), expected, "{head}");
        }
    }
}
