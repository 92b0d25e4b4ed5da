//! Plans an undo from three snapshots: before the run, after it, and now. Only what is still as the run left it goes back.

use std::{
    collections::{BTreeSet, HashSet},
    io,
    path::{Path, PathBuf},
};

use super::{
    RootChanges, Snapshot,
    compare::compare,
    repository::{holds_history, is_index, is_referred_to, marks_work_under_way},
    tree::{Entry, is_folder, is_same, named, side_by_side},
};

/// What the user asked to undo.
#[derive(Default)]
pub struct Choice {
    /// Everything, if there are none.
    pub paths: Vec<PathBuf>,
    /// Also what has been edited since.
    pub force: bool,
}

#[derive(Default)]
pub struct Plan {
    /// A folder is made before what is in it, and removed after.
    pub steps: Vec<(PathBuf, Step)>,
    pub kept: Vec<(PathBuf, Kept)>,
}

#[derive(Debug)]
pub enum Step {
    /// Gives a folder this mode, so that it can be written, until its `SetMode`.
    Unlock(u32),
    Remove(Entry),
    MakeFolder,
    /// A file or a symlink.
    Write {
        wanted: Entry,
        present: Option<Box<Entry>>,
    },
    /// Gives a folder the mode and the owner of this one.
    SetMode {
        wanted: Entry,
        is_change: bool,
    },
}

/// Why a change of the run's stays.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kept {
    EditedSince,
    /// The earlier version was left out of the snapshot.
    NoEarlierVersion,
    /// The present version was, so it would be lost for good.
    NoCopy,
    NotEmpty,
    CommittedSince,
}

#[derive(Clone, Copy)]
struct Versions<'e> {
    before: Option<&'e Entry>,
    after: Option<&'e Entry>,
    now: Option<&'e Entry>,
}

/// What has become of a `.git` folder since the run. Its files depend on each other, so they are not judged one by one.
#[derive(Clone, Copy, PartialEq)]
enum Repository {
    Outside,
    /// At most its index has been refreshed, as `git status` does.
    Untouched,
    /// Something that stays may refer to the run's objects, so they stay too.
    Touched,
    /// HEAD may have moved. Only what the run deleted comes back, unless that would change the history as it is now.
    MovedOn,
}

struct Planner<'a> {
    changes: &'a RootChanges,
    choice: &'a Choice,
    plan: Plan,
    /// As files, the refs that a repository which has moved on has packed. A file there would take such a ref's place.
    packed_refs: HashSet<PathBuf>,
}

impl Plan {
    pub fn new(changes: &RootChanges, now: Snapshot, choice: &Choice) -> io::Result<Self> {
        let [before, after, now] =
            [changes.before, changes.after, now].map(|snapshot| changes.store.root(snapshot));
        let (before, after, now) = (before?, after?, now?);
        let versions = Versions { before: before.as_ref(), after: after.as_ref(), now: now.as_ref() };
        let mut planner = Planner { changes, choice, plan: Self::default(), packed_refs: HashSet::new() };
        planner.visit(&changes.root.path, versions, Repository::Outside)?;
        Ok(planner.plan)
    }
}

impl Choice {
    pub fn includes(&self, path: &Path) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|chosen| path.starts_with(chosen))
    }

    fn leads_through(&self, path: &Path) -> bool {
        self.paths.iter().any(|chosen| chosen.starts_with(path))
    }
}

impl Kept {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::EditedSince => "edited since the run",
            Self::NoEarlierVersion => "the snapshot left it out",
            Self::NoCopy => "snapshots leave it out, so this may be the only copy",
            Self::NotEmpty => "a folder with other files is in its place",
            Self::CommittedSince => "the repository has been used since the run",
        }
    }
}

