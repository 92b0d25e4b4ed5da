//! From the `filesystem` rules and `--bind` to mounts and masks. The longest path wins.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};

use super::{Bind, Grant, Node, Surroundings, View, baseline::is_private};
use crate::{
    os::{fingerprint, paths::rebase},
    policy::{Access, Policy},
    sandbox::protocol::{Guard, Make, UNREADABLE},
};

impl View {
    pub(super) fn add_grants(
        &mut self,
        policy: &Policy,
        binds: &[Bind],
        surroundings: &Surroundings,
    ) -> Result<()> {
        if policy.filesystem.show_host {
            self.rule(
                "/".as_ref(),
                Grant {
                    access: Access::Read,
                    why: "filesystem.default=allow".into(),
                    folder: true,
                    optional: false,
                },
            );
        }
        for (path, grant) in self.rules.clone() {
            if grant.access == Access::Deny {
                self.deny(&path, &grant)?;
            } else if path.parent().is_some() {
                self.grant(&path, &path, &grant)?;
            } else {
                for top in
                    fs::read_dir("/")?.flatten().map(|entry| entry.path()).filter(|top| !is_private(top))
                {
                    match fs::read_link(&top) {
                        Ok(target) => self.add(top, Make::Link(target), Access::Read, &grant.why),
                        Err(_) if top == Path::new("/sys") || top == Path::new(UNREADABLE) => {}
                        Err(_) => self.grant(&top, &top, &grant)?,
                    }
                }
            }
        }
        binds.iter().try_for_each(|bind| self.add_bind(bind, surroundings))
    }

    /// Copies the links that are not there already, so that a granted path works as it was written.
    pub(super) fn add_links(&mut self, links: &[PathBuf]) {
        for link in links {
            let free = self
                .nearest(link)
                .is_none_or(|(at, node)| at != link && (node.host.is_none() || node.access == Access::Deny));
            if let Some(target) = free.then(|| fs::read_link(link).ok()).flatten() {
                self.add(link, Make::Link(target), Access::Read, "a link to a granted path");
            }
        }
    }

    /// Applies the denials and the read-only rules to the other places where their paths show:
    /// in the baseline, under a bind, or under a write-only grant.
    pub(super) fn add_denials(&mut self) -> Result<()> {
        for (path, grant) in self.rules.clone() {
            if grant.access == Access::Deny {
                self.deny(&path, &grant)?;
            } else if grant.access == Access::Read {
                // A bind has since put a writable folder around it, in which its parents could be renamed.
                let own = self.nodes.get(&path).is_some_and(|node| node.why == grant.why);
                if own
                    && path
                        .parent()
                        .is_some_and(|up| self.is_writable(up) && self.backing(up).as_deref() == Some(up))
                {
                    self.nodes.remove(&path);
                }
                let beneath_writable = |place: &PathBuf| {
                    self.nearest(place).is_some_and(|(at, node)| at != place && node.access.writes())
                };
                for place in self.places(&path).into_iter().filter(beneath_writable).collect::<Vec<_>>() {
                    self.guard(&place, Guard::ReadOnly, &grant.why);
                }
            }
        }
        Ok(())
    }

    /// A write-only grant is a link, which can't be put among the host's files, where its folder can be read.
    pub(super) fn check_write_only(&self) -> Result<()> {
        for (path, node) in &self.nodes {
            if node.access == Access::Write
                && matches!(node.make, Make::Link(_))
                && let Some((_, around)) = path.parent().and_then(|folder| self.nearest(folder))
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

    /// Mounts over a place where a host path shows. In a writable tree, the folders above it are pinned too.
    pub(super) fn guard(&mut self, place: &Path, kind: Guard, why: &str) {
        let Some((at, around)) = self.nearest(place).map(|(at, node)| (at, node.clone())) else { return };
        let host = |path: &Path| around.host.as_ref().and_then(|host| rebase(path, at, host));
        let held = around.access.writes();
        for folder in
            place.ancestors().skip(1).take_while(|folder| held && folder.starts_with(at) && *folder != at)
        {
            let pin = Make::Guard { kind: Guard::Pin, held };
            self.nodes.insert(folder.into(), Node { make: pin, host: host(folder), ..around.clone() });
        }
        let access = match kind {
            Guard::Pin => around.access,
            Guard::Mask => Access::Deny,
            Guard::ReadOnly | Guard::Program => Access::Read,
        };
        let make = match (&around.make, kind) {
            // It is a mount already.
            (_, Guard::Pin) if at == place => return,
            (Make::Bind { source, devices, .. }, Guard::ReadOnly | Guard::Program) if at == place => {
                Make::Bind { source: source.clone(), writable: false, devices: *devices }
            }
            _ => Make::Guard { kind, held },
        };
        self.nodes.insert(place.into(), Node { make, access, host: host(place), why: why.into() });
    }

    pub(super) fn grant(&mut self, source: &Path, path: &Path, grant: &Grant) -> Result<()> {
        let around = self.nearest(path).filter(|(at, _)| *at != path).map(|(_, node)| node.clone());
        if let Some(Node { make: Make::Link(_), why, .. }) = &around {
            bail!("{} can't be enforced beneath the write-only {why}; remove one of the two", grant.why);
        }
        let around = around.filter(|node| node.host.is_some() && node.access != Access::Deny);
        let same_file = self.backing(path).is_some_and(|backing| backing == source);
        match (grant.access, around) {
            (Access::Write, _) => {
                // Runs that share a private home share the link, so its target depends on nothing else.
                let elsewhere = Path::new(UNREADABLE).join(format!("write-{:016x}", fingerprint(path)));
                self.bind(source, &elsewhere, Access::Write, &grant.why);
                self.add(path, Make::Link(elsewhere), Access::Write, &grant.why);
            }
            (Access::Read, Some(around)) if same_file && around.access.writes() => {
                self.guard(path, Guard::ReadOnly, &grant.why);
            }
            // A mount of its own would only get in the way of renames.
            (access, Some(around)) if same_file && around.access == access && source.is_dir() => {}
            _ => self.bind(source, path, grant.access, &grant.why),
        }
        Ok(())
    }

    fn deny(&mut self, path: &Path, grant: &Grant) -> Result<()> {
        for place in self.places(path) {
            // A part of the baseline, such as a device, is simply left out.
            if self.nodes.get(&place).is_some_and(|node| matches!(node.make, Make::Bind { .. })) {
                self.nodes.remove(&place);
                if self.backing(&place).is_none() {
                    continue;
                }
            }
            let writable = self.is_writable(&place);
            let missing = fs::symlink_metadata(path)
                .is_err_and(|error| error.kind() != std::io::ErrorKind::PermissionDenied);
            if missing && grant.optional {
                let make = Make::Guard { kind: Guard::Mask, held: false };
                let mask =
                    Node { make, access: Access::Deny, host: Some(path.into()), why: grant.why.clone() };
                self.nodes.insert(place, mask);
                continue;
            }
            ensure!(
                !(writable && missing) || grant.folder,
                "{} can't be enforced: {} does not exist, and the sandbox could create it\nfix: create it, add `optional: true`, or end the path with `/` to have an empty folder made",
                grant.why,
                path.display()
            );
            self.guard(&place, Guard::Mask, &grant.why);
        }
        Ok(())
    }
}
