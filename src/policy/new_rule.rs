//! A network rule that is in no file yet, and its YAML.

use std::fmt;

use anyhow::Result;

use super::{Action, CallPatterns, HostPattern, Reach, RequestPath, Rule, parse};
use crate::{
    net::{PortSet, Target},
    yaml::{Reader, edit::Item, quote},
};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct NewRule {
    pub action: Action,
    pub host: HostPattern,
    pub ports: PortSet,
    pub process: Vec<String>,
    pub methods: Vec<String>,
    pub paths: Vec<String>,
    pub calls: CallPatterns,
    pub credentials: Option<Reach>,
    pub writes: Option<Reach>,
    pub inspect: bool,
    pub private: bool,
    pub any_protocol: bool,
    pub approved: bool,
    pub comment: Option<String>,
}

impl NewRule {
    pub fn new(action: Action, host: HostPattern, ports: PortSet) -> Self {
        let (process, methods, paths, calls, credentials, writes) = Default::default();
        Self {
            action,
            host,
            ports,
            process,
            methods,
            paths,
            calls,
            credentials,
            writes,
            inspect: false,
            private: false,
            any_protocol: false,
            approved: false,
            comment: None,
        }
    }

    /// From `HOST[:PORT]`, where the host may be a pattern.
    pub fn parse(action: Action, text: &str) -> Result<Self> {
        let (host, port) = Target::split(text)?;
        Ok(Self::new(action, host.parse()?, port.map_or(action.default_ports(), PortSet::single)))
    }

    /// Limits it to one request, whose path is taken as it stands and not as a pattern.
    pub fn for_request(self, method: &str, path: &str) -> Self {
        Self { methods: vec![method.to_ascii_uppercase()], paths: RequestPath::new(path).patterns(), ..self }
    }

    /// Limits it to one executable, whose path is taken as it stands and not as a pattern.
    pub fn for_program(self, path: &str) -> Self {
        Self { process: vec![globset::escape(path).replace('\\', "\\\\").replace(',', "[,]")], ..self }
    }

    /// Whether its text would be read as this very rule. Not every method or path that a program sends can be written.
    pub fn reads_back(&self) -> bool {
        let (text, mut reader) = (self.item().block(0), Reader::default());
        let rule = reader
            .parse(&text)
            .and_then(|list| parse::rule::parse(&mut reader, list.items().first()?, self.action));
        reader.problems.first_error().is_none() && rule.is_some_and(|rule| Self::from(&rule) == *self)
    }

    pub fn item(&self) -> Item {
        let list = |items: &[String]| {
            (!items.is_empty())
                .then(|| format!("[{}]", items.iter().map(|item| quote(item)).collect::<Vec<_>>().join(", ")))
        };
        let ports: Vec<_> = self
            .ports
            .to_string()
            .split(',')
            .map(|range| if range.contains('-') { quote(range) } else { range.into() })
            .collect();
        let fields = [
            ("host", Some(quote(&self.host.to_string()))),
            (
                "ports",
                (self.action != Action::Deny || self.ports != PortSet::all())
                    .then(|| format!("[{}]", ports.join(", "))),
            ),
            ("process", list(&self.process)),
            ("methods", list(&self.methods)),
            ("paths", list(&self.paths)),
            ("tools", list(&self.calls.tools)),
            ("graphql", list(&self.calls.graphql)),
            ("repos", list(&self.calls.repos)),
            ("refs", list(&self.calls.refs)),
            (
                "credentials",
                self.credentials.map(|reach| if reach == Reach::Own { "own" } else { "any" }.into()),
            ),
            ("writes", self.writes.map(|reach| if reach == Reach::Own { "project" } else { "any" }.into())),
            ("inspect", self.inspect.then(|| "true".into())),
            ("private", self.private.then(|| "true".into())),
            ("protocol", self.any_protocol.then(|| "tcp".into())),
            ("approved", self.approved.then(|| "true".into())),
            ("comment", self.comment.as_deref().map(quote)),
        ];
        Item::Fields(fields.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
    }
}

/// On one line, for the log.
impl fmt::Display for NewRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.action, self.host)?;
        if self.ports != PortSet::all() {
            write!(f, ":{}", self.ports)?;
        }
        let lists = [("process", &self.process), ("method", &self.methods), ("path", &self.paths)];
        for (flag, list) in lists {
            list.iter().try_for_each(|value| write!(f, " --{flag} {value}"))?;
        }
        self.calls.flags().try_for_each(|(flag, value)| write!(f, " --{flag} {value}"))?;
        let flags = [
            (" --private", self.private),
            (" --tcp", self.any_protocol),
            (" --any-credentials", self.credentials == Some(Reach::Any)),
            (" --any-writes", self.writes == Some(Reach::Any)),
        ];
        flags.iter().filter(|(_, set)| *set).try_for_each(|(flag, _)| f.write_str(flag))
    }
}

impl Rule {
    /// What it says, less its place and its comment. Rules with equal terms are one rule.
    pub fn terms(&self) -> NewRule {
        NewRule { comment: None, ..self.into() }
    }
}

impl From<&Rule> for NewRule {
    fn from(rule: &Rule) -> Self {
        Self {
            process: rule.programs().into(),
            methods: rule.methods.clone(),
            paths: rule.path_patterns().into(),
            calls: rule.call_patterns(),
            credentials: rule.credentials,
            writes: rule.writes,
            inspect: rule.inspect,
            private: rule.private,
            any_protocol: rule.any_protocol,
            approved: rule.approved,
            comment: rule.comment.clone(),
            ..Self::new(rule.action, rule.host.clone(), rule.ports.clone())
        }
    }
}
