//! The `providers` section.

use std::sync::Arc;

use super::{Loader, keys, sections};
use crate::{
    net::PortSet,
    policy::{Action, GuardedHost, Guards, Listed, Policy, Rule},
    yaml::{Node, nearest},
};

impl Loader<'_> {
    /// An item is a name, or a mapping with `optional` or `enabled`.
    pub(super) fn provider(&mut self, node: &Node, policy: &mut Policy) -> Option<()> {
        let nothing = Node::default();
        let mapping = if node.text().is_some() { &nothing } else { node };
        let fields = self.reader.fields(mapping, "a provider", keys::PROVIDER);
        let name = std::slice::from_ref(fields.get("name").unwrap_or(node));
        let provider = sections::listed(&mut self.reader, name, "a provider").pop()?;
        if !self.folder.providers.contains_key(&provider.name) {
            let fix = match nearest(&provider.name, self.folder.providers.keys().map(String::as_str)) {
                Some(name) => format!("did you mean `{name}`?"),
                None => "define it with `openshell provider add`".into(),
            };
            let is_optional = self.reader.flag(fields, "optional") && !fix.ends_with('?');
            return (!is_optional).then(|| {
                self.reader.error(node, format!("there is no provider `{}`", provider.name), fix)
            })?;
        }
        if fields.has("enabled") && !self.reader.flag(fields, "enabled") {
            policy.withheld_providers.push(provider.name.clone());
            policy.providers.retain(|earlier| earlier.name != provider.name);
            policy.network.rules.retain(|rule| rule.provider.as_ref() != Some(&provider.name));
        } else if !self.reader.flag(fields, "optional") || self.folder.with_keys.contains(&provider.name) {
            self.add_provider(provider, policy);
        }
        Some(())
    }

    pub(super) fn add_provider(&self, provider: Listed, policy: &mut Policy) {
        self.add_hosts(&provider, policy);
        if policy.providers.iter().all(|earlier| earlier.name != provider.name) {
            policy.providers.push(provider);
        }
    }

    pub(super) fn note_unlisted_providers(&self, policy: &mut Policy) {
        let is_unlisted = |name: &&String| policy.providers.iter().all(|listed| listed.name != **name);
        let hosts = |name: &String| {
            let (hosts, name) = (self.folder.providers.get(name), name.clone());
            hosts.into_iter().flatten().map(move |(host, port)| (name.clone(), host.clone(), *port))
        };
        policy.unlisted_providers =
            self.folder.with_keys.iter().filter(is_unlisted).flat_map(hosts).collect();
    }

    fn add_hosts(&self, provider: &Listed, Policy { network, .. }: &mut Policy) {
        for (host, port) in self.folder.providers.get(&provider.name).into_iter().flatten() {
            let (ports, layer) = (PortSet::single(*port), self.layer);
            let guards = Guards { credentials: true, writes: false };
            network.guarded.push(GuardedHost {
                host: host.clone(),
                ports: ports.clone(),
                guards,
                layer,
                has_key: true,
            });
            // The policy's own rule for the host may have methods, paths or a process, which this must not undo.
            let stands_in = |rule: &Arc<Rule>| {
                let only_adds = rule.lifts_a_guard() && rule.filters_requests();
                rule.action != Action::Deny && rule.host == *host && rule.ports.contains(*port) && !only_adds
            };
            if !network.rules.iter().any(stands_in) {
                let rule = Rule::new(Action::Allow, host.clone(), ports, provider.source.clone());
                let provider = Some(provider.name.clone());
                network.rules.push(Arc::new(Rule { inspect: true, layer, provider, ..rule }));
            }
        }
    }
}
