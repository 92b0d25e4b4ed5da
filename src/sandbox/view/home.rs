//! A run's private home, and the other folders whose changes are kept apart from the host's.

use std::{
    cell::LazyCell,
    fs,
    path::{Path, PathBuf},
};

use super::{HostContext, HostRules, MountTree};
use crate::{
    jailer::protocol::Entry,
    os::{
        mounts,
        paths::{RealPath, entries},
        privilege::effective_uid,
        text::short_hash,
    },
    policy::{Access, HomeKind, Policy},
};

/// Where a sandbox's private files are kept on the host, for one project or for all.
#[derive(Debug, Clone)]
pub struct Private {
    pub home: PathBuf,
    /// For what belongs with that home and is not in it.
    pub beside: PathBuf,
    /// The sandbox's one home, if that is not this one.
    pub shared_home: Option<PathBuf>,
}

impl Private {
    /// `None` for a home that is wiped.
    pub fn of(policy: &Policy, context: &HostContext) -> Option<Self> {
        let uid = context.account.uid;
        let name =
            if uid == effective_uid() { policy.name.to_string() } else { format!("{}@{uid}", policy.name) };
        let state = |folder| RealPath::follow(&context.state.state(folder)).end.join(&name);
        let grants_project =
            policy.filesystem.rules.iter().any(|rule| rule.access != Access::Deny && rule.is_relative());
        match (policy.filesystem.home, context.project.as_ref().filter(|_| grants_project)) {
            (HomeKind::Ephemeral, _) => None,
            (HomeKind::Project, Some(project)) => {
                let beside = project.state(&context.state).join("sandboxes").join(&name);
                Some(Self { home: beside.join("home"), beside, shared_home: Some(state("homes")) })
            }
            _ => Some(Self { home: state("homes"), beside: state("sandboxes"), shared_home: None }),
        }
    }
}

/// A private home, unless the host's own is granted. Returns where it is kept on the host, if it is.
pub fn add(tree: &mut MountTree, home: &Path, private: Option<&Private>) -> Option<PathBuf> {
    if tree.nearest(home).is_some_and(|(_, node)| node.host.is_some()) {
        return None;
    }
    let Some(Private { home: source, .. }) = private else {
        tree.add(
            home,
            Entry::Memory { mode: 0o700 },
            Access::ReadWrite,
            "the private home, wiped after each run",
        );
        return None;
    };
    let entry = Entry::Bind { source: source.clone(), writable: true, devices: false };
    tree.add(home, entry, Access::ReadWrite, "the private home");
    Some(source.clone())
}

/// Turns the read-only grants with `mode: overlay` into overlays. `scratch` lasts as long as the run.
pub fn add_overlays(tree: &mut MountTree, rules: &HostRules, private: &Private, scratch: &Path) {
    let table = LazyCell::new(|| fs::read("/proc/self/mountinfo").unwrap_or_default());
    let points = LazyCell::new(|| mounts::parse(&table).map(|mount| mount.point).collect::<Vec<_>>());
    // An overlay would not show what is mounted beneath it.
    let is_possible =
        |path: &Path| path.is_dir() && !points.iter().any(|point| point != path && point.starts_with(path));
    for (path, grant) in rules
        .by_path
        .iter()
        .filter(|(path, grant)| grant.overlay && grant.access == Access::Read && is_possible(path))
    {
        let name = short_hash(path.as_os_str().as_encoded_bytes());
        let (upper, work) =
            (private.beside.join("overlays").join(&name), scratch.join(format!("work-{name}")));
        tree.bind(path, path, Access::Read, &format!("{}; a run's changes stay its own", grant.why));
        tree.nodes
            .entry(path.clone())
            .and_modify(|node| node.entry = Entry::Overlay { lower: path.clone(), upper, work });
    }
}

/// The folders above the project exist inside only to lead to it. A write there would be lost to the user, so it fails.
/// Those that programs keep their own files in, such as `~/.config` and `~/go`, have to stay writable.
pub fn seal_above(tree: &mut MountTree, folder: &Path, policy: &Policy, context: &HostContext) {
    let Some((private, _)) = folder
        .parent()
        .and_then(|parent| tree.nearest(parent))
        .filter(|(_, node)| node.host.is_none() && node.access.writes())
    else {
        return;
    };
    let is_for_programs = |above: &Path| {
        let mut overlays = policy.filesystem.rules.iter().filter(|rule| rule.overlay);
        above.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
            || overlays.any(|rule| context.expand(&rule.path).starts_with(above))
    };
    let sealable =
        folder.ancestors().skip(1).take_while(|above| *above != private && !is_for_programs(above));
    if let Some(top) = sealable.last() {
        tree.add(top, Entry::Sealed, Access::Read, "it only leads to the project");
    }
}

/// Seals the empty folders of the private home that stand for the user's own. Other runs with this home have their
/// projects mounted there, and would lose them if this run removed one.
pub fn seal_mount_points(tree: &mut MountTree, home: &Path, private_home: &Path) {
    for point in entries(private_home).filter(|point| {
        !point.is_symlink() && fs::read_dir(point).is_ok_and(|mut inner| inner.next().is_none())
    }) {
        let Some(name) = point.file_name().filter(|name| !name.as_encoded_bytes().starts_with(b".")) else {
            continue;
        };
        let inside = home.join(name);
        if inside.is_dir() && !tree.nodes.contains_key(&inside) && !tree.has_nodes_beneath(&inside) {
            tree.add(inside, Entry::Sealed, Access::Read, "it is empty here, and another run has it mounted");
        }
    }
}
