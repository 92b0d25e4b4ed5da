//! One run's part in guarding a project: the covers that it starts with, and the tidying at its end.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs::{self, File},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};

use super::{
    Scope,
    contents::{self, Contents, Time},
    ledger::{Entry, Inode, Ledger, Store, StoredPath, copy_name, slot},
    merge,
    reconcile::{Outcome, Reconciler, prepare_cover, read_accepted},
    subjects::{Anchor, Kind, Subject, git_dirs},
};
use crate::os::{
    Traced,
    exact::{self, Pinned},
    paths::entries,
};

/// How long a held change outlasts the repository that it was made in.
const ORPHANS_KEPT: Duration = Duration::from_secs(30 * 24 * 3600);

/// What the run's file tree does with a subject, before any cover.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Protection {
    /// It is writable, and a cover is possible.
    None,
    ReadOnly,
    /// Other rules lie beneath it, which a copy would get past.
    Mixed,
}

/// A mount that shows a run its copy of a subject.
pub struct Cover {
    pub path: PathBuf,
    /// Beneath `Session::copies`. `None` for a subject that has no copy, and is to be read-only.
    pub copy: Option<PathBuf>,
    /// A symlink to the copy is mounted, since git replaces this file by renaming, and follows a symlink to do so.
    pub by_symlink: bool,
    /// Folders in it that stay the host's.
    pub except: Vec<PathBuf>,
}

pub struct Session {
    pub(super) scope: Scope,
    /// The project's own, as opposed to those that a walk finds.
    pub(super) anchors: Vec<Anchor>,
    pub covers: Vec<Cover>,
    /// What has been made on the host for this run's covers, or another's.
    pub mount_points: BTreeSet<PathBuf>,
    /// When the covers were ready.
    pub(super) began: Time,
    /// Folders beneath `copies` that are not this run's to see.
    pub others: Vec<PathBuf>,
    /// For each writable root, shared with the other runs there. Empty once the run has ended, or its watcher has them.
    pub(super) locks: Vec<File>,
}

impl Session {
    /// `folder` is where the run starts.
    pub fn begin(scope: Scope, folder: &Path, protection: &dyn Fn(&Path) -> Protection) -> Result<Self> {
        let (store, anchors) = (scope.store.clone(), own_anchors(&scope.root, folder));
        let (covers, mount_points, others, locks) = Default::default();
        let mut session = Self { scope, anchors, covers, mount_points, began: 0, others, locks };
        store.update(|ledger| {
            let mut busy = Vec::new();
            for StoredPath(root) in ledger.roots.keys() {
                busy.extend(store.lock_file(&slot(root))?.try_lock().is_err().then(|| root.clone()));
            }
            let subjects = session.catch_up(ledger)?;
            if busy.is_empty() {
                forget_orphans(ledger, &store);
            }
            session.cover(ledger, subjects, &busy, protection)?;
            session.began = contents::now();
            session.mount_points = ledger.mount_points.iter().map(|point| point.0.clone()).collect();
            for root in &session.scope.writable {
                let lock = store.lock_file(&slot(root))?;
                lock.lock_shared()?;
                session.locks.push(lock);
                ledger.roots.entry(StoredPath(root.clone())).or_insert(session.began);
            }
            Ok(())
        })?;
        Ok(session)
    }

    /// The folder that the run has to see, for its covers.
    pub fn copies(&self) -> PathBuf {
        self.scope.store.copies()
    }

    /// Takes in what the user has changed since the last run, or takes back what a run left when it crashed.
    fn catch_up(&self, ledger: &mut Ledger) -> Result<Vec<(Subject, Outcome)>> {
        let mut reconciler =
            Reconciler { scope: &self.scope, first_look: true, visit: &mut |_| {}, remount: &|| {} };
        let mut all = Vec::new();
        for anchor in &self.anchors {
            let mut subjects = self.scope.subjects(anchor);
            let outcomes = self.scope.reconcile_all(&mut reconciler, ledger, &mut subjects);
            all.extend(subjects.into_iter().zip(outcomes.into_iter().collect::<Result<Vec<_>>>()?));
        }
        Ok(all)
    }

