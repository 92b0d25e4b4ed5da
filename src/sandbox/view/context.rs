//! What the host's account, folder and OpenShell home contribute to a run's file tree.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::{
    config::Home,
    os::{paths::rebase, privilege::Account},
    policy::Loaded,
};

/// What a policy's paths depend on.
pub struct HostContext {
    pub(super) account: Account,
    /// What `~` means, and the run's HOME.
    pub(super) home: PathBuf,
    /// The folder that `run` starts in.
    pub(super) folder: PathBuf,
    /// Where private homes are kept.
    pub(super) homes: PathBuf,
    /// Never visible, whatever is granted.
    pub(super) hidden: Vec<PathBuf>,
    /// Never to be changed or replaced from inside.
    pub(super) protected: Vec<PathBuf>,
    /// Those of them that rules and settings are read from.
    pub(super) sources: Vec<PathBuf>,
}

impl HostContext {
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
        protected.extend(super::commands::on_host(&called, &std::env::var_os("PATH").unwrap_or_default()));
        // A gateway that this run starts checks servers against these.
        let trust_stores = ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().filter_map(std::env::var_os);
        protected.extend(trust_stores.flat_map(|list| std::env::split_paths(&list).collect::<Vec<_>>()));
        let folder = std::env::current_dir().context("the current folder is gone")?;
        let sources = [&loaded.wanted[..], &[home.config()]].concat();
        let inside = Some(account.home.clone())
            .filter(|home| home.parent().is_some())
            .unwrap_or("/home/sandbox".into());
        Ok(Self {
            account: account.clone(),
            home: inside,
            folder,
            homes: home.state("homes"),
            hidden,
            protected,
            sources,
        })
    }

    /// A path as a policy or `--bind` writes it, made absolute.
    pub(super) fn expand(&self, text: &str) -> PathBuf {
        rebase(text.as_ref(), "~".as_ref(), &self.home).unwrap_or_else(|| self.folder.join(text))
    }
}
