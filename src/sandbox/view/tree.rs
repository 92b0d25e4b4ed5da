//! The mounts, links and files that make up what a run sees, and the questions that can be asked of them.

use std::{
    collections::BTreeMap,
    fs,
    ops::Bound,
    path::{Path, PathBuf},
};

use crate::{
    jailer::protocol::{Entry, Guard, UNREADABLE},
    os::{
        fingerprint,
        paths::{RealPath, rebase},
    },
    policy::Access,
};

#[derive(Default)]
pub struct MountTree {
    /// By path in the sandbox. A node applies to all below it, down to the next node.
    pub(super) nodes: BTreeMap<PathBuf, Node>,
}

#[derive(Debug, Clone)]
pub(super) struct Node {
    pub(super) entry: Entry,
    pub(super) access: Access,
    /// The host path that shows here, if it is the host's files that do.
    pub(super) host: Option<PathBuf>,
    pub(super) why: String,
}

impl MountTree {
    /// Where a folder of the host is inside, if it is there.
    pub fn find_folder(&self, folder: &Path) -> Option<PathBuf> {
        self.places(folder)
            .into_iter()
            .filter(|place| self.nearest(place).is_some_and(|(_, node)| node.access.reads()))
            .min_by_key(|place| place != folder)
    }

    /// Shows a file of ours in place of the one at a path inside, if there is one.
    pub fn replace(&mut self, path: &Path, ours: &Path) {
        let end = self.follow(path).end;
        if self.backing(&end).is_some_and(|file| file.is_file()) {
            self.show(&end, ours);
        }
    }

    /// Shows a file of ours, read-only.
    pub fn show(&mut self, path: &Path, ours: &Path) {
        let source = RealPath::follow(ours).end;
        self.add(
            path,
            Entry::Bind { source, writable: false, devices: false },
            Access::Read,
            "written for the run",
        );
    }

    /// Mounts over a place where a host path shows. In a writable tree, the folders above it are pinned too.
    pub(super) fn guard(&mut self, place: &Path, kind: Guard, why: &str) {
        let Some((at, around)) = self.nearest(place).map(|(at, node)| (at, node.clone())) else { return };
        let host = |path: &Path| around.host.as_ref().and_then(|host| rebase(path, at, host));
        let held = around.access.writes();
        for folder in
            place.ancestors().skip(1).take_while(|folder| held && folder.starts_with(at) && *folder != at)
        {
            let pin = Entry::Guard { kind: Guard::Pin, held };
            self.nodes.insert(folder.into(), Node { entry: pin, host: host(folder), ..around.clone() });
        }
        let access = access_under(&kind, around.access);
        let entry = match (&around.entry, &kind) {
            // It is a mount already.
            (_, Guard::Pin) if at == place => return,
            (Entry::Bind { source, devices, .. }, Guard::ReadOnly | Guard::Program) if at == place => {
                Entry::Bind { source: source.clone(), writable: false, devices: *devices }
            }
            _ => Entry::Guard { kind, held },
        };
        self.nodes.insert(place.into(), Node { entry, access, host: host(place), why: why.into() });
    }

    /// The same, for a path that may come and go. With `pinned`, the writable folders above it can't be renamed.
    pub(super) fn guard_loosely(&mut self, place: &Path, kind: Guard, pinned: bool, why: &str) {
        let Some((at, around)) = self.nearest(place).map(|(at, node)| (at, node.clone())) else { return };
        let host = |path: &Path| around.host.as_ref().and_then(|host| rebase(path, at, host));
        let is_pinned =
            |folder: &&Path| pinned && around.access.writes() && folder.starts_with(at) && *folder != at;
        for folder in place.ancestors().skip(1).take_while(is_pinned) {
            let pin = Entry::Guard { kind: Guard::Pin, held: false };
            self.nodes.insert(folder.into(), Node { entry: pin, host: host(folder), ..around.clone() });
        }
        let access = access_under(&kind, around.access);
        if at == place && matches!(around.entry, Entry::Bind { .. }) {
            return self.guard(place, kind, why);
        }
        let entry = Entry::Guard { kind, held: false };
        self.nodes.insert(place.into(), Node { entry, access, host: host(place), why: why.into() });
    }

