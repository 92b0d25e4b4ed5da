//! Finds the rules whose host matches, at a cost that depends on the name and not on the number of rules.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;

use super::{HostPattern, Rule};
use crate::net::{Host, Name};

type Rules = Vec<Arc<Rule>>;

#[derive(Debug, Clone, Default)]
pub struct Index {
    names: HashMap<Name, Rules>,
    /// By the text after the last `*`, then by the text before the first.
    wildcards: Affixes<Affixes<Rules>>,
    nets: HashMap<IpNet, Rules>,
    prefix_lengths: BTreeSet<u8>,
    any: Rules,
}

/// A table that is asked for the start or the end of a name, at only the lengths that its keys have.
#[derive(Debug, Clone, Default)]
struct Affixes<T> {
    table: HashMap<Box<str>, T>,
    lengths: BTreeSet<usize>,
}

impl Index {
    pub fn new(rules: &[Arc<Rule>]) -> Self {
        let mut index = Self::default();
        index.names.reserve(rules.len());
        for rule in rules {
            let bucket = match &rule.host {
                HostPattern::Name(name) => index.names.entry(name.clone()).or_default(),
                HostPattern::Wildcard(pattern) => {
                    let by_start = index.wildcards.entry(pattern.rsplit('*').next().unwrap_or_default());
                    by_start.entry(pattern.split('*').next().unwrap_or_default())
                }
                HostPattern::Net(net) => {
                    index.prefix_lengths.insert(net.prefix_len());
                    index.nets.entry(*net).or_default()
                }
                HostPattern::Any => &mut index.any,
            };
            bucket.reserve_exact(usize::from(bucket.is_empty()));
            bucket.push(rule.clone());
        }
        index
    }

    pub fn matching(&self, host: &Host) -> Vec<&Arc<Rule>> {
        let mut found: Vec<_> = self.any.iter().collect();
        match host {
            Host::Addr(address) => found.extend(self.covering(*address)),
            Host::Name(name) => {
                found.extend(self.names.get(name).into_iter().flatten());
                let text = name.as_str();
                let candidates = self
                    .wildcards
                    .find(text, |length| &text[text.len() - length..])
                    .flat_map(|by_start| by_start.find(text, |length| &text[..length]));
                found.extend(candidates.flatten().filter(|rule| rule.host.matches(host)));
            }
        }
        found
    }

    /// The address rules alone.
    pub fn covering(&self, address: IpAddr) -> impl Iterator<Item = &Arc<Rule>> {
        let blocks = self.prefix_lengths.iter().filter_map(move |length| IpNet::new(address, *length).ok());
        blocks.filter_map(|block| self.nets.get(&block.trunc())).flatten()
    }
}

impl<T: Default> Affixes<T> {
    fn entry(&mut self, key: &str) -> &mut T {
        self.lengths.insert(key.len());
        self.table.entry(key.into()).or_default()
    }

    fn find<'a, 't>(&'a self, text: &str, part: impl Fn(usize) -> &'t str) -> impl Iterator<Item = &'a T> {
        self.lengths.range(..=text.len()).filter_map(move |length| self.table.get(part(*length)))
    }
}
