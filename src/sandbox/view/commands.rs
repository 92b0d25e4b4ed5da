//! Finds the command and what it needs to start, and enforces the `commands` section.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{Node, View, loader};
use crate::{
    config::Home,
    os::{
        fingerprint,
        paths::{Stamp, Trail, is_program, rebase, shebang},
    },
    policy::{Access, Policy},
    sandbox::{
        Refused,
        protocol::{Guard, Make},
    },
    yaml::quote,
};

/// The files that the kernel executes on the way to running some programs, by their paths inside.
#[derive(Default)]
struct Needed {
    programs: BTreeSet<PathBuf>,
    loaders: BTreeSet<PathBuf>,
    /// The links on the way to the programs.
    links: BTreeSet<PathBuf>,
    /// Whether a bare name may lead to a file that the sandbox could have put on its PATH.
    trusts_writable: bool,
}

impl View {
    /// Fails if the command can't start, with the lines that would let it.
    pub fn admit_commands(
        &mut self,
        policy: &Policy,
        command: &OsStr,
        search_path: &OsStr,
        home: &Home,
    ) -> Result<()> {
        self.mention_codex_settings(command);
        let mut needed = Needed::default();
        if policy.commands.is_none() || self.require(command, search_path, &mut needed).is_err() {
            needed = Needed { trusts_writable: true, ..Needed::default() };
            self.require(command, search_path, &mut needed)
                .map_err(|missing| self.explain(&missing, search_path, policy))?;
        }
        let Some(listed) = &policy.commands else { return Ok(()) };
        needed.trusts_writable = false;
        for item in listed {
            let name =
                rebase(item.name.as_ref(), "~".as_ref(), &self.home).unwrap_or(item.name.clone().into());
            if let Err(missing) = self.require(name.as_os_str(), search_path, &mut needed) {
                self.notes.push(format!(
                    "the command {} ({}) is not in the sandbox, or only where it can write; give its path",
                    missing.display(),
                    item.source
                ));
            }
        }
        for link in &needed.links {
            if self.is_writable(link) {
                self.guard(link, Guard::Pin, "a listed command");
            }
        }
        for program in &needed.programs {
            // A read-only part of a writable tree can't be executed either.
            let guarded = |node: &Node| matches!(node.make, Make::Guard { .. });
            if let Some(copy) =
                self.backing(program).map(|file| private_copy(&file, home)).transpose()?.flatten()
            {
                self.show(program, &copy);
            } else if self.nearest(program).is_some_and(|(_, node)| node.access.writes() || guarded(node)) {
                self.guard(program, Guard::Program, "a listed command");
            }
        }
        for loader in &needed.loaders {
            let copy = self
                .backing(loader)
                .context("it has gone")
                .and_then(|original| loader::disarmed(&original, home));
            self.show(
                loader,
                &copy.with_context(|| {
                    format!("`commands` can't be enforced for the loader {}", loader.display())
                })?,
            );
        }
        self.executables = Some(needed.programs.into_iter().chain(needed.loaders).collect());
        Ok(())
    }

    /// Adds a program and its interpreters. The error is the name of the one that is missing.
    fn require(&self, name: &OsStr, search_path: &OsStr, needed: &mut Needed) -> Result<(), PathBuf> {
        let is_path = name.as_bytes().contains(&b'/');
        let find = |path: PathBuf| {
            let trail = self.follow(&path);
            let planted = trail.links.iter().chain([&trail.end]).any(|path| self.is_writable(path));
            self.backing(&trail.end)
                .filter(|_| is_path || needed.trusts_writable || !planted)
                .filter(|file| is_program(file) || (is_path && file.exists()))
                .map(|file| (trail, file))
        };
        let (Trail { end: inside, links }, file) =
            candidates(name, search_path, &self.start).find_map(find).ok_or(name)?;
        needed.links.extend(links);
        if !file.is_file() || !needed.programs.insert(inside) {
            return Ok(());
        }
        for interpreter in shebang(&file) {
            self.require(interpreter.as_os_str(), search_path, needed)?;
        }
        if let Some(loader) = loader::of(&file) {
            let inside = self.follow(&loader).end;
            self.backing(&inside).filter(|file| file.exists()).ok_or(loader)?;
            needed.loaders.insert(inside);
        }
        Ok(())
    }

    fn explain(&self, missing: &Path, search_path: &OsStr, policy: &Policy) -> Refused {
        let host_path = std::env::var_os("PATH").unwrap_or_default();
        let Some(found) =
            on_host(missing.as_os_str(), search_path).or_else(|| on_host(missing.as_os_str(), &host_path))
        else {
            return Refused(127, format!("{}: command not found", missing.display()));
        };
        let Trail { end, links } = Trail::follow(&found);
        let hidden = |path: &&PathBuf| {
            self.backing(
                &self.follow(path.parent().unwrap_or(path)).end.join(path.file_name().unwrap_or_default()),
            )
            .is_none_or(|file| file != **path)
        };
        let mut folders: Vec<_> =
            links.iter().chain([&end]).filter(hidden).map(|path| self.installation(path)).collect();
        folders.dedup_by(|next, kept| next.starts_with(&*kept));
        let verdict = self.check(&found);
        if verdict.access == Access::Deny && !verdict.why.starts_with("filesystem.default") {
            return Refused(126, format!("{} is denied by {}", found.display(), verdict.why));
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
            rebase(folder, &self.home, "~".as_ref()).unwrap_or(folder.into()).display().to_string()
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

    /// The folder that a program needs: the one above its `bin`, unless that holds much else.
    fn installation(&self, program: &Path) -> PathBuf {
        let folder = program.parent().unwrap_or(program);
        let modules = program.ancestors().filter(|above| above.ends_with("node_modules")).last();
        let prefix = folder.parent().filter(|_| folder.ends_with("bin"));
        let narrow = |above: &&Path| {
            !self.home.starts_with(above) && !above.ends_with(".local") && !above.ends_with(".cargo")
        };
        [modules, prefix, Some(folder)].into_iter().flatten().find(narrow).unwrap_or(program).into()
    }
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
