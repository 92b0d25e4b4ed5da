//! Between our heads and `h2`'s HEADERS frames.

use bytes::{Bytes, BytesMut};
use h2::frame::{self, BytesStr, Pseudo};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use crate::{
    net::http::{Headers, RequestHead, ResponseHead, Version},
    proxy::http::message::{Broken, Framing},
};

/// They describe one HTTP/1 connection, and HTTP/2 forbids them (RFC 9113, 8.2.2).
const CONNECTION_HEADERS: [&str; 5] =
    ["connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade"];

pub fn request_from(frame: frame::Headers) -> Option<(RequestHead, Framing)> {
    let (is_last, (pseudo, fields)) = (frame.is_end_stream(), frame.into_parts());
    let text = |value: Option<BytesStr>| value.map(|value| String::from(&*value));
    let head = RequestHead {
        method: pseudo
            .method
            .filter(|_| pseudo.status.is_none() && pseudo.protocol.is_none())?
            .as_str()
            .into(),
        scheme: text(pseudo.scheme),
        authority: text(pseudo.authority),
        path: text(pseudo.path).unwrap_or_default(),
        version: Version::Http2,
        headers: headers_from(&fields),
    };
    let framing = match head.headers.content_length() {
        Ok(Some(1..)) if is_last => return None,
        _ if is_last => Framing::Empty,
        Ok(Some(length)) => Framing::Length(length),
        _ => Framing::Streamed,
    };
    Some((head, framing))
}

pub fn response_from(frame: frame::Headers) -> Option<(ResponseHead, Framing)> {
    let (is_last, (pseudo, fields)) = (frame.is_end_stream(), frame.into_parts());
    let status = pseudo.status.filter(|status| *status != StatusCode::SWITCHING_PROTOCOLS)?.as_u16();
    let head = ResponseHead {
        status,
        reason: Bytes::new(),
        version: Version::Http2,
        headers: headers_from(&fields),
    };
    match (head.is_interim(), is_last) {
        (true, true) => None,
        (false, false) => Some((head, Framing::Streamed)),
        _ => Some((head, Framing::Empty)),
    }
}

/// All in one allocation.
pub fn headers_from(fields: &HeaderMap) -> Headers {
    let size = fields.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    let mut arena = BytesMut::with_capacity(size);
    let mut copy = |bytes: &[u8]| {
        arena.extend_from_slice(bytes);
        arena.split().freeze()
    };
    fields.iter().map(|(name, value)| (copy(name.as_ref()), copy(value.as_bytes()))).collect()
}

/// With `has_secrets`, no header is put in HPACK's table, where its presence could be probed.
pub fn request_parts(head: &RequestHead, has_secrets: bool) -> Result<(Pseudo, HeaderMap), Broken> {
    let text = |text: &String| BytesStr::try_from(Bytes::copy_from_slice(text.as_bytes())).ok();
    let pseudo = Pseudo {
        method: head.method.parse().ok(),
        scheme: head.scheme.as_ref().and_then(text),
        authority: head.authority.as_ref().and_then(text),
        path: text(&head.path),
        ..Pseudo::default()
    };
    let mut fields = fields(&head.headers)?;
    fields.values_mut().for_each(|value| value.set_sensitive(has_secrets));
    Ok((pseudo, fields))
}

pub fn response_parts(mut head: ResponseHead) -> Result<(Pseudo, HeaderMap), Broken> {
    if head.headers.get("transfer-encoding").is_some() {
        head.headers.remove("content-length");
    }
    let status =
        StatusCode::from_u16(head.status).map_err(|_| Broken::Invalid("its status is out of range"))?;
    Ok((Pseudo::response(status), fields(&head.headers)?))
}

pub fn fields(headers: &Headers) -> Result<HeaderMap, Broken> {
    let mut fields = HeaderMap::with_capacity(headers.0.len());
    for (name, value) in &headers.0 {
        let field = HeaderName::from_bytes(name).ok().zip(HeaderValue::from_maybe_shared(value.clone()).ok());
        let (name, value) = field.ok_or(Broken::Invalid("a header is malformed"))?;
        if !CONNECTION_HEADERS.contains(&name.as_str()) {
            fields.append(name, value);
        }
    }
    Ok(fields)
}