    /// `busy` are the roots that other runs are writing.
    fn cover(
        &mut self,
        ledger: &mut Ledger,
        subjects: Vec<(Subject, Outcome)>,
        busy: &[PathBuf],
        protection: &dyn Fn(&Path) -> Protection,
    ) -> Result<()> {
        exact::make_folder(&self.copies())?;
        let (mut unreachable, tracked) = (BTreeSet::new(), self.tracked_files(&subjects));
        for (subject, outcome) in subjects {
            let (path, name) = (&subject.path.0, slot(&subject.path.0));
            let is_gits_own = matches!(subject.kind, Kind::Settings | Kind::Pointer);
            let found = Pinned::find(path)?.filter(|found| subject.includes("".as_ref(), &found.metadata));
            let is_nested =
                self.scope.covered.iter().any(|other| path.starts_with(other) || other.starts_with(path));
            let was_in_reach = busy.iter().any(|root| path.starts_with(root));
            let mut is_covered_now = true;
            match protection(path) {
                Protection::Mixed => continue,
                // An empty mount point in its place would mislead git.
                _ if is_nested || (is_gits_own && found.is_none()) => continue,
                Protection::ReadOnly => {}
                Protection::None if outcome == Outcome::Unmanageable => {
                    self.covers.push(Cover {
                        path: path.clone(),
                        copy: None,
                        by_symlink: false,
                        except: Vec::new(),
                    });
                }
                Protection::None => {
                    if let Some(mut entry) = ledger.entries.get(&name).cloned() {
                        // git can't replace a mount point, so a file that it tracks is covered only once a change is held.
                        is_covered_now = !tracked.contains(path)
                            || entry.held_by.is_some()
                            || (was_in_reach && entry.has_copy);
                        if is_covered_now {
                            self.provide_copy(ledger, &mut entry)
                                .with_context(|| format!("copying {}", path.display()))?;
                        } else if std::mem::take(&mut entry.has_copy) {
                            exact::remove(&self.scope.store.copy(&entry))?;
                        }
                        ledger.entries.insert(name.clone(), entry);
                    }
                    let is_file = found.is_some_and(|found| found.metadata.is_file());
                    self.scope.covered.insert(path.clone());
                    self.covers.push(Cover {
                        path: path.clone(),
                        copy: Some(copy_name(path)),
                        by_symlink: subject.kind == Kind::Settings
                            && is_file
                            && path.with_file_name("HEAD").exists(),
                        except: subject.ordinary_folders().map(Into::into).collect(),
                    });
                }
            }
            if !is_covered_now {
                continue;
            } else if let Some(entry) = ledger.entries.get_mut(&name).filter(|_| !was_in_reach) {
                entry.sealed = Pinned::find(path)?.map(|found| Inode::of(&found.metadata));
            }
            unreachable.insert(name);
        }
        for (name, entry) in &mut ledger.entries {
            let path = &entry.subject.path.0;
            if self.scope.is_watched(path) && !unreachable.contains(name) {
                entry.sealed = None;
            }
            if entry.covered && !self.scope.covered.contains(path) {
                self.others.push(name.into());
            }
        }
        Ok(())
    }

    /// The subjects that are lone files, and that the commit which is checked out has.
    fn tracked_files(&self, subjects: &[(Subject, Outcome)]) -> BTreeSet<PathBuf> {
        let root = &self.scope.root;
        let paths = subjects.iter().filter(|(subject, _)| matches!(subject.kind, Kind::Opened | Kind::Hooks));
        let files =
            paths.map(|(subject, _)| &subject.path.0).filter(|path| path.starts_with(root) && path.is_file());
        let files: Vec<_> = files.map(|path| path.as_os_str()).collect();
        let arguments = ["--literal-pathspecs", "ls-tree", "-z", "--name-only", "HEAD", "--"].map(OsStr::new);
        let git = self.scope.git.as_ref().filter(|_| !files.is_empty());
        let listed = git
            .and_then(|git| git.output(root, &[&arguments[..], &files].concat(), &[]).traced("asking git"));
        let names = listed.iter().flat_map(|output| output.stdout.split(|byte| *byte == 0));
        names.map(|name| root.join(OsStr::from_bytes(name))).collect()
    }

