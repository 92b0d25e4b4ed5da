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

use crate::{
    audit::Part,
    authorize::{About, HeldCommand, Question},
    net::Target,
    proxy::upstream::{Dialer, tls},
    runtime::Runtime,
};

/// At most `MAX_MESSAGES` are sent in each `PERIOD`, so that a flood of questions is no flood of messages.
const PERIOD: Duration = Duration::from_secs(10);
const MAX_MESSAGES: usize = 10;

/// Posts each new question from now on, if a webhook is configured.
pub fn start(runtime: &Arc<Runtime>) {
    static PLACES: Semaphore = Semaphore::const_new(MAX_MESSAGES);
    let Some(url) = runtime.settings.webhook.clone() else { return };
    let (runtime, mut questions) = (runtime.clone(), runtime.approvals().subscribe());
    tokio::spawn(async move {
        // The channel never closes, and a question that is missed was past the rate anyway.
        loop {
            if let (Ok(question), Ok(place)) = (questions.recv().await, PLACES.try_acquire()) {
                let told = tell(runtime.clone(), url.clone(), question);
                tokio::spawn(async move {
                    tokio::join!(told, tokio::time::sleep(PERIOD));
                    drop(place);
                });
            }
        }
    });
}

async fn tell(runtime: Arc<Runtime>, url: Uri, question: Question) {
    let sent = tokio::time::timeout(PERIOD, post(&runtime.proxy.dialer, &url, message(&question))).await;
    // The URL is a secret, so it is in no message.
    if let Err(error) = sent.context("it did not answer").flatten() {
        tracing::warn!("the webhook failed: {error:#}");
        runtime.audit.faults.note(Part::Webhook, format!("{error:#}"));
    }
}

/// Slack reads `text`, and Discord `content`. The sandbox chose the names, so they can't mention or link.
fn message(question: &Question) -> String {
    let plain =
        |text: &str| text.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.:/[]".contains(c), "?");
    let Question { id, about, sandbox, trigger, .. } = question;
    let (wish, fields) = match about {
        About::Connection(target) => (
            format!("for `{target}`"),
            json!({ "id": id, "host": target.host, "port": target.port, "sandbox": sandbox }),
        ),
        About::File { mode, .. } => {
            ("for a file".into(), json!({ "id": id, "mode": mode, "sandbox": sandbox }))
        }
        // Its arguments may hold secrets, so they stay on this machine.
        About::Command(HeldCommand { pattern, .. }) => (
            format!("to run a command that matches `{}`", pattern.replace('`', "'")),
            json!({ "id": id, "pattern": pattern, "sandbox": sandbox }),
        ),
    };
    let text = format!(
        "OpenShell: `{}` in sandbox `{sandbox}` asks {wish}. Answer with `openshell approvals allow {id}` or `openshell approvals deny {id}`.",
        plain(trigger)
    );
    const SUPPRESS_EMBEDS: u8 = 4;
    json!({
        "text": text, "unfurl_links": false, "unfurl_media": false, "parse": "none",
        "content": text, "allowed_mentions": { "parse": [] }, "flags": SUPPRESS_EMBEDS,
        "question": fields,
    })
    .to_string()
}

async fn post(dialer: &Dialer, url: &Uri, body: String) -> Result<()> {
    let secure = url.scheme_str() == Some("https");
    let authority =
        url.authority().context("its URL has no host")?.as_str().rsplit('@').next().unwrap_or_default();
    let target = Target::parse(authority, if secure { 443 } else { 80 })?;
    let addresses = dialer.resolve(&target.host).await;
    let (stream, _) = dialer.reach(&target, addresses.as_deref().map_err(String::as_str)).await?;
    let request = Request::post(url.path_and_query().map_or("/", |path| path.as_str()))
        .header(header::HOST, authority)
        .header(header::CONTENT_TYPE, "application/json")
        .header(header::USER_AGENT, "openshell")
        .body(Full::from(body))?;
    if secure {
        send(tls::connect(stream, &target.host, false).await?, request).await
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
