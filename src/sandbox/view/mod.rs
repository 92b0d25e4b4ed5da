//! Works out the file tree that a run sees. It needs no privilege, and `policy check --path` asks the same tree.

mod baseline;
mod bind;
mod codex;
mod commands;
mod grants;
mod loader;
mod plan;
mod protect;
mod rules;
mod spellings;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
pub use baseline::SYSTEM;
pub use bind::Bind;

use super::protocol::Make;
use crate::{
    config::Home,
    os::{
        paths::{Trail, rebase},
        privilege::Account,
    },
    policy::{Access, Loaded, Policy},
};

/// What a policy's paths depend on.
pub struct Surroundings {
    account: Account,
    /// The folder that `run` starts in.
    folder: PathBuf,
    homes: PathBuf,
    /// Never visible, whatever is granted.
    hidden: Vec<PathBuf>,
    /// Never to be changed or replaced from inside.
    protected: Vec<PathBuf>,
    /// Those of them that rules and settings are read from.
    sources: Vec<PathBuf>,
}

pub struct View {
    /// By path inside. Each holds down to the next.
    nodes: BTreeMap<PathBuf, Node>,
    /// The policy's rules and our own, by resolved path on the host.
    rules: BTreeMap<PathBuf, Grant>,
    /// Links on the host that must stay as they are.
    pinned: Vec<PathBuf>,
    /// Files on the host that must.
    frozen: Vec<PathBuf>,
    executables: Option<Vec<PathBuf>>,
    pub home: PathBuf,
    /// Where the private home is kept on the host, if it is.
    pub private_home: Option<PathBuf>,
    /// Where the command starts.
    pub start: PathBuf,
    /// What the user should be told.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone)]
struct Node {
    make: Make,
    access: Access,
    /// The host path that shows here, if it is the host's files that do.
    host: Option<PathBuf>,
    why: String,
}

#[derive(Debug, Clone)]
struct Grant {
    access: Access,
    why: String,
    /// It was written with a final `/`, so it may be created to hold its place.
    folder: bool,
    /// A denial that need not hold the place of a missing path.
    optional: bool,
}

/// What a run can do with a path.
#[derive(Debug)]
pub struct Verdict {
    pub access: Access,
    /// The host's file is what it would see, and not a private one.
    pub shared: bool,
    pub why: String,
}

impl Surroundings {
    pub fn new(home: &Home, other_home: Option<&Home>, loaded: &Loaded, account: &Account) -> Result<Self> {
        let usual = Home { root: account.home.join(".openShell") };
        let homes =
            [Some(home), other_home, Some(&usual).filter(|usual| usual.root.exists())].into_iter().flatten();
        let hidden = homes.flat_map(|home| {
            [home.root.clone(), home.policies(), home.logs(), home.state(""), home.config()]
        });
        let hidden: Vec<_> = hidden.filter(|path| path.symlink_metadata().is_ok()).collect();
        let mut protected = [&loaded.wanted[..], &hidden, &[std::env::current_exe()?]].concat();
        // The name that it was called by may be a link, which the next call will follow.
        let called = std::env::args_os().next().unwrap_or_default();
        protected.extend(commands::on_host(&called, &std::env::var_os("PATH").unwrap_or_default()));
        // A gateway that this run starts checks servers against these.
        let trust_stores = ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().filter_map(std::env::var_os);
        protected.extend(trust_stores.flat_map(|list| std::env::split_paths(&list).collect::<Vec<_>>()));
        let folder = std::env::current_dir().context("the current folder is gone")?;
        let sources = [&loaded.wanted[..], &[home.config()]].concat();
        Ok(Self { account: account.clone(), folder, homes: home.state("homes"), hidden, protected, sources })
    }
}

impl View {
    pub fn new(policy: &Policy, surroundings: &Surroundings, binds: &[Bind]) -> Result<Self> {
        let home = Some(surroundings.account.home.clone()).filter(|home| home.parent().is_some());
        let mut view = Self {
            nodes: BTreeMap::new(),
            rules: BTreeMap::new(),
            pinned: Vec::new(),
            frozen: Vec::new(),
            executables: None,
            home: home.unwrap_or("/home/sandbox".into()),
            private_home: None,
            start: PathBuf::new(),
            notes: Vec::new(),
        };
        let links = view.read_rules(policy, surroundings)?;
        view.add_private_folders();
        view.add_grants(policy, binds, surroundings)?;
        let links = [links, view.add_baseline(policy, surroundings)].concat();
        view.add_links(&links);
        view.add_denials()?;
        view.check_write_only()?;
        view.protect(surroundings);
        view.start = view.find_folder(&surroundings.folder).unwrap_or_else(|| {
            if surroundings.folder != view.home {
                view.notes.push(format!(
                    "{} is not granted, so the command starts in its home",
                    surroundings.folder.display()
                ));
            }
            view.home.clone()
        });
        Ok(view)
    }

