//! One request, from its head to the end of its response: authorize it, put in its keys, and send it.

use std::io;

use bytes::Bytes;

use super::{
    admission::{Admission, Admitted, Stop},
    answer::Answer,
    classify::Entry,
    examine::Findings,
    filter::{Inspector, strip_proxy_headers},
    http1, issued,
    message::{Broken, Chunk, Framing, ResponseSink, Sink, Source},
    outgoing::Outgoing,
    pool::{Http1Upstream, Pool, Upstream},
    read_ahead::ReadAhead,
    transfer::{ClientSide, Failure, RequestBody, transfer},
};
use crate::{
    authorize::Permit,
    net::{
        Target,
        http::{RequestHead, Version},
    },
    os::Traced,
    proxy::client::{Client, EarlyUpstream},
};

const MAX_TRIES: usize = 8;

/// What the requests of one client connection share.
pub struct Exchange {
    pub admission: Admission,
    pub pool: Pool,
}

/// How a request ended, for the client's connection or stream to follow.
pub enum Outcome {
    /// A whole response has been given.
    Responded {
        /// An HTTP/1 connection can take another request.
        is_persistent: bool,
    },
    /// CONNECT has been accepted.
    Tunnel(Target),
    /// The server has answered 101.
    Upgraded(Box<Http1Upstream>),
    Failed(Failure),
    /// A reload has denied it.
    Revoked,
}

impl Exchange {
    pub fn new(client: &Client, entry: Entry, early: Option<EarlyUpstream>) -> Self {
        let pool = Pool::new(client, entry.is_inspected(), early);
        Self { admission: Admission { client: client.clone(), entry }, pool }
    }

    pub async fn handle(
        &self,
        mut head: RequestHead,
        mut framing: Framing,
        body: &mut impl Source,
        reply: &mut impl ResponseSink,
    ) -> Outcome {
        let body = &mut ReadAhead::new(body, self.admission.client.connection.workload.memory.empty_lease());
        let answer = match self.admission.admit(&mut head, framing, body, reply).await {
            Err(Stop::Broken(broken)) => return Outcome::Failed(Failure::Client(broken)),
            Err(Stop::Answer(answer)) => answer,
            Ok(Admitted { permit, .. }) if head.method == "CONNECT" => {
                return Outcome::Tunnel(permit.target().clone());
            }
            Ok(Admitted { permit, findings: Findings { token_exchange: Some(exchange), .. }, .. }) => {
                Box::pin(exchange.carry_out(&self.admission.client, permit, head.clone())).await
            }
            Ok(mut admitted) => {
                let access = admitted.permit.access.clone();
                let forwarded = tokio::select! {
                    biased;
                    () = access.revoked.wait() => return Outcome::Revoked,
                    forwarded = self.forward(&mut head, &mut framing, body, reply, &mut admitted) => forwarded,
                };
                match forwarded {
                    Ok(Outcome::Upgraded(mut server)) => {
                        server.permit = Some(admitted.permit);
                        return Outcome::Upgraded(server);
                    }
                    Ok(outcome) => return outcome,
                    Err(_) if access.revoked.is_set() => return Outcome::Revoked,
                    Err(error) => self.unreachable(&mut admitted.permit, &error),
                }
            }
        };
        match Box::pin(answer.give(&head, framing, reply)).await {
            Ok(is_persistent) => Outcome::Responded { is_persistent },
            Err(broken) => Outcome::Failed(Failure::Client(broken)),
        }
    }

    /// Logs a failure that came before any response, and says it to the client.
    fn unreachable(&self, permit: &mut Permit, error: &io::Error) -> Answer {
        if error.kind() == io::ErrorKind::OutOfMemory {
            return self.admission.note_over_budget().into();
        }
        permit.fail(error);
        Answer::unreachable(permit.target(), error)
    }

