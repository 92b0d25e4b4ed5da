//! What a run's snapshots cover.

use std::{collections::BTreeSet, path::PathBuf};

use super::{View, tree};
use crate::{history::Root, jailer::protocol::Entry};

impl View {
    /// The outermost of the host's files and folders that the run can write, for its snapshots.
    pub fn writable_grants(&self, mount_points: &BTreeSet<PathBuf>) -> Vec<Root> {
        let granted = || self.tree.nodes.values().filter_map(|node| Some((node.host.as_ref()?, node)));
        let writable = granted().filter(|(_, node)| matches!(node.entry, Entry::Bind { writable: true, .. }));
        let mut paths: Vec<_> = writable.map(|(host, _)| host.clone()).collect();
        paths.sort();
        paths.dedup_by(|next, kept| next.starts_with(kept));
        // A folder whose parents the run can rename, or that has a writable grant in it, has to be in the snapshot.
        let is_read_only = |(host, node): &(&PathBuf, &tree::Node)| {
            let is_fixed = !matches!(node.entry, Entry::Guard { held: false, .. }) || !host.is_dir();
            !node.access.writes()
                && is_fixed
                && !self.writable_on_host().any(|inner| inner.starts_with(host))
                && !self.tree.places(host).iter().any(|place| self.tree.is_writable(place))
        };
        let root = |path: PathBuf| {
            let beneath = granted().filter(|(host, _)| host.starts_with(&path));
            Root {
                read_only: beneath.filter(is_read_only).map(|(host, _)| host.clone()).collect(),
                mount_points: mount_points.iter().filter(|point| point.starts_with(&path)).cloned().collect(),
                path,
            }
        };
        paths.into_iter().map(root).collect()
    }
}
