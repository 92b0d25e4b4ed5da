//! Tells a chat channel that a question is waiting.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::Full;
use hyper::{Request, Uri, header};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::Semaphore,
};

use super::{Services, outbound};
use crate::{approvals::Question, net::Target};

/// A message holds its place for this long, so that a flood of questions is no flood of messages.
const PERIOD: Duration = Duration::from_secs(10);
static PLACES: Semaphore = Semaphore::const_new(10);

pub fn tell(services: &Arc<Services>, question: &Question) {
    let Some((url, place)) = services.settings.webhook.clone().zip(PLACES.try_acquire().ok()) else { return };
    let (services, body) = (services.clone(), message(question));
    tokio::spawn(async move {
        let deadline = tokio::time::Instant::now() + PERIOD;
        let sent = tokio::time::timeout_at(deadline, post(&services, &url, body)).await;
        // The URL is a secret, so it is in no message.
        if let Err(error) = sent.context("it did not answer").flatten() {
            tracing::warn!("the webhook failed: {error:#}");
            services.note_fault("webhook", format!("{error:#}"));
        }
        tokio::time::sleep_until(deadline).await;
        drop(place);
    });
}

/// Slack reads `text`, and Discord `content`. The sandbox chose the names, so they can't mention or link.
fn message(question: &Question) -> String {
    let plain =
        |text: &str| text.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.:/[]".contains(c), "?");
    let Question { id, target, sandbox, trigger, .. } = question;
    let text = format!(
        "OpenShell: `{}` in sandbox `{sandbox}` asks for `{target}`. Answer with `openshell approvals allow {id}` or `openshell approvals deny {id}`.",
        plain(trigger)
    );
    const SUPPRESS_EMBEDS: u8 = 4;
    let (host, port) = (&target.host, target.port);
    json!({
        "text": text, "unfurl_links": false, "unfurl_media": false, "parse": "none",
        "content": text, "allowed_mentions": { "parse": [] }, "flags": SUPPRESS_EMBEDS,
        "question": { "id": id, "host": host, "port": port, "sandbox": sandbox },
    })
    .to_string()
}

async fn post(services: &Services, url: &Uri, body: String) -> Result<()> {
    let secure = url.scheme_str() == Some("https");
    let authority =
        url.authority().context("its URL has no host")?.as_str().rsplit('@').next().unwrap_or_default();
    let target = Target::parse(authority, if secure { 443 } else { 80 })?;
    let (stream, _) = services.reach(&target, &services.addresses(&target.host).await).await?;
    let request = Request::post(url.path_and_query().map_or("/", |path| path.as_str()))
        .header(header::HOST, authority)
        .header(header::CONTENT_TYPE, "application/json")
        .header(header::USER_AGENT, "openshell")
        .body(Full::from(body))?;
    if secure {
        send(outbound::secure(stream, &target.host, false).await?, request).await
    } else {
        send(stream, request).await
    }
}

async fn send(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Full<Bytes>>,
) -> Result<()> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let status = sender.send_request(request).await?.status();
    ensure!(status.is_success(), "it answered {status}");
    Ok(())
}
