//! Finds the one host that a request is for, or refuses it as ambiguous.

use std::sync::atomic::Ordering::Relaxed;

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{HeaderMap, Method, Request, Version, header};
use subtle::ConstantTimeEq;

use super::{Door, Exchange};
use crate::{
    audit::Protocol,
    net::Target,
    policy::{Builtin, Reason, RequestPath},
    proxy::{
        judge::Intent,
        report::{Refusal, Subject},
    },
};

impl Exchange {
    pub(super) fn intent<B>(&self, request: &Request<B>) -> Result<Intent, Refusal> {
        let destination = match &self.door {
            Door::Stream(destination) | Door::Inspected(destination) => Some(destination),
            Door::Explicit(_) => None,
        };
        let (uri, connect) = (request.uri(), request.method() == Method::CONNECT);
        let (scheme, usual_port, protocol) = match self.door {
            Door::Inspected(_) => ("https", 443, Protocol::Https),
            _ => ("http", 80, Protocol::Http),
        };
        let port = destination.map_or(80, |destination| destination.target.port);
        let bad = |text: &str, builtin| {
            // Whatever stands before an `@` may be a password.
            let subject =
                Subject::new(Err(text.rsplit_once('@').map_or(text, |(_, host)| host)), port, Protocol::Http);
            self.connection.session.deny(&self.connection.process, subject, Reason::Builtin(builtin))
        };
        let parse = |text: &str, port| Target::parse(text, port).map_err(|_| bad(text, Builtin::BAD_NAME));
        let mut hosts = request
            .headers()
            .get_all(header::HOST)
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()));
        let host = hosts.next().map(|text| parse(&text, port)).transpose()?;
        if let Some(second) = hosts.next() {
            return Err(bad(&second, Builtin::MALFORMED));
        }
        // Only a request meant for a proxy chooses the port. Otherwise it is the connection's.
        let to_proxy = uri.authority().is_some() && request.version() != Version::HTTP_2;
        let named = uri
            .authority()
            .map(|authority| parse(authority.as_str(), if connect { 443 } else { usual_port }))
            .transpose()?;
        let target = match (named, &host, destination) {
            (Some(target), ..) if to_proxy => target,
            (Some(target), ..) => Target { port, ..target },
            (None, Some(host), Some(_)) => Target { port, ..host.clone() },
            (None, None, Some(destination)) => {
                Target { port, host: destination.dialled.map_or(destination.target.host.clone(), Into::into) }
            }
            (None, _, None) => return Err(bad("", Builtin::BAD_NAME)),
        };
        let intent = Intent {
            target,
            protocol: if connect { Protocol::Connect } else { protocol },
            request: (!connect).then(|| (request.method().to_string(), RequestPath::new(uri.path()))),
            dialled: destination.and_then(|destination| destination.dialled),
        };
        let tunnelled = destination.filter(|destination| destination.dialled.is_none());
        let headers = request.headers();
        let objection = if host.is_some_and(|host| host.host != intent.target.host && !connect)
            || tunnelled.is_some_and(|tunnel| tunnel.target != intent.target || connect)
        {
            Builtin::MISMATCH
        } else if (connect && !to_proxy)
            || (!connect && !uri.path().starts_with('/') && uri.path() != "*")
            || (to_proxy && !connect && uri.scheme_str() != Some(scheme))
            || headers.get_all(header::TRANSFER_ENCODING).iter().any(|value| {
                !value.as_bytes().eq_ignore_ascii_case(b"chunked") || self.ambiguous.load(Relaxed)
            })
        {
            Builtin::MALFORMED
        } else {
            return Ok(self.strictest(intent, request));
        };
        Err(self.connection.refuse(&intent, Reason::Builtin(objection)))
    }

    /// Of the methods that a server may take a request to have, the one that fares worst is judged.
    fn strictest<B>(&self, intent: Intent, request: &Request<B>) -> Intent {
        let mut others = methods(request).skip(1).peekable();
        let Some((_, path)) = intent.request.as_ref().filter(|_| others.peek().is_some()) else {
            return intent;
        };
        let policy = self.connection.session.policy();
        let others =
            others.map(|method| Intent { request: Some((method.into(), path.clone())), ..intent.clone() });
        let all = [intent.clone()].into_iter().chain(others);
        all.min_by_key(|intent| self.connection.decide(&policy, intent).outcome).unwrap_or(intent)
    }
}

/// A request's method, and those that it asks the server to use in its place.
pub(super) fn methods<B>(request: &Request<B>) -> impl Iterator<Item = &str> {
    let overrides = ["x-http-method-override", "x-http-method", "x-method-override"]
        .into_iter()
        .flat_map(|name| request.headers().get_all(name))
        .flat_map(|value| value.to_str().unwrap_or("?").split(','));
    [request.method().as_str()].into_iter().chain(overrides.map(str::trim))
}

/// As a Bearer token, or as the password of Basic authentication with any user name.
pub fn has_token(headers: &HeaderMap, token: &str) -> bool {
    let offered = || {
        let (scheme, value) = headers.get(header::PROXY_AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        if scheme.eq_ignore_ascii_case("bearer") {
            return Some(value.as_bytes().to_vec());
        }
        Some(BASE64_STANDARD.decode(value).ok()?.splitn(2, |byte| *byte == b':').nth(1)?.to_vec())
    };
    offered().is_some_and(|offered| offered.ct_eq(token.as_bytes()).into())
}
