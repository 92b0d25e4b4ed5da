//! URLs that a server issues for an upload, and that are a credential in themselves.
//!
//! A stranger can get one for their own account, and hand it to an agent. So one counts as the user's only if the run was
//! seen to get it, in answer to a write that was allowed.

use serde_json::Value;

use super::message::{Broken, Chunk, Framing, ResponseSink, Sink};
use crate::{
    calls::MAX_BODY,
    net::{Target, http::ResponseHead},
    workload::{Lease, Workload},
};

/// How the paths end whose answers have such URLs in their JSON, and under which key: Git LFS's, and Slack's.
const IN_BODY: [(&str, &str); 2] =
    [("/info/lfs/objects/batch", "href"), ("/api/files.getUploadURLExternal", "upload_url")];
/// Google's, for a resumable upload.
const IN_HEADER: &str = "x-goog-upload-url";

/// The hosts that issue URLs of another host. Any other can issue only its own.
const ELSEWHERE: [(&str, &str); 3] = [
    ("github.com", "github-cloud.s3.amazonaws.com"),
    ("github.com", "lfs.github.com"),
    ("slack.com", "files.slack.com"),
];

/// Passes a response on, and notes the URLs in it.
pub struct Watcher<'a, R> {
    reply: &'a mut R,
    /// `None` if the request is none that is issued any.
    issuer: Option<(&'a Workload, Target)>,
    /// The key to look for, and the body so far.
    body: Option<(&'static str, Vec<u8>, Lease)>,
}

pub fn key_in_answer_to(path: &str) -> Option<&'static str> {
    IN_BODY.iter().find(|(end, _)| path.ends_with(end)).map(|(_, key)| *key)
}

impl<'a, R: ResponseSink> Watcher<'a, R> {
    pub fn new(reply: &'a mut R, issuer: Option<(&'a Workload, Target)>, path: &str) -> Self {
        let body = issuer.as_ref().and_then(|(workload, _)| {
            Some((key_in_answer_to(path)?, Vec::new(), workload.memory.empty_lease()))
        });
        Self { reply, issuer, body }
    }

    fn note(&self, url: &str) {
        if let Some((workload, issuer)) = &self.issuer
            && let Some((host, path)) = url.strip_prefix("https://").and_then(|url| url.split_once('/'))
            && let Ok(target) = Target::parse(host, 443)
            && (target == *issuer || ELSEWHERE.contains(&(&issuer.host.to_string(), host)))
        {
            workload.issued_urls.add(&target, &format!("/{path}"));
        }
    }

    fn note_all(&self, value: &Value, key: &str) {
        value[key].as_str().into_iter().for_each(|url| self.note(url));
        let inner = value
            .as_object()
            .into_iter()
            .flat_map(|fields| fields.values())
            .chain(value.as_array().into_iter().flatten());
        inner.for_each(|value| self.note_all(value, key));
    }
}

impl<R: ResponseSink> ResponseSink for Watcher<'_, R> {
    fn start_response(&mut self, head: ResponseHead, framing: Framing) -> Result<(), Broken> {
        if self.issuer.is_some() {
            head.headers.get_all(IN_HEADER).for_each(|url| self.note(&String::from_utf8_lossy(url)));
        }
        self.reply.start_response(head, framing)
    }
}

impl<R: ResponseSink> Sink for Watcher<'_, R> {
    /// A client may act on the JSON before the body has ended, so that is tried whenever it could be whole.
    fn send(&mut self, chunk: Chunk) -> impl Future<Output = Result<(), Broken>> + Send {
        self.body
            .take_if(|(_, body, lease)| body.len() > MAX_BODY || lease.grow(chunk.data().len()).is_err());
        if let Some((key, body, _)) = &mut self.body {
            body.extend_from_slice(chunk.data());
            let (key, json) =
                (*key, body.trim_ascii_end().ends_with(b"}").then(|| crate::calls::parse_json(body).ok()));
            json.flatten().inspect(|json| self.note_all(json, key));
        }
        self.reply.send(chunk)
    }

    fn flush(&mut self) -> impl Future<Output = Result<(), Broken>> + Send {
        self.reply.flush()
    }

    fn hang_up(&mut self) -> impl Future<Output = ()> + Send {
        self.reply.hang_up()
    }
}
