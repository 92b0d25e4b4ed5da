//! Keeps the files that OpenShell depends on from being changed through a writable grant.

use std::{collections::BTreeSet, os::unix::fs::MetadataExt, path::PathBuf};

use super::{Surroundings, View};
use crate::{
    os::paths::{Trail, entries},
    sandbox::protocol::Guard,
};

impl View {
    /// Guards each file, every link on the way to it, and its other names.
    pub(super) fn protect(&mut self, surroundings: &Surroundings) {
        let trails: Vec<_> = surroundings.protected.iter().map(|file| Trail::follow(file)).collect();
        let (mut links, mut files) = (std::mem::take(&mut self.pinned), std::mem::take(&mut self.frozen));
        links.extend(trails.iter().flat_map(|trail| trail.links.clone()));
        files.extend(trails.into_iter().map(|trail| trail.end).filter(|end| end.exists()));
        // The binary needs no such search: the kernel lets nobody write a program that is running.
        files.extend(self.hard_links(&surroundings.sources));
        for (paths, kind) in [(links, Guard::Pin), (files, Guard::ReadOnly)] {
            for place in paths.iter().flat_map(|path| self.places(path)).collect::<Vec<_>>() {
                if self.is_writable(&place) {
                    self.guard(&place, kind, "OpenShell depends on it");
                }
            }
        }
    }

    /// The names that these files have in writable grants. Nothing is searched unless one has a second name.
    fn hard_links(&self, files: &[PathBuf]) -> Vec<PathBuf> {
        let shared = files.iter().filter_map(|file| file.metadata().ok()).filter(|file| file.nlink() > 1);
        let wanted: BTreeSet<_> = shared.map(|file| (file.dev(), file.ino())).collect();
        let writable = self.nodes.values().filter(|node| node.access.writes() && !wanted.is_empty());
        let mut pending: Vec<_> = writable.filter_map(|node| node.host.clone()).collect();
        let mut found = Vec::new();
        while let Some(path) = pending.pop() {
            match path.symlink_metadata() {
                Ok(file) if file.is_dir() => pending.extend(entries(&path)),
                Ok(file) if wanted.contains(&(file.dev(), file.ino())) => found.push(path),
                _ => {}
            }
        }
        found
    }
}
