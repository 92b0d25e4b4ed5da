//! The responses that the gateway gives itself: refusals, failures to reach a server, and tokens' placeholders.

use super::{
    http1,
    message::{Broken, Chunk, Framing, ResponseSink},
};
use crate::{
    authorize::Refusal,
    net::{
        Target,
        http::{Headers, RequestHead, ResponseHead, Version},
    },
};

pub struct Answer {
    status: http::StatusCode,
    headers: Headers,
    body: Vec<u8>,
}

impl Answer {
    pub fn new(status: http::StatusCode, text: String) -> Self {
        let headers = Headers::from_iter([("content-type", "text/plain; charset=utf-8")]);
        Self { status, headers, body: text.into() }
    }

    /// In a server's name.
    pub fn json(status: u16, body: Vec<u8>) -> Self {
        let headers =
            Headers::from_iter([("content-type", "application/json"), ("cache-control", "no-store")]);
        Self { status: status.try_into().unwrap_or(http::StatusCode::BAD_GATEWAY), headers, body }
    }

    pub fn unreachable(target: &Target, why: &dyn std::fmt::Display) -> Self {
        Self::new(
            http::StatusCode::BAD_GATEWAY,
            format!("OpenShell allowed {target}, but could not reach it: {why}\n"),
        )
    }

    pub fn token_required() -> Self {
        let text = "This proxy wants its token as the password.\n".into();
        let mut answer = Self::new(http::StatusCode::PROXY_AUTHENTICATION_REQUIRED, text);
        answer.headers.append("proxy-authenticate", "Basic realm=\"OpenShell\"");
        answer
    }

    /// With `is_last`, it tells an HTTP/1 client that the connection ends.
    pub async fn send(
        self,
        reply: &mut impl ResponseSink,
        has_body: bool,
        is_last: bool,
    ) -> Result<(), Broken> {
        let Self { status, mut headers, body } = self;
        headers.append("content-length", body.len().to_string());
        if is_last {
            headers.append("connection", "close");
        }
        let reason = status.canonical_reason().unwrap_or_default().into();
        let head = ResponseHead { status: status.as_u16(), reason, version: Version::Http11, headers };
        reply.start_response(
            head,
            if has_body { Framing::Length(body.len() as u64) } else { Framing::Empty },
        )?;
        if has_body {
            reply.send(Chunk::Last(body.into())).await?;
        }
        reply.flush().await
    }

    /// Answers a request whose body has not been read. Returns whether an HTTP/1 connection can take another.
    pub async fn give(
        self,
        head: &RequestHead,
        framing: Framing,
        reply: &mut impl ResponseSink,
    ) -> Result<bool, Broken> {
        let is_persistent = framing == Framing::Empty
            && head.version == Version::Http11
            && http1::is_persistent(head.version, &head.headers);
        self.send(reply, head.method != "HEAD", !is_persistent).await.map(|()| is_persistent)
    }
}

impl From<Refusal> for Answer {
    fn from(refusal: Refusal) -> Self {
        let mut answer = Self::new(http::StatusCode::FORBIDDEN, refusal.to_string());
        if http::HeaderValue::from_str(&refusal.rule()).is_ok() {
            answer.headers.append("x-openshell-rule", refusal.rule());
        }
        answer
    }
}
