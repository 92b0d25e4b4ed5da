//! What is at a subject's path: a file, a symlink, or a folder of those.

use std::{
    collections::BTreeMap,
    fs::Metadata,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::os::exact::{self, Pinned};

/// Far above what settings and hooks take.
const MAX_BYTES: u64 = 64 << 20;
const MAX_ENTRIES: usize = 20_000;

/// By path beneath the subject. The path is empty for a subject that is no folder.
pub type Contents = BTreeMap<PathBuf, Leaf>;

/// Nanoseconds since 1970.
pub type Time = i64;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Leaf {
    File {
        bytes: Vec<u8>,
        mode: u32,
    },
    Link(PathBuf),
    /// A pipe or a socket, through which a run could hand out different bytes each time.
    Special,
}

/// What `lstat` says of everything at a path.
pub struct Listing {
    root: PathBuf,
    /// Each entry, with the latest change to it or to a folder between it and the root. A folder comes before its entries.
    pub entries: Vec<(PathBuf, Metadata, Time)>,
}

impl Listing {
    /// `visit` is called with each entry before it is looked at, and `wanted` with its path beneath `root`.
    pub fn of(
        root: &Path,
        wanted: impl Fn(&Path, &Metadata) -> bool,
        visit: &mut dyn FnMut(&Path),
    ) -> io::Result<Self> {
        let (mut entries, mut pending) = (Vec::new(), vec![(PathBuf::new(), 0)]);
        while let Some((name, above)) = pending.pop() {
            let path = beneath(root, &name);
            let find =
                || Pinned::find(&path).map(|found| found.filter(|found| wanted(&name, &found.metadata)));
            if find()?.is_none() {
                continue;
            }
            visit(&path);
            let Some(found) = find()? else { continue };
            let changed = changed_at(&found.metadata).max(above);
            if found.metadata.is_dir() {
                let names = found.list()?.flatten().take(MAX_ENTRIES + 1);
                pending.extend(names.map(|entry| (name.join(entry.file_name()), changed)));
            }
            entries.push((name, found.metadata, changed));
            if entries.len() > MAX_ENTRIES {
                break;
            }
            pending.truncate(MAX_ENTRIES + 1);
        }
        Ok(Self { root: root.into(), entries })
    }

    pub fn top(&self) -> Option<&Metadata> {
        self.entries.first().map(|(_, metadata, _)| metadata)
    }

    /// Differs once anything in it has changed.
    pub fn fingerprint(&self) -> u64 {
        let stamps = self
            .entries
            .iter()
            .map(|(name, metadata, changed)| (name, metadata.ino(), metadata.len(), changed));
        crate::os::fingerprint(stamps.collect::<Vec<_>>())
    }

    pub fn last_change(&self) -> Time {
        self.entries.iter().map(|(.., changed)| *changed).max().unwrap_or(0)
    }

    pub fn read(&self) -> io::Result<Contents> {
        if self.entries.len() > MAX_ENTRIES {
            return Err(io::Error::other(format!("it holds more than {MAX_ENTRIES} files")));
        }
        let (mut contents, mut budget) = (Contents::new(), MAX_BYTES);
        for (name, ..) in self.entries.iter().filter(|(_, metadata, _)| !metadata.is_dir()) {
            let Some(found) = Pinned::find(&beneath(&self.root, name))? else { continue };
            let leaf = if found.metadata.is_symlink() {
                Leaf::Link(found.link_target()?)
            } else if found.metadata.is_file() {
                let bytes = found.read(budget)?;
                budget -= bytes.len() as u64;
                Leaf::File { bytes, mode: found.metadata.mode() & 0o777 }
            } else {
                Leaf::Special
            };
            contents.insert(name.clone(), leaf);
        }
        Ok(contents)
    }
}

impl Leaf {
    pub fn bytes(&self) -> Option<&[u8]> {
        if let Self::File { bytes, .. } = self { Some(bytes) } else { None }
    }
}

/// Turns what is at `root` from `old` into `new`. With `in_place`, a root that is a file keeps its inode, and is emptied
/// and not removed, since a mount depends on it.
pub fn write(root: &Path, old: &Contents, new: &Contents, in_place: bool) -> io::Result<()> {
    let own_inode = |name: &Path| {
        let keeps_inode = in_place && name.as_os_str().is_empty();
        Pinned::find(root).map(|found| found.filter(|found| keeps_inode && found.metadata.is_file()))
    };
    for name in old.keys().filter(|name| !new.contains_key(*name)) {
        match own_inode(name)?.filter(|_| new.is_empty()) {
            Some(file) => file.overwrite(&[], 0o644)?,
            None => exact::remove(&beneath(root, name))?,
        }
        // A folder that is still in use stays.
        let mut folders = name.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
        folders.all(|folder| exact::remove(&root.join(folder)).is_ok());
    }
    let is_folder = new.keys().any(|name| !name.as_os_str().is_empty());
    if is_folder && Pinned::find(root)?.is_some_and(|found| !found.metadata.is_dir()) {
        exact::remove(root)?;
    }
    for (name, leaf) in new.iter().filter(|(name, leaf)| old.get(*name) != Some(leaf)) {
        let path = beneath(root, name);
        if Pinned::find(&path)?.is_some_and(|found| found.metadata.is_dir()) {
            exact::remove(&path)?;
        }
        match (leaf, own_inode(name)?) {
            (Leaf::File { bytes, mode }, Some(file)) => file.overwrite(bytes, *mode)?,
            (Leaf::File { bytes, mode }, None) => exact::write(&path, bytes, *mode)?,
            (Leaf::Link(target), _) => exact::link(&path, target)?,
            (Leaf::Special, _) => {}
        }
    }
    Ok(())
}

/// Unlike `join`, it adds no final slash for an empty name.
pub fn beneath(root: &Path, name: &Path) -> PathBuf {
    root.components().chain(name.components()).collect()
}

/// The ctime, which no program can set.
pub fn changed_at(metadata: &Metadata) -> Time {
    metadata.ctime() * 1_000_000_000 + metadata.ctime_nsec()
}

pub fn now() -> Time {
    jiff::Timestamp::now().as_nanosecond() as Time
}
