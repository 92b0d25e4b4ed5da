//! From the `filesystem` rules and `--bind` to mounts and masks. The longest path wins.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};

use super::{
    baseline::is_private,
    rules::{Grant, HostRules},
    tree::{MountTree, Node},
};
use crate::{
    jailer::protocol::{Entry, Guard, UNREADABLE},
    os::fingerprint,
    policy::Access,
};

pub fn add_all(tree: &mut MountTree, rules: &HostRules) -> Result<()> {
    for (path, grant) in &rules.by_path {
        if grant.access == Access::Deny {
            deny(tree, path, grant)?;
        } else if path.parent().is_some() {
            add(tree, path, path, grant)?;
        } else {
            for top in fs::read_dir("/")?.flatten().map(|entry| entry.path()).filter(|top| !is_private(top)) {
                match fs::read_link(&top) {
                    Ok(target) => tree.add(top, Entry::Link(target), Access::Read, &grant.why),
                    Err(_) if top == Path::new("/sys") || top == Path::new(UNREADABLE) => {}
                    Err(_) => add(tree, &top, &top, grant)?,
                }
            }
        }
    }
    Ok(())
}

/// Applies the denials and the read-only rules to the other places where their paths show:
/// in the baseline, under a bind, or under a write-only grant.
pub fn add_denials(tree: &mut MountTree, rules: &HostRules) -> Result<()> {
    for (path, grant) in &rules.by_path {
        if grant.access == Access::Deny {
            deny(tree, path, grant)?;
        } else if grant.access == Access::Read {
            // A bind has since put a writable folder around it, in which its parents could be renamed.
            let own = tree.nodes.get(path).is_some_and(|node| node.why == grant.why);
            if own
                && path
                    .parent()
                    .is_some_and(|up| tree.is_writable(up) && tree.backing(up).as_deref() == Some(up))
            {
                tree.nodes.remove(path);
            }
            let beneath_writable = |place: &PathBuf| {
                tree.nearest(place).is_some_and(|(at, node)| at != place && node.access.writes())
            };
            for place in tree.places(path).into_iter().filter(beneath_writable).collect::<Vec<_>>() {
                tree.guard(&place, Guard::ReadOnly, &grant.why);
            }
        }
    }
    Ok(())
}

/// A write-only grant is a link, which can't be put among the host's files, where its folder can be read.
pub fn check_write_only(tree: &MountTree) -> Result<()> {
    for (path, node) in &tree.nodes {
        if node.access == Access::Write
            && matches!(node.entry, Entry::Link(_))
            && let Some((_, around)) = path.parent().and_then(|folder| tree.nearest(folder))
        {
            ensure!(
                around.host.is_none() || around.access == Access::Deny,
                "{} can't be write-only beneath {}, which lets it be read; use `rw`, or narrow the other",
                node.why,
                around.why
            );
        }
    }
    Ok(())
}

pub(super) fn add(tree: &mut MountTree, source: &Path, path: &Path, grant: &Grant) -> Result<()> {
    let around = tree.nearest(path).filter(|(at, _)| *at != path).map(|(_, node)| node.clone());
    if let Some(Node { entry: Entry::Link(_), why, .. }) = &around {
        bail!("{} can't be enforced beneath the write-only {why}; remove one of the two", grant.why);
    }
    let around = around.filter(|node| node.host.is_some() && node.access != Access::Deny);
    let same_file = tree.backing(path).is_some_and(|backing| backing == source);
    match (grant.access, around) {
        (Access::Write, _) => {
            // Runs that share a private home share the link, so its target depends on nothing else.
            let elsewhere = Path::new(UNREADABLE).join(format!("write-{:016x}", fingerprint(path)));
            tree.bind(source, &elsewhere, Access::Write, &grant.why);
            tree.add(path, Entry::Link(elsewhere), Access::Write, &grant.why);
        }
        (Access::Read, Some(around)) if same_file && around.access.writes() => {
            tree.guard(path, Guard::ReadOnly, &grant.why);
        }
        // A mount of its own would only get in the way of renames.
        (access, Some(around))
            if same_file && around.access == access && (source.is_dir() || source.is_file()) => {}
        _ => tree.bind(source, path, grant.access, &grant.why),
    }
    Ok(())
}

fn deny(tree: &mut MountTree, path: &Path, grant: &Grant) -> Result<()> {
    for place in tree.places(path) {
        // A part of the baseline, such as a device, is simply left out.
        if tree.nodes.get(&place).is_some_and(|node| matches!(node.entry, Entry::Bind { .. })) {
            tree.nodes.remove(&place);
            if tree.backing(&place).is_none() {
                continue;
            }
        }
        let writable = tree.is_writable(&place);
        let missing = fs::symlink_metadata(path)
            .is_err_and(|error| error.kind() != std::io::ErrorKind::PermissionDenied);
        if missing && grant.optional {
            let entry = Entry::Guard { kind: Guard::Mask, held: false };
            let mask = Node { entry, access: Access::Deny, host: Some(path.into()), why: grant.why.clone() };
            tree.nodes.insert(place, mask);
            continue;
        }
        ensure!(
            !(writable && missing) || grant.folder,
            "{} can't be enforced: {} does not exist, and the sandbox could create it\nfix: create it, add `optional: true`, or end the path with `/` to have an empty folder made",
            grant.why,
            path.display()
        );
        tree.guard(&place, Guard::Mask, &grant.why);
    }
    Ok(())
}
