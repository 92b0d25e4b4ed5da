//! Finds the files that a deny's pattern covers.
//!
//! An ordinary pattern is searched in full before each run. One with `git_ignored` is on by default and must not slow
//! the start, so only a project's first run searches all of it. Later ones that can write it look near the top and at what was found
//! before, and the project's watcher finds the rest.

mod late;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use globset::{GlobBuilder, GlobSet};
pub use late::LateMatches;

use super::{Project, git::Git};
use crate::{
    config::Home,
    os::{Traced, exact, paths::RealPath, text::short_hash},
    policy::FileRule,
};

/// Each match takes a mount.
const MAX_MATCHES: usize = 1000;
/// How many entries a later run looks at before it starts.
const NEAR_THE_TOP: usize = 500;
/// A `git_ignored` pattern is not for other people's packages, whose folders a mount would keep from being removed.
const PACKAGES: [&str; 3] = ["node_modules", "site-packages", ".git"];

#[derive(Debug, Clone)]
pub struct Pattern {
    pub rule: FileRule,
    /// The folders before its first wildcard, with symlinks resolved.
    pub base: PathBuf,
    /// How many levels beneath `base` it can match.
    depth: usize,
    /// Of its last part alone, which is quicker to try.
    name: GlobSet,
    rest: GlobSet,
}

/// What earlier runs of a project hid because git ignores it. That lasts, since a run can edit `.gitignore`.
#[derive(Debug, Clone, Default)]
pub struct Remembered {
    file: PathBuf,
    /// Each with its inode, which follows it through a rename. `None` before the first search.
    paths: Option<BTreeMap<PathBuf, u64>>,
    inherited: BTreeMap<PathBuf, u64>,
}

impl Pattern {
    /// A relative pattern starts at `folder`, whose own name is taken as it stands.
    pub fn new(rule: &FileRule, folder: &Path, home: &Path) -> Result<Self> {
        let (start, written) =
            rule.path.strip_prefix("~/").map_or((folder, &*rule.path), |rest| (home, rest));
        let parts: Vec<_> = written.trim_end_matches('/').split('/').collect();
        let plain =
            parts.iter().position(|part| part.contains(['*', '?', '{', '['])).unwrap_or(parts.len() - 1);
        let glob = |text: &str| GlobSet::new([GlobBuilder::new(text).literal_separator(true).build()?]);
        let rest = parts[plain..].join("/");
        let last = parts.last().filter(|last| !last.contains('}') || last.contains('{')).unwrap_or(&"*");
        let before: String = parts[..plain].iter().map(|part| format!("{part}/")).collect();
        Ok(Self {
            rule: rule.clone(),
            base: RealPath::follow(&start.join(before)).end,
            depth: if rest.contains("**") { usize::MAX } else { parts.len() - plain },
            name: glob(last)?,
            rest: glob(&rest)?,
        })
    }

    pub fn fits_name(&self, path: &Path) -> bool {
        path.file_name().is_some_and(|name| self.name.is_match(name))
    }

    pub fn matches(&self, path: &Path) -> bool {
        let is_in_packages = |rest: &Path| {
            self.rule.git_ignored && rest.iter().any(|part| PACKAGES.iter().any(|name| part == *name))
        };
        path.strip_prefix(&self.base).is_ok_and(|rest| self.rest.is_match(rest) && !is_in_packages(rest))
    }
}

/// The paths at or beneath `folder` that any of the patterns matches, the shallowest first, among the first `budget`.
pub fn search(patterns: &[&Pattern], folder: &Path, mut budget: usize) -> Result<Vec<PathBuf>> {
    let leads_on = |folder: &Path| {
        patterns.iter().any(|pattern| match folder.strip_prefix(&pattern.base) {
            Ok(rest) => {
                rest.iter().count() < pattern.depth
                    && !(pattern.rule.git_ignored && PACKAGES.iter().any(|name| rest.ends_with(name)))
            }
            Err(_) => pattern.base.starts_with(folder),
        })
    };
    let (mut found, mut pending) =
        (Vec::new(), VecDeque::from_iter(leads_on(folder).then(|| folder.to_owned())));
    found.extend(patterns.iter().any(|pattern| pattern.matches(folder)).then(|| folder.into()));
    while let Some(folder) = pending.pop_front().filter(|_| budget > 0) {
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            budget = budget.saturating_sub(1);
            let (name, is_folder) = (entry.file_name(), entry.file_type().is_ok_and(|kind| kind.is_dir()));
            let matches = |pattern: &&&Pattern| {
                pattern.name.is_match(&name)
                    && !(is_folder && pattern.rule.git_ignored)
                    && pattern.matches(&folder.join(&name))
            };
            if let Some(pattern) = patterns.iter().find(matches) {
                found.push(folder.join(name));
                ensure!(
                    found.len() <= MAX_MATCHES,
                    "{} matches more than {MAX_MATCHES} paths; deny their folders",
                    pattern.rule.label()
                );
            } else if is_folder && leads_on(&folder.join(&name)) {
                pending.push_back(folder.join(name));
            }
        }
    }
    Ok(found)
}

impl Remembered {
    /// Each worktree has a file of its own. What an enclosing project hid counts too, since a run could make a repository
    /// of any folder.
    pub fn load(home: &Home, project: &Project) -> Self {
        let file = |project: &Project| {
            project.state(home).join(format!("hidden-{}", short_hash(project.root.as_os_str().as_bytes())))
        };
        let entry = |record: &[u8]| {
            let (inode, path) = record.split_at(record.iter().position(|byte| *byte == b'/')?);
            Some((PathBuf::from(OsStr::from_bytes(path)), str::from_utf8(inode).ok()?.parse().ok()?))
        };
        let read = |project: &Project| {
            fs::read(file(project))
                .ok()
                .map(|bytes| bytes.split(|byte| *byte == 0).filter_map(entry).collect::<BTreeMap<_, _>>())
        };
        let inherited = project.enclosing().filter_map(|outer| read(&outer)).flatten();
        Self {
            file: file(project),
            paths: read(project),
            inherited: inherited.filter(|(path, _)| path.starts_with(&project.root)).collect(),
        }
    }