    /// Where a folder of the host is inside, if it is there.
    pub fn find_folder(&self, folder: &Path) -> Option<PathBuf> {
        self.places(folder)
            .into_iter()
            .filter(|place| self.nearest(place).is_some_and(|(_, node)| node.access.reads()))
            .min_by_key(|place| place != folder)
    }

    pub fn check(&self, path: &Path) -> Verdict {
        let (inside, on_host) = (self.follow(path).end, Trail::follow(path).end);
        let rule = on_host
            .ancestors()
            .find_map(|above| self.rules.get(above))
            .filter(|rule| rule.access == Access::Deny);
        match (self.nearest(&inside).map(|(_, node)| node), rule) {
            (Some(node), _) if node.host.is_some() => {
                Verdict { access: node.access, shared: true, why: node.why.clone() }
            }
            (_, Some(rule)) => Verdict { access: Access::Deny, shared: true, why: rule.why.clone() },
            (Some(node), None) => Verdict { access: node.access, shared: false, why: node.why.clone() },
            (None, None) => {
                Verdict { access: Access::Deny, shared: true, why: "filesystem.default=deny".into() }
            }
        }
    }

    /// The node that governs a path inside.
    fn nearest<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Node)> {
        path.ancestors().find_map(|above| Some((above, self.nodes.get(above)?)))
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.nearest(path).is_some_and(|(_, node)| node.access.writes())
    }

    /// Where the file at a path inside can be read from outside, before the run exists.
    fn backing(&self, path: &Path) -> Option<PathBuf> {
        let (at, node) = self.nearest(path).filter(|(_, node)| node.access != Access::Deny)?;
        let private = if let Make::Bind { source, .. } = &node.make { Some(source) } else { None };
        rebase(path, at, node.host.as_ref().or(private)?)
    }

    /// Each path inside at which a path of the host shows.
    fn places(&self, on_host: &Path) -> Vec<PathBuf> {
        let showing = self.nodes.iter().filter(|(_, node)| node.access != Access::Deny);
        let candidates =
            showing.filter_map(|(at, node)| Some((at, rebase(on_host, node.host.as_ref()?, at)?)));
        candidates
            .filter(|(at, place)| self.nearest(place).is_some_and(|(nearest, _)| nearest == *at))
            .map(|(_, place)| place)
            .collect()
    }

    /// Follows a path as the run would.
    fn follow(&self, path: &Path) -> Trail {
        Trail::follow_by(path, &|path| match self.nodes.get(path).map(|node| &node.make) {
            Some(Make::Link(target)) => Some(target.clone()),
            Some(Make::Text(_)) => None,
            _ => fs::read_link(self.backing(path)?).ok(),
        })
    }

    fn add(&mut self, path: impl Into<PathBuf>, make: Make, access: Access, why: &str) {
        self.nodes.insert(path.into(), Node { make, access, host: None, why: why.into() });
    }

    fn bind(&mut self, source: &Path, path: &Path, access: Access, why: &str) {
        // A device can be written through a read-only mount, which keeps its mode from being changed.
        let devices = source.starts_with("/dev") && !source.starts_with("/dev/shm");
        let make = Make::Bind { source: source.into(), writable: access.writes() && !devices, devices };
        self.nodes.insert(path.into(), Node { make, access, host: Some(source.into()), why: why.into() });
    }
}
