//! A rule's conditions on what a request calls: `tools`, `graphql`, `repos` and `refs`.

use serde::{Deserialize, Serialize};

use super::Globs;
use crate::calls::{Call, Effect, Kind, Readers};

/// One `T` for each of the four keys.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ByCall<T> {
    pub tools: T,
    pub graphql: T,
    pub repos: T,
    pub refs: T,
}

/// An empty list sets no condition.
pub type CallFilter = ByCall<Globs>;
/// The same, as it is written.
pub type CallPatterns = ByCall<Vec<String>>;

impl<T> ByCall<T> {
    pub const FLAGS: [&str; 4] = ["tool", "graphql", "repo", "ref"];

    pub fn entries(&self) -> [(&'static str, &T); 4] {
        [("tools", &self.tools), ("graphql", &self.graphql), ("repos", &self.repos), ("refs", &self.refs)]
    }

    pub fn map<U>(&self, change: impl Fn(&T) -> U) -> ByCall<U> {
        let [tools, graphql, repos, refs] = self.entries().map(|(_, value)| change(value));
        ByCall { tools, graphql, repos, refs }
    }
}

impl CallPatterns {
    /// Those that match just this call, whatever its arguments.
    pub fn add_literal(&mut self, call: &Call) {
        let mut add = |list: fn(&mut Self) -> &mut Vec<String>, text: &str| {
            let pattern = globset::escape(text).replace('\\', "\\\\");
            if !list(self).contains(&pattern) {
                list(self).push(pattern);
            }
        };
        match &call.kind {
            Kind::Tool(name) => add(|all| &mut all.tools, name),
            Kind::Graphql(field) => add(|all| &mut all.graphql, field),
            Kind::Ref(name) => add(|all| &mut all.refs, name),
            _ => {}
        }
        call.repository.iter().filter(|_| call.is_named()).for_each(|name| add(|all| &mut all.repos, name));
    }

    pub fn is_empty(&self) -> bool {
        self.entries().iter().all(|(_, list)| list.is_empty())
    }

    /// Each as the flag of `policy allow` that sets it, with its pattern.
    pub fn flags(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let lists = Self::FLAGS.into_iter().zip(self.entries());
        lists.flat_map(|(flag, (_, list))| list.iter().map(move |pattern| (flag, pattern)))
    }
}

impl CallFilter {
    pub(super) fn readers(&self) -> Readers {
        let ByCall { tools, graphql, repos, refs } = self.map(|globs| !globs.written.is_empty());
        Readers { mcp: tools, graphql, repositories: repos || refs }
    }

    /// `in_doubt` is the answer where it can't be told, which is false for an allow rule alone. Such a rule also
    /// covers what a client needs around its calls: MCP's other messages for `tools`, and fetches for `refs`.
    pub(super) fn matches(&self, call: Option<&Call>, in_doubt: bool) -> bool {
        let Some(call) = call.filter(|call| call.read_by.with(self.readers()) == call.read_by) else {
            return in_doubt;
        };
        let has = |globs: &Globs, text: &str| globs.matches(text).unwrap_or(in_doubt);
        let tools = || match &call.kind {
            Kind::Tool(name) => has(&self.tools, name),
            kind => *kind == Kind::Mcp && !in_doubt,
        };
        let graphql = || matches!(&call.kind, Kind::Graphql(field) if has(&self.graphql, field));
        let repos = || match &call.repository {
            Some(name) => has(&self.repos, name),
            None => in_doubt && call.effect != Effect::Read,
        };
        let refs = || match &call.kind {
            Kind::Ref(name) => has(&self.refs, name),
            kind => *kind == Kind::Git && !in_doubt,
        };
        let unset = self.map(|globs| globs.written.is_empty());
        (unset.tools || tools())
            && (unset.graphql || graphql())
            && (unset.repos || repos())
            && (unset.refs || refs())
    }
}

/// A branch's name stands for its ref.
pub fn full_ref(name: &str) -> String {
    if name.starts_with("refs/") || name == "*" { name.into() } else { format!("refs/heads/{name}") }
}

/// Refuses the spellings that git takes for another ref, since such a rule would never match.
pub fn ref_pattern(text: &str) -> Result<String, String> {
    let meant = match text.split_once(['/', ':']) {
        _ if text.contains(':') => text.rsplit(':').next().map(String::from),
        Some(("heads" | "tags", _)) => Some(format!("refs/{text}")),
        Some(("origin" | "upstream", branch)) => Some(branch.into()),
        _ => text.strip_prefix('+').map(String::from),
    };
    match meant {
        Some(meant) => Err(format!(
            "{text:?} is not how the server names a ref; did you mean {meant:?}? A branch of that very name is written with refs/heads/"
        )),
        None => Ok(full_ref(text)),
    }
}

/// `mutation` stands for `mutation:*`.
pub fn graphql_field(text: &str) -> Result<String, String> {
    let (kind, field) = text.split_once(':').unwrap_or((text, "*"));
    let (kind, field) = (kind.trim().to_ascii_lowercase(), field.trim());
    let is_valid =
        ["query", "mutation", "subscription"].contains(&&*kind) && !field.is_empty() && !field.contains(' ');
    is_valid
        .then(|| format!("{kind}:{field}"))
        .ok_or(format!("{text:?} is not `query`, `mutation` or `subscription`, with `:FIELD` if you like"))
}

/// In the form that calls have it.
pub fn repository_name(text: &str) -> Result<String, String> {
    let name = text.trim_matches('/').trim_end_matches(".git").to_ascii_lowercase();
    let is_url = name.contains([':', '@', ' ']) || name.starts_with("github.com/");
    let is_valid = !is_url && (name.contains('/') || name == "*");
    is_valid.then_some(name).ok_or(format!("{text:?} is not a repository's path, such as `owner/name`"))
}