    /// Shows a file that has this text. Where a host's file is in the way, it stays covered even if it is replaced.
    pub fn show_text(&mut self, path: &Path, text: String, why: &str) {
        let over_host = self
            .nearest(path)
            .is_some_and(|(at, node)| node.host.is_some() && (at != path || node.access == Access::Deny));
        if over_host {
            let source = Path::new(UNREADABLE).join(format!("text-{:016x}", fingerprint(path)));
            self.add(&source, Entry::Text(text), Access::Read, why);
            self.guard_loosely(path, Guard::Cover { source, except: Vec::new() }, true, why);
            self.nodes.entry(path.into()).and_modify(|node| (node.access, node.host) = (Access::Read, None));
        } else {
            self.add(path, Entry::Text(text), Access::Read, why);
        }
    }

    /// Adds a file that has this text, unless something is mounted at or above its path.
    pub fn add_text_if_free(&mut self, path: &Path, text: String) {
        if self.nearest(path).is_none() {
            self.add(path, Entry::Text(text), Access::Read, "written for the run");
        }
    }

    /// Lets the run connect to a socket of ours.
    pub fn show_socket(&mut self, path: &Path, ours: &Path) {
        self.bind(ours, path, Access::Read, "made for the run");
    }

    /// Whether any node lies beneath a path inside.
    pub(super) fn has_nodes_beneath(&self, path: &Path) -> bool {
        let mut later = self.nodes.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
        later.next().is_some_and(|(next, _)| next.starts_with(path))
    }

    /// Copies the links that are not there already, so that a granted path works as it was written.
    pub(super) fn add_links(&mut self, links: &[PathBuf]) {
        for link in links {
            let free = self
                .nearest(link)
                .is_none_or(|(at, node)| at != link && (node.host.is_none() || node.access == Access::Deny));
            if let Some(target) = free.then(|| fs::read_link(link).ok()).flatten() {
                self.add(link, Entry::Link(target), Access::Read, "a link to a granted path");
            }
        }
    }

    /// The node that governs a path inside.
    pub(super) fn nearest<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Node)> {
        path.ancestors().find_map(|above| Some((above, self.nodes.get(above)?)))
    }

    pub(super) fn is_writable(&self, path: &Path) -> bool {
        self.nearest(path).is_some_and(|(_, node)| node.access.writes())
    }

    /// Where the file at a path inside can be read from outside, before the run exists.
    pub fn backing(&self, path: &Path) -> Option<PathBuf> {
        let (at, node) = self.nearest(path).filter(|(_, node)| node.access != Access::Deny)?;
        let private = if let Entry::Bind { source, .. } = &node.entry { Some(source) } else { None };
        let changed =
            if let Entry::Overlay { upper, .. } = &node.entry { rebase(path, at, upper) } else { None };
        let changed = changed.filter(|file| file.symlink_metadata().is_ok_and(|found| !found.is_dir()));
        changed.or(rebase(path, at, node.host.as_ref().or(private)?))
    }

    /// Each path inside at which a path of the host shows.
    pub fn places(&self, on_host: &Path) -> Vec<PathBuf> {
        let showing = self.nodes.iter().filter(|(_, node)| node.access != Access::Deny);
        let candidates =
            showing.filter_map(|(at, node)| Some((at, rebase(on_host, node.host.as_ref()?, at)?)));
        candidates
            .filter(|(at, place)| self.nearest(place).is_some_and(|(nearest, _)| nearest == *at))
            .map(|(_, place)| place)
            .collect()
    }

    /// Follows a path as the run would.
    pub fn follow(&self, path: &Path) -> RealPath {
        RealPath::follow_by(path, &|path| match self.nodes.get(path).map(|node| &node.entry) {
            Some(Entry::Link(target)) => Some(target.clone()),
            Some(Entry::Text(_)) => None,
            _ => fs::read_link(self.backing(path)?).ok(),
        })
    }

    pub(super) fn add(&mut self, path: impl Into<PathBuf>, entry: Entry, access: Access, why: &str) {
        self.nodes.insert(path.into(), Node { entry, access, host: None, why: why.into() });
    }

    pub(super) fn bind(&mut self, source: &Path, path: &Path, access: Access, why: &str) {
        // A device can be written through a read-only mount, which keeps its mode from being changed.
        let devices = source.starts_with("/dev") && !source.starts_with("/dev/shm");
        let entry = Entry::Bind { source: source.into(), writable: access.writes() && !devices, devices };
        self.nodes.insert(path.into(), Node { entry, access, host: Some(source.into()), why: why.into() });
    }
}

fn access_under(guard: &Guard, around: Access) -> Access {
    match guard {
        Guard::Pin | Guard::Cover { .. } => around,
        Guard::Mask => Access::Deny,
        Guard::ReadOnly | Guard::Program => Access::Read,
    }
}
