//! A run's record: a journal of JSON lines, which its processes append to and hold a lock on. This format is stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::OpenOptionsExt,
    },
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Counts, History, Snapshot};
use crate::{
    config::Home,
    os::{Traced, paths::entries},
};

pub const ENDING: &str = "jsonl";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Line {
    Began(Began),
    /// `root` counts from 0 in `Began::roots`.
    Snapshot {
        root: usize,
        moment: Moment,
        snapshot: Snapshot,
    },
    /// A root has no snapshot from before the run.
    NoSnapshot {
        root: usize,
        why: String,
    },
    /// The snapshot of this time has been pruned.
    Pruned(Timestamp),
    /// Another run could write one of the roots meanwhile.
    Overlap(String),
    Published(String),
    Unpublished(String),
    Changed(Counts),
    Ended(Ending),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Began {
    pub id: String,
    pub time: Timestamp,
    pub sandbox: String,
    pub project: Option<PathBuf>,
    /// Less the keys that are known.
    pub command: Vec<String>,
    pub roots: Vec<Root>,
    /// For the record of an undo: the run that it undid.
    pub undoes: Option<String>,
}

/// A writable grant.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Root {
    pub path: PathBuf,
    /// What the run can't write beneath it. Such a folder is left out, and a change to such a file is not the run's.
    pub read_only: BTreeSet<PathBuf>,
    /// Made only to be mounted over, and so not in a snapshot while they are empty.
    pub mount_points: BTreeSet<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Moment {
    Start,
    Periodic,
    End,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ending {
    pub time: Timestamp,
    /// Such as `exit 0`.
    pub how: String,
    /// `None` if `run` was killed, or the gateway went down meanwhile.
    pub denials: Option<u64>,
}

/// A journal, read.
#[derive(Debug, Default)]
pub struct Record {
    pub began: Began,
    /// Each with the number of its root, oldest first.
    pub snapshots: Vec<(usize, Moment, Snapshot)>,
    /// By root.
    pub no_snapshot: BTreeMap<usize, String>,
    pub overlaps: BTreeSet<String>,
    pub ports: Vec<String>,
    pub changed: Option<Counts>,
    pub ended: Option<Ending>,
    pub is_live: bool,
}

pub struct Journal(File);

impl History {
    /// The run counts as live until the journal is closed, in this process and in those that it forks.
    pub fn begin(&self, began: &Began) -> io::Result<Journal> {
        let live = self.folder.join("live");
        Home::make_private(&self.runs()).and_then(|()| Home::make_private(&live))?;
        let path = self.run_file(&began.id, ENDING);
        let journal = Journal(File::options().append(true).create_new(true).mode(0o600).open(path)?);
        journal.0.lock()?;
        journal.add(&Line::Began(began.clone()))?;
        // Of two runs that start together, at least one sees the other's marker.
        File::create(live.join(&began.id))?;
        for marker in entries(&live).filter(|marker| !marker.ends_with(&began.id)) {
            match self.record(&marker.file_name().unwrap_or_default().to_string_lossy()) {
                Some(other) if other.is_live && other.began.shares_files_with(began) => {
                    journal.add(&Line::Overlap(other.began.id.clone()))?;
                    self.append(&other.began.id, &Line::Overlap(began.id.clone()))?;
                }
                Some(other) if other.is_live => {}
                _ => _ = fs::remove_file(marker).traced("removing the marker of a run that has ended"),
            }
        }
        Ok(journal)
    }

    pub fn record(&self, run: &str) -> Option<Record> {
        Record::read(&self.run_file(run, ENDING))
    }

    pub(super) fn append(&self, run: &str, line: &Line) -> io::Result<()> {
        Journal(File::options().append(true).open(self.run_file(run, ENDING))?).add(line)
    }
}

impl Journal {
    pub fn add(&self, line: &Line) -> io::Result<()> {
        // With the newline first, half a line that a full disk has left spoils no other.
        (&self.0).write_all(format!("\n{}", serde_json::to_string(line)?).as_bytes())
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.0.sync_all()
    }
}

impl AsFd for Journal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Began {
    fn shares_files_with(&self, other: &Self) -> bool {
        let mut pairs = self
            .roots
            .iter()
            .flat_map(|ours| other.roots.iter().map(move |theirs| (&ours.path, &theirs.path)));
        pairs.any(|(ours, theirs)| ours.starts_with(theirs) || theirs.starts_with(ours))
    }
}

impl Record {
    pub(super) fn read(path: &Path) -> Option<Self> {
        let mut file = File::open(path).ok()?;
        let (is_locked, mut bytes) = (file.try_lock_shared().is_err(), Vec::new());
        io::Read::read_to_end(&mut file, &mut bytes).ok()?;
        let record = Self::parse(&bytes)?;
        Some(Self { is_live: is_locked && record.ended.is_none(), ..record })
    }

    /// Skips the lines that it can't read.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut lines =
            bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
        let Line::Began(began) = lines.next()? else { return None };
        let mut record = Self { began, ..Self::default() };
        lines.for_each(|line| record.apply(line));
        Some(record)
    }

    pub fn snapshot(&self, root: usize, moment: Moment) -> Option<Snapshot> {
        self.snapshots.iter().find(|taken| (taken.0, taken.1) == (root, moment)).map(|taken| taken.2)
    }

    /// Now, for a live run.
    pub fn last_active(&self) -> Timestamp {
        let last_snapshot = self.snapshots.last().map_or(self.began.time, |(.., snapshot)| snapshot.time);
        match &self.ended {
            Some(ending) => ending.time,
            None if self.is_live => Timestamp::now(),
            None => last_snapshot,
        }
    }

    fn apply(&mut self, line: Line) {
        match line {
            Line::Snapshot { root, moment, snapshot } if root < self.began.roots.len() => {
                self.snapshots.push((root, moment, snapshot))
            }
            Line::Began(_) | Line::Snapshot { .. } => {}
            Line::NoSnapshot { root, why } => _ = self.no_snapshot.insert(root, why),
            Line::Pruned(time) => self.snapshots.retain(|(.., snapshot)| snapshot.time != time),
            Line::Overlap(run) => _ = self.overlaps.insert(run),
            Line::Published(port) => self.ports.push(port),
            Line::Unpublished(port) => self.ports.retain(|other| *other != port),
            Line::Changed(counts) => self.changed = Some(counts),
            Line::Ended(ending) => self.ended = Some(ending),
        }
    }
}
