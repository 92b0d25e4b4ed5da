//! A request that has been authorized, and how it is written for its server.

use super::{http1, message::Framing};
use crate::{
    net::{
        Target,
        http::{Headers, RequestHead, Version},
    },
    proxy::upstream::ParentProxy,
};

pub struct Outgoing<'a> {
    pub head: &'a RequestHead,
    pub framing: Framing,
    /// A real key has been put in it.
    pub has_secrets: bool,
    /// A parent proxy must carry it without reading it.
    pub needs_tunnel: bool,
}

impl Outgoing<'_> {
    /// Its head as an HTTP/1 server, or a `parent` proxy, expects it.
    pub fn http1_bytes(&self, target: &Target, parent: Option<&ParentProxy>) -> Vec<u8> {
        let (head, mut extra) = (self.head, Headers::default());
        if let Some(authority) = head.authority.as_ref().filter(|_| head.headers.get("host").is_none()) {
            extra.append("host", authority.clone());
        }
        if head.version == Version::Http2 {
            return downgraded_head_bytes(head, self.framing, extra);
        }
        let Some(parent) = parent else { return http1::request_bytes(head, &head.path, &extra) };
        if let Some(credentials) = &parent.credentials {
            extra.append("proxy-authorization", credentials.as_bytes().to_vec());
        }
        let authority = target.to_string();
        http1::request_bytes(
            head,
            &format!("http://{}{}", authority.strip_suffix(":80").unwrap_or(&authority), head.path),
            &extra,
        )
    }
}

/// HTTP/2 has no header for a body's framing, and may split `Cookie` (RFC 9113, 8.2.3).
fn downgraded_head_bytes(head: &RequestHead, framing: Framing, mut headers: Headers) -> Vec<u8> {
    headers.0.extend(head.headers.0.iter().filter(|(name, _)| name != "cookie").cloned());
    let cookies: Vec<_> = head.headers.get_all("cookie").collect();
    if !cookies.is_empty() {
        headers.append("cookie", cookies.join(&b"; "[..]));
    }
    match framing {
        Framing::Streamed => headers.append("transfer-encoding", "chunked"),
        Framing::Empty
            if matches!(&*head.method, "POST" | "PUT" | "PATCH")
                && headers.get("content-length").is_none() =>
        {
            headers.append("content-length", "0");
        }
        _ => {}
    }
    let line = RequestHead { method: head.method.clone(), ..RequestHead::default() };
    http1::request_bytes(&line, &head.path, &headers)
}
