//! An agent's profile, and its layer of a run's policy.

use std::sync::Arc;

use super::{Loader, rule};
use crate::{
    policy::{
        Action, AgentLayer, AgentProfile, Folder, GuardedHost, Layer, Listed, Policy, Rule, SettingsFile,
    },
    yaml::{Fields, Node, Problems, Reader, Source},
};

#[rustfmt::skip]
const KEYS: &[&str] = &[
    "commands", "note", "installed", "keys", "login", "hosts", "telemetry", "instructions", "carry", "settings", "env", "files",
];
const FORMATS: [&str; 5] = [".json", ".jsonc", ".toml", ".yml", ".yaml"];

impl AgentProfile {
    pub fn parse(name: &str, file: &str, text: &str) -> Result<Self, Problems> {
        let mut reader = Reader::new(file);
        let profile = reader.parse(text).map(|root| read(&mut reader, &root));
        reader.problems.finish(|_| Some(text));
        let profile = profile.filter(|_| reader.problems.first_error().is_none()).ok_or(reader.problems)?;
        Ok(Self { name: name.into(), file: file.into(), text: text.into(), ..profile })
    }
}

impl Policy {
    /// The layer ranks as a preset, so each of the user's own rules outranks it. `folder` is the one that this policy
    /// was loaded from.
    pub fn with_agent(&self, agent: &AgentLayer, folder: &Folder) -> Self {
        let (mut policy, mut loader) = (self.clone(), Loader::new(folder));
        // `run` has refused to start with a profile that has errors.
        let profile = AgentProfile::parse("", &agent.file, &agent.text).unwrap_or_default();
        for rule in profile.rules.into_iter().filter(|rule| self.takes_from_agent(rule)) {
            policy.network.guarded.extend(GuardedHost::of(&rule));
            policy.network.rules.push(Arc::new(rule));
        }
        loader.layer = Layer::Preset;
        for name in agent.providers.iter().filter(|name| !self.withheld_providers.contains(name)) {
            let source = Source { file: agent.file.as_str().into(), line: 0 };
            loader.add_provider(Listed { name: name.clone(), source }, &mut policy);
        }
        policy.network.compile();
        policy
    }

    fn takes_from_agent(&self, rule: &Rule) -> bool {
        match rule.action {
            // The policy's own rule for the host may be narrower.
            Action::Allow => {
                self.carries_agents() && self.network.rules.iter().all(|own| own.host != rule.host)
            }
            // A rule on requests would have a host inspected.
            _ => {
                !rule.filters_requests()
                    || self.network.guarded.iter().any(|guarded| guarded.host == rule.host)
            }
        }
    }
}

fn read(reader: &mut Reader, root: &Node) -> AgentProfile {
    let fields = reader.fields(root, "an agent's profile", KEYS);
    let mut rules = Vec::new();
    for (key, action) in [("hosts", Action::Allow), ("telemetry", Action::Deny)] {
        let parsed = fields.list(key).iter().filter_map(|node| rule::parse(reader, node, action));
        rules.extend(parsed.map(|rule| Rule {
            layer: Layer::Preset,
            is_quiet: action == Action::Deny,
            ..rule
        }));
    }
    AgentProfile {
        commands: texts(reader, fields, "commands"),
        note: texts(reader, fields, "note").pop(),
        installed: paths(reader, fields, "installed"),
        keys: fields
            .list("keys")
            .iter()
            .filter_map(|node| pair(reader, node, "a key", ["env", "provider"]))
            .collect(),
        login: texts(reader, fields, "login").pop(),
        rules,
        instructions: paths(reader, fields, "instructions"),
        carry: paths(reader, fields, "carry"),
        settings: fields.list("settings").iter().filter_map(|node| settings_file(reader, node)).collect(),
        env: assignments(reader, fields, "env"),
        files: fields.list("files").iter().filter_map(|node| file(reader, node)).collect(),
        ..AgentProfile::default()
    }
}

fn settings_file(reader: &mut Reader, node: &Node) -> Option<SettingsFile> {
    let fields = reader.fields(node, "a file of settings", &["path", "only", "omit", "disable", "append"]);
    let Some(path) =
        paths(reader, fields, "path").pop().filter(|path| FORMATS.iter().any(|end| path.ends_with(end)))
    else {
        return reader.error(
            node,
            "a file of settings needs a `path` to JSON, TOML or YAML",
            format!("it ends in {}", FORMATS.join(", ")),
        );
    };
    let [only, omit, disable] = ["only", "omit", "disable"].map(|key| texts(reader, fields, key));
    Some(SettingsFile { path, only, omit, disable, append: assignments(reader, fields, "append") })
}

fn file(reader: &mut Reader, node: &Node) -> Option<(String, String)> {
    let (path, text) = pair(reader, node, "a file", ["path", "text"])?;
    match path.starts_with("/etc/") && !path.contains("..") {
        true => Some((path, text)),
        false => reader.error(
            node,
            "a profile can add files only beneath /etc",
            "use `settings` for those in the home",
        ),
    }
}

/// A mapping with just these two keys.
fn pair(reader: &mut Reader, node: &Node, what: &str, keys: [&str; 2]) -> Option<(String, String)> {
    let fields = reader.fields(node, what, &keys);
    let [first, second] = keys.map(|key| texts(reader, fields, key).pop());
    first.zip(second).or_else(|| {
        reader.error(node, format!("{what} is not complete"), format!("give `{}`", keys.join("` and `")))
    })
}

fn texts(reader: &mut Reader, fields: Fields, key: &str) -> Vec<String> {
    fields
        .list(key)
        .iter()
        .filter_map(|node| reader.text(node, &format!("`{key}`")).map(String::from))
        .collect()
}

fn paths(reader: &mut Reader, fields: Fields, key: &str) -> Vec<String> {
    let path = |text: &str| {
        let is_whole = text.starts_with('/') || text.starts_with("~/");
        is_whole.then(|| text.to_owned()).ok_or("it starts with neither / nor ~/")
    };
    fields
        .list(key)
        .iter()
        .filter_map(|node| reader.with(node, "path", "\"~/.agent/skills\"", path))
        .collect()
}

fn assignments(reader: &mut Reader, fields: Fields, key: &str) -> Vec<(String, String)> {
    let split = |text: &str| {
        text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("it has no `=`")
    };
    fields
        .list(key)
        .iter()
        .filter_map(|node| reader.with(node, &format!("`{key}`"), "NAME=value", split))
        .collect()
}
