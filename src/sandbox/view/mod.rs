//! Works out the file tree that a run sees. It needs no privilege, and `policy check --path` asks the same tree.
//!
//! The policy's paths are resolved on the host (`rules`), and then laid into a `tree` in the steps of `View::new`.

mod agent;
mod baseline;
mod bind;
mod commands;
mod context;
mod grants;
mod home;
mod later;
mod loader;
mod patterns;
mod plan;
mod project;
mod protect;
mod roots;
mod rules;
mod setup;
mod spellings;
#[cfg(test)]
mod tests;
pub mod tracked;
mod tree;

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use anyhow::Result;
pub use baseline::SYSTEM;
pub use bind::Bind;
use commands::Programs;
pub use commands::Refused;
pub use context::HostContext;
pub use home::Private;
pub use later::LaterGrant;
use rules::HostRules;
pub use tree::MountTree;

use crate::{
    config::Home,
    jailer::protocol::{Entry, Plan},
    os::{paths::RealPath, privilege::Account},
    policy::{Access, Listed, Policy},
    project::hidden::LateMatches,
};

pub struct View {
    pub tree: MountTree,
    rules: HostRules,
    /// The only files that may be executed, if the policy has a list.
    executables: Option<Vec<PathBuf>>,
    pub home: PathBuf,
    /// Where the private home is kept on the host, if it is.
    pub private_home: Option<PathBuf>,
    /// `None` if nothing outlasts the run.
    pub private: Option<Private>,
    pub late_matches: LateMatches,
    /// Where the command starts.
    pub start: PathBuf,
    /// What the user should be told.
    pub notes: Vec<String>,
}

/// What a run can do with a path.
#[derive(Debug)]
pub struct PathAccess {
    pub access: Access,
    /// The host's file is what it would see, and not a private one.
    pub shared: bool,
    pub why: String,
}

impl View {
    /// `run` is the run's id.
    pub fn new(policy: &Policy, context: &HostContext, binds: &[Bind], run: &str) -> Result<Self> {
        let (mut tree, mut notes) = (MountTree::default(), Vec::new());
        let mut rules = HostRules::resolve(policy, context, &mut notes)?;
        setup::add_grants(&mut rules, policy, context);
        agent::add_grants(&mut rules, policy, context, &mut notes);
        baseline::add_private_folders(&mut tree);
        grants::add_all(&mut tree, &rules)?;
        let private = Private::of(policy, context);
        // Under a list of commands, what a run can write can't be executed.
        if let Some(private) = private.as_ref().filter(|_| policy.commands.is_none()) {
            home::add_overlays(&mut tree, &rules, private, &context.state.run_folder(run));
        }
        binds.iter().try_for_each(|bind| bind.add(&mut tree, &mut rules, context))?;
        let system_links = baseline::add_system(&mut tree, &rules);
        baseline::add_generated_files(&mut tree, &rules, policy, context);
        let home = RealPath::follow(&context.home);
        let private_home = home::add(&mut tree, &home.end, private.as_ref());
        if let Some(project) = &context.project {
            let granted = [&project.root, &context.folder]
                .into_iter()
                .find(|folder| tree.find_folder(folder).as_ref() == Some(folder));
            let outside = project.shared().filter(|shared| tree.find_folder(shared).is_some());
            granted
                .map(PathBuf::as_path)
                .into_iter()
                .chain(outside)
                .for_each(|folder| home::seal_above(&mut tree, folder, policy, context));
            project::add(&mut tree, project);
        }
        tree.add_links(&[&rules.links[..], &system_links, &home.links].concat());
        private_home.iter().for_each(|private| home::seal_mount_points(&mut tree, &home.end, private));
        grants::add_denials(&mut tree, &rules)?;
        grants::check_write_only(&tree)?;
        baseline::copy_ssh_settings(&mut tree);
        protect::add_guards(&mut tree, &rules, context);
        let late_matches = patterns::add_masks(&mut tree, &rules, policy, context, &mut notes)?;

        let start = tree.find_folder(&context.folder).unwrap_or_else(|| {
            if context.folder != context.home {
                notes.push(format!(
                    "{} is not granted, so the command starts in its home",
                    context.folder.display()
                ));
            } else if policy.filesystem.in_project {
                notes.push("your home is no project, so the command sees a private one in its place; start it in a project".into());
            }
            context.home.clone()
        });
        Ok(Self {
            tree,
            rules,
            executables: None,
            home: context.home.clone(),
            private_home,
            private,
            late_matches,
            start,
            notes,
        })
    }

