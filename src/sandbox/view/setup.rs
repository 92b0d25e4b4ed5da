//! Grants what the user's programs and settings need, so that a name runs the same program inside as outside.

use std::{
    env,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{
    HostContext, HostRules,
    baseline::{HOME_SECRETS, SECRETS, SYSTEM, is_private},
    rules::Grant,
};
use crate::{
    os::paths::{RealPath, entries},
    policy::{Access, Policy, Setup},
    project::git::Setting,
};

/// A folder above a `bin` that has one of these is an installation, which its programs need as a whole.
const INSTALLATION_MARKS: [&str; 6] =
    ["conda-meta", "pyvenv.cfg", "lib/node_modules", "pkg/tool", "lib/modules", "bin/m2.conf"];
/// Settings of git that name a file or a folder.
const GIT_PATHS: [&str; 6] = [
    "core.attributesfile",
    "core.hookspath",
    "commit.template",
    "init.templatedir",
    "gpg.ssh.allowedsignersfile",
    "mailmap.file",
];

pub(super) struct Offers<'a> {
    rules: &'a mut HostRules,
    context: &'a HostContext,
    home: PathBuf,
}

pub fn add_grants(rules: &mut HostRules, policy: &Policy, context: &HostContext) {
    let mut offers = Offers::new(rules, context);
    if context.carries(policy, Setup::Programs) && policy.env.passes("PATH") {
        env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .for_each(|folder| offers.programs_in(&folder));
        for name in ["JAVA_HOME", "GOROOT", "RUSTUP_HOME", "PYENV_ROOT", "PLAYWRIGHT_BROWSERS_PATH"] {
            env::var_os(name)
                .filter(|_| policy.env.passes(name))
                .inspect(|folder| _ = offers.offer(folder.as_ref(), "programs"));
        }
    }
    if context.carries(policy, Setup::Shell) {
        env::var_os("SHELL").inspect(|shell| offers.program(shell.as_ref()));
        let files = [".terminfo", ".inputrc"].map(|name| context.home.join(name));
        files
            .into_iter()
            .chain(env::var_os("TERMINFO").map(PathBuf::from))
            .for_each(|path| _ = offers.offer(&path, "shell"));
    }
    if context.carries(policy, Setup::Git)
        && let Some(git) = context.git()
    {
        for setting in Setting::flattened(context.git_settings())
            .into_iter()
            .filter(|setting| GIT_PATHS.contains(&&*setting.key))
        {
            offers.offer(&git.path(&setting.value, "".as_ref()), "git");
        }
    }
}

impl<'a> Offers<'a> {
    pub fn new(rules: &'a mut HostRules, context: &'a HostContext) -> Self {
        Self { rules, context, home: RealPath::follow(&context.home).end }
    }

    fn programs_in(&mut self, folder: &Path) {
        let Some(real) = self.offer(folder, "programs").filter(|real| !is_system(real)) else { return };
        if !self.installation_of(&real) {
            entries(&real).filter(|program| program.is_symlink()).for_each(|program| self.program(&program));
        }
    }

    fn program(&mut self, path: &Path) {
        let end = RealPath::follow(path).end;
        let modules = end.ancestors().filter(|above| above.ends_with("node_modules")).last();
        if self.is_safe(path) && end.is_file() && !is_system(&end) {
            end.parent().inspect(|folder| _ = self.installation_of(folder));
            modules.inspect(|modules| _ = self.offer(modules, "programs"));
            self.offer(path, "programs");
        }
    }

    /// Offers what the programs in a folder need besides it. True if that is all of the folder above.
    fn installation_of(&mut self, bin: &Path) -> bool {
        let Some(prefix) =
            bin.parent().filter(|_| ["bin", "sbin", "condabin"].iter().any(|name| bin.ends_with(name)))
        else {
            return false;
        };
        let is_others =
            prefix.metadata().is_ok_and(|found| found.uid() != self.context.account.uid && found.uid() == 0);
        if self.home.starts_with(prefix)
            || prefix.ends_with(".local")
            || (!is_others && prefix.join(".git").exists())
        {
            return false;
        }
        if is_others || INSTALLATION_MARKS.iter().any(|mark| prefix.join(mark).exists()) {
            return self.offer(prefix, "programs").is_some();
        }
        ["bin", "lib", "lib64", "libexec", "share", "include"]
            .iter()
            .for_each(|name| _ = self.offer(&prefix.join(name), "programs"));
        false
    }

    /// Makes a path readable, unless a rule says otherwise. Returns where it leads, if the run can then read it.
    pub fn offer(&mut self, path: &Path, part: &str) -> Option<PathBuf> {
        let RealPath { end, links } = RealPath::follow(Some(path).filter(|path| path.is_absolute())?);
        let found = end.metadata().ok().filter(|found| found.is_dir() || found.is_file())?;
        let around = self.rules.nearest(&end).map(|grant| grant.access);
        if !is_system(&end) && around.is_none() && self.is_safe(path) {
            let overlay = found.uid() == self.context.account.uid && ["programs", "agents"].contains(&part);
            self.rules.by_path.insert(
                end.clone(),
                Grant { overlay, ..Grant::new(Access::Read, format!("filesystem.setup={part}")) },
            );
        } else if !is_system(&end) && (around != Some(Access::Read) || !self.is_safe(path)) {
            return None;
        }
        self.rules.links.extend(links);
        Some(end)
    }

    /// Whether no run has had a say in where the path leads, and it holds neither the home nor a known secret.
    fn is_safe(&self, path: &Path) -> bool {
        let (RealPath { end, links }, project) = (RealPath::follow(path), self.context.project.as_ref());
        let is_in_project = |step: &PathBuf| project.is_some_and(|project| step.starts_with(&project.root));
        let touches = |secret: PathBuf| secret.starts_with(&end) || end.starts_with(&secret);
        !links.iter().chain([&end]).any(is_in_project)
            && !is_private(&end)
            && !SECRETS
                .iter()
                .map(PathBuf::from)
                .chain(HOME_SECRETS.iter().map(|name| self.home.join(name)))
                .any(touches)
            && self.context.own_state.writable_above(path).is_none()
    }
}

fn is_system(path: &Path) -> bool {
    SYSTEM.iter().any(|system| path.starts_with(system))
}