    /// The files to hide from a run that starts in `folder` of the project at `root`.
    pub fn find(
        &mut self,
        patterns: &[&Pattern],
        root: &Path,
        folder: &Path,
        is_watched: bool,
        git: Option<&Git>,
    ) -> Result<Vec<PathBuf>> {
        let mut found: BTreeSet<_> = search(
            patterns,
            root,
            if self.paths.is_some() && is_watched { NEAR_THE_TOP } else { usize::MAX },
        )?
        .into_iter()
        .collect();
        for above in folder.ancestors().take_while(|above| *above != root && above.starts_with(root)) {
            found.extend(search(patterns, above, 1)?);
        }
        let known = self.paths.iter().flatten().chain(&self.inherited).map(|(path, _)| path.clone());
        found.extend(known.filter(|path| patterns.iter().any(|pattern| pattern.fits_name(path))));
        Ok(self.keep_ignored(found.into_iter().collect(), Vec::new(), git))
    }

    /// Those of the paths that are to be hidden. They are remembered. One of `others` is only if it has been hidden before.
    fn keep_ignored(&mut self, paths: Vec<PathBuf>, others: Vec<PathBuf>, git: Option<&Git>) -> Vec<PathBuf> {
        let inode =
            |path: &Path| path.symlink_metadata().ok().filter(|file| file.is_file()).map(|file| file.ino());
        let known: BTreeMap<_, _> =
            self.paths.clone().into_iter().flatten().chain(self.inherited.clone()).collect();
        let is_known = |path: &PathBuf| {
            known.contains_key(path)
                || known
                    .iter()
                    .any(|(old, number)| Some(*number) == inode(path) && old.file_name() == path.file_name())
        };
        let (mut hidden, new): (Vec<_>, Vec<_>) =
            paths.into_iter().filter(|path| inode(path).is_some()).partition(is_known);
        hidden.extend(
            others.into_iter().filter(is_known).chain(git.map(|git| ignored(git, new)).unwrap_or_default()),
        );
        let all = known.keys().chain(&hidden).filter_map(|path| Some((path.clone(), inode(path)?))).collect();
        if self.paths.as_ref() != Some(&all) {
            let records = self.paths.insert(all).iter().map(|(path, inode)| {
                [inode.to_string().as_bytes(), path.as_os_str().as_bytes(), &[0]].concat()
            });
            Home::make_private(self.file.parent().unwrap_or(&self.file))
                .and_then(|()| exact::write(&self.file, &records.collect::<Vec<_>>().concat(), 0o600))
                .traced("remembering the hidden files");
        }
        hidden
    }
}

/// Those that their repositories ignore, and don't track.
fn ignored(git: &Git, paths: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut by_repository: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for path in paths {
        if let Some(top) =
            path.ancestors().skip(1).find(|above| above.join(".git").exists()).map(Path::to_owned)
        {
            by_repository.entry(top).or_default().push(path);
        }
    }
    let ask = |top: &Path, paths: Vec<PathBuf>, flag: &str| {
        let input: Vec<_> =
            paths.iter().flat_map(|path| [path.as_os_str().as_bytes(), &[0]].concat()).collect();
        let arguments = ["check-ignore", "-z", "--stdin", flag].map(OsStr::new);
        let output =
            (!paths.is_empty()).then(|| git.output(top, &arguments, &input).traced("asking git")).flatten();
        // If git can't tell, as when a run has broken the repository, they are hidden.
        let Some(output) = output.filter(|output| matches!(output.status.code(), Some(0 | 1))) else {
            return paths;
        };
        let is_named = |path: &PathBuf| {
            output.stdout.split(|byte| *byte == 0).any(|name| name == path.as_os_str().as_bytes())
        };
        paths.into_iter().filter(is_named).collect()
    };
    // The index may be large, so it is read only for files that the patterns ignore.
    by_repository
        .into_iter()
        .flat_map(|(top, paths)| -> Vec<_> { ask(&top, ask(&top, paths, "--no-index"), "--index") })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        policy::{Access, Layer},
        yaml::Source,
    };

    #[test]
    fn a_search_finds_just_what_the_pattern_matches() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap().join("a [b]");
        let files = [".env", "app/.env.local", "app/key.pem", "app/deep/key.pem", "env"];
        files.iter().for_each(|name| exact::write(&root.join(name), b"", 0o644).unwrap());
        let find = |text: &str| {
            let rule = FileRule::new(text, Access::Deny, Layer::User, Source { file: "".into(), line: 0 });
            let found = search(&[&Pattern::new(&rule, &root, &root).unwrap()], &root, usize::MAX).unwrap();
            found
                .iter()
                .map(|path| path.strip_prefix(&root).unwrap().display().to_string())
                .collect::<Vec<_>>()
                .join(" ")
        };
        assert_eq!(find("**/.env*"), ".env app/.env.local");
        assert_eq!(find("./app/*.pem"), "app/key.pem");
        assert_eq!(find("~/*/{deep,other}/"), "app/deep");
        assert_eq!(find(&format!("{}/*/env", scratch.path().canonicalize().unwrap().display())), "env");
    }
}
