//! The last guards, and the plan for the jailer.

use std::{
    fs,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{
    baseline::hostname,
    tree::{MountTree, Node},
};
use crate::{
    config::Home,
    jailer::protocol::{Entry, Guard, Plan, Step},
    os::privilege::Account,
    policy::{Access, Policy},
};

/// The private home, the overlays' own folders, and each denied folder that does not exist yet and whose place has to be held.
pub fn make_missing_folders(
    tree: &MountTree,
    private_home: Option<&PathBuf>,
    account: &Account,
) -> Result<()> {
    let placeholders = tree
        .nodes
        .values()
        .filter(|node| matches!(node.entry, Entry::Guard { held: true, .. }))
        .filter_map(|node| node.host.as_ref());
    let overlays = tree.nodes.values().flat_map(|node| match &node.entry {
        Entry::Overlay { upper, work, .. } => vec![upper, work],
        _ => Vec::new(),
    });
    for folder in private_home.into_iter().chain(overlays).chain(placeholders).filter(|path| {
        fs::symlink_metadata(path).is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
    }) {
        let made = Home::make_private(folder)
            .and_then(|()| std::os::unix::fs::lchown(folder, Some(account.uid), Some(account.gid)));
        made.with_context(|| format!("making {}", folder.display()))?;
    }
    Ok(())
}

/// The jailer's plan for `tree`, with `executables` left unset.
pub fn of(tree: &MountTree, policy: &Policy, id: &str, account: &Account) -> Plan {
    let is_socket = |node: &Node| {
        node.host
            .as_ref()
            .and_then(|host| fs::metadata(host).ok())
            .is_some_and(|found| found.file_type().is_socket())
    };
    let mounts =
        tree.nodes.iter().filter(|(_, node)| !matches!(node.entry, Entry::Link(_) | Entry::Guard { .. }));
    Plan {
        id: id.into(),
        hostname: hostname(policy),
        account: account.clone(),
        limits: policy.limits,
        steps: tree
            .nodes
            .iter()
            .map(|(path, node)| Step { path: path.clone(), action: node.entry.clone() })
            .collect(),
        writable: mounts
            .filter(|(_, node)| node.access.writes() || matches!(node.entry, Entry::Overlay { .. }))
            .map(|(path, _)| path.clone())
            .collect(),
        sockets: tree
            .nodes
            .iter()
            .filter(|(_, node)| node.access != Access::Deny && is_socket(node))
            .map(|(path, _)| path.clone())
            .collect(),
        executables: None,
        masks_later: false,
        supervision: None,
    }
}

/// Even a read-only mount lets a socket be connected to. Landlock stops that only on the newest kernels.
pub fn mask_sockets(tree: &mut MountTree) {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let mut bound: Vec<_> =
        table.lines().filter_map(|line| Some(Path::new(&line[line.find(" /")? + 1..]))).collect();
    bound.sort_unstable();
    bound.dedup();
    for socket in bound.into_iter().filter_map(|path| path.canonicalize().ok()) {
        for place in tree
            .places(&socket)
            .into_iter()
            .filter(|place| !tree.nodes.contains_key(place))
            .collect::<Vec<_>>()
        {
            let entry = Entry::Guard { kind: Guard::Mask, held: false };
            tree.nodes.insert(
                place,
                Node {
                    entry,
                    access: Access::Deny,
                    host: Some(socket.clone()),
                    why: "a socket of the host".into(),
                },
            );
        }
    }
}
