//! Reads the log from disk, with or without a gateway. Damaged lines are passed over.

use std::{
    collections::HashMap,
    fs::{File, Metadata},
    io::{self, BufRead, BufReader, Seek, SeekFrom},
    ops::ControlFlow,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use memchr::memmem::Finder;

use super::{
    Event,
    file::{CURRENT, rotated},
};

const FOLDED: usize = 10_000;

/// The log as it was when it was opened.
pub struct Reader {
    folder: PathBuf,
    /// Oldest first, each with its length.
    files: Vec<(File, u64)>,
}

impl Reader {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let open = |path: PathBuf| match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            file => Some(file.and_then(|file| file.metadata().map(|metadata| (file, metadata.len())))),
        };
        loop {
            let old = rotated(folder);
            let files =
                old.iter().map(|(_, path)| path.clone()).chain([folder.join(CURRENT)]).filter_map(open);
            let files = files.collect::<io::Result<_>>()?;
            if rotated(folder) == old {
                return Ok(Self { folder: folder.into(), files });
            }
        }
    }

    /// The last `limit` events that `keep` accepts, oldest first.
    /// Only lines that `prefilter` accepts are parsed, and its `Break` ends the search.
    pub(super) fn last(
        &self,
        limit: usize,
        prefilter: impl Fn(&[u8]) -> ControlFlow<(), bool>,
        keep: impl Fn(&Event) -> bool,
    ) -> io::Result<Vec<Event>> {
        let mut found = Vec::new();
        self.backwards(|line| {
            if found.len() < limit
                && prefilter(line)?
                && let Ok(event) = serde_json::from_slice(line)
                && keep(&event)
            {
                found.push(event);
            }
            if found.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        found.reverse();
        Ok(found)
    }

    /// Passes on the events, newest first, with those that are alike folded into the latest and their `count`s
    /// added up. Folding spares their parsing; it starts afresh every `FOLDED` kinds, so that memory is bounded.
    pub fn folded(&self, mut each: impl FnMut(Event)) -> io::Result<()> {
        let (count_key, kind_key) = (Finder::new(b"\"count\":"), Finder::new(b"\"kind\":"));
        let mut positions: HashMap<Box<[u8]>, usize> = HashMap::new();
        let mut events: Vec<Event> = Vec::new();
        self.backwards(|line| {
            let split = kind_key.find(line).and_then(|kind| {
                let digits = line[count_key.find(&line[..kind])? + 8..]
                    .iter()
                    .take_while(|byte| byte.is_ascii_digit());
                Some((
                    &line[kind..],
                    digits.fold(0u64, |sum, digit| sum.wrapping_mul(10).wrapping_add((digit - b'0').into())),
                ))
            });
            if let Some((position, count)) =
                split.and_then(|(kind, count)| Some((*positions.get(kind)?, count)))
            {
                events[position].count = events[position].count.saturating_add(count);
            } else if let Ok(event) = serde_json::from_slice(line) {
                positions.extend(split.map(|(kind, _)| (kind.into(), events.len())));
                events.push(event);
            }
            if events.len() >= FOLDED {
                positions.clear();
                events.drain(..).for_each(&mut each);
            }
            ControlFlow::Continue(())
        })?;
        events.into_iter().for_each(each);
        Ok(())
    }

    /// Passes on each event written since `open`, across rotations, until `each` fails.
    pub fn follow(mut self, mut each: impl FnMut(Event) -> io::Result<()>) -> io::Result<()> {
        let mut line = Vec::new();
        let mut current = None;
        if let Some((mut file, length)) = self.files.pop() {
            file.seek(SeekFrom::Start(length))?;
            current = Some(BufReader::new(file));
        }
        self.files.clear();
        loop {
            // Look for a newer file first, so that nothing written to this one before the rotation is missed.
            let ours = current.as_ref().map(|reader| reader.get_ref().metadata()).transpose()?;
            let newer = Self::open(&self.folder)?.file_after(ours.as_ref());
            while let Some(reader) = &mut current
                && reader.read_until(b'\n', &mut line)? > 0
                && line.ends_with(b"\n")
            {
                serde_json::from_slice(&line).map_or(Ok(()), &mut each)?;
                line.clear();
            }
            match newer {
                Some(file) => (current, line) = (Some(BufReader::new(file)), Vec::new()),
                None => std::thread::sleep(Duration::from_millis(50)),
            }
        }
    }

    /// The log file after `ours`. If `ours` has been removed, the first whose mtime is no earlier.
    fn file_after(self, ours: Option<&Metadata>) -> Option<File> {
        let files = self.files.into_iter().filter_map(|(file, _)| Some((file.metadata().ok()?, file)));
        let mut files: Vec<_> = files.collect();
        if let Some(ours) = ours {
            match files.iter().position(|(theirs, _)| theirs.ino() == ours.ino()) {
                Some(position) => drop(files.drain(..=position)),
                None => files.retain(|(theirs, _)| theirs.modified().ok() >= ours.modified().ok()),
            }
        }
        files.into_iter().next().map(|(_, file)| file)
    }

    pub(super) fn forwards(&self, mut each: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        for (file, length) in &self.files {
            BufReader::with_capacity(1 << 16, io::Read::take(file, *length))
                .split(b'\n')
                .try_for_each(|line| each(&line?))?;
        }
        Ok(())
    }

    fn backwards(&self, mut each: impl FnMut(&[u8]) -> ControlFlow<()>) -> io::Result<()> {
        // Far longer than any line that we write.
        let mut buffer = vec![0; 256 << 10];
        for (file, length) in self.files.iter().rev() {
            let mut end = *length;
            while end > 0 {
                let start = end.saturating_sub(buffer.len() as u64);
                let read = file.read_at(&mut buffer[..(end - start) as usize], start)?;
                let mut rest = &buffer[..read];
                while let Some(newline) = memchr::memrchr(b'\n', rest) {
                    if each(&rest[newline + 1..]).is_break() {
                        return Ok(());
                    }
                    rest = &rest[..newline];
                }
                if start == 0 && each(rest).is_break() {
                    return Ok(());
                }
                end = if start == 0 || rest.len() == read { start } else { start + rest.len() as u64 };
            }
        }
        Ok(())
    }
}
