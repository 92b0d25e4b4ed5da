//! What an HTTP request asks a server to do: call a tool, run a GraphQL field, or change a repository.
//!
//! All here is pure. Whatever a server could read in another way than we do is `Unreadable`.

mod git;
pub mod github;
mod graphql;
mod json;
mod mcp;
#[cfg(test)]
mod tests;

use std::fmt;

pub use git::{has_push_commands, media_type_for};
pub use json::parse as parse_json;
use serde_json::Value;

use crate::net::{Host, http::Headers};

/// The most that is read of a body, which is also what MCP's own SDK takes.
pub const MAX_BODY: usize = 4 << 20;
/// Of tools or GraphQL fields, in one request.
const MAX_CALLS: usize = 1000;

/// One thing that a request asks for. A batch or a push has several, and the policy decides on each.
#[derive(Debug, Clone, PartialEq)]
pub struct Call {
    pub kind: Kind,
    pub effect: Effect,
    /// As `owner/name`, in lower case.
    pub repository: Option<String>,
    /// As a question shows them.
    pub arguments: String,
    /// For a mutation on GitHub, the objects that it names.
    pub nodes: Vec<String>,
    pub read_by: Readers,
}

#[derive(Debug, Clone, PartialEq, Hash)]
pub enum Kind {
    /// Nothing is known of it but its method and its path.
    Http,
    /// A message of MCP that calls no tool.
    Mcp,
    Tool(String),
    /// A top-level field, such as `mutation:createIssue`.
    Graphql(String),
    /// A request of git or Git LFS that updates no ref.
    Git,
    /// The update of a ref, in a push.
    Ref(String),
    /// The exchange of an OAuth code for the tokens of this agent.
    SignIn(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Read,
    /// Everyday work in a repository: commits, issues, pull requests and releases.
    Write,
    Delete,
    /// Any other change, such as to gists, keys or settings.
    Other,
}

/// What the rules on a host need to be read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Readers {
    pub mcp: bool,
    pub graphql: bool,
    pub repositories: bool,
}

/// A request, less its body.
pub struct Head<'a> {
    pub host: &'a Host,
    /// Its own, and those that it asks the server to use instead.
    pub methods: Vec<&'a str>,
    /// Its path, in each way that a server may read it.
    pub paths: &'a [String],
    pub query: &'a str,
    pub headers: &'a Headers,
    pub has_body: bool,
}

/// How much of a body has to be read before the request can be decided.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    Nothing,
    /// The ref updates of a push, and not the pack that follows them.
    PushCommands,
    Whole,
}

/// Why a request can't be read in just one way.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Unreadable(pub &'static str);

impl Readers {
    pub fn with(self, other: Self) -> Self {
        Self {
            mcp: self.mcp || other.mcp,
            graphql: self.graphql || other.graphql,
            repositories: self.repositories || other.repositories,
        }
    }

    pub fn extent(self, head: &Head) -> Extent {
        match head.has_body {
            true if self.mcp || self.reads_graphql(head) || git::is_lfs_batch(head) => Extent::Whole,
            true if self.repositories && git::is_push(head) => Extent::PushCommands,
            _ => Extent::Nothing,
        }
    }

    /// `body` is as much as `extent` asks for. There is at least one call.
    pub fn read(self, head: &Head, body: &[u8]) -> Result<Vec<Call>, Unreadable> {
        let (mut calls, has_other) = self.read_messages(head, body)?;
        let by_path = git::calls(head, body, self.repositories)?;
        // A body may look like a call and go to an endpoint that takes it for something else, as a REST API's does.
        match &by_path[..] {
            [only] if !has_other && !git::is_push(head) && head.fits(&calls) => {
                for call in calls.iter_mut().filter(|_| !graphql::is_endpoint(head)) {
                    (call.effect, call.repository) = (only.effect, only.repository.clone());
                }
            }
            _ => calls.extend(by_path),
        }
        Ok(calls.into_iter().map(|call| Call { read_by: self, ..call }).collect())
    }

    fn reads_graphql(self, head: &Head) -> bool {
        self.graphql || (self.repositories && github::is_graphql(head))
    }

