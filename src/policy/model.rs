//! A policy after parsing.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    CallFilter, CallPatterns, CommandRules, Env, Files, Globs, GuardedHost, HostPattern, Invocation, Layer,
    Limits, Probe, Reach, index::Index,
};
use crate::{
    net::{PortSet, Target},
    yaml::Source,
};

/// Every sandbox of a policies folder.
#[derive(Debug, Default)]
pub struct PolicySet {
    /// The sandbox of `main.yaml`.
    pub default: Arc<str>,
    pub sandboxes: BTreeMap<Arc<str>, Arc<Policy>>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Policy {
    #[serde(rename = "sandbox")]
    pub name: Arc<str>,
    pub file: Arc<str>,
    /// The preset beneath its file.
    pub extends: Option<String>,
    /// The project's file, if that is a layer of it.
    pub project_file: Option<Arc<str>>,
    /// False for the empty policy that a run gets once no file defines its sandbox any more.
    #[serde(skip)]
    pub is_defined: bool,
    /// What a `policy` command needs to be told, to act on this sandbox.
    #[serde(skip)]
    pub flags: String,
    pub network: Network,
    pub filesystem: Files,
    pub env: Env,
    /// `None` lets every command run.
    pub commands: Option<Vec<Listed>>,
    pub command_rules: CommandRules,
    pub limits: Limits,
    pub providers: Vec<Listed>,
    /// Those that a layer has turned off.
    #[serde(skip)]
    pub(super) withheld_providers: Vec<String>,
    /// The hosts of providers that have a key, and that this policy does not take.
    #[serde(skip)]
    pub(super) unlisted_providers: Vec<(String, HostPattern, u16)>,
    /// The servers that the user's ssh-agent signs in to for a run.
    pub ssh: Vec<Target>,
    #[serde(skip)]
    pub tests: Vec<Expectation>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Network {
    pub default: Action,
    #[serde(skip)]
    pub default_source: Option<Source>,
    pub audit: bool,
    #[serde(skip)]
    pub ask_timeout: Duration,
    pub includes: Vec<Arc<str>>,
    pub rules: Vec<Arc<Rule>>,
    #[serde(skip)]
    pub(super) index: Index,
    /// The providers' hosts, and those of rules with `credentials: own` or `writes: project`.
    #[serde(skip)]
    pub guarded: Vec<GuardedHost>,
    /// Whether a decision needs to know the program.
    #[serde(skip)]
    pub names_programs: bool,
    /// Whether any rule has TLS terminated.
    #[serde(skip)]
    pub inspects: bool,
}

/// In the order in which they win on equal hosts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    #[default]
    Deny,
    Ask,
    Allow,
}

#[derive(Debug, Clone, Serialize)]
pub struct Rule {
    pub action: Action,
    pub host: HostPattern,
    #[serde(serialize_with = "as_text")]
    pub ports: PortSet,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<Box<Globs>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub methods: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paths: Option<Box<Globs>>,
    #[serde(flatten)]
    pub calls: Option<Box<CallFilter>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials: Option<Reach>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writes: Option<Reach>,
    pub inspect: bool,
    pub private: bool,
    /// `protocol: tcp`: the bytes are not looked at, and ports 80 and 443 need not carry HTTP or TLS.
    pub any_protocol: bool,
    /// An allow that beats an ask on the same host. "Always" writes it, in answer to that rule's question.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub approved: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    /// It denies an agent's telemetry, which is logged and left out of the run's summary.
    #[serde(skip)]
    pub is_quiet: bool,
    pub layer: Layer,
    #[serde(serialize_with = "as_text")]
    pub source: Source,
}

/// Among rules on equally specific hosts, the first of these wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Strength {
    Deny,
    ApprovedAllow,
    Ask,
    Allow,
}

impl Strength {
    pub(super) fn of(action: Action, approved: bool) -> Self {
        match action {
            Action::Deny => Self::Deny,
            Action::Ask => Self::Ask,
            Action::Allow if approved => Self::ApprovedAllow,
            Action::Allow => Self::Allow,
        }
    }
}

/// An item of a list, and where it was written.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Listed {
    pub name: String,
    #[serde(serialize_with = "as_text")]
    pub source: Source,
}

#[derive(Debug, Clone)]
pub struct Expectation {
    pub action: Action,
    pub subject: Tested,
    pub source: Source,
}

#[derive(Debug, Clone)]
pub enum Tested {
    Connection(Probe),
    Command(Invocation),
}

impl PolicySet {
    /// Network rules, over all the sandboxes.
    pub fn rule_count(&self) -> usize {
        self.sandboxes.values().map(|policy| policy.network.rules.len()).sum()
    }

