//! The few changes that are made to the heads of allowed requests and of their responses.

use super::{
    http1,
    message::{Broken, Framing, head_cost},
};
use crate::{
    credentials::Swap,
    net::http::{Headers, ResponseHead},
    workload::Lease,
};

/// What is done to a response, and learnt from it.
pub struct Inspector<'a> {
    swaps: &'a [Swap],
    may_upgrade: bool,
    from_parent: bool,
    lease: &'a mut Lease,
    /// Of the final response.
    pub status: u16,
    pub framing: Framing,
    pub is_persistent: bool,
    /// The parent proxy has answered for itself.
    pub is_parents_own: bool,
}

impl<'a> Inspector<'a> {
    pub fn new(swaps: &'a [Swap], may_upgrade: bool, from_parent: bool, lease: &'a mut Lease) -> Self {
        Self {
            swaps,
            may_upgrade,
            from_parent,
            lease,
            status: 0,
            framing: Framing::Empty,
            is_persistent: false,
            is_parents_own: false,
        }
    }

    pub fn head(&mut self, head: &mut ResponseHead, framing: Framing) -> Result<(), Broken> {
        (self.status, self.framing) = (head.status, framing);
        self.is_persistent = framing != Framing::UntilClose
            && head.status != 101
            && http1::is_persistent(head.version, &head.headers);
        // Squid's error pages quote the request, and with it our password.
        self.is_parents_own =
            self.from_parent && (head.status == 407 || head.headers.get("x-squid-error").is_some());
        if self.is_parents_own || (head.status == 101 && !self.may_upgrade) {
            return Err(Broken::Invalid("it switches to a protocol that was not offered"));
        }
        if !self.swaps.is_empty() {
            self.trailers(&mut head.headers);
            let standard =
                http::StatusCode::from_u16(head.status).ok().and_then(|status| status.canonical_reason());
            head.reason = standard.unwrap_or_default().into();
        }
        Ok(self.lease.grow_to(head_cost(head.headers.size()))?)
    }

    /// Takes real keys out, where the server has repeated them.
    pub fn trailers(&self, trailers: &mut Headers) {
        self.swaps.iter().for_each(|swap| swap.undo(trailers));
    }
}

/// Takes out what was meant for a proxy. Returns whether the request still offers an upgrade.
pub fn strip_proxy_headers(headers: &mut Headers, inspected: bool) -> bool {
    headers.remove("proxy-authorization");
    headers.remove("proxy-connection");
    // After an upgrade to HTTP/2 or TLS, requests would pass unread. Without the header the server stays as it is.
    let is_harmless = |value: &[u8]| {
        let offer = String::from_utf8_lossy(value).to_ascii_lowercase();
        offer == "websocket" || !(inspected || ["h2", "http", "tls"].iter().any(|name| offer.contains(name)))
    };
    if !headers.get_all("upgrade").all(is_harmless) {
        ["upgrade", "http2-settings", "connection"].iter().for_each(|name| headers.remove(name));
    }
    headers.get("upgrade").is_some()
}
