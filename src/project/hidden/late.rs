//! The matches that turn up while a run is under way.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    mem::take,
    path::{Path, PathBuf},
    thread::JoinHandle,
    time::SystemTime,
};

use super::{Pattern, Remembered};
use crate::{os::Traced, project::git::Git};

#[derive(Default)]
pub struct LateMatches {
    pub patterns: Vec<Pattern>,
    /// Those that are masked already, or that another rule grants.
    settled: BTreeSet<PathBuf>,
    remembered: Remembered,
    /// A file that was born since may be the run's own.
    started: Option<SystemTime>,
    denied: Vec<PathBuf>,
    if_ignored: Vec<PathBuf>,
    /// These may be hidden files whose folders have been moved.
    if_known: Vec<PathBuf>,
    /// git is asked on a thread, since a run can make it wait.
    asking: Option<JoinHandle<(Remembered, Vec<PathBuf>)>>,
}

impl LateMatches {
    pub fn new(patterns: Vec<Pattern>, settled: BTreeSet<PathBuf>, remembered: Remembered) -> Self {
        Self { patterns, settled, remembered, started: Some(SystemTime::now()), ..Self::default() }
    }

    /// Whether it was hidden because git ignores it.
    pub fn is_untracked(&self, path: &Path) -> bool {
        self.remembered.paths.as_ref().is_some_and(|paths| paths.contains_key(path))
    }

    /// `at_first` is for an entry that the first walk has found, as opposed to one that has just appeared.
    pub fn offer(&mut self, folder: &Path, name: &OsStr, at_first: bool) {
        let mut fitting = self.patterns.iter().filter(|pattern| pattern.name.is_match(name)).peekable();
        let Some(path) =
            fitting.peek().map(|_| folder.join(name)).filter(|path| !self.settled.contains(path))
        else {
            return;
        };
        match fitting.filter(|pattern| pattern.matches(&path)).map(|pattern| pattern.rule.git_ignored).min() {
            Some(false) => self.denied.push(path),
            Some(true) if at_first => self.if_ignored.push(path),
            _ => self.if_known.push(path),
        }
    }

    pub fn is_busy(&self) -> bool {
        self.asking.is_some()
    }

    /// Those that are to be masked now. git is asked only once the walk is done, and so has no more to offer.
    pub fn take(&mut self, walk_is_done: bool, git: Option<&Git>) -> Vec<PathBuf> {
        let mut paths = take(&mut self.denied);
        if let Some((remembered, hidden)) =
            self.asking.take_if(|thread| thread.is_finished()).and_then(|thread| thread.join().ok())
        {
            self.remembered = remembered;
            paths.extend(hidden);
        }
        if walk_is_done && !self.is_busy() && !(self.if_ignored.is_empty() && self.if_known.is_empty()) {
            let born = |path: &PathBuf| path.symlink_metadata().and_then(|file| file.created()).ok();
            let older = self.if_ignored.drain(..).filter(|path| born(path) < self.started).collect();
            let (mut remembered, others, git) =
                (self.remembered.clone(), take(&mut self.if_known), git.cloned());
            let ask = move || {
                let hidden = remembered.keep_ignored(older, others, git.as_ref());
                (remembered, hidden)
            };
            self.asking = std::thread::Builder::new().spawn(ask).traced("starting a thread");
        }
        self.settled.extend(paths.iter().cloned());
        paths
    }
}
