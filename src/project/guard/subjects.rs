//! The paths that the host executes from, for one git folder or one work tree.

use std::{
    ffi::OsStr,
    fs::Metadata,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{
    harmless::{Judgement, LISTS, judge},
    ledger::{Store, StoredPath},
};
use crate::{
    os::{
        exact::Pinned,
        paths::{RealPath, entries},
    },
    project::{
        git::{Git, MAX_INCLUDE_DEPTH, Setting},
        named_git_dir,
    },
};

/// From githooks(5). They are guarded one by one where `core.hooksPath` is the work tree itself.
const HOOKS: &str = "applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg \
    commit-msg post-commit pre-rebase post-checkout post-merge pre-push pre-receive update proc-receive post-receive \
    post-update reference-transaction push-to-checkout pre-auto-gc post-rewrite sendemail-validate post-index-change";

/// The sections that an ordinary repository's config has. A file with no other can't name a file of the project.
const PLAIN_SECTIONS: [&str; 7] = ["core", "remote", "branch", "user", "submodule", "extensions", "lfs"];
const PLAIN_CORE: [&str; 5] = ["repositoryformatversion", "filemode", "bare", "logallrefupdates", "worktree"];

const MAX_SETTINGS: u64 = 16 << 20;

/// A folder that makes git or an editor look for more.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Anchor {
    /// It has `HEAD`, and `objects` or `commondir`.
    GitDir(PathBuf),
    /// It has `.git`, or a run starts in it.
    WorkTree(PathBuf),
    /// Any other that has files for an editor or an agent, as a monorepo's packages do.
    Folder(PathBuf),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    /// No folder above it is a symlink.
    pub path: StoredPath,
    pub kind: Kind,
    pub anchor: StoredPath,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A file of git's settings, which is judged key by key.
    Settings,
    /// `commondir`, or a `.git` that is no folder. It sends git to another git folder.
    Pointer,
    /// Hooks, and programs that a setting names.
    Hooks,
    /// What editors and agents read.
    Opened,
}

/// What finding subjects depends on.
pub struct Finder<'a> {
    pub git: Option<&'a Git>,
    pub user_settings: &'a [Setting],
    pub store: &'a Store,
}

impl Anchor {
    pub fn path(&self) -> &Path {
        match self {
            Self::GitDir(path) | Self::WorkTree(path) | Self::Folder(path) => path,
        }
    }
}

impl Subject {
    /// Whether an entry, by its path beneath the subject, is part of it.
    pub fn includes(&self, name: &Path, metadata: &Metadata) -> bool {
        match self.kind {
            Kind::Pointer => !metadata.is_dir(),
            Kind::Hooks => name.extension() != Some("sample".as_ref()),
            _ => !(metadata.is_dir() && self.ordinary_folders().any(|folder| folder == name)),
        }
    }

    /// The folders in it that hold ordinary work.
    pub fn ordinary_folders(&self) -> impl Iterator<Item = &'static Path> {
        let own = self.path.0.strip_prefix(&self.anchor.0).ok().filter(|_| self.kind == Kind::Opened);
        LISTS.ordinary.iter().filter_map(move |folder| folder.strip_prefix(own?).ok())
    }

    /// It, and each symlink on the way to it. `anchor` has no symlink in it.
    pub fn along(path: &Path, kind: Kind, anchor: &Path) -> impl Iterator<Item = Self> {
        let read_link = |path: &Path| (!anchor.starts_with(path)).then(|| std::fs::read_link(path).ok())?;
        let RealPath { end, links } = RealPath::follow_by(path, &read_link);
        let subjects = links.into_iter().chain([end]).filter(|path| !anchor.starts_with(path));
        subjects.map(move |path| Self { path: StoredPath(path), kind, anchor: StoredPath(anchor.into()) })
    }
}