    pub fn check(&self, path: &Path) -> PathAccess {
        self.explicit_access(path).unwrap_or(PathAccess {
            access: Access::Deny,
            shared: true,
            why: "filesystem.default=deny".into(),
        })
    }

    /// Whether a run would see the host's file at this path.
    pub fn shows(&self, path: &Path) -> bool {
        let PathAccess { access, shared, .. } = self.check(path);
        shared && access != Access::Deny
    }

    /// Fails if the command can't start, with the lines that would let it. Applies the policy's `commands`, which `helpers` join.
    pub fn admit_commands(
        &mut self,
        policy: &Policy,
        command: &OsStr,
        search_path: &OsStr,
        helpers: &[Listed],
        home: &Home,
    ) -> Result<()> {
        let mut programs = Programs::new(search_path, &self.start);
        programs
            .add_command(&self.tree, command, policy.commands.is_some())
            .map_err(|missing| commands::explain(self, &missing, search_path, policy))?;
        self.notes.extend(commands::differs_from_host(self, command, search_path));
        if let Some(listed) = &policy.commands {
            self.notes.extend(programs.add_listed(&self.tree, &[listed, helpers].concat(), &self.home));
            self.executables = Some(programs.guard(&mut self.tree, home)?);
        }
        Ok(())
    }

    /// Makes the folders that must exist, and says what the jailer is to build.
    pub fn plan(&mut self, policy: &Policy, id: &str, account: &Account) -> Result<Plan> {
        plan::mask_sockets(&mut self.tree);
        plan::make_missing_folders(&self.tree, self.private_home.as_ref(), account)?;
        spellings::guard_others(&mut self.tree)?;
        Ok(Plan {
            executables: self.executables.clone(),
            masks_later: !self.late_matches.patterns.is_empty(),
            ..plan::of(&self.tree, policy, id, account)
        })
    }

    /// The host's paths that the run can write, less devices.
    pub fn writable_on_host(&self) -> impl Iterator<Item = &Path> {
        self.tree.nodes.values().filter_map(|node| match &node.entry {
            Entry::Bind { source, writable: true, .. } => Some(source.as_path()),
            _ => None,
        })
    }

    /// Whether the policy has a rule on this very path of the host, or denies a folder above it.
    pub fn has_rule_on(&self, path: &Path) -> bool {
        let end = RealPath::follow(path).end;
        let denied = self.rules.nearest(&end).filter(|rule| rule.access == Access::Deny);
        denied.or(self.rules.by_path.get(&end)).is_some_and(|rule| rule.layer.is_some())
    }

    /// `None` where only the default decides.
    fn explicit_access(&self, path: &Path) -> Option<PathAccess> {
        let node = self.tree.nearest(&self.tree.follow(path).end).map(|(_, node)| node);
        let denial =
            self.rules.nearest(&RealPath::follow(path).end).filter(|rule| rule.access == Access::Deny);
        match (node, denial) {
            (Some(node), _) if node.host.is_some() => {
                Some(PathAccess { access: node.access, shared: true, why: node.why.clone() })
            }
            (_, Some(rule)) => Some(PathAccess { access: Access::Deny, shared: true, why: rule.why.clone() }),
            (node, None) => {
                node.map(|node| PathAccess { access: node.access, shared: false, why: node.why.clone() })
            }
        }
    }
}
