//! Finds the command and what it needs to start, and enforces the `commands` section.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{
    View, loader,
    tree::{MountTree, Node},
};
use crate::{
    config::Home,
    jailer::protocol::{Entry, Guard},
    os::{
        fingerprint,
        paths::{RealPath, Stamp, is_program, rebase, shebang},
        text::shell_word,
    },
    policy::{Access, Listed, Policy},
    yaml::quote,
};

/// A command that can't be run, with the exit status that says why.
#[derive(Debug)]
pub struct Refused(pub i32, pub String);

/// The files that the kernel executes on the way to running some programs, by their paths inside.
pub struct Programs<'a> {
    search_path: &'a OsStr,
    /// What relative paths start from.
    folder: &'a Path,
    programs: BTreeSet<PathBuf>,
    loaders: BTreeSet<PathBuf>,
    /// The symlinks on the way to the programs.
    links: BTreeSet<PathBuf>,
    /// Whether a bare name may lead to a file that the sandbox could have put on its PATH.
    trusts_writable: bool,
}

impl<'a> Programs<'a> {
    pub fn new(search_path: &'a OsStr, folder: &'a Path) -> Self {
        let (programs, loaders, links) = Default::default();
        Self { search_path, folder, programs, loaders, links, trusts_writable: false }
    }

    /// Adds the run's own command. Under a list of commands, a program that the sandbox can't have written is
    /// preferred. The error is the name of the program that is missing.
    pub fn add_command(&mut self, tree: &MountTree, command: &OsStr, has_list: bool) -> Result<(), PathBuf> {
        if has_list && self.require(tree, command).is_ok() {
            return Ok(());
        }
        *self = Self { trusts_writable: true, ..Self::new(self.search_path, self.folder) };
        let added = self.require(tree, command);
        self.trusts_writable = false;
        added
    }

    /// Adds the policy's `commands`. Returns a note for each that is missing.
    pub fn add_listed(&mut self, tree: &MountTree, listed: &[Listed], home: &Path) -> Vec<String> {
        let add = |item: &Listed| {
            let name = rebase(item.name.as_ref(), "~".as_ref(), home).unwrap_or(item.name.clone().into());
            let missing = self.require(tree, name.as_os_str()).err()?;
            Some(format!(
                "the command {} ({}) is not in the sandbox, or only where it can write; give its path",
                missing.display(),
                item.source
            ))
        };
        listed.iter().filter_map(add).collect()
    }

    /// Keeps the run from replacing any of them. Returns all that may be executed.
    pub fn guard(self, tree: &mut MountTree, home: &Home) -> Result<Vec<PathBuf>> {
        for link in &self.links {
            if tree.is_writable(link) {
                tree.guard(link, Guard::Pin, "a listed command");
            }
        }
        for program in &self.programs {
            // A read-only part of a writable tree can't be executed either.
            let guarded = |node: &Node| matches!(node.entry, Entry::Guard { .. });
            if let Some(copy) =
                tree.backing(program).map(|file| private_copy(&file, home)).transpose()?.flatten()
            {
                tree.show(program, &copy);
            } else if tree.nearest(program).is_some_and(|(_, node)| node.access.writes() || guarded(node)) {
                tree.guard(program, Guard::Program, "a listed command");
            }
        }
        for loader in &self.loaders {
            let copy = tree
                .backing(loader)
                .context("it has gone")
                .and_then(|original| loader::disarmed(&original, home));
            tree.show(
                loader,
                &copy.with_context(|| {
                    format!("`commands` can't be enforced for the loader {}", loader.display())
                })?,
            );
        }
        Ok(self.programs.into_iter().chain(self.loaders).collect())
    }

    /// Adds a program and its interpreters. The error is the name of the one that is missing.
    fn require(&mut self, tree: &MountTree, name: &OsStr) -> Result<(), PathBuf> {
        let is_path = name.as_bytes().contains(&b'/');
        let find = |path: PathBuf| {
            let real_path = tree.follow(&path);
            let planted = real_path.links.iter().chain([&real_path.end]).any(|path| tree.is_writable(path));
            tree.backing(&real_path.end)
                .filter(|_| is_path || self.trusts_writable || !planted)
                .filter(|file| is_program(file) || (is_path && file.exists()))
                .map(|file| (real_path, file))
        };
        let (RealPath { end: inside, links }, file) =
            candidates(name, self.search_path, self.folder).find_map(find).ok_or(name)?;
        self.links.extend(links);
        if !file.is_file() || !self.programs.insert(inside) {
            return Ok(());
        }
        for interpreter in shebang(&file) {
            self.require(tree, interpreter.as_os_str())?;
        }
        if let Some(loader) = loader::of(&file) {
            let inside = tree.follow(&loader).end;
            tree.backing(&inside).filter(|file| file.exists()).ok_or(loader)?;
            self.loaders.insert(inside);
        }
        Ok(())
    }
}

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Refused {}

