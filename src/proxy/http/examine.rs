//! Finds out what the policy needs to know of a request: what it calls, and whose credentials it carries.

use std::collections::BTreeSet;

use super::{
    fetch::fetch,
    message::{Broken, Framing, ResponseSink, Source},
    read_ahead::{ReadAhead, Unread},
    sign_in::TokenExchange,
};
use crate::{
    calls::{self, Call, Effect, Extent, Kind, Unreadable, github},
    credentials::{
        Agent, Grant, HostKeys, TokenRequest, aws,
        logins::Session,
        presented::{self, Presented, Sent},
    },
    net::http::{Headers, RequestHead, ResponseHead, Version},
    os::{self, Traced},
    policy::{Credential, Endpoint, Examination, Request, RequestLine, RequestPath},
    proxy::client::Client,
};

/// Each may take a pass over the body.
const MAX_CREDENTIALS: usize = 8;
/// A longer body is parsed on another thread.
const PARSED_IN_PLACE: usize = 32 << 10;
/// What a body's tree takes for each of its bytes at most, and in all.
const TREE_COST: (usize, usize) = (32, 24 << 20);

pub struct Examiner<'a> {
    pub client: &'a Client,
    pub keys: &'a HostKeys<'a>,
    pub endpoint: &'a Endpoint,
    pub needs: Examination,
    /// The request came by TLS, and so will leave by verified TLS.
    pub is_secure: bool,
}

/// What is needed to send a request on.
#[derive(Default)]
pub struct Findings {
    pub presented: Vec<Presented>,
    pub token_exchange: Option<TokenExchange>,
}

pub enum Obstacle {
    Unreadable(Unreadable),
    Broken(Broken),
}

impl Examiner<'_> {
    /// Fills in the line's calls and credential.
    pub async fn examine(
        &self,
        line: &mut RequestLine,
        head: &mut RequestHead,
        framing: Framing,
        body: &mut ReadAhead<'_, impl Source>,
        reply: &mut impl ResponseSink,
    ) -> Result<Findings, Obstacle> {
        let (target, places) = (&self.endpoint.target, self.keys.places());
        let has_body = !matches!(framing, Framing::Empty | Framing::Length(0));
        let agent =
            Agent::of_token_endpoint(target, line.path.readings()).filter(|_| has_body && self.is_secure);
        let is_issued = self.client.connection.workload.issued_urls.contains(target, &head.path);
        let takes_forms =
            has_body && !is_issued && agent.is_none() && presented::takes_forms(&target.host, &places);
        let is_form = takes_forms && self.is_form(head)?;
        let is_hashed = has_body && self.keys.signs(head) && aws::needs_body(head);

        let extent = self.needs.readers.extent(&view(self.endpoint, line, head, has_body));
        let extent = if is_form || is_hashed || agent.is_some() { Extent::Whole } else { extent };
        if extent != Extent::Nothing {
            read(head, framing, body, reply, extent, is_hashed).await?;
            line.digest = Some(blake3::hash(&body.bytes).into());
        }
        line.calls = self.calls(line, head, has_body, body).await?;

        let is_read = line.calls.iter().all(|call| call.effect == Effect::Read);
        let form = if is_form { &body.bytes[..] } else { &[] };
        let sent = Sent { host: &target.host, head, paths: line.path.readings(), form, is_read };
        let mut findings = Findings { presented: presented::find(&sent, &places), token_exchange: None };
        if findings.presented.len() > MAX_CREDENTIALS {
            return Err(Unreadable("it has more than 8 credentials").into());
        }
        line.credential =
            if is_issued { Credential::Own } else { self.keys.judge(&findings.presented).await };
        if self.needs.credentials {
            presented::drop_unknown_cookies(&mut head.headers);
        }
        if let Some(agent) = agent {
            findings.token_exchange = self.token_exchange(agent, line, head, &body.bytes).await?;
        }
        if line.credential == Credential::Own && line.calls.iter().any(|call| !call.nodes.is_empty()) {
            Box::pin(self.locate_nodes(line, head, &findings.presented)).await;
        }
        Ok(findings)
    }

    /// For a host that takes a credential in a form.
    fn is_form(&self, head: &RequestHead) -> Result<bool, Unreadable> {
        let is_form = head.headers.has_media_type("application/x-www-form-urlencoded");
        let hides_fields = head.headers.has_media_type("multipart/form-data")
            || head.headers.has_media_type("multipart/mixed")
            || (is_form && head.headers.is_encoded());
        if hides_fields && self.needs.credentials {
            return Err(Unreadable("a multipart or compressed form may hold another's credential"));
        }
        Ok(is_form)
    }

    async fn calls(
        &self,
        line: &RequestLine,
        head: &RequestHead,
        has_body: bool,
        body: &ReadAhead<'_, impl Source>,
    ) -> Result<Vec<Call>, Obstacle> {
        let (readers, bytes) = (self.needs.readers, body.bytes.clone());
        if bytes.len() <= PARSED_IN_PLACE {
            return Ok(readers.read(&view(self.endpoint, line, head, has_body), &bytes)?);
        }
        let tree = self.client.connection.workload.memory.lease((TREE_COST.0 * bytes.len()).min(TREE_COST.1));
        let tree = tree.map_err(|over| Obstacle::Broken(over.into()))?;
        let (endpoint, line, head) = (self.endpoint.clone(), line.clone(), head.clone());
        let parse = move || {
            // The thread goes on if the client leaves, so it holds the lease.
            let _tree = tree;
            readers.read(&view(&endpoint, &line, &head, has_body), &bytes)
        };
        Ok(os::unblock(parse).await?)
    }

    /// `None` for a request that is not ours to carry out.
    async fn token_exchange(
        &self,
        agent: &'static Agent,
        line: &mut RequestLine,
        head: &RequestHead,
        body: &[u8],
    ) -> Result<Option<TokenExchange>, Unreadable> {
        let request = match TokenRequest::parse(head, body) {
            Err(_) if !self.needs.credentials => return Ok(None),
            parsed => parsed?,
        };
        let session = match request.grant() {
            Grant::Refresh(token) if self.keys.session(token).await.is_some() => {
                Session::path_for(&self.client.proxy.keys.home, token)
            }
            _ if !self.needs.credentials => return Ok(None),
            Grant::Code => {
                line.calls.iter_mut().for_each(|call| call.kind = Kind::SignIn(agent.name));
                None
            }
            Grant::Refresh(_) | Grant::Other => {
                line.credential = Credential::Foreign("its OAuth grant".into());
                return Ok(None);
            }
        };
        if line.credential == Credential::None {
            line.credential = Credential::Own;
        }
        Ok(Some(TokenExchange { agent, request, session }))
    }

    /// Asks GitHub, with the request's own credential, which repository each mutation is for. One that stays unknown
    /// raises a question.
    async fn locate_nodes(
        &self,
        line: &mut RequestLine,
        head: &RequestHead,
        presented: &[Presented],
    ) -> Option<()> {
        let nodes = Vec::from_iter(line.calls.iter().flat_map(|call| &call.nodes).collect::<BTreeSet<_>>());
        let body = github::lookup(&nodes).filter(|_| self.is_secure)?;
        let is_kept = |name: &[u8]| {
            ["host", "authorization", "user-agent"]
                .iter()
                .any(|kept| name.eq_ignore_ascii_case(kept.as_bytes()))
        };
        let mut headers = Headers(head.headers.0.iter().filter(|(name, _)| is_kept(name)).cloned().collect());
        headers.append("content-type", "application/json");
        let mut lookup =
            RequestHead { method: "POST".into(), path: "/graphql".into(), headers, ..head.clone() };

        let mut own = RequestLine::new(lookup.method.clone(), Vec::new(), RequestPath::new(&lookup.path));
        own.calls = self.needs.readers.read(&view(self.endpoint, &own, &lookup, true), &body).ok()?;
        own.credential = Credential::Own;
        let request = Request::Http(self.endpoint.clone(), own);
        crate::authorize::preview(&self.client.connection, &request).outcome.passes().then_some(())?;
        let mut permit = self.client.authorize(request).await.ok()?;
        self.keys.insert(presented, &mut lookup, None).await.traced("signing in to GitHub")?;
        let (_, answer) = fetch(self.client, &mut permit, lookup, body)
            .await
            .inspect_err(|error| permit.fail(error))
            .ok()?;

        let answer = calls::parse_json(&answer).ok()?;
        let found = |node| nodes.binary_search(&node).ok().map(|index| &answer["data"]["nodes"][index]);
        let repositories: Vec<_> = line
            .calls
            .iter()
            .map(|call| github::repository_of(call.nodes.iter().filter_map(found)))
            .collect();
        line.calls.iter_mut().zip(repositories).for_each(|(call, repository)| call.repository = repository);
        Some(())
    }
}

