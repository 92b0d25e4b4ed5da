//! The responses that the gateway gives itself: refusals, and failures to reach a server.

use super::{
    http1,
    message::{Broken, Chunk, Framing, ResponseSink},
};
use crate::{
    authorize::Refusal,
    net::http::{Headers, RequestHead, ResponseHead, Version},
};

pub struct Answer {
    status: http::StatusCode,
    headers: Headers,
    text: String,
}

impl Answer {
    pub fn new(status: http::StatusCode, text: String) -> Self {
        Self { status, headers: Headers::default(), text }
    }

    pub fn token_required() -> Self {
        let headers = Headers::from_iter([("proxy-authenticate", "Basic realm=\"OpenShell\"")]);
        let text = "This proxy wants its token as the password.\n".into();
        Self { status: http::StatusCode::PROXY_AUTHENTICATION_REQUIRED, headers, text }
    }

    /// With `is_last`, it tells an HTTP/1 client that the connection ends.
    pub async fn send(
        self,
        reply: &mut impl ResponseSink,
        has_body: bool,
        is_last: bool,
    ) -> Result<(), Broken> {
        let Self { status, mut headers, text } = self;
        headers.append("content-type", "text/plain; charset=utf-8");
        headers.append("content-length", text.len().to_string());
        if is_last {
            headers.append("connection", "close");
        }
        let reason = status.canonical_reason().unwrap_or_default().into();
        let head = ResponseHead { status: status.as_u16(), reason, version: Version::Http11, headers };
        reply.start_response(
            head,
            if has_body { Framing::Length(text.len() as u64) } else { Framing::Empty },
        )?;
        if has_body {
            reply.send(Chunk::Last(text.into())).await?;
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
