//! Puts a question only to the rules whose paths could match it, since one host may have thousands.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use crate::policy::{Decision, Network, Probe, RequestPath, Rule};

pub struct RelevantRules<'p> {
    network: &'p Network,
    /// By the start that every path of theirs has.
    rules: HashMap<Vec<u8>, Vec<&'p Arc<Rule>>>,
}

impl<'p> RelevantRules<'p> {
    /// `rules` are all of the network's on the one host and port that will be asked about.
    pub fn new(network: &'p Network, rules: impl Iterator<Item = &'p Arc<Rule>>) -> Self {
        let mut relevant = Self { network, rules: HashMap::new() };
        for rule in rules {
            let stems = rule.path_patterns().iter().map(|pattern| stem(pattern));
            for stem in stems.chain(rule.paths.is_none().then(Vec::new)).collect::<BTreeSet<_>>() {
                relevant.rules.entry(stem).or_default().push(rule);
            }
        }
        relevant
    }

    /// For a question that names a path.
    pub fn probe(&self, probe: &Probe) -> Decision {
        self.network.with_only(self.candidates(probe.path.as_deref().unwrap_or("/"))).probe(probe, false)
    }

    pub(super) fn candidates(&self, path: &str) -> Vec<Arc<Rule>> {
        let readings: Vec<_> =
            RequestPath::new(path).readings().iter().map(|path| path.to_ascii_lowercase()).collect();
        let starts: BTreeSet<_> =
            readings.iter().flat_map(|path| (0..=path.len()).map(|end| &path.as_bytes()[..end])).collect();
        starts.into_iter().filter_map(|start| self.rules.get(start)).flatten().copied().cloned().collect()
    }
}

/// A pattern up to its first wildcard or escape. A deny ignores case, and `/a/**` matches `/a`.
fn stem(pattern: &str) -> Vec<u8> {
    let plain = pattern.split(['*', '?', '[', '{', '\\', '%']).next().unwrap_or_default();
    plain.trim_end_matches('/').to_ascii_lowercase().into()
}
