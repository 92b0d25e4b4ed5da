//! What a run changed in each of its roots.

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Change, Entry, History, Line, Moment, Progress, Record, Root, Snapshot, Store, Strictness,
    compare::compare,
    repository::is_index,
    tree::{Content, Omission},
};
use crate::os::text::counted;

/// Two snapshots of one root.
pub struct RootChanges {
    pub root: Root,
    pub store: Store,
    pub before: Snapshot,
    pub after: Snapshot,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub added: usize,
    pub modified: usize,
    pub deleted: usize,
    /// Changes in git's own folders, which the others leave out.
    pub git: usize,
    /// Those of which the earlier version was left out.
    pub unsaved: usize,
}

impl History {
    /// From the run's start, or from its last periodic snapshot that is no later than `since`. Also returns what the
    /// user should know. `records` are all that there are.
    pub fn changes(
        &self,
        record: &Record,
        records: &[Record],
        since: Option<Timestamp>,
    ) -> Result<(Vec<RootChanges>, Vec<String>)> {
        let (mut all, mut notes, id) = (Vec::new(), Vec::new(), &record.began.id);
        for (index, root) in record.began.roots.iter().enumerate() {
            let is_early = |moment, snapshot: &Snapshot| match moment {
                Moment::Periodic => since.is_some_and(|since| snapshot.time <= since),
                moment => moment == Moment::Start,
            };
            let earlier =
                record.snapshots.iter().rfind(|taken| taken.0 == index && is_early(taken.1, &taken.2));
            let Some((.., before)) = earlier.copied() else {
                let why = record
                    .no_snapshot
                    .get(&index)
                    .map_or("it has been pruned, or was never finished", String::as_str);
                notes.push(format!("{} has no snapshot from before the run: {why}", root.path.display()));
                continue;
            };
            let mut store = self.store(&root.path)?;
            let after = match record.snapshot(index, Moment::End) {
                Some(end) => end,
                None => {
                    notes.push(match record.is_live {
                        true => format!("run {id} is still under way"),
                        false => {
                            format!("the end of run {id} was not recorded, so later edits count as its own")
                        }
                    });
                    self.missing_end(record, index, records, &mut store)?
                }
            };
            all.push(RootChanges { root: root.clone(), store, before, after });
        }
        notes.dedup();
        notes.extend(record.overlap_note());
        Ok((all, notes))
    }

    /// The start of the next run there, or else the present.
    fn missing_end(
        &self,
        record: &Record,
        index: usize,
        records: &[Record],
        store: &mut Store,
    ) -> Result<Snapshot> {
        let root = &record.began.roots[index];
        let later = records.iter().filter(|other| !record.is_live && other.began.time > record.last_active());
        let mut starts = later.filter_map(|other| {
            other.snapshot(
                other.began.roots.iter().position(|theirs| theirs.path == root.path)?,
                Moment::Start,
            )
        });
        let snapshot = starts.next().map_or_else(|| self.snapshot_now(root, store), Ok)?;
        if !record.is_live {
            self.append(&record.began.id, &Line::Snapshot { root: index, moment: Moment::End, snapshot })?;
        }
        store.take_unsynced().sync()?;
        Ok(snapshot)
    }

    pub fn snapshot_now(&self, root: &Root, store: &mut Store) -> Result<Snapshot> {
        store
            .snapshot(root, &self.settings, Strictness::BestEffort, &Progress::default())
            .with_context(|| format!("taking a snapshot of {}", root.path.display()))
    }
}

impl Record {
    pub fn overlap_note(&self) -> Option<String> {
        let others: Vec<_> = self.overlaps.iter().take(5).map(String::as_str).collect();
        let more = if self.overlaps.len() > others.len() { " and others" } else { "" };
        (!others.is_empty()).then(|| {
            format!("run {}{more} overlapped with this one, so some changes may be theirs", others.join(", "))
        })
    }
}

impl RootChanges {
    pub fn each(&self, mut visit: impl FnMut(Change) -> io::Result<()>) -> io::Result<()> {
        let (before, after) = (self.store.root(self.before)?, self.store.root(self.after)?);
        compare(&self.store, &self.root.path, [before.as_ref(), after.as_ref()], &mut |change| {
            if self.is_no_change(change.path, change.before, change.after) { Ok(()) } else { visit(change) }
        })
    }

    /// Whether a difference is not the run's, or is only what `git status` does to the index.
    pub(super) fn is_no_change(&self, path: &Path, before: Option<&Entry>, after: Option<&Entry>) -> bool {
        self.root.is_hosts_edit(path, before, after)
            || (is_index(path) && self.store.stage_the_same(before, after))
    }

    pub fn count(&self, counts: &mut Counts) -> io::Result<()> {
        self.each(|change| {
            counts.add(&change);
            Ok(())
        })
    }
}

impl Store {
    /// What a snapshot of `root` left out, each with the reason.
    pub fn left_out(&self, root: &Root, snapshot: Snapshot) -> io::Result<Vec<(PathBuf, &'static str)>> {
        let (mut found, mut pending) = (Vec::new(), Vec::new());
        pending.extend(self.root(snapshot)?.map(|entry| (root.path.clone(), entry)));
        while let Some((path, entry)) = pending.pop() {
            let is_of_note = |inner: &Entry| inner.tree().is_some() || inner.omission().is_some();
            let children = self.children(Some(&entry))?.into_iter().rev().filter(is_of_note);
            pending.extend(children.map(|inner| (path.join(inner.name()), inner)));
            if entry.content != Content::LeftOut(Omission::NotGranted) {
                found.extend(entry.omission().map(|why| (path, why)));
            }
        }
        Ok(found)
    }
}

impl Root {
    /// Whether a change can't be the run's, since the run could not write the file.
    fn is_hosts_edit(&self, path: &Path, before: Option<&Entry>, after: Option<&Entry>) -> bool {
        before.is_some() && after.is_some() && self.read_only.contains(path)
    }
}

impl Counts {
    pub fn add(&mut self, change: &Change) {
        self.unsaved += usize::from(change.before.and_then(Entry::omission).is_some());
        match (change.before, change.after) {
            _ if is_in_git(change.path) => self.git += 1,
            (None, _) => self.added += 1,
            (_, None) => self.deleted += 1,
            _ => self.modified += 1,
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Such as `2 added, 1 deleted, 9 files in .git`.
impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds = [(self.added, "added"), (self.modified, "modified"), (self.deleted, "deleted")];
        let parts =
            kinds.iter().filter(|(count, _)| *count > 0).map(|(count, verb)| format!("{count} {verb}"));
        let git = (self.git > 0).then(|| format!("{} in .git", counted(self.git, "file")));
        f.write_str(&parts.chain(git).collect::<Vec<_>>().join(", "))
    }
}

pub fn is_in_git(path: &Path) -> bool {
    path.iter().any(|part| part == ".git")
}
