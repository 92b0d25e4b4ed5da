//! One root's objects, by their hashes.
//!
//! Trees are in `*.trees` packs, small files in `*.files` packs, and each large file in `large/HASH`, where it is a
//! reflink if the file system has them. `latest` names the last snapshot, which spares the next from reading files.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Read, Seek, Write},
    path::{Path, PathBuf},
    sync::OnceLock,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    pack::{Draft, Pack, PackWriter, damaged},
    tree::{self, Entry, Id},
};
use crate::{
    config::Home,
    os::{Traced, paths::entries, text::random_hex},
};

pub const LARGE_FOLDER: &str = "large";
pub const LATEST: &str = "latest";
/// The start of the name of a marker, which says that files of this boot may not have reached the disk.
const UNSYNCED: &str = "unsynced-";
const LARGE_FILE: u64 = 256 << 10;
pub const FULL_PACK: u64 = 128 << 20;

/// A tree whose one entry is the root. It is empty if the root did not exist.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    #[serde(with = "as_hex")]
    pub tree: Id,
    /// When the scan began.
    pub time: Timestamp,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Tree,
    File,
}

pub struct Store {
    pub(super) folder: PathBuf,
    /// For each kind, the largest first. They are opened when one is first needed.
    packs: [OnceLock<Vec<Pack>>; 2],
    unsynced: Unsynced,
    _lock: File,
}

/// What a store has written, and a power cut could still damage.
#[derive(Default)]
pub struct Unsynced {
    files: Vec<PathBuf>,
    marker: Option<PathBuf>,
    pub bytes: u64,
}

/// Adds objects, from several threads.
pub struct Writer<'s> {
    store: &'s Store,
    seen: Mutex<HashSet<Id>>,
    /// For each kind, the packs that no thread is writing.
    idle: [Mutex<Vec<PackWriter>>; 2],
    written: Mutex<Unsynced>,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Tree, Self::File];

    pub fn ending(self) -> &'static str {
        ["trees", "files"][self as usize]
    }
}

impl Store {
    pub(super) fn open(folder: &Path) -> io::Result<Self> {
        let lock = lock_file(folder)?;
        lock.lock_shared()?;
        Home::make_private(&folder.join(LARGE_FOLDER))?;
        let store = Self::under(lock, folder);
        store.recover()?;
        Ok(store)
    }

    /// `None` while anyone else has it open.
    pub(super) fn open_alone(folder: &Path) -> Option<Self> {
        lock_file(folder).ok().filter(|lock| lock.try_lock().is_ok()).map(|lock| Self::under(lock, folder))
    }

    pub fn tree(&self, id: Id) -> io::Result<Vec<Entry>> {
        tree::decode(&self.read_packed(Kind::Tree, id)?)
    }

    /// Nothing, for all but a folder.
    pub fn children(&self, entry: Option<&Entry>) -> io::Result<Vec<Entry>> {
        entry.and_then(Entry::tree).map_or(Ok(Vec::new()), |id| self.tree(id))
    }

    pub fn root(&self, snapshot: Snapshot) -> io::Result<Option<Entry>> {
        Ok(self.tree(snapshot.tree)?.pop())
    }

    /// Writes out a file's bytes, once they have been found to have their hash.
    pub fn copy_to(&self, id: Id, output: &mut impl Write) -> io::Result<()> {
        if self.find(Kind::File, id).is_some() {
            return output.write_all(&self.read_packed(Kind::File, id)?);
        }
        io::copy(&mut self.open_large(id)?, output).map(drop)
    }

    pub fn take_unsynced(&mut self) -> Unsynced {
        std::mem::take(&mut self.unsynced)
    }

    pub fn latest(&self) -> Option<Snapshot> {
        serde_json::from_slice(&fs::read(self.folder.join(LATEST)).ok()?).ok()
    }

    pub(super) fn set_latest(&self, snapshot: Snapshot) -> io::Result<()> {
        // It is written in place, since ext4 flushes a file that replaces another. A torn one only costs a full scan.
        let text = format!("{:200}", serde_json::to_string(&snapshot)?);
        let mut file =
            File::options().write(true).create(true).truncate(false).open(self.folder.join(LATEST))?;
        file.write_all(text.as_bytes())
    }

    /// What `write` adds can be read once this has returned.
    pub(super) fn write<T>(&mut self, write: impl FnOnce(&Writer) -> io::Result<T>) -> io::Result<T> {
        let (seen, idle, written) = (Mutex::default(), Default::default(), Mutex::new(self.take_unsynced()));
        let writer = Writer { store: self, seen, idle, written };
        let result = write(&writer).and_then(|value| writer.finish().map(|()| value));
        self.unsynced = writer.written.into_inner();
        if self.unsynced.marker.is_some() {
            self.packs = Default::default();
        }
        result
    }

    pub(super) fn packs(&self, kind: Kind) -> &[Pack] {
        self.packs[kind as usize].get_or_init(|| {
            let paths = entries(&self.folder).filter(|path| path.extension() == Some(kind.ending().as_ref()));
            let mut packs: Vec<_> =
                paths.filter_map(|path| Pack::open(&path).traced("opening a pack")).collect();
            packs.sort_by_key(|pack| std::cmp::Reverse(pack.size));
            packs
        })
    }

    fn under(lock: File, folder: &Path) -> Self {
        // Each pack is kept open, and a scan holds a descriptor for each level of the tree.
        crate::os::raise_file_limit();
        Self { folder: folder.into(), packs: Default::default(), unsynced: Unsynced::default(), _lock: lock }
    }

    fn find(&self, kind: Kind, id: Id) -> Option<(&Pack, super::pack::Item)> {
        self.packs(kind).iter().find_map(|pack| Some((pack, pack.find(&id)?)))
    }

