//! What the host's account, folder and OpenShell home contribute to a run's file tree.

use std::{
    cell::OnceCell,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{
    config::Home,
    os::{
        Traced,
        paths::rebase,
        privilege::{Account, effective_uid},
    },
    policy::{AgentProfile, FileRule, Files, Layer, Loaded, Policy, Setup},
    project::{
        Project,
        git::{Git, Setting},
        remotes::Remotes,
    },
};

/// What a policy's paths depend on.
pub struct HostContext {
    pub(super) account: Account,
    /// What `~` means, and the run's HOME.
    pub(super) home: PathBuf,
    /// The folder that `run` starts in.
    pub(super) folder: PathBuf,
    pub project: Option<Project>,
    /// The profile that applies to the run, if one does.
    pub agent: Option<AgentProfile>,
    /// Where private homes are kept. It is a throwaway one for `run --policy`.
    pub(super) state: Home,
    /// The user's own, which remembers projects.
    pub(super) own_state: Home,
    pub(super) git: OnceCell<Option<Git>>,
    pub(super) git_settings: OnceCell<Vec<Setting>>,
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
            project: Project::find(&folder, &account.home),
            agent: None,
            folder,
            state: home.clone(),
            own_state: other_home.unwrap_or(home).clone(),
            git: OnceCell::new(),
            git_settings: OnceCell::new(),
            hidden,
            protected,
            sources,
        })
    }

    pub fn git(&self) -> Option<&Git> {
        self.git.get_or_init(|| Git::find(&self.own_state, &self.account)).as_ref()
    }

    /// Those of the system and the user.
    pub fn git_settings(&self) -> &[Setting] {
        self.git_settings.get_or_init(|| {
            self.git()
                .and_then(|git| git.user_settings().traced("reading git's settings"))
                .unwrap_or_default()
        })
    }

    /// The same, without the cost of running git for a policy that has had no need of them.
    pub fn git_settings_if_read(&self) -> &[Setting] {
        self.git_settings.get().map_or(&[], Vec::as_slice)
    }

    /// Those of the project, if there is one.
    pub fn remotes(&self) -> Option<Remotes<'_>> {
        Some(Remotes::new(&self.own_state, self.project.as_ref()?, self.git()))
    }

    pub fn runs_could_write(&self, path: &Path) -> bool {
        self.own_state.writable_above(path).is_some()
    }

    /// What a rule's relative path starts from.
    pub(super) fn base(&self, rule: &FileRule, files: &Files) -> &Path {
        let project = self.project.as_ref().filter(|_| files.in_project || rule.layer != Layer::User);
        project.map_or(&self.folder, |project| &project.root)
    }

    /// Whether this part of the user's set-up comes along. Root reads no other user's settings for them.
    pub fn carries(&self, policy: &Policy, part: Setup) -> bool {
        policy.filesystem.setup.contains(&part) && self.account.uid == effective_uid()
    }

    /// A path as a policy or `--bind` writes it, made absolute.
    pub fn expand(&self, text: &str) -> PathBuf {
        self.expand_from(text, &self.folder)
    }

    pub fn expand_from(&self, text: &str, base: &Path) -> PathBuf {
        rebase(text.as_ref(), "~".as_ref(), &self.home).unwrap_or_else(|| base.join(text))
    }
}