impl From<Unreadable> for Obstacle {
    fn from(why: Unreadable) -> Self {
        Self::Unreadable(why)
    }
}

fn view<'a>(
    endpoint: &'a Endpoint,
    line: &'a RequestLine,
    head: &'a RequestHead,
    has_body: bool,
) -> calls::Head<'a> {
    let (host, methods, paths) = (&endpoint.target.host, line.methods().collect(), line.path.readings());
    calls::Head { host, methods, paths, query: head.query(), headers: &head.headers, has_body }
}

async fn read(
    head: &mut RequestHead,
    framing: Framing,
    body: &mut ReadAhead<'_, impl Source>,
    reply: &mut impl ResponseSink,
    extent: Extent,
    is_hashed: bool,
) -> Result<(), Obstacle> {
    let (limit, too_long) = match is_hashed {
        true => (aws::MAX_BODY, Unreadable("its body is longer than 32 MiB")),
        false => (calls::MAX_BODY, Unreadable("its body is longer than 4 MiB")),
    };
    if extent == Extent::Whole && matches!(framing, Framing::Length(length) if length > limit as u64) {
        return Err(too_long.into());
    }
    // The server has not been asked yet, so it is for us to have the client go on.
    if head.headers.has_item("expect", "100-continue") && head.version != Version::Http10 {
        head.headers.remove("expect");
        let interim = ResponseHead { status: 100, reason: "Continue".into(), ..ResponseHead::default() };
        reply.start_response(interim, Framing::Empty).map_err(Obstacle::Broken)?;
        reply.flush().await.map_err(Obstacle::Broken)?;
    }
    let mut reached = 0;
    let is_enough =
        |bytes: &[u8]| extent == Extent::PushCommands && calls::has_push_commands(bytes, &mut reached);
    body.read(framing, limit, is_enough).await.map_err(|unread| match unread {
        Unread::TooLong => too_long.into(),
        Unread::Broken(broken) => Obstacle::Broken(broken),
    })
}
