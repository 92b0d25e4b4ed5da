//! What a run's file tree needs for its project: covers, its other worktrees, and its own policy file.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{HostContext, MountTree, View, spellings::has_dentry_per_spelling};
use crate::{
    jailer::protocol::{Entry, Guard, UNREADABLE},
    os::fingerprint,
    policy::Access,
    project::{
        Project,
        guard::{Cover, Protection, Scope, Session},
        trust,
    },
};

/// Where the copies are inside. Unlike `UNREADABLE`, it can be read, since git follows a symlink into it.
const COPIES: &str = "/.openshell-project";
const WHY: &str = "the host executes from it, so a run's changes are held back";

impl View {
    /// Covers what the host executes from the project. `None` if the run can write none of it.
    pub fn guard_project(&mut self, context: &HostContext, run: &str) -> Result<Option<Session>> {
        let Some(project) = &context.project else { return Ok(None) };
        let writable = writable_parts(&self.tree, project);
        if writable.is_empty() {
            return Ok(None);
        }
        let scope = Scope::new(
            &context.own_state,
            project,
            run,
            context.git().cloned(),
            context.git_settings().into(),
            writable,
        );
        let session = Session::begin(scope, &context.folder, &|path| protection(&self.tree, path))?;
        let copies = Entry::Bind { source: session.copies(), writable: true, devices: false };
        self.tree.add(COPIES, copies, Access::ReadWrite, "private to the project");
        for name in &session.others {
            self.tree.guard_loosely(
                &Path::new(COPIES).join(name),
                Guard::Mask,
                false,
                "it is not this run's",
            );
        }
        session.covers.iter().for_each(|cover| add_cover(&mut self.tree, cover));
        Ok(Some(session))
    }
}

/// Keeps the run from changing the project's policy, and has git inside see that the other worktrees exist.
pub fn add(tree: &mut MountTree, project: &Project) {
    let file = project.root.join(trust::FILE);
    for place in tree.places(&file).iter().filter(|_| file.symlink_metadata().is_ok()) {
        if tree.is_writable(place) {
            tree.guard_loosely(place, Guard::ReadOnly, true, "OpenShell depends on it");
        }
    }
    // Or else `git gc` would prune them.
    let is_granted = tree.find_folder(&project.root).is_some();
    for other in project.worktrees().iter().filter(|_| is_granted) {
        if tree.nearest(other).is_none_or(|(_, node)| node.host.is_none()) && !tree.has_nodes_beneath(other) {
            tree.add(other, Entry::Sealed, Access::Read, "another worktree, which is not granted");
            tree.add(
                other.join(".git"),
                Entry::Text(String::new()),
                Access::Read,
                "another worktree, which is not granted",
            );
        }
    }
}

/// The outermost host folders of the project that the run can write.
fn writable_parts(tree: &MountTree, project: &Project) -> Vec<PathBuf> {
    let mounts =
        || tree.nodes.values().filter(|node| node.access.writes()).filter_map(|node| node.host.as_deref());
    let mut parts = Vec::new();
    for top in [&*project.root].into_iter().chain(project.shared()) {
        parts.extend(tree.places(top).iter().any(|place| tree.is_writable(place)).then(|| top.to_owned()));
        parts.extend(mounts().filter(|host| host.starts_with(top)).map(Path::to_owned));
    }
    parts.sort();
    parts.dedup_by(|next, kept| next.starts_with(kept));
    parts
}

fn protection(tree: &MountTree, path: &Path) -> Protection {
    let places = tree.places(path);
    let hosts = || tree.nodes.values().filter_map(|node| Some((node.host.as_ref()?, node)));
    let has_own_rule =
        hosts().any(|(host, node)| host.starts_with(path) && (host != path || node.access.writes()));
    // A mount covers only one spelling of a name there.
    if has_own_rule || path.ancestors().take(2).any(has_dentry_per_spelling) {
        Protection::Mixed
    } else if places.iter().any(|place| tree.is_writable(place)) {
        Protection::None
    } else {
        Protection::ReadOnly
    }
}

fn add_cover(tree: &mut MountTree, Cover { path, copy, by_symlink, except }: &Cover) {
    let mut source = copy.as_ref().map(|copy| Path::new(COPIES).join(copy));
    if let Some(target) = source.take_if(|_| *by_symlink) {
        let link = Path::new(UNREADABLE).join(format!("link-{:016x}", fingerprint(path)));
        tree.add(&link, Entry::Link(target), Access::Read, WHY);
        source = Some(link);
    }
    let kind = source.map_or(Guard::ReadOnly, |source| Guard::Cover { source, except: except.clone() });
    for place in tree.places(path) {
        if tree.is_writable(&place) {
            tree.guard_loosely(&place, kind.clone(), path.symlink_metadata().is_ok(), WHY);
        }
    }
}