impl Planner<'_> {
    /// Returns whether what is there now will be removed.
    fn visit(&mut self, path: &Path, versions: Versions, mut repository: Repository) -> io::Result<bool> {
        let Versions { before, after, now } = versions;
        let is_chosen = self.choice.includes(path) || self.choice.leads_through(path);
        if !is_chosen
            || is_same(before, after)
            || is_same(before, now)
            || self.changes.is_no_change(path, before, after)
        {
            return Ok(false);
        } else if before.is_some_and(|entry| entry.omission().is_some()) {
            return self.keep(path, Kept::NoEarlierVersion);
        }
        if repository == Repository::Outside && path.ends_with(".git") && is_folder(now) {
            repository = self.examine_repository(path, versions)?;
        }
        let stays = match repository {
            Repository::Touched => before.is_none() && is_referred_to(path),
            Repository::MovedOn if now.is_some() => !is_folder(before),
            Repository::MovedOn => marks_work_under_way(path) || self.packed_refs.contains(path),
            _ => false,
        };
        match (is_folder(before), is_folder(now)) {
            _ if stays => Ok(false),
            (true, true) => self.mend_folder(path, versions, repository).map(|()| false),
            (false, true) => self.remove_folder(path, versions, repository),
            (_, false) => self.replace(path, versions, repository),
        }
    }

    /// Returns whether all that is in the folder now will be removed.
    fn visit_children(
        &mut self,
        path: &Path,
        versions: Versions,
        repository: Repository,
    ) -> io::Result<bool> {
        let store = &self.changes.store;
        let lists = [
            store.children(versions.before)?,
            store.children(versions.after)?,
            store.children(versions.now)?,
        ];
        let mut will_be_empty = true;
        for (name, [before, after, now]) in side_by_side(lists.each_ref().map(Vec::as_slice)) {
            let is_removed = self.visit(&path.join(name), Versions { before, after, now }, repository)?;
            will_be_empty &= is_removed || now.is_none();
        }
        Ok(will_be_empty)
    }

    /// It was a folder before, and is one now.
    fn mend_folder(&mut self, path: &Path, versions: Versions, repository: Repository) -> io::Result<()> {
        let (Some(before), Some(now)) = (versions.before, versions.now) else { return Ok(()) };
        let left_mode = versions.after.filter(|after| after.tree().is_some()).map(|after| after.mode);
        let mut is_change =
            self.choice.includes(path) && before.mode != now.mode && left_mode != Some(before.mode);
        if is_change && left_mode.is_some_and(|mode| mode != now.mode) && !self.choice.force {
            self.keep(path, Kept::EditedSince)?;
            is_change = false;
        }
        let was_locked = self.unlock(path, now);
        self.visit_children(path, versions, repository)?;
        if is_change || was_locked {
            self.add(path, Step::SetMode { wanted: if is_change { before } else { now }.clone(), is_change });
        }
        Ok(())
    }

    /// It is a folder now, and was none before.
    fn remove_folder(&mut self, path: &Path, versions: Versions, repository: Repository) -> io::Result<bool> {
        let Some(now) = versions.now else { return Ok(false) };
        if !is_folder(versions.after) {
            return self.keep(path, Kept::EditedSince);
        }
        let was_locked = self.unlock(path, now);
        if self.visit_children(path, versions, repository)? && self.choice.includes(path) {
            self.add(path, Step::Remove(now.clone()));
            if let Some(wanted) = versions.before.cloned() {
                self.add(path, Step::Write { wanted, present: None });
            }
            return Ok(versions.before.is_none());
        } else if was_locked {
            self.add(path, Step::SetMode { wanted: now.clone(), is_change: false });
        }
        if versions.before.is_some() && self.choice.includes(path) {
            self.keep(path, Kept::NotEmpty)
        } else {
            Ok(false)
        }
    }

    /// It is absent now, or is no folder that we could look into.
    fn replace(&mut self, path: &Path, versions: Versions, repository: Repository) -> io::Result<bool> {
        let Versions { before, after, now } = versions;
        if !self.choice.includes(path) && !is_folder(before) {
            return Ok(false);
        }
        // An undo that was cut short, or a user who followed our advice, has removed what the run left.
        let was_cleared = now.is_none()
            && after.is_some_and(|after| {
                after.omission().is_some() || after.tree().is_some() != is_folder(before)
            });
        let is_refreshed = is_index(path) && self.changes.store.stage_the_same(after, now);
        if now.is_some_and(|now| now.omission().is_some()) {
            return self.keep(path, Kept::NoCopy);
        } else if !(is_same(after, now) || was_cleared || is_refreshed || self.choice.force) {
            return self.keep(path, Kept::EditedSince);
        }
        if let Some(wanted) = before.filter(|before| before.tree().is_none()).cloned() {
            self.add(path, Step::Write { wanted, present: now.cloned().map(Box::new) });
            return Ok(false);
        } else if let Some(now) = now {
            self.add(path, Step::Remove(now.clone()));
        }
        if let Some(wanted) = before.cloned() {
            self.add(path, Step::MakeFolder);
            self.visit_children(path, Versions { before, after: None, now: None }, repository)?;
            self.add(path, Step::SetMode { wanted, is_change: false });
        }
        Ok(before.is_none())
    }

    fn examine_repository(
        &mut self,
        path: &Path,
        Versions { before, after, now }: Versions,
    ) -> io::Result<Repository> {
        let store = &self.changes.store;
        let differing_from = |earlier| {
            let mut paths = BTreeSet::new();
            compare(store, path, [earlier, now], &mut |change| {
                let is_refresh = is_index(change.path) && store.stage_the_same(change.before, change.after);
                let is_noise = is_refresh || change.path.ends_with("FETCH_HEAD");
                // A folder that an interrupted undo has made, or has left empty, is no edit.
                let is_file = !is_folder(change.before) && !is_folder(change.after);
                paths.extend((is_file && !is_noise).then(|| change.path.to_owned()));
                Ok(())
            })
            .map(|()| paths)
        };
        let edited = &differing_from(after)? & &differing_from(before)?;
        let has_moved_on =
            edited.iter().any(|path| holds_history(path)) || (before.is_none() && !edited.is_empty());
        Ok(if has_moved_on && !self.choice.force {
            let packed = store.bytes(named(&store.children(now)?, b"packed-refs"))?.unwrap_or_default();
            let packed = String::from_utf8_lossy(&packed);
            self.packed_refs
                .extend(packed.lines().filter_map(|line| Some(path.join(line.split_once(' ')?.1))));
            self.keep(path, Kept::CommittedSince)?;
            Repository::MovedOn
        } else if edited.is_empty() && self.choice.includes(path) {
            Repository::Untouched
        } else {
            Repository::Touched
        })
    }

    /// Returns whether the folder needed it.
    fn unlock(&mut self, path: &Path, folder: &Entry) -> bool {
        let is_locked = folder.mode & 0o700 != 0o700;
        if is_locked {
            self.add(path, Step::Unlock(folder.mode | 0o700));
        }
        is_locked
    }

    fn add(&mut self, path: &Path, step: Step) {
        self.plan.steps.push((path.into(), step));
    }

    /// Returns what `visit` does for a path that stays.
    fn keep(&mut self, path: &Path, why: Kept) -> io::Result<bool> {
        self.plan.kept.push((path.into(), why));
        Ok(false)
    }
}
