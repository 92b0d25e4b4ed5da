//! Appends to `policy.jsonl`, and rotates it.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use crate::{config::LogSettings, os::Traced, os::paths::entries};

pub const CURRENT: &str = "policy.jsonl";

pub struct LogFile {
    folder: PathBuf,
    settings: LogSettings,
    file: Option<File>,
}

impl LogFile {
    pub fn new(folder: &Path, settings: LogSettings) -> Self {
        Self { folder: folder.into(), settings, file: None }
    }

    /// Writes all of the lines or none.
    pub fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        let mut file = self.file.take().map_or_else(|| self.open(), Ok)?;
        let mut metadata = file.metadata()?;
        let full = metadata.len() > 0 && metadata.len() + lines.len() as u64 > self.settings.file_size;
        // The owner, or logrotate, may have moved or removed it.
        let in_place =
            fs::metadata(self.folder.join(CURRENT)).is_ok_and(|named| named.ino() == metadata.ino());
        if full || !in_place {
            // Closing first frees a descriptor, which matters when there are none to spare.
            drop(file);
            if in_place {
                self.rotate()?;
            }
            file = self.open()?;
            metadata = file.metadata()?;
        }
        let written = file.write_all(lines).inspect_err(|_| drop(file.set_len(metadata.len())));
        self.file = Some(file);
        written
    }

    fn open(&self) -> io::Result<File> {
        // It nearly always exists, and any other failure shows in the next step.
        if !self.folder.exists() {
            fs::DirBuilder::new().mode(0o700).create(&self.folder).traced("making the log's folder");
        }
        let mut file = File::options()
            .create(true)
            .read(true)
            .append(true)
            .mode(0o600)
            .open(self.folder.join(CURRENT))?;
        // A crash may have left half a line.
        let mut last = *b"\n";
        file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
        if last != *b"\n" {
            file.write_all(b"\n")?;
        }
        Ok(file)
    }

    fn rotate(&self) -> io::Result<()> {
        let mut old = rotated(&self.folder);
        let number = old.last().map_or(1, |(number, _)| number + 1);
        let path = self.folder.join(format!("policy.{number}.jsonl"));
        fs::rename(self.folder.join(CURRENT), &path)?;
        old.push((number, path));
        old.iter().rev().skip(self.settings.files - 1).try_for_each(|(_, path)| fs::remove_file(path))
    }
}

/// Oldest first. A file keeps its number, so a shipper never sees it twice.
pub fn rotated(folder: &Path) -> Vec<(u64, PathBuf)> {
    let number = |path: &Path| {
        path.file_name()?.to_str()?.strip_prefix("policy.")?.strip_suffix(".jsonl")?.parse().ok()
    };
    let mut files: Vec<_> = entries(folder).filter_map(|path| Some((number(&path)?, path))).collect();
    files.sort();
    files
}
