//! A private log that keeps only its end, in two files: `NAME`, and the older `NAME.1`.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

const FILE_SIZE: u64 = 32 << 20;

pub struct RotatingFile {
    path: PathBuf,
    file: File,
    size: u64,
}

impl RotatingFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().create(true).append(true).mode(0o600).open(path)?;
        Ok(Self { path: path.into(), size: file.metadata()?.len(), file })
    }

    /// The bytes all go to one file.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.size >= FILE_SIZE {
            fs::rename(&self.path, older(&self.path))?;
            *self = Self::open(&self.path)?;
        }
        self.size += bytes.len() as u64;
        self.file.write_all(bytes)
    }
}

pub fn older(path: &Path) -> PathBuf {
    path.with_added_extension("1")
}

/// Reads both files, and then waits for more for as long as `is_growing` holds.
pub struct Tail<F> {
    path: PathBuf,
    file: Option<File>,
    is_growing: F,
}

impl<F: Fn() -> bool> Tail<F> {
    pub fn new(path: &Path, is_growing: F) -> Self {
        Self { path: path.into(), file: File::open(older(path)).ok(), is_growing }
    }
}

impl<F: Fn() -> bool> Read for Tail<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let inode = |file: &File| file.metadata().map(|found| found.ino()).ok();
        let mut is_last_look = false;
        loop {
            // The newer file is looked for first, so that nothing is added to this one after its end was read.
            let newer = File::open(&self.path)
                .ok()
                .filter(|newer| inode(newer) != self.file.as_ref().and_then(inode));
            match self.file.as_mut().map_or(Ok(0), |file| file.read(buffer))? {
                0 if newer.is_some() => self.file = newer,
                0 if !is_last_look => {
                    is_last_look = !(self.is_growing)();
                    std::thread::sleep(Duration::from_millis(if is_last_look { 0 } else { 100 }));
                }
                length => return Ok(length),
            }
        }
    }
}