    fn read_packed(&self, kind: Kind, id: Id) -> io::Result<Vec<u8>> {
        let (pack, item) = self.find(kind, id).ok_or_else(|| damaged(&self.folder))?;
        pack.read(item)
    }

    fn large_path(&self, id: Id) -> PathBuf {
        self.folder.join(LARGE_FOLDER).join(id.hex())
    }

    fn open_large(&self, id: Id) -> io::Result<File> {
        let mut file = File::open(self.large_path(id)).map_err(|_| damaged(&self.folder))?;
        if hash(&mut file)? == id { Ok(file) } else { Err(damaged(&self.large_path(id))) }
    }

    /// After a power cut, removes what did not reach the disk, so that no later snapshot counts on it.
    fn recover(&self) -> io::Result<()> {
        let is_stale = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.strip_prefix(UNSYNCED).is_some_and(|rest| !rest.starts_with(&boot_id()))
        };
        let markers: Vec<_> = entries(&self.folder).filter(is_stale).collect();
        if markers.is_empty() {
            return Ok(());
        }
        let is_pack =
            |path: &PathBuf| Kind::ALL.iter().any(|kind| path.extension() == Some(kind.ending().as_ref()));
        let is_sound = |pack: Pack| pack.items().into_iter().all(|item| pack.read(item).is_ok());
        let packs =
            entries(&self.folder).filter(is_pack).filter(|path| !Pack::open(path).is_ok_and(is_sound));
        let large = entries(&self.folder.join(LARGE_FOLDER))
            .filter(|path| large_id(path).is_some_and(|id| self.open_large(id).is_err()));
        for path in packs.chain(large).chain([self.folder.join(LATEST)]).chain(markers) {
            fs::remove_file(path).traced("removing what a power cut has damaged");
        }
        Ok(())
    }
}

impl Unsynced {
    pub fn sync(self) -> io::Result<()> {
        let Some(marker) = self.marker else { return Ok(()) };
        let folders = [marker.with_file_name(LARGE_FOLDER), marker.with_file_name("")];
        // What is missing has been pruned meanwhile.
        let mut files = self.files.iter().chain(&folders).filter_map(|path| File::open(path).ok());
        files.try_for_each(|file| file.sync_all())?;
        fs::remove_file(marker)
    }
}

impl Writer<'_> {
    pub fn add_tree(&self, entries: &[Entry]) -> io::Result<Id> {
        self.add_packed(Kind::Tree, &tree::encode(entries))
    }

    /// `size` is what the file had when it was listed. `None` if it can't be read.
    pub fn add_file(&self, file: File, size: u64) -> io::Result<Option<Id>> {
        // A file that keeps growing must not keep us reading.
        let mut source = file.take(size + LARGE_FILE);
        if size < LARGE_FILE {
            let mut bytes = Vec::with_capacity(size as usize + 1);
            let read = source.read_to_end(&mut bytes).traced("reading a file");
            return read.map(|_| self.add_packed(Kind::File, &bytes)).transpose();
        }
        let (draft, mut copy) = Draft::new(&self.store.folder)?;
        // This uses copy_file_range, which makes a reflink where it can. The copy is hashed, since the file may change.
        let length = io::copy(&mut source, &mut copy)?;
        let id = hash(&mut copy)?;
        let path = self.store.large_path(id);
        if !path.exists() {
            self.publish(length, || draft.keep_as(&path).map(|()| path))?;
        }
        Ok(Some(id))
    }

    fn add_packed(&self, kind: Kind, bytes: &[u8]) -> io::Result<Id> {
        let id = Id::of(bytes);
        if self.store.find(kind, id).is_none() && self.seen.lock().insert(id) {
            let idle = self.idle[kind as usize].lock().pop();
            let mut pack = idle.map_or_else(|| PackWriter::new(&self.store.folder), Ok)?;
            pack.add(id, bytes)?;
            if pack.size < FULL_PACK {
                self.idle[kind as usize].lock().push(pack);
            } else {
                self.publish(pack.size, || pack.finish(kind.ending()))?;
            }
        }
        Ok(id)
    }

    fn finish(&self) -> io::Result<()> {
        for kind in Kind::ALL {
            for pack in std::mem::take(&mut *self.idle[kind as usize].lock()) {
                self.publish(pack.size, || pack.finish(kind.ending()))?;
            }
        }
        Ok(())
    }

    /// `name` gives a draft its name, and returns that.
    fn publish(&self, bytes: u64, name: impl FnOnce() -> io::Result<PathBuf>) -> io::Result<()> {
        let mut written = self.written.lock();
        if written.marker.is_none() {
            let marker = self.store.folder.join(format!("{UNSYNCED}{}-{}", boot_id(), random_hex(4)));
            File::create_new(written.marker.insert(marker))?;
        }
        written.files.push(name()?);
        written.bytes += bytes;
        Ok(())
    }
}

pub fn large_id(path: &Path) -> Option<Id> {
    Id::from_hex(path.file_name()?.to_str()?)
}

/// Leaves the file at its start.
fn hash(file: &mut File) -> io::Result<Id> {
    file.rewind()?;
    let id = Id(blake3::Hasher::new().update_reader(&*file)?.finalize().into());
    file.rewind().map(|()| id)
}

/// It lies beside the store, which may be removed whole.
fn lock_file(folder: &Path) -> io::Result<File> {
    Home::make_private(folder.parent().unwrap_or(folder))?;
    File::options().create(true).append(true).open(folder.with_extension("lock"))
}

fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into()
}

mod as_hex {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    use super::Id;

    pub fn serialize<S: Serializer>(id: &Id, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&id.hex())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Id, D::Error> {
        Id::from_hex(&String::deserialize(deserializer)?).ok_or(Error::custom("not a hash"))
    }
}
