//! What is remembered of a project's subjects between runs, and shared by the runs that overlap.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{contents::Time, subjects::Subject};
use crate::{
    config::Home,
    os::{exact, text::short_hash},
};

const FILE: &str = "ledger.json";

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// The folders that runs can write, each with the time from which a change there may be a run's. One is removed when
    /// its last run has been checked to its end, so after a crash it stays.
    pub roots: BTreeMap<StoredPath, Time>,
    /// When one was last removed.
    pub last_end: Time,
    /// Empty files and folders that are in the project only as mount points, until the last run ends.
    pub mount_points: BTreeSet<StoredPath>,
    /// By the name of their slot.
    pub entries: BTreeMap<String, Entry>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub subject: Subject,
    /// Without one, runs see what was accepted.
    pub has_copy: bool,
    /// The last run that left something held, while anything is.
    pub held_by: Option<String>,
    /// The host's inode, if every run has had it covered from its start. A change to it is then the user's own.
    pub sealed: Option<Inode>,
    /// It is the mount point of a cover, or has been one.
    pub covered: bool,
    /// Of the host's version and of the copy, when they were last compared.
    pub fingerprints: Option<[u64; 2]>,
    /// The paths that the accepted version leads git to.
    pub leads_to: Vec<StoredPath>,
}

/// An inode's number, with its time of birth, since numbers are reused.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Inode(u64, Option<std::time::SystemTime>);

/// A path of any bytes, which JSON's strings can't hold.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct StoredPath(pub PathBuf);

/// A project's folder in the OpenShell home.
#[derive(Debug, Clone)]
pub struct Store(pub PathBuf);

impl Ledger {
    /// From when a change at the path may be a run's.
    pub fn since(&self, path: &Path) -> Option<Time> {
        self.roots.iter().filter(|(root, _)| path.starts_with(&root.0)).map(|(_, time)| *time).min()
    }
}

impl Store {
    /// Calls `work` under a lock, and saves the ledger if that has changed it.
    pub fn update<T>(&self, work: impl FnOnce(&mut Ledger) -> Result<T>) -> Result<T> {
        let lock = self.lock_file("ledger")?;
        lock.lock()?;
        let path = self.0.join(FILE);
        let old: Ledger = match fs::read(&path) {
            // A power cut can leave it empty, since it is written too often to be synced.
            Ok(bytes) if !bytes.is_empty() => serde_json::from_slice(&bytes)
                .with_context(|| format!("{} is damaged; remove it to start afresh", path.display()))?,
            _ => Ledger::default(),
        };
        let mut ledger = old.clone();
        let result = work(&mut ledger);
        if ledger != old {
            exact::write(&path, &serde_json::to_vec(&ledger)?, 0o600)
                .with_context(|| format!("writing {}", path.display()))?;
        }
        result
    }

    pub fn lock_file(&self, name: &str) -> Result<File> {
        Home::make_private(&self.0).with_context(|| format!("making {}", self.0.display()))?;
        Ok(File::options().create(true).append(true).open(self.0.join(format!("{name}.lock")))?)
    }

    /// The folder that runs see, with a folder for each covered subject.
    pub fn copies(&self) -> PathBuf {
        self.0.join("copies")
    }

    /// The copy of a subject that runs don't have covered is kept out of their reach.
    pub fn copy(&self, entry: &Entry) -> PathBuf {
        let folder = if entry.covered { self.copies() } else { self.0.join("held") };
        folder.join(copy_name(&entry.subject.path.0))
    }

    pub fn accepted(&self, path: &Path) -> PathBuf {
        self.0.join("accepted").join(slot(path))
    }

    /// Holds the versions of a subject that we have replaced, and that may have been the user's work.
    pub fn taken(&self, path: &Path) -> PathBuf {
        self.0.join("taken").join(slot(path))
    }

    /// Removes all that is kept of a subject.
    pub fn forget(&self, entry: &Entry) {
        let (copy, accepted) = (self.copy(entry), self.accepted(&entry.subject.path.0));
        for path in [copy.parent().unwrap_or(&copy), &accepted] {
            fs::remove_dir_all(path).or_else(|_| exact::remove(path)).ok();
        }
    }
}

impl Entry {
    pub fn new(subject: &Subject) -> Self {
        let (held_by, sealed, fingerprints, leads_to) = Default::default();
        Self {
            subject: subject.clone(),
            has_copy: false,
            held_by,
            sealed,
            covered: false,
            fingerprints,
            leads_to,
        }
    }
}

impl Inode {
    pub fn of(metadata: &fs::Metadata) -> Self {
        Self(metadata.ino(), metadata.created().ok())
    }
}

pub fn slot(path: &Path) -> String {
    short_hash(path.as_os_str().as_encoded_bytes())
}

/// Beneath `Store::copies`. Each has a folder to itself, in which git can put its lock file.
pub fn copy_name(path: &Path) -> PathBuf {
    Path::new(&slot(path)).join(path.file_name().unwrap_or_default())
}

impl From<StoredPath> for String {
    fn from(StoredPath(path): StoredPath) -> Self {
        const ESCAPED: &percent_encoding::AsciiSet = &percent_encoding::CONTROLS.add(b'%');
        percent_encoding::percent_encode(path.as_os_str().as_encoded_bytes(), ESCAPED).collect()
    }
}

impl From<String> for StoredPath {
    fn from(text: String) -> Self {
        let bytes = percent_encoding::percent_decode_str(&text).collect();
        Self(<std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(bytes).into())
    }
}
