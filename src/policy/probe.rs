//! A question to the policy, from `policy check`, the dashboard or the `tests` section.

use std::{fmt, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{
    ByCall, Credential, Decision, Network, Program, Query, RequestPath, Standing, call_filter::full_ref,
};
use crate::{
    calls::{Call, Effect, Head, Kind, Readers, github, media_type_for},
    net::{Target, http::Headers},
};

/// It is taken to carry the user's own credential.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Probe {
    pub target: Target,
    pub process: Option<String>,
    pub method: Option<String>,
    pub path: Option<String>,
    pub call: ByCall<Option<String>>,
    /// Those of the project that asks.
    pub remotes: Vec<String>,
}

impl Probe {
    pub fn new(target: Target) -> Self {
        Self { target, process: None, method: None, path: None, call: ByCall::default(), remotes: Vec::new() }
    }

    /// Its method and path, if it is about a request. What it leaves out is what is usual for its call, or else `GET /`.
    pub fn request(&self) -> Option<(String, String)> {
        let usual = match &self.call {
            ByCall { tools: Some(_), .. } => Some(("POST", "/mcp".into())),
            ByCall { graphql: Some(_), .. } => Some(("POST", "/graphql".into())),
            ByCall { repos, refs: Some(_), .. } => Some((
                "POST",
                format!("/{}.git/git-receive-pack", repos.as_deref().unwrap_or("any/repository")),
            )),
            ByCall { repos: Some(name), .. } => Some(("POST", format!("/{name}.git/git-upload-pack"))),
            _ => self.method.as_ref().or(self.path.as_ref()).map(|_| ("GET", "/".into())),
        };
        usual.map(|(method, path)| {
            (self.method.clone().unwrap_or(method.into()), self.path.clone().unwrap_or(path))
        })
    }

    /// What its request calls. Only a path that can be read in several ways has more than one call.
    pub fn first_call(&self) -> Option<Call> {
        let (method, path) = self.request()?;
        self.calls(&method, &RequestPath::new(&path)).into_iter().next()
    }

    fn calls(&self, method: &str, path: &RequestPath) -> Vec<Call> {
        let (methods, media_type) = (vec![method], media_type_for(&path.sent));
        let headers = &Headers::from_iter(media_type.map(|kind| ("content-type", kind)));
        let head = Head {
            host: &self.target.host,
            methods,
            paths: path.readings(),
            query: "",
            headers,
            has_body: false,
        };
        let named = match &self.call {
            ByCall { tools: Some(name), .. } => Some((Kind::Tool(name.clone()), Effect::Other)),
            ByCall { graphql: Some(field), .. } => {
                let effect = field.strip_prefix("mutation:").map_or(Effect::Read, github::mutation_effect);
                Some((Kind::Graphql(field.clone()), effect))
            }
            // As in a refspec, a colon before the name deletes it.
            ByCall { refs: Some(name), .. } => Some(match name.strip_prefix(':') {
                Some(name) => (Kind::Ref(full_ref(name)), Effect::Delete),
                None => (Kind::Ref(full_ref(name)), Effect::Write),
            }),
            _ => None,
        };
        let complete = |call: Call| {
            let (kind, effect) = named.clone().unwrap_or((call.kind, call.effect));
            let repository = self.call.repos.clone().or(call.repository);
            let read_by = Readers { mcp: true, graphql: true, repositories: true };
            Call { repository, read_by, ..Call::new(kind, effect) }
        };
        Readers::default().read(&head, &[]).unwrap_or_default().into_iter().map(complete).collect()
    }
}

impl ByCall<Option<String>> {
    /// The reverse of how a `Call` is displayed.
    pub fn of_label(label: &str) -> Self {
        if let Some(name) = label.strip_prefix("tool ") {
            return Self { tools: Some(name.into()), ..Self::default() };
        }
        let (call, repos) =
            label.split_once(" in ").map_or((label, None), |(call, name)| (call, Some(name.into())));
        match call.split_once(' ') {
            Some(("push", name)) => Self { refs: Some(name.into()), repos, ..Self::default() },
            Some(("delete", name)) => Self { refs: Some(format!(":{name}")), repos, ..Self::default() },
            None if call.contains(':') => Self { graphql: Some(call.into()), repos, ..Self::default() },
            _ => Self::default(),
        }
    }
}

impl Network {
    /// Decides a question that names no process as for a program that no rule lists.
    pub fn probe(&self, probe: &Probe, audit: bool) -> Decision {
        let chain: Vec<PathBuf> = probe.process.iter().map(PathBuf::from).collect();
        let query = Query {
            audit,
            credential: &Credential::Own,
            standing: Standing { remotes: &probe.remotes, ..Standing::default() },
            ..Query::new(&probe.target.host, probe.target.port, Program::Known(&chain))
        };
        let for_request = |(method, path): (String, String)| {
            let (method, path) = (method.to_ascii_uppercase(), RequestPath::new(&path));
            let calls = probe.calls(&method, &path);
            let decide =
                |call| self.decide(&Query { request: Some((&method, &path)), call: Some(call), ..query });
            calls.iter().map(decide).min_by_key(|decision| decision.outcome)
        };
        probe.request().and_then(for_request).unwrap_or_else(|| self.decide(&query))
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let usual = self.request().filter(|_| self.call != ByCall::default()).unzip();
        self.method.iter().chain(&usual.0).take(1).try_for_each(|method| write!(f, "{method} "))?;
        write!(f, "{}{}", self.target, self.path.as_ref().or(usual.1.as_ref()).map_or("", String::as_str))?;
        let call = self.call.map(|name| Vec::from_iter(name.clone()));
        call.flags().try_for_each(|(flag, name)| write!(f, ", {flag} {name}"))?;
        self.process.iter().try_for_each(|process| write!(f, " from {process}"))
    }
}
