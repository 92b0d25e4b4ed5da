//! Lines of `ADDRESS NAME` on disk, from which the next gateway rebuilds a run's name table.
//!
//! A thread of its own writes them, so that a slow disk holds up no lookup. A line that is lost costs only its
//! name after a crash, and an address with no name is denied.

use std::{
    fs::{self, File},
    io::{self, Write},
    net::IpAddr,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    thread::JoinHandle,
};

use crate::{
    net::Name,
    os::{Traced, paths::write_whole},
};

const MAX_QUEUED: usize = 4096;

pub struct Journal {
    path: PathBuf,
    /// Started by the first write.
    writer: Option<(SyncSender<Change>, JoinHandle<()>)>,
    /// Appended since the file was last written whole.
    pub lines: usize,
}

enum Change {
    Append(String),
    Replace(String),
}

impl Journal {
    /// Returns the entries that the file holds, the oldest first.
    pub fn open(path: PathBuf) -> (Self, Vec<(IpAddr, Name)>) {
        let text = whole_lines(&path);
        let pairs = text.lines().filter_map(|line| line.split_once(' '));
        let entries =
            pairs.filter_map(|(address, name)| address.parse().ok().zip(name.parse().ok())).collect();
        (Self { path, writer: None, lines: text.lines().count() }, entries)
    }

    pub fn append(&mut self, address: IpAddr, name: &Name) {
        self.lines += 1;
        self.queue(Change::Append(line((address, name))));
    }

    pub fn replace<'a>(&mut self, entries: impl Iterator<Item = (IpAddr, &'a Name)>) {
        self.lines = 0;
        self.queue(Change::Replace(entries.map(line).collect()));
    }

    fn queue(&mut self, change: Change) {
        if self.writer.is_none() {
            let ((sender, changes), path) = (sync_channel(MAX_QUEUED), self.path.clone());
            let thread = std::thread::Builder::new().name("journal".into());
            let spawned = thread.spawn(move || write_changes(&path, &changes));
            self.writer = spawned.traced("starting the name journal").map(|thread| (sender, thread));
        }
        if let Some((sender, _)) = &self.writer {
            sender.try_send(change).traced("queueing a line of the name journal");
        }
    }
}

/// Blocks until every line is written.
impl Drop for Journal {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.writer.take() {
            drop(sender);
            thread.join().map_err(|_| "it panicked").traced("ending the name journal");
        }
    }
}

fn line((address, name): (IpAddr, &Name)) -> String {
    format!("{address} {name}\n")
}

fn write_changes(path: &Path, changes: &Receiver<Change>) {
    let append = |text: &str| -> io::Result<()> {
        File::options().create(true).append(true).mode(0o600).open(path)?.write_all(text.as_bytes())
    };
    for change in changes {
        let written = match change {
            Change::Append(text) => append(&text),
            Change::Replace(text) => write_whole(path, text.as_bytes(), 0o600),
        };
        written.traced("writing the name journal");
    }
}

/// Reads a journal, and cuts off an unfinished last line, which would spoil the next.
fn whole_lines(path: &Path) -> String {
    let bytes = fs::read(path).unwrap_or_default();
    let end = memchr::memrchr(b'\n', &bytes).map_or(0, |last| last + 1);
    if end < bytes.len() {
        let cut = File::options().write(true).open(path).and_then(|file| file.set_len(end as u64));
        cut.traced("repairing the name journal");
    }
    String::from_utf8_lossy(&bytes[..end]).into_owned()
}
