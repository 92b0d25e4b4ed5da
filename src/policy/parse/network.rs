//! The `network` section and the files that it includes.

use std::{path::Path, sync::Arc, time::Duration};

use super::{Loader, keys, rule};
use crate::{
    net::PortSet,
    os::paths::tidy,
    policy::{Action, Listed, Network, Rule},
    yaml::{Fields, Node, Problem, Severity, Value, nearest},
};

const MAX_INCLUDE_DEPTH: usize = 8;
const MAX_INCLUDES: usize = 2000;
const MAX_RULES: usize = 1_000_000;

impl Loader<'_> {
    pub(super) fn network(&mut self, node: &Node, providers: &[Listed]) -> Network {
        let reader = &mut self.reader;
        let fields = reader.fields(node, "`network`", keys::NETWORK);
        let modes = [("enforce", false), ("audit", true)];
        let timeout = fields.get("ask_timeout").and_then(|node| reader.duration(node, "`ask_timeout`"));
        let mut network = Network {
            default: fields
                .get("default")
                .and_then(|node| reader.choice(node, "`default`", &Action::ALL))
                .unwrap_or_default(),
            default_source: Some(reader.source(fields.get("default").unwrap_or(node))),
            audit: fields.get("mode").and_then(|node| reader.choice(node, "`mode`", &modes)).unwrap_or(false),
            ask_timeout: timeout.unwrap_or(Duration::from_secs(60)),
            ..Network::default()
        };
        self.lists(fields, &mut network, &mut vec![self.reader.file.clone()]);
        providers.iter().for_each(|provider| self.provider(provider, &mut network));
        network.compile();
        network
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
        network.rules.extend(
            nodes.iter().filter_map(|node| rule::parse(&mut self.reader, node, action)).map(Arc::new),
        );
    }

    fn include(&mut self, node: &Node, network: &mut Network, chain: &mut Vec<Arc<str>>) -> Option<()> {
        let written = self.reader.text(node, "an include")?.trim();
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

    fn provider(&mut self, provider: &Listed, network: &mut Network) {
        let Some(hosts) = self.folder.providers.get(&provider.name) else {
            let fix = match nearest(&provider.name, self.folder.providers.keys().map(String::as_str)) {
                Some(name) => format!("did you mean `{name}`?"),
                None => "define it with `openshell provider add`".into(),
            };
            let message = format!("there is no provider `{}`", provider.name);
            return self.reader.problems.push(Problem::new(
                Severity::Error,
                provider.source.clone(),
                message,
                fix,
            ));
        };
        network.keyed.extend_from_slice(hosts);
        for (host, port) in hosts {
            // The policy's own rule for the host may have methods, paths or a process, which this must not undo.
            if network
                .rules
                .iter()
                .any(|rule| rule.action != Action::Deny && rule.host == *host && rule.ports.contains(*port))
            {
                continue;
            }
            let rule =
                Rule::new(Action::Allow, host.clone(), PortSet::single(*port), provider.source.clone());
            network.rules.push(Arc::new(Rule {
                inspect: true,
                provider: Some(provider.name.clone()),
                ..rule
            }));
        }
    }
}
