//! Keeps the files that OpenShell depends on from being changed through a writable grant.

use std::{collections::BTreeSet, os::unix::fs::MetadataExt, path::PathBuf};

use super::{HostContext, HostRules, MountTree};
use crate::{
    jailer::protocol::Guard,
    os::paths::{RealPath, entries},
};

/// Guards each file, every link on the way to it, and its other names.
pub fn add_guards(tree: &mut MountTree, rules: &HostRules, context: &HostContext) {
    let real_paths: Vec<_> = context.protected.iter().map(|file| RealPath::follow(file)).collect();
    let (mut links, mut files) = (rules.pinned.clone(), rules.frozen.clone());
    links.extend(real_paths.iter().flat_map(|real_path| real_path.links.clone()));
    files.extend(real_paths.into_iter().map(|real_path| real_path.end).filter(|end| end.exists()));
    // The binary needs no such search: the kernel lets nobody write a program that is running.
    files.extend(hard_links(tree, &context.sources));
    for (paths, kind) in [(links, Guard::Pin), (files, Guard::ReadOnly)] {
        for place in paths.iter().flat_map(|path| tree.places(path)).collect::<Vec<_>>() {
            if tree.is_writable(&place) {
                tree.guard(&place, kind.clone(), "OpenShell depends on it");
            }
        }
    }
}

/// The names that these files have in writable grants. Nothing is searched unless one has a second name.
fn hard_links(tree: &MountTree, files: &[PathBuf]) -> Vec<PathBuf> {
    let shared = files.iter().filter_map(|file| file.metadata().ok()).filter(|file| file.nlink() > 1);
    let wanted: BTreeSet<_> = shared.map(|file| (file.dev(), file.ino())).collect();
    let writable = tree.nodes.values().filter(|node| node.access.writes() && !wanted.is_empty());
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