    /// Also returns whether the request, or any message of its batch, is neither MCP nor GraphQL.
    fn read_messages(self, head: &Head, body: &[u8]) -> Result<(Vec<Call>, bool), Unreadable> {
        let reads_graphql = self.reads_graphql(head);
        if !self.mcp && !reads_graphql {
            return Ok((Vec::new(), true));
        } else if head.opens_websocket() {
            return Err(Unreadable("the messages of a WebSocket can't be checked"));
        } else if head.has_body && !reads_graphql && mcp::is_plain_form(head, body) {
            return Ok((Vec::new(), true));
        }
        let messages = match head.has_body.then(|| json::of_body(head.headers, body)).transpose()? {
            Some(Value::Array(batch)) if batch.is_empty() => vec![Value::Null],
            Some(Value::Array(batch)) => batch,
            message => Vec::from_iter(message),
        };
        let (mut calls, mut has_other) = (Vec::new(), false);
        let mut graphql = reads_graphql.then(|| graphql::Reader::new(head)).transpose()?;
        if messages.is_empty() {
            calls.extend(self.mcp.then(|| mcp::without_body(head)).flatten());
            calls.extend(graphql.as_mut().map(graphql::Reader::in_query).transpose()?.unwrap_or_default());
        }
        for message in &messages {
            let before = calls.len();
            calls.extend(self.mcp.then(|| mcp::call(head, message)).transpose()?.flatten());
            calls.extend(
                graphql.as_mut().map(|reader| reader.in_body(message)).transpose()?.unwrap_or_default(),
            );
            has_other |= calls.len() == before;
            if calls.len() > MAX_CALLS {
                return Err(Unreadable("it has more than 1,000 calls"));
            }
        }
        let has_other = has_other || calls.is_empty();
        Ok((calls, has_other))
    }
}

impl Call {
    pub fn new(kind: Kind, effect: Effect) -> Self {
        let (arguments, nodes, read_by) = Default::default();
        Self { kind, effect, repository: None, arguments, nodes, read_by }
    }

    /// Roughly how many bytes of memory it takes.
    pub fn size(&self) -> usize {
        let name = if let Kind::Tool(name) | Kind::Graphql(name) | Kind::Ref(name) = &self.kind {
            name.len()
        } else {
            0
        };
        let texts = self.repository.iter().chain(&self.nodes).chain([&self.arguments]);
        size_of::<Self>() + name + texts.map(String::len).sum::<usize>()
    }

    /// Whether it says more than a request's method and path do.
    pub fn is_named(&self) -> bool {
        !matches!(self.kind, Kind::Http | Kind::Mcp | Kind::Git)
    }
}

impl Head<'_> {
    fn has_method(&self, method: &str) -> bool {
        self.methods.iter().any(|own| own.eq_ignore_ascii_case(method))
    }

    /// Whether its method is one that these calls are made with.
    fn fits(&self, calls: &[Call]) -> bool {
        matches!(self.methods[..], ["GET" | "POST"])
            || (!self.has_body && calls.iter().all(|call| call.kind == Kind::Mcp))
    }

    /// The proxy takes any other upgrade out of an inspected request.
    fn opens_websocket(&self) -> bool {
        self.headers.has_item("upgrade", "websocket")
    }

    /// What its method alone tells.
    fn effect(&self) -> Effect {
        let is_safe = self.methods.iter().all(|method| matches!(*method, "GET" | "HEAD" | "OPTIONS"));
        if is_safe && !self.has_body && !self.opens_websocket() {
            Effect::Read
        } else if self.has_method("DELETE") {
            Effect::Delete
        } else {
            Effect::Other
        }
    }
}

/// Without its arguments, which are never logged.
impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Kind::Http | Kind::Mcp | Kind::Git => return Ok(()),
            Kind::Tool(name) => write!(f, "tool {name}")?,
            Kind::Graphql(field) => f.write_str(field)?,
            Kind::Ref(name) if self.effect == Effect::Delete => write!(f, "delete {name}")?,
            Kind::Ref(name) => write!(f, "push {name}")?,
            Kind::SignIn(agent) => write!(f, "sign in to {agent}")?,
        }
        self.repository.iter().try_for_each(|repository| write!(f, " in {repository}"))
    }
}
