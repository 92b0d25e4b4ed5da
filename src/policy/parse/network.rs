//! The `network` section and the files that it includes.

use std::{path::Path, sync::Arc};

use super::{Loader, keys, rule};
use crate::{
    net::{PortSet, Target},
    os::paths::tidy,
    policy::{Action, GuardedHost, Layer, Network, Rule},
    yaml::{Fields, Node, Value},
};

const MAX_INCLUDE_DEPTH: usize = 8;
const MAX_INCLUDES: usize = 2000;
const MAX_RULES: usize = 1_000_000;

impl Loader<'_> {
    pub(super) fn network(&mut self, node: &Node, network: &mut Network) {
        let (reader, layer) = (&mut self.reader, self.layer);
        let fields = reader.fields(node, "`network`", keys::NETWORK);
        let default = fields.get("default").and_then(|node| reader.choice(node, "`default`", &Action::ALL));
        layer.set(&mut network.default, default);
        if default == Some(network.default) || network.default_source.is_none() {
            network.default_source = Some(reader.source(fields.get("default").unwrap_or(node)));
        }
        let modes = [("enforce", false), ("audit", true)];
        layer.set(
            &mut network.audit,
            fields.get("mode").and_then(|node| reader.choice(node, "`mode`", &modes)),
        );
        let timeout = fields.get("ask_timeout").and_then(|node| reader.duration(node, "`ask_timeout`"));
        network.ask_timeout = timeout.unwrap_or(network.ask_timeout);

        let earlier = network.rules.len();
        self.lists(fields, network, &mut vec![self.reader.file.clone()]);
        if layer == Layer::User && earlier > 0 {
            narrow_preset(network, earlier);
        }
    }

    /// `chain` holds the files that led here, to find a circle.
    fn lists(&mut self, fields: Fields, network: &mut Network, chain: &mut Vec<Arc<str>>) {
        for (key, action) in Action::ALL {
            self.rules(fields.list(key), action, network);
        }
        for node in fields.list("include") {
            self.include(node, network, chain);
        }
    }

    fn rules(&mut self, nodes: &[Node], action: Action, network: &mut Network) {
        for node in nodes {
            let Some(rule) = rule::parse(&mut self.reader, node, action) else { continue };
            let rule = Rule { layer: self.layer, ..rule };
            if self.layer == Layer::Project && rule.lifts_a_guard() {
                let message = "a project's file can't say `credentials: any` or `writes: any`";
                self.reader.error::<()>(node, message, "remove it; only your own policy file may");
                continue;
            }
            network.guarded.extend(GuardedHost::of(&rule));
            network.rules.push(Arc::new(rule));
        }
    }

    fn include(&mut self, node: &Node, network: &mut Network, chain: &mut Vec<Arc<str>>) -> Option<()> {
        let written = self.reader.text(node, "an include").filter(|_| self.layer != Layer::Project)?.trim();
        let name: Arc<str> = tidy(Path::new(&written.replace('\\', "/"))).display().to_string().into();
        if chain.contains(&name) {
            let message = format!("circular include: {} → {name}", chain.join(" → "));
            return self.reader.error(node, message, "remove this line");
        } else if network.includes.contains(&name) {
            return None;
        } else if chain.len() > MAX_INCLUDE_DEPTH
            || network.includes.len() >= MAX_INCLUDES
            || network.rules.len() > MAX_RULES
        {
            let message = format!(
                "past the limit of {MAX_INCLUDES} includes, {MAX_INCLUDE_DEPTH} deep, with {MAX_RULES} rules"
            );
            return self.reader.error(node, message, "merge some of the files");
        }
        network.includes.push(name.clone());
        let text = self.read(&name, &self.reader.source(node))?;
        chain.push(name.clone());
        let including = std::mem::replace(&mut self.reader.file, name);
        match self.reader.parse(&text) {
            Some(root) if matches!(root.value, Value::List(_)) => {
                self.rules(root.items(), Action::Allow, network)
            }
            Some(root) => {
                let fields = self.reader.fields(&root, "an include", keys::INCLUDE);
                self.version(fields);
                self.lists(fields, network, chain);
            }
            None => {}
        }
        self.reader.file = including;
        chain.pop().map(drop)
    }

    pub(super) fn ssh_server(&self, server: &Target, node: &Node, network: &mut Network) {
        let (host, ports) = (server.host.clone().into(), PortSet::single(server.port));
        let rule = Rule::new(Action::Allow, host, ports, self.reader.source(node));
        network.rules.push(Arc::new(Rule { layer: self.layer, ..rule }));
    }
}

/// Allows add up, so the user's allow for one program or some requests would mean nothing beside a preset's allow of the
/// whole host. It takes that one's place. The preset's rules are the first `count`.
fn narrow_preset(network: &mut Network, count: usize) {
    let is_plain = |rule: &Rule| rule.process.is_none() && !rule.filters_requests();
    let (preset, own) = network.rules.split_at_mut(count);
    // These are written to give more than the preset's guards would.
    let widens =
        |rule: &Rule| rule.approved || rule.lifts_a_guard() || !rule.call_patterns().repos.is_empty();
    for narrow in own.iter().filter(|rule| rule.action == Action::Allow && !is_plain(rule) && !widens(rule)) {
        for wide in preset.iter_mut().filter(|rule| rule.action == Action::Allow && is_plain(rule)) {
            if wide.host == narrow.host {
                Arc::make_mut(wide).ports = wide.ports.without(&narrow.ports);
            }
        }
    }
    network.rules.retain(|rule| !rule.ports.ranges().is_empty());
}
