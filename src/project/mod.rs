//! The project that a run belongs to: its root, its own layer of policy, and what the host executes from it.

pub mod git;
pub mod guard;
pub mod hidden;
pub mod remotes;
pub mod trust;

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::{
    config::Home,
    os::{
        paths::{RealPath, entries, read_small},
        text::short_hash,
    },
};

#[derive(Debug, Clone, PartialEq)]
pub struct Project {
    /// The top of the work tree, or the folder itself where there is no repository. It has no symlink in it.
    pub root: PathBuf,
    /// For a linked worktree: its own folder under `worktrees/` of the repository.
    pub linked: Option<PathBuf>,
}

impl Project {
    /// The repository that holds `folder`, or else that folder. `None` for the user's home and the folders above it.
    pub fn find(folder: &Path, user_home: &Path) -> Option<Self> {
        let homes: Vec<_> = std::env::home_dir()
            .iter()
            .map(PathBuf::as_path)
            .chain([user_home])
            .map(|home| RealPath::follow(home).end)
            .collect();
        let may_be_root = |path: &&Path| !homes.iter().any(|home| home.starts_with(path)) && *path != "/tmp";
        let owner = |path: &Path| path.symlink_metadata().ok().map(|found| found.uid());
        let mut root = Some(folder).filter(may_be_root)?;
        // As in git, a `.git` that someone else has put above the folder means nothing.
        for above in folder
            .ancestors()
            .take_while(may_be_root)
            .filter(|above| owner(&above.join(".git")) == owner(folder))
        {
            root = above;
            match named_git_dir(above) {
                Some(git_dir) if is_worktree_of(above, &git_dir) => {
                    return Some(Self { root: above.into(), linked: Some(git_dir) });
                }
                // A submodule belongs to the project that holds its git folder.
                Some(git_dir) if git_dir.iter().any(|part| part == "modules") => {}
                _ => break,
            }
        }
        Some(Self { root: root.into(), linked: None })
    }

    /// The part of the repository that a linked worktree shares with the others.
    pub fn shared(&self) -> Option<&Path> {
        self.linked.as_deref()?.parent()?.parent()
    }

    /// What all of its worktrees have in common.
    pub fn identity(&self) -> &Path {
        match self.shared() {
            Some(shared) => shared.parent().filter(|_| shared.ends_with(".git")).unwrap_or(shared),
            None => &self.root,
        }
    }

    /// The projects that the folders above it would be.
    pub fn enclosing(&self) -> impl Iterator<Item = Self> {
        self.root.ancestors().skip(1).map(|root| Self { root: root.into(), linked: None })
    }

    /// The repository's linked worktrees, this one included.
    pub fn worktrees(&self) -> Vec<PathBuf> {
        let list = self.shared().map_or(self.root.join(".git"), Path::to_owned).join("worktrees");
        let work_tree = |git_dir: PathBuf| {
            named_work_tree(&git_dir).filter(|folder| named_git_dir(folder) == Some(git_dir))
        };
        entries(&list).filter_map(work_tree).collect()
    }

    /// Where its homes, its trusted text and its held changes are kept.
    pub fn state(&self, home: &Home) -> PathBuf {
        let identity = self.identity();
        let name = identity.file_name().unwrap_or_default().to_string_lossy();
        let name: String =
            name.chars().filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c)).take(40).collect();
        let hash = short_hash(identity.as_os_str().as_encoded_bytes());
        RealPath::follow(&home.state("projects")).end.join(format!("{name}-{hash}"))
    }
}

/// Where a `.git` file leads.
pub fn named_git_dir(work_tree: &Path) -> Option<PathBuf> {
    let text = read_small(&work_tree.join(".git"), 8192).ok()?;
    Some(RealPath::follow(&work_tree.join(text.strip_prefix("gitdir: ")?.trim_end_matches(['\r', '\n']))).end)
}

/// A run can make a `.git` file say anything, so the repository has to name the worktree in return.
fn is_worktree_of(work_tree: &Path, git_dir: &Path) -> bool {
    let shared = git_dir.parent().filter(|list| list.ends_with("worktrees")).and_then(Path::parent);
    shared.is_some_and(|shared| shared.join("HEAD").is_file() && shared.join("objects").is_dir())
        && named_work_tree(git_dir).as_deref() == Some(work_tree)
}

fn named_work_tree(git_dir: &Path) -> Option<PathBuf> {
    let text = read_small(&git_dir.join("gitdir"), 8192).ok()?;
    RealPath::follow(&git_dir.join(text.trim_end_matches(['\r', '\n']))).end.parent().map(Path::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::exact;

    #[test]
    fn a_project_is_found_from_a_subfolder_a_submodule_and_a_worktree() {
        let scratch = tempfile::tempdir().unwrap();
        let home = scratch.path().canonicalize().unwrap();
        let files = [
            (".git/HEAD", ""),
            ("app/.git/HEAD", ""),
            ("app/.git/objects/x", ""),
            ("app/lib/.git", "gitdir: ../.git/modules/lib\n"),
            ("app/.git/worktrees/topic/gitdir", "../../../../topic/.git\n"),
            ("topic/.git", "gitdir: ../app/.git/worktrees/topic\n"),
            ("forged/.git", "gitdir: ../app/.git/worktrees/topic\n"),
            ("plain/file", ""),
        ];
        files.iter().for_each(|(path, text)| exact::write(&home.join(path), text.as_bytes(), 0o644).unwrap());
        let find = |folder: &str| {
            let project = Project::find(&home.join(folder), &home)?;
            Some(
                [&project.root, project.identity()]
                    .map(|path| path.strip_prefix(&home).unwrap().display().to_string()),
            )
        };
        assert_eq!(find("app/lib").unwrap(), ["app", "app"]);
        assert_eq!(find("topic").unwrap(), ["topic", "app"]);
        assert_eq!(find("forged").unwrap(), ["forged", "forged"]);
        assert_eq!(find("plain").unwrap(), ["plain", "plain"]);
        assert_eq!(Project::find(&home, &home), None);
    }
}
