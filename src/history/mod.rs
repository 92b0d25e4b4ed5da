//! What each run did: a record of it, snapshots of what it could write, and the way back.
//!
//! Each writable grant is a *root*, with a content-addressed `Store` of its own. A `Snapshot` names a tree in that
//! store, as a commit does in git. A run's `Record` lists its snapshots.

mod changes;
mod compare;
mod pack;
mod plan;
mod prune;
mod rebuildable;
mod record;
pub mod repository;
mod restore;
mod scan;
mod store;
#[cfg(test)]
mod tests;
mod tree;
mod undo;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
pub use changes::{Counts, RootChanges, is_in_git};
pub use compare::Change;
pub use plan::{Choice, Kept, Plan, Step};
pub use prune::Usage;
pub use record::{Began, Ending, Journal, Line, Moment, Record, Root};
pub use scan::{Progress, Strictness};
pub use store::{Snapshot, Store};
pub use tree::{Content, Entry, decode};
pub use undo::Undo;

use crate::{
    config::{HistorySettings, Home},
    os::{paths::entries, text::short_hash},
};

#[derive(Clone)]
pub struct History {
    pub folder: PathBuf,
    pub settings: HistorySettings,
}

impl History {
    pub fn new(home: &Home, settings: HistorySettings) -> Self {
        Self { folder: home.state("history"), settings }
    }

    /// Oldest first.
    pub fn records(&self) -> Vec<Record> {
        let journals = entries(&self.runs()).filter(|path| path.extension() == Some(record::ENDING.as_ref()));
        let mut records: Vec<_> = journals.filter_map(|path| Record::read(&path)).collect();
        records.sort_by_key(|record| record.began.time);
        records
    }

    /// Where the commands that a run executed are listed.
    pub fn commands_file(&self, run: &str) -> PathBuf {
        self.run_file(run, "commands")
    }

    /// Where a detached run's output is kept.
    pub fn output_file(&self, run: &str) -> PathBuf {
        self.run_file(run, "output")
    }

    pub fn runs(&self) -> PathBuf {
        self.folder.join("runs")
    }

    /// It can't be pruned while it is open.
    pub fn store(&self, root: &Path) -> Result<Store> {
        Store::open(&self.store_folder(root))
            .with_context(|| format!("opening the snapshots of {}", root.display()))
    }

    fn run_file(&self, run: &str, ending: &str) -> PathBuf {
        self.runs().join(format!("{run}.{ending}"))
    }

    fn stores(&self) -> PathBuf {
        self.folder.join("stores")
    }

    fn store_folder(&self, root: &Path) -> PathBuf {
        self.stores().join(short_hash(root.as_os_str().as_encoded_bytes()))
    }
}

/// The one record whose id starts so.
pub fn find<'r>(records: &'r [Record], start: &str) -> Result<&'r Record> {
    match records.iter().filter(|record| record.began.id.starts_with(start)).collect::<Vec<_>>()[..] {
        [record] => Ok(record),
        [] => bail!("there is no run {start:?}; `openshell runs` lists them"),
        _ => bail!("several runs start with {start:?}; give more of the id"),
    }
}
