//! The record of every host path that a run has been able to write.
//!
//! What a run left there outlasts it, so the record is never pruned. `Launcher` executes nothing from these paths.

use std::{
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::Home;
use crate::os::{paths::RealPath, text::short_hash};

impl Home {
    /// Holds one file for each path, named by its hash, so that no lookup reads the whole record.
    pub fn writable_record(&self) -> PathBuf {
        self.state("writable")
    }

    /// Call it before the run starts. `path` has no symlink in it.
    pub fn record_writable(&self, path: &Path) -> io::Result<()> {
        let entry = self.writable_entry(path);
        if entry.exists() {
            return Ok(());
        }
        Self::make_private(&self.writable_record())?;
        fs::write(entry, path.as_os_str().as_bytes())
    }

    /// The recorded path that holds `path`, or holds a symlink on the way to it.
    pub fn writable_above(&self, path: &Path) -> Option<PathBuf> {
        let RealPath { end, links } = RealPath::follow(path);
        let mut candidates = links.iter().chain([&end]).flat_map(|step| step.ancestors());
        candidates.find(|above| self.writable_entry(above).exists()).map(Path::to_owned)
    }

    fn writable_entry(&self, path: &Path) -> PathBuf {
        self.writable_record().join(short_hash(path.as_os_str().as_bytes()))
    }
}