    /// An error means that the client has had no response, and is to get ours.
    async fn forward(
        &self,
        head: &mut RequestHead,
        framing: &mut Framing,
        body: &mut ReadAhead<'_, impl Source>,
        reply: &mut impl ResponseSink,
        admitted: &mut Admitted,
    ) -> io::Result<Outcome> {
        let may_upgrade = strip_proxy_headers(&mut head.headers, admitted.permit.decision.inspect);
        // The keys come first: a password manager may take longer than a server keeps an idle connection.
        let swaps = self.admission.insert_keys(head, body, admitted).await?;
        if body.is_whole && matches!(*framing, Framing::Length(length) if length != body.bytes.len() as u64) {
            *framing = Framing::Length(body.bytes.len() as u64);
            head.headers.set("content-length", body.bytes.len().to_string());
        }
        let (Admitted { permit, lease, .. }, framing) = (admitted, *framing);
        let own_write = permit.access.request.line().filter(|line| line.is_own_write());
        let path = own_write.map_or("", |line| &line.path.sent);
        if issued::key_in_answer_to(path).is_some() {
            head.headers.set("accept-encoding", "identity");
        }
        let reply = &mut issued::Watcher::new(
            reply,
            own_write.map(|_| (&*self.admission.client.connection.workload, permit.target().clone())),
            path,
        );
        // A parent proxy may answer TRACE itself, with the password that we gave it.
        let request = Outgoing {
            head,
            framing,
            has_secrets: !swaps.is_empty(),
            needs_tunnel: may_upgrade || head.is_trace(),
        };
        let (connection, is_http2) = (&*self.admission.client.connection, head.version == Version::Http2);
        // An HTTP/1 client sees its server's connection end, and tries again by itself.
        let body =
            RequestBody::new(body, framing, is_http2.then(|| connection.workload.memory.empty_lease()));
        let mut client = ClientSide { connection, method: &head.method, body, reply, has_responded: false };
        let mut tries = 0;
        loop {
            let (mut upstream, was_used) = self.pool.send(permit, &request).await?;
            permit.log();
            let from_parent = matches!(&upstream, Upstream::Http1(upstream) if upstream.is_parent);
            let mut inspector = Inspector::new(&swaps, may_upgrade, from_parent, lease);
            let transferred = match &mut upstream {
                Upstream::Http1(server) => {
                    transfer(&mut client, &mut server.writer, &mut server.reader, &mut inspector).await
                }
                Upstream::Http2(stream) => {
                    transfer(&mut client, &mut &*stream, &mut &*stream, &mut inspector).await
                }
            };
            tries += 1;
            let failure = match (transferred, upstream) {
                (Ok(true), Upstream::Http1(server)) if inspector.status == 101 => {
                    return Ok(Outcome::Upgraded(server));
                }
                (Ok(uploaded), upstream) => {
                    let is_persistent = uploaded
                        && inspector.is_persistent
                        && http1::is_persistent(head.version, &head.headers);
                    if let (true, Upstream::Http1(server)) = (is_persistent, upstream) {
                        self.pool.put_back(server, head.version);
                    }
                    return Ok(Outcome::Responded { is_persistent });
                }
                (Err(failure @ Failure::Client(broken)), upstream) => {
                    pass_on_cancellation(broken, upstream);
                    return Ok(Outcome::Failed(failure));
                }
                (Err(Failure::Server(broken)), _) => broken,
            };
            // A server may close an idle connection just as a request leaves. Whether it has acted on that is
            // unknown, so only a request that changes nothing is sent again, once, on a new connection.
            let has_ended = matches!(failure, Broken::Closed | Broken::Truncated | Broken::Reset);
            let met_idle_close = is_http2 && has_ended && was_used && tries == 1 && is_safe(head);
            if met_idle_close {
                self.pool.forget_idle();
            }
            let may_retry = failure == Broken::Unprocessed || met_idle_close;
            match failure {
                _ if may_retry && !client.has_responded && tries < MAX_TRIES && client.body.rewind() => {
                    continue;
                }
                _ if inspector.is_parents_own => {
                    return Err(io::Error::other(format!(
                        "the upstream proxy answered {}",
                        inspector.status
                    )));
                }
                Broken::OverBudget if !client.has_responded => return Err(io::ErrorKind::OutOfMemory.into()),
                Broken::Invalid(_) if !client.has_responded => {
                    return Err(io::Error::other(failure.to_string()));
                }
                // Many servers end such a body so. HTTP/2 has no way to say that it may have been cut short.
                Broken::Truncated if is_http2 && inspector.framing == Framing::UntilClose => {
                    client.reply.send(Chunk::Last(Bytes::new())).await.traced("ending a response");
                    return Ok(Outcome::Responded { is_persistent: false });
                }
                Broken::Invalid(_) | Broken::OverBudget => permit.fail(&failure),
                // An HTTP/1 client is shown the server's own ending. An HTTP/2 client gets an error of ours for it.
                Broken::Closed | Broken::Truncated | Broken::Reset | Broken::Unprocessed if is_http2 => {
                    permit.fail(&failure)
                }
                _ => {}
            }
            return Ok(Outcome::Failed(Failure::Server(failure)));
        }
    }
}

/// Dropping the upstream ends it. This makes that ending an RST, or gives it the client's reason.
fn pass_on_cancellation(broken: Broken, upstream: Upstream) {
    match (upstream, broken) {
        (Upstream::Http2(stream), Broken::StreamReset(reason)) => stream.reset(reason),
        (Upstream::Http1(server), Broken::Reset | Broken::Invalid(_)) => server.socket.reset_on_close(),
        _ => {}
    }
}

fn is_safe(head: &RequestHead) -> bool {
    matches!(&*head.method, "GET" | "HEAD" | "OPTIONS") && head.method_overrides().next().is_none()
}