    fn provide_copy(&self, ledger: &mut Ledger, entry: &mut Entry) -> Result<()> {
        let (store, old_place) = (&self.scope.store, self.scope.store.copy(entry));
        entry.covered = true;
        let copy = store.copy(entry);
        if entry.has_copy && old_place != copy {
            exact::make_folder(copy.parent().unwrap_or(&copy))?;
            fs::rename(old_place, &copy)?;
        } else if !entry.has_copy {
            let mut shown = read_accepted(store, &entry.subject.path.0)?;
            if let Some(git) = self.scope.git.as_ref().filter(|_| entry.subject.kind == Kind::Settings)
                && let Some(settings) = merge::parse(git, &shown)
            {
                shown = merge::for_runs(
                    git,
                    &shown,
                    &settings,
                    &merge::shown(&settings),
                    &store.0.join("scratch"),
                )?;
            }
            contents::write(&copy, &Contents::new(), &shown, true)?;
            entry.has_copy = true;
        }
        let is_empty = |found: Pinned| {
            if found.metadata.is_dir() {
                entries(&copy).all(|inner| fs::remove_dir(inner).is_ok())
            } else {
                found.metadata.len() == 0
            }
        };
        if Pinned::find(&entry.subject.path.0)?.is_none() && Pinned::find(&copy)?.is_some_and(is_empty) {
            exact::remove(&copy)?;
        }
        prepare_cover(ledger, store, entry)
    }

    /// Closes each root that no other run is writing. Without `was_checked`, one that an earlier crash left stays open.
    pub(super) fn end(&mut self, was_checked: bool) -> Result<()> {
        let locks = std::mem::take(&mut self.locks);
        self.scope.store.update(|ledger| {
            for (root, lock) in self.scope.writable.iter().cloned().map(StoredPath).zip(locks) {
                if lock.try_lock().is_ok() && (was_checked || ledger.roots.get(&root) == Some(&self.began)) {
                    ledger.roots.remove(&root);
                    ledger.last_end = contents::now();
                }
            }
            let is_closed = |path: &Path| !ledger.roots.keys().any(|root| path.starts_with(&root.0));
            ledger
                .entries
                .values_mut()
                .filter(|entry| is_closed(&entry.subject.path.0))
                .for_each(|entry| entry.sealed = None);
            let unused: Vec<_> = ledger.mount_points.extract_if(.., |point| is_closed(&point.0)).collect();
            unused.iter().rev().for_each(|point| remove_mount_point(&point.0));
            Ok(())
        })
    }
}

impl Drop for Session {
    /// For a run that never started.
    fn drop(&mut self) {
        if !self.locks.is_empty() {
            self.end(false).traced("closing the project's ledger");
        }
    }
}

/// The git folders come first, since their settings say what else a work tree executes.
fn own_anchors(root: &Path, folder: &Path) -> Vec<Anchor> {
    let (mut folders, mut index) = (git_dirs(root), 0);
    while let Some(git_dir) = folders.get(index).cloned() {
        // A submodule's name may have slashes in it.
        let mut pending: Vec<_> = entries(&git_dir.join("modules")).collect();
        while let Some(next) = pending.pop() {
            match (next.symlink_metadata().is_ok_and(|found| found.is_dir()), next.join("HEAD").exists()) {
                (true, true) => folders.push(next),
                (true, false) => pending.extend(entries(&next)),
                _ => {}
            }
        }
        index += 1;
    }
    let start = Some(folder).filter(|folder| *folder != root && folder.starts_with(root));
    let work_trees = [root].into_iter().chain(start).map(|folder| Anchor::WorkTree(folder.into()));
    folders.into_iter().map(Anchor::GitDir).chain(work_trees).collect()
}

fn remove_mount_point(path: &Path) {
    if Pinned::find(path)
        .ok()
        .flatten()
        .is_some_and(|found| found.metadata.is_dir() || found.metadata.len() == 0)
    {
        // A folder that has come into use stays.
        exact::remove(path).ok();
    }
}

/// Forgets the subjects of repositories that have gone.
fn forget_orphans(ledger: &mut Ledger, store: &Store) {
    ledger.entries.retain(|_, entry| {
        let age = || store.copy(entry).symlink_metadata().ok()?.modified().ok()?.elapsed().ok();
        let keep = entry.subject.anchor.0.exists()
            || (entry.held_by.is_some() && age().is_some_and(|age| age < ORPHANS_KEPT));
        if !keep {
            store.forget(entry);
        }
        keep
    });
}