impl Finder<'_> {
    /// Whether they exist or not.
    pub fn subjects(&self, anchor: &Anchor) -> Vec<Subject> {
        let paths = match anchor {
            Anchor::GitDir(folder) => {
                let own = [
                    ("commondir", Kind::Pointer),
                    ("config", Kind::Settings),
                    ("config.worktree", Kind::Settings),
                    ("hooks", Kind::Hooks),
                ];
                // With no work tree, a relative `core.hooksPath` starts here.
                let hooks = Setting::flattened(self.user_settings)
                    .into_iter()
                    .filter(|setting| setting.key == "core.hookspath");
                let hooks = hooks.map(|setting| (folder.join(&setting.value), Kind::Hooks));
                own.map(|(name, kind)| (folder.join(name), kind)).into_iter().chain(hooks).collect()
            }
            Anchor::Folder(folder) => {
                LISTS.opened.iter().map(|name| (folder.join(name), Kind::Opened)).collect()
            }
            Anchor::WorkTree(folder) => {
                let opened = LISTS.opened.iter().map(|name| (folder.join(name), Kind::Opened));
                [(folder.join(".git"), Kind::Pointer)]
                    .into_iter()
                    .chain(self.named_by_settings(folder))
                    .chain(opened)
                    .collect::<Vec<_>>()
            }
        };
        let all: Vec<_> =
            paths.iter().flat_map(|(path, kind)| Subject::along(path, *kind, anchor.path())).collect();
        let is_covered_by = |(index, subject): (usize, &Subject), (other_index, other): (usize, &Subject)| {
            let is_same = other.path == subject.path;
            if is_same {
                other_index < index
            } else {
                other.kind != Kind::Pointer && subject.path.0.starts_with(&other.path.0)
            }
        };
        let outermost = all
            .iter()
            .enumerate()
            .filter(|one| !all.iter().enumerate().any(|other| is_covered_by(*one, other)));
        outermost.map(|(_, subject)| subject.clone()).collect()
    }

    /// Those of a file and its includes, unless they are the usual ones. git is given only their text, since in a
    /// repository that a run can write it could be made to wait on a pipe.
    fn accepted_settings(&self, git: &Git, file: &Path, depth: usize) -> Vec<Setting> {
        let versions = [self.store.accepted(&RealPath::follow(file).end), file.into()];
        let text = versions.iter().find_map(|version| {
            Pinned::find(&RealPath::follow(version).end).ok()?.filter(|found| found.metadata.is_file())
        });
        let text = text
            .and_then(|found| found.read(MAX_SETTINGS).ok())
            .filter(|text| depth > 0 && !is_plain(&String::from_utf8_lossy(text)));
        let mut settings = text.and_then(|text| git.parse(&text).ok()).unwrap_or_default();
        for setting in &mut settings {
            setting.origin = file.into();
            if let Some(included) = git.included_file(setting) {
                setting.included = self.accepted_settings(git, &included, depth - 1);
            }
        }
        settings
    }

    /// Included files, the folder of hooks, and the programs that the accepted settings name.
    fn named_by_settings(&self, work_tree: &Path) -> Vec<(PathBuf, Kind)> {
        let Some(git) = self.git else { return Vec::new() };
        let is_repository = work_tree.join(".git").exists();
        let (mut found, git_dirs) = (Vec::new(), git_dirs(work_tree));
        let files =
            git_dirs.iter().flat_map(|folder| [folder.join("config"), folder.join("config.worktree")]);
        let own: Vec<_> =
            files.flat_map(|file| self.accepted_settings(git, &file, MAX_INCLUDE_DEPTH)).collect();
        let mut hooks = git_dirs.iter().flat_map(|folder| entries(&folder.join("hooks")));
        let mut has_hooks = hooks.any(|hook| hook.extension() != Some("sample".as_ref()));
        for setting in Setting::flattened(self.user_settings).into_iter().chain(Setting::flattened(&own)) {
            let value = setting.value.to_string_lossy();
            found.push((setting.origin.clone(), Kind::Settings));
            if let Some(file) = git.included_file(setting) {
                found.push((file, Kind::Settings));
            } else if setting.key == "core.hookspath" && is_repository {
                has_hooks = true;
                found.extend(git_dirs.iter().map(|git_dir| (git.path(&setting.value, git_dir), Kind::Hooks)));
                let folder = git.path(&setting.value, work_tree);
                if work_tree.starts_with(RealPath::follow(&folder).end) {
                    found.extend(HOOKS.split_whitespace().map(|hook| (folder.join(hook), Kind::Hooks)));
                } else {
                    found.push((folder, Kind::Hooks));
                }
            } else if is_repository
                && runs_unasked(&setting.key)
                && judge(&setting.key, &value) == Judgement::MayExecute
            {
                let words = value
                    .split(|c: char| c.is_whitespace() || "!\"';|&()=".contains(c))
                    .filter(|word| !word.is_empty());
                let paths = words.map(|word| (word, git.path(OsStr::new(word), work_tree)));
                let programs =
                    paths.filter(|(word, path)| path.is_file() || (word.contains('/') && !path.exists()));
                found.extend(programs.map(|(_, path)| (path, Kind::Hooks)));
            }
        }
        found.dedup();
        found.extend(
            LISTS.hook_managers.iter().filter(|_| has_hooks).map(|name| (work_tree.join(name), Kind::Hooks)),
        );
        found.retain(|(path, _)| !git_dirs.iter().any(|git_dir| git_dir.starts_with(path)));
        // A git folder's own files are found by its anchor.
        found.retain(|(path, _)| {
            !path.with_file_name("HEAD").exists()
                || !path.file_name().is_some_and(|name| name == "config" || name == "config.worktree")
        });
        found
    }
}

/// The git folders that a work tree's git reads: its own, and the one that it shares with other worktrees.
pub fn git_dirs(work_tree: &Path) -> Vec<PathBuf> {
    let own = named_git_dir(work_tree).unwrap_or_else(|| RealPath::follow(&work_tree.join(".git")).end);
    let shared = shared_git_dir(&own);
    [own].into_iter().chain(shared).filter(|folder| folder.is_dir()).collect()
}

pub fn shared_git_dir(git_dir: &Path) -> Option<PathBuf> {
    let list =
        git_dir.parent().filter(|list| list.ends_with("worktrees") && git_dir.join("commondir").exists())?;
    list.parent().map(Path::to_owned)
}

/// Whether the value is a command that git runs in the course of other work. An alias is the user's to type.
fn runs_unasked(key: &str) -> bool {
    let name = key.rsplit('.').next().unwrap_or_default();
    let names = "fsmonitor clean smudge process textconv external driver program helper editor pager askpass gitproxy \
        cmd uploadpack receivepack difffilter";
    key.starts_with("pager.")
        || name.ends_with("command")
        || names.split_whitespace().any(|known| known == name)
}

/// Spares running git for the many repositories that have only the usual settings. In doubt it says no.
fn is_plain(text: &str) -> bool {
    let mut section = "";
    text.lines().map(str::trim).all(|line| match line.strip_prefix('[') {
        Some(header) => {
            section = header.split([' ', ']']).next().unwrap_or_default();
            PLAIN_SECTIONS.contains(&section) && line.ends_with(']') && line.matches(']').count() == 1
        }
        None => {
            let name = line.split([' ', '=']).next().unwrap_or_default();
            if section == "core" { PLAIN_CORE.contains(&name) } else { !runs_unasked(&name.to_lowercase()) }
        }
    })
}
