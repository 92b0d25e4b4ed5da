//! The last guards, and the plan for the keeper.

use std::{fs, os::unix::fs::FileTypeExt, path::Path};

use anyhow::{Context, Result};

use super::{Node, View, baseline::hostname};
use crate::{
    config::Home,
    os::{paths::Trail, privilege::Account},
    policy::{Access, Policy},
    sandbox::protocol::{Guard, Make, Plan, Step},
};

impl View {
    /// Makes the folders that must exist, and says what to build.
    pub fn plan(&mut self, policy: &Policy, id: &str, account: &Account) -> Result<Plan> {
        self.mask_sockets();
        let placeholders = self
            .nodes
            .values()
            .filter(|node| matches!(node.make, Make::Guard { held: true, .. }))
            .filter_map(|node| node.host.as_ref());
        for folder in self.private_home.iter().chain(placeholders).filter(|path| {
            fs::symlink_metadata(path).is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
        }) {
            let made = Home::make_private(folder)
                .and_then(|()| std::os::unix::fs::lchown(folder, Some(account.uid), Some(account.gid)));
            made.with_context(|| format!("making {}", folder.display()))?;
        }
        self.guard_other_spellings()?;
        let is_socket = |node: &Node| {
            node.host
                .as_ref()
                .and_then(|host| fs::metadata(host).ok())
                .is_some_and(|found| found.file_type().is_socket())
        };
        let mounts =
            self.nodes.iter().filter(|(_, node)| !matches!(node.make, Make::Link(_) | Make::Guard { .. }));
        Ok(Plan {
            id: id.into(),
            hostname: hostname(policy),
            account: account.clone(),
            limits: policy.limits,
            steps: self
                .nodes
                .iter()
                .map(|(path, node)| Step { path: path.clone(), action: node.make.clone() })
                .collect(),
            writable: mounts.filter(|(_, node)| node.access.writes()).map(|(path, _)| path.clone()).collect(),
            sockets: self
                .nodes
                .iter()
                .filter(|(_, node)| node.access != Access::Deny && is_socket(node))
                .map(|(path, _)| path.clone())
                .collect(),
            executables: self.executables.clone(),
        })
    }

    /// The host's paths that the run can write, less devices.
    pub fn writable_on_host(&self) -> impl Iterator<Item = &Path> {
        self.nodes.values().filter_map(|node| match &node.make {
            Make::Bind { source, writable: true, .. } => Some(source.as_path()),
            _ => None,
        })
    }

    /// Even a read-only mount lets a socket be connected to. Landlock stops that only on the newest kernels.
    fn mask_sockets(&mut self) {
        let table = fs::read("/proc/net/unix").unwrap_or_default();
        let table = String::from_utf8_lossy(&table);
        let mut bound: Vec<_> =
            table.lines().filter_map(|line| Some(Path::new(&line[line.find(" /")? + 1..]))).collect();
        bound.sort_unstable();
        bound.dedup();
        for socket in bound.into_iter().filter_map(|path| path.canonicalize().ok()) {
            for place in self
                .places(&socket)
                .into_iter()
                .filter(|place| !self.nodes.contains_key(place))
                .collect::<Vec<_>>()
            {
                let make = Make::Guard { kind: Guard::Mask, held: false };
                self.nodes.insert(
                    place,
                    Node {
                        make,
                        access: Access::Deny,
                        host: Some(socket.clone()),
                        why: "a socket of the host".into(),
                    },
                );
            }
        }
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
        let source = Trail::follow(ours).end;
        self.add(
            path,
            Make::Bind { source, writable: false, devices: false },
            Access::Read,
            "written for the run",
        );
    }
}
