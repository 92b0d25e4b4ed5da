//! Works out how a path that is granted while a run is under way can be put into its file tree.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{
    View,
    baseline::{HOME_SECRETS, SECRETS, existing},
    plan,
};
use crate::{
    jailer::protocol::Entry,
    os::{fingerprint, paths::RealPath},
    policy::Access,
};

/// People type keys into shells.
const HISTORIES: [&str; 3] = [".bash_history", ".zsh_history", ".local/share/fish/fish_history"];

pub struct LaterGrant {
    /// Its real path, on the host.
    pub source: PathBuf,
    /// Where it is mounted inside. `None` if the run can see it already.
    pub place: Option<PathBuf>,
    /// The symlinks that lead there, each with its target.
    pub links: Vec<(PathBuf, PathBuf)>,
    pub is_executable: bool,
}

impl View {
    /// `new` is what a run would see if it started now, with the grant. One that needs anything beneath it to be
    /// covered is refused, since the run could get there first.
    pub fn later_grant(&self, mut new: View, path: &Path, access: Access) -> Result<LaterGrant> {
        let RealPath { end: source, links } = RealPath::follow(path);
        ensure!(source.exists(), "it does not exist");
        ensure!(new.gives(&source, access), "{} decides", new.check(&source).why);
        let is_free = |link: &PathBuf| {
            !self.tree.nodes.contains_key(link)
                && self.tree.nearest(link).is_none_or(|(_, node)| node.host.is_none())
        };
        let links = links.into_iter().filter(is_free).filter_map(|link| Some((link.read_link().ok()?, link)));
        let links = links.map(|(target, link)| (link, target)).collect();
        let mut grant = LaterGrant {
            source: source.clone(),
            place: None,
            links,
            is_executable: self.executables.is_none(),
        };
        if self.gives(&source, access) {
            return Ok(grant);
        }
        plan::mask_sockets(&mut new.tree);
        let has_write_only =
            access == Access::Write || self.tree.nodes.values().any(|node| node.access == Access::Write);
        ensure!(!has_write_only, "write-only grants are enforced by rules that can't be changed");
        ensure!(source.is_dir() || source.is_file(), "it is neither a folder nor a plain file");
        ensure!(!source.starts_with("/dev"), "it is among the devices");
        ensure!(
            !new.tree.has_nodes_beneath(&source) && !self.tree.has_nodes_beneath(&source),
            "other grants or hidden files are beneath it"
        );
        let around = self.tree.nearest(&source).map(|(_, node)| node);
        ensure!(around.is_none_or(|node| node.access != Access::Deny), "it was hidden when the run started");

        grant.place = Some(source.clone());
        // Landlock lets the run write only beneath what was writable at its start.
        let is_writable = |above: &Path| self.tree.nodes.get(above).is_some_and(|node| node.access.writes());
        if access.writes() && !source.ancestors().any(is_writable) {
            let is_private = self.tree.nodes.get(Path::new("/run")).is_some_and(|node| node.host.is_none());
            let place = (around.is_none() && is_private)
                .then(|| format!("/run/openshell/grants/{:016x}", fingerprint(&source)));
            let place = PathBuf::from(place.context("it was read-only when the run started")?);
            grant.links.push((source, place.clone()));
            grant.place = Some(place);
        }
        Ok(grant)
    }

    /// Whether the run has at least this access to a real path of the host.
    pub fn gives(&self, path: &Path, access: Access) -> bool {
        let found = self.check(path);
        found.shared && found.access != Access::Deny && found.access.with(access) == found.access
    }

    /// Whether a path inside would be made in one of our own folders that are read-only.
    pub fn is_sealed(&self, path: &Path) -> bool {
        self.tree.nearest(path).is_none_or(|(_, node)| node.entry == Entry::Sealed)
    }

    /// Why a run may not even ask for a path: a rule denies it, or it is a place of keys, or above one. `settings` are
    /// the files that a run gets only without their keys.
    pub fn bar_to_asking(&self, path: &Path, settings: &[&str]) -> Option<String> {
        let home = RealPath::follow(&self.home).end;
        let settings = settings.iter().map(|path| path.trim_start_matches("~/"));
        let in_home = HOME_SECRETS.iter().chain(&HISTORIES).copied().chain(settings);
        let mut secrets = in_home.map(|name| home.join(name)).chain(existing(SECRETS));
        let is_secret = secrets.any(|secret| {
            let secret = RealPath::follow(&secret).end;
            path.starts_with(&secret) || secret.starts_with(path)
        });
        let denial = self.rules.nearest(path).filter(|rule| rule.access == Access::Deny);
        denial
            .map(|rule| format!("it is denied by {}", rule.why))
            .or(is_secret.then(|| "keys are kept there".into()))
    }
}
