//! Gives a file or a folder to a run that is under way.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::{
    run_socket::RunSocket,
    view::{Bind, HostContext, LaterGrant, View},
};
use crate::{
    api::control::{Client, Request},
    config::Home,
    jailer::{mount_source, protocol::RunRequest},
    os::privilege::Account,
    policy::{Access, AgentProfile, FileRule, Folder, Layer, Policy},
    project::trust::ProjectFile,
};

/// What it takes to plan the run's file tree again.
pub struct LaterGrants {
    pub run: String,
    pub home: Home,
    pub other_home: Option<Home>,
    pub folder: Folder,
    pub sandbox: Arc<str>,
    pub account: Account,
    pub binds: Vec<Bind>,
    pub agent: Option<AgentProfile>,
    /// The real paths that have been mounted. It is locked through each grant.
    pub mounted: Mutex<Vec<(PathBuf, Access)>>,
}

impl LaterGrants {
    /// The user's own, even where `run --policy` has a throwaway one.
    pub fn own_home(&self) -> &Home {
        self.other_home.as_ref().unwrap_or(&self.home)
    }

    /// `file` is as a policy writes it. It is granted on the terms of the policy as that is now. `shown` is the real
    /// path that a question named, if one did. Returns a remark for the user.
    pub fn add(
        &self,
        run: &RunSocket,
        file: &str,
        mode: Access,
        shown: Option<&Path>,
    ) -> Result<&'static str> {
        let mut mounted = self.mounted.lock();
        let (grant, is_written) = self.plan(&run.view, file, mode)?;
        ensure!(shown.is_none_or(|shown| shown == grant.source), "it has become a link to another path");
        let is_mounted =
            mounted.iter().any(|(path, had)| grant.source.starts_with(path) && had.with(mode) == *had);
        if let Some(place) = grant.place.as_ref().filter(|_| !is_mounted) {
            let overlaps =
                |(path, _): &(PathBuf, _)| path.starts_with(&grant.source) && *path != grant.source;
            ensure!(!mounted.iter().any(overlaps), "other grants are beneath it");
            // The symlink to a writable mount can't take the place of a read-only one.
            let is_covered = mounted.iter().any(|(path, _)| grant.source.starts_with(path));
            ensure!(*place == grant.source || !is_covered, "it has been given to the run read-only");
            if mode.writes() {
                self.own_home().record_writable(&grant.source)?;
            }
            let mount =
                mount_source::open(&grant.source, mode.writes(), grant.is_executable || !mode.writes())?;
            run.jailer.attach(
                &RunRequest::Attach { path: place.clone(), is_sealed: run.view.is_sealed(place) },
                &mount,
            )?;
            mounted.push((grant.source.clone(), mode));
        }
        for (path, target) in grant.links {
            run.jailer.guard(&RunRequest::Link { is_sealed: run.view.is_sealed(&path), path, target })?;
        }
        if is_written {
            Client::connect(&self.home)?.ask::<()>(&Request::Granted {
                run: self.run.clone(),
                path: file.into(),
                mode,
            })?;
        }
        Ok(if mode.writes() && grant.place.is_some() {
            "; `undo` covers it from the next run on"
        } else {
            ""
        })
    }

    /// Also returns whether the policy has the rule. If not, it is for this run alone.
    fn plan(&self, view: &View, file: &str, mode: Access) -> Result<(LaterGrant, bool)> {
        let loaded = self.folder.load();
        let mut context = HostContext::new(&self.home, self.other_home.as_ref(), &loaded, &self.account)?;
        context.agent.clone_from(&self.agent);
        let mut policy = loaded.valid()?.get(Some(&self.sandbox))?.clone();
        if let Some(project) = context.project.as_ref().filter(|_| !loaded.folder.alone) {
            policy = ProjectFile::read(&self.home, project).apply(&policy, &loaded.folder)?;
        }
        let mut policy = Policy::clone(&policy);
        let rules = &mut policy.filesystem.rules;
        let is_written = rules.iter().any(|rule| rule.path == file && rule.access == mode);
        let source = Policy::source_of_answers();
        rules.extend((!is_written).then(|| FileRule::new(file, mode, Layer::User, source)));
        let base = context.project.as_ref().map_or("/".as_ref(), |project| project.root.as_path());
        let new = View::new(&policy, &context, &self.binds, &self.run)?;
        Ok((view.later_grant(new, &context.expand_from(file, base), mode)?, is_written))
    }
}
