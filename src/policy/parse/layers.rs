//! Builds a sandbox's policy, one file on top of another.

use std::{sync::Arc, time::Duration};

use super::{Loader, files, keys, sandbox_name, sections};
use crate::{
    net::Target,
    policy::{Access, Action, FileRule, Folder, Layer, Policy, layer::preset, lint},
    yaml::{Fields, Node, Problems},
};

/// What would loosen the user's own settings: the keys, and the value if only one would.
const NOT_FOR_PROJECTS: [(&[&str], Option<&str>); 8] = [
    (&["commands", "approved"], None),
    (&["sandbox"], None),
    (&["extends"], None),
    (&["network", "include"], None),
    (&["network", "default"], Some("allow")),
    (&["network", "mode"], Some("audit")),
    (&["filesystem", "default"], Some("allow")),
    (&["filesystem", "home"], Some("persistent")),
];

/// A text of a project's `.openshell.yaml`.
#[derive(Debug, Clone, PartialEq)]
pub struct ProjectLayer {
    pub file: Arc<str>,
    pub text: String,
    /// Its grants and tests are left out, and what it forbids still holds.
    pub only_restrictions: bool,
}

impl Policy {
    /// `folder` is the one that this policy was loaded from.
    pub fn with_project(&self, project: &ProjectLayer, folder: &Folder) -> Result<Self, Problems> {
        let mut loader = Loader::new(folder);
        (loader.layer, loader.reader.file) = (Layer::Project, project.file.clone());
        let mut policy = Self { project_file: Some(project.file.clone()), ..self.clone() };
        if let Some(root) = loader.reader.parse(&project.text) {
            loader.refuse_loosening(&root);
            let fields = loader.reader.fields(&root, "a policy", keys::POLICY);
            loader.add_layer(&root, fields, &mut policy);
        }
        if project.only_restrictions {
            policy.drop_grants_since(self);
        }
        policy.network.compile();
        let mut problems = loader.reader.problems;
        if project.only_restrictions {
            return Ok(policy);
        } else if problems.first_error().is_none() {
            lint::check(&policy, &mut problems);
        }
        problems.finish(|name| {
            if name == &*project.file {
                Some(&*project.text)
            } else {
                folder.texts.get(name).map(String::as_str)
            }
        });
        if problems.first_error().is_some() { Err(problems) } else { Ok(policy) }
    }

    /// Takes back all that the project's layer has granted on top of `base`.
    fn drop_grants_since(&mut self, base: &Self) {
        self.network.rules.retain(|rule| rule.layer != Layer::Project || rule.action != Action::Allow);
        let restricts = |rule: &FileRule| {
            rule.access == Access::Deny || (rule.access == Access::Read && rule.path == ".")
        };
        self.filesystem.rules.retain(|rule| rule.layer != Layer::Project || restricts(rule));
        self.env.rules.retain(|rule| rule.layer != Layer::Project || rule.action == Action::Deny);
        self.commands = base.commands.clone().or(self.commands.take());
        self.providers.retain(|provider| base.providers.iter().any(|own| own.name == provider.name));
        self.ssh.clone_from(&base.ssh);
        self.tests.clear();
    }
}

impl Loader<'_> {
    pub(super) fn policy(&mut self, root: &Node) -> Policy {
        let fields = self.reader.fields(root, "a policy", keys::POLICY);
        let name = fields
            .get("sandbox")
            .and_then(|node| self.reader.with(node, "sandbox name", "my-agent", sandbox_name));
        let mut policy = Policy {
            name: name.unwrap_or("default".into()),
            file: self.reader.file.clone(),
            extends: fields.get("extends").and_then(Node::text).map(|name| name.trim().into()),
            is_defined: true,
            ..Policy::default()
        };
        policy.network.ask_timeout = Duration::from_secs(60);
        self.add_preset(fields, &mut policy);
        if policy.extends.is_none() && root.get("env").is_none() {
            policy.env.rules = sections::implied_variables(&self.reader);
        }
        self.add_layer(root, fields, &mut policy);
        policy.network.compile();
        policy
    }

    /// Adds the preset that a file extends, which may extend another.
    fn add_preset(&mut self, fields: Fields, policy: &mut Policy) -> Option<()> {
        let named = |name: &str| preset(name).map(|text| (format!("preset:{name}"), text));
        let (name, text) = self.reader.with(fields.get("extends")?, "`extends`", "standard", named)?;
        let outer = (self.layer, self.reader.file.clone());
        (self.layer, self.reader.file) = (Layer::Preset, name.into());
        if let Some(root) = self.reader.parse(text) {
            let fields = self.reader.fields(&root, "a policy", keys::POLICY);
            self.add_preset(fields, policy);
            self.add_layer(&root, fields, policy);
        }
        (self.layer, self.reader.file) = outer;
        Some(())
    }

    fn add_layer(&mut self, root: &Node, fields: Fields, policy: &mut Policy) {
        self.version(fields);
        self.network(fields.get("network").unwrap_or(&Node::default()), &mut policy.network);
        for node in fields.list("providers") {
            self.provider(node, policy);
        }
        for node in fields.list("ssh") {
            if let Some(server) =
                self.reader.with(node, "SSH server", "github.com", |text| Target::parse(text, 22))
            {
                self.ssh_server(&server, node, &mut policy.network);
                policy.ssh.push(server);
            }
        }
        let (reader, layer) = (&mut self.reader, self.layer);
        if let Some(node) = fields.get("filesystem") {
            files::add(reader, node, layer, &mut policy.filesystem);
        }
        if let Some(node) = root.get("env") {
            policy.env.rules.extend(sections::env(reader, node, layer));
        }
        if let Some(node) = root.get("commands") {
            sections::commands(reader, node, layer, policy);
        }
        if let Some(node) = fields.get("limits") {
            let (limits, given) = (&mut policy.limits, sections::limits(reader, node));
            layer.limit(&mut limits.memory, given.memory);
            layer.limit(&mut limits.processes, given.processes);
            layer.limit(&mut limits.cpu, given.cpu);
            layer.limit(&mut limits.tmp, given.tmp);
        }
        policy
            .tests
            .extend(fields.get("tests").map(|node| sections::tests(reader, node)).unwrap_or_default());
    }

    fn refuse_loosening(&mut self, root: &Node) {
        for (keys, loose) in NOT_FOR_PROJECTS {
            let Some(node) = keys.iter().try_fold(root, |node, key| node.get(key)) else { continue };
            if loose
                .is_none_or(|loose| node.text().is_some_and(|text| text.trim().eq_ignore_ascii_case(loose)))
            {
                let value = loose.map(|loose| format!(": {loose}")).unwrap_or_default();
                let message = format!("a project's file can't say `{}{value}`", keys.join("."));
                self.reader.error::<()>(node, message, "remove it; only your own policy file may");
            }
        }
    }
}