/// Why a program is missing from the run, and the lines that would grant it.
pub fn explain(view: &View, missing: &Path, search_path: &OsStr, policy: &Policy) -> Refused {
    let host_path = std::env::var_os("PATH").unwrap_or_default();
    let Some(found) =
        on_host(missing.as_os_str(), search_path).or_else(|| on_host(missing.as_os_str(), &host_path))
    else {
        return Refused(127, format!("{}: command not found", missing.display()));
    };
    let RealPath { end, links } = RealPath::follow(&found);
    let hidden = |path: &&PathBuf| {
        view.tree
            .backing(
                &view
                    .tree
                    .follow(path.parent().unwrap_or(path))
                    .end
                    .join(path.file_name().unwrap_or_default()),
            )
            .is_none_or(|file| file != **path)
    };
    let mut folders: Vec<_> =
        links.iter().chain([&end]).filter(hidden).map(|path| installation(path, &view.home)).collect();
    folders.dedup_by(|next, kept| next.starts_with(&*kept));
    if let Some(denial) = view.explicit_access(&found).filter(|found| found.access == Access::Deny) {
        return Refused(126, format!("{} is denied by {}", found.display(), denial.why));
    } else if folders.is_empty() {
        return Refused(
            127,
            format!(
                "{} is not on the sandbox's PATH; add PATH to env.allow, or give the full path",
                found.display()
            ),
        );
    }
    let short = |folder: &Path| {
        rebase(folder, &view.home, "~".as_ref()).unwrap_or(folder.into()).display().to_string()
    };
    let lines: String = folders
        .iter()
        .map(|folder| format!("\n    - path: {}\n      mode: r", quote(&short(folder))))
        .collect();
    Refused(
        127,
        format!(
            "{} is outside the granted paths. To let it run, add to {}:\n\nfilesystem:\n  allow:{lines}",
            found.display(),
            policy.file
        ),
    )
}

/// What to tell a user whose command is another program inside than outside.
pub fn differs_from_host(view: &View, command: &OsStr, search_path: &OsStr) -> Option<String> {
    let outside =
        on_host(command, &std::env::var_os("PATH")?).filter(|_| !command.as_bytes().contains(&b'/'))?;
    let backing =
        |path: &Path| view.tree.backing(&view.tree.follow(path).end).filter(|file| is_program(file));
    let inside = candidates(command, search_path, &view.start).find(|path| backing(path).is_some())?;
    let [real_inside, real_outside] = [&inside, &outside].map(|path| RealPath::follow(path).end);
    (real_inside != real_outside && backing(&outside).is_none()).then(|| {
        let folder = installation(&real_outside, &view.home).display().to_string();
        format!(
            "{} is {} here, since {} is not granted → openshell policy allow --path {}",
            command.display(),
            inside.display(),
            outside.display(),
            shell_word(&folder)
        )
    })
}

/// The folder that a program needs: the one above its `bin`, unless that holds much else.
fn installation(program: &Path, home: &Path) -> PathBuf {
    let folder = program.parent().unwrap_or(program);
    let modules = program.ancestors().filter(|above| above.ends_with("node_modules")).last();
    let prefix = folder.parent().filter(|_| folder.ends_with("bin"));
    let narrow =
        |above: &&Path| !home.starts_with(above) && !above.ends_with(".local") && !above.ends_with(".cargo");
    [modules, prefix, Some(folder)].into_iter().flatten().find(narrow).unwrap_or(program).into()
}

/// Landlock grants an inode, so a rule on a program with hard links would allow all of its other names.
/// Such a program is replaced by a copy.
fn private_copy(program: &Path, home: &Home) -> Result<Option<PathBuf>> {
    if !program.metadata().is_ok_and(|file| file.nlink() > 1) {
        return Ok(None);
    }
    let name = format!("program-{:016x}", fingerprint(Stamp::of(program)));
    let copy = home.cached(&name, 0o755, || Ok(std::fs::read(program)?));
    copy.map(Some).with_context(|| format!("`commands` can't be enforced for {}", program.display()))
}

/// Where a shell outside would find a program.
pub fn on_host(name: &OsStr, search_path: &OsStr) -> Option<PathBuf> {
    candidates(name, search_path, &std::env::current_dir().ok()?).find(|path| is_program(path))
}

fn candidates(name: &OsStr, search_path: &OsStr, folder: &Path) -> impl Iterator<Item = PathBuf> {
    let search_path = if name.as_bytes().contains(&b'/') { OsStr::new("") } else { search_path };
    std::env::split_paths(search_path).map(move |entry| folder.join(entry).join(name))
}