    /// The named sandbox, or the default one.
    pub fn get(&self, name: Option<&str>) -> anyhow::Result<&Arc<Policy>> {
        let name = name.unwrap_or(&self.default);
        self.sandboxes.get(name).ok_or_else(|| {
            let known: Vec<_> = self.sandboxes.keys().map(|name| &**name).collect();
            anyhow::anyhow!(
                "no policy file has `sandbox: {}`; there is {}",
                name.escape_debug(),
                known.join(", ")
            )
        })
    }
}

impl Network {
    pub fn count(&self, action: Action) -> usize {
        self.rules.iter().filter(|rule| rule.action == action).count()
    }

    /// The `process` entries that are plain paths.
    pub fn program_paths(&self) -> impl Iterator<Item = &str> {
        let written = self.rules.iter().flat_map(|rule| rule.programs()).map(String::as_str);
        written.filter(|path| path.starts_with('/') && !path.contains(['*', '?', '[', '{']))
    }

    /// The same default and guards, with fewer rules.
    pub fn with_only(&self, rules: Vec<Arc<Rule>>) -> Self {
        let guarded = self.guarded.clone();
        let mut network =
            Self { default: self.default, audit: self.audit, rules, guarded, ..Self::default() };
        network.compile();
        network
    }

    pub(super) fn lists(&self, file: &str) -> bool {
        self.includes.iter().any(|listed| **listed == *file)
    }

    /// Call once the rules are all in.
    pub(super) fn compile(&mut self) {
        self.index = Index::new(&self.rules);
        self.names_programs = self.rules.iter().any(|rule| rule.process.is_some());
        self.inspects = !self.guarded.is_empty() || self.rules.iter().any(|rule| rule.reads_requests());
    }
}

impl Action {
    pub const ALL: [(&str, Self); 3] = [("allow", Self::Allow), ("ask", Self::Ask), ("deny", Self::Deny)];

    /// The ports of a rule that lists none.
    pub fn default_ports(self) -> PortSet {
        if self == Self::Deny { PortSet::all() } else { PortSet::single(443) }
    }
}

impl Rule {
    pub fn new(action: Action, host: HostPattern, ports: PortSet, source: Source) -> Self {
        Self {
            action,
            host,
            ports,
            process: None,
            methods: Vec::new(),
            paths: None,
            calls: None,
            credentials: None,
            is_quiet: false,
            writes: None,
            inspect: false,
            private: false,
            any_protocol: false,
            approved: false,
            provider: None,
            comment: None,
            layer: Layer::User,
            source,
        }
    }

    /// Its `process`, as written.
    pub fn programs(&self) -> &[String] {
        self.process.as_ref().map_or(&[], |globs| &globs.written)
    }

    /// Its `paths`, as written.
    pub fn path_patterns(&self) -> &[String] {
        self.paths.as_ref().map_or(&[], |globs| &globs.written)
    }

    /// Its `tools`, `graphql`, `repos` and `refs`, as written.
    pub fn call_patterns(&self) -> CallPatterns {
        self.calls.as_ref().map(|calls| calls.map(|globs| globs.written.clone())).unwrap_or_default()
    }

    /// Whether it says `credentials: any` or `writes: any`.
    pub fn lifts_a_guard(&self) -> bool {
        [self.credentials, self.writes].contains(&Some(Reach::Any))
    }

    pub(super) fn reads_requests(&self) -> bool {
        self.inspect || self.filters_requests()
    }

    pub(super) fn strength(&self) -> Strength {
        Strength::of(self.action, self.approved)
    }

    pub fn filters_requests(&self) -> bool {
        !self.methods.is_empty() || self.paths.is_some() || self.calls.is_some()
    }

    /// What the log calls it.
    pub fn label(&self) -> String {
        match &self.provider {
            Some(provider) => format!("providers={provider}"),
            None => format!("network.{}={}", self.action, self.host),
        }
    }

    /// Everything that it limits or grants besides host and ports, in words.
    pub fn conditions(&self) -> String {
        let parts = [
            self.process.as_ref().map(|process| format!("process {process}")),
            (!self.methods.is_empty()).then(|| self.methods.join("|")),
            self.paths.as_ref().map(|paths| format!("paths {paths}")),
            self.calls.is_some().then(|| {
                let patterns = self.call_patterns();
                let lists = patterns.entries().into_iter().filter(|(_, list)| !list.is_empty());
                lists.map(|(key, list)| format!("{key} {}", list.join(" "))).collect::<Vec<_>>().join(", ")
            }),
            self.credentials
                .map(|reach| if reach == Reach::Own { "own credentials" } else { "any credentials" }.into()),
            self.writes.map(|reach| {
                if reach == Reach::Own { "writes to the project" } else { "writes anywhere" }.into()
            }),
            self.provider.as_ref().map(|provider| format!("key of {provider}")),
            (self.inspect && self.provider.is_none()).then(|| "inspected".into()),
            self.approved.then(|| "approved".into()),
            self.private.then(|| "private".into()),
            self.any_protocol.then(|| "any protocol".into()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        })
    }
}

pub(super) fn as_text<S: serde::Serializer>(
    value: &impl fmt::Display,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}
