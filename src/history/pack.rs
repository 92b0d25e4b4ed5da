//! Many small objects in one file, since making a file for each would cost more than copying it.
//!
//! A pack is the objects' bytes, then an index that is sorted by id, then the number of objects. An item of the index
//! is an id, an offset and a length. Numbers take eight bytes, little-endian.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use super::tree::Id;
use crate::os::text::random_hex;

const ITEM: usize = 48;
/// The ending of a file that is still being written.
pub const DRAFT: &str = "draft";

pub struct Pack {
    pub path: PathBuf,
    pub size: u64,
    file: File,
    index: Vec<u8>,
}

#[derive(Clone, Copy)]
pub struct Item {
    pub id: Id,
    offset: u64,
    pub length: u64,
}

pub struct PackWriter {
    draft: Draft,
    file: BufWriter<File>,
    items: Vec<Item>,
    pub size: u64,
}

/// A file that is removed unless it is given its name.
pub struct Draft(PathBuf);

impl Pack {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let (size, mut count) = (file.metadata()?.len(), [0; 8]);
        let end = size.saturating_sub(8);
        file.read_exact_at(&mut count, end)?;
        let length = u64::from_le_bytes(count).checked_mul(ITEM as u64).filter(|length| *length <= end);
        let length = length.ok_or(io::ErrorKind::InvalidData)?;
        let mut index = vec![0; length as usize];
        file.read_exact_at(&mut index, end - length)?;
        Ok(Self { path: path.into(), size, file, index })
    }

    pub fn find(&self, id: &Id) -> Option<Item> {
        let items = self.index.as_chunks::<ITEM>().0;
        items.binary_search_by(|item| item[..32].cmp(&id.0)).ok().map(|found| Item::read(&items[found]))
    }

    /// In the order in which they lie in the file.
    pub fn items(&self) -> Vec<Item> {
        let mut items: Vec<_> = self.index.as_chunks::<ITEM>().0.iter().map(Item::read).collect();
        items.sort_unstable_by_key(|item| item.offset);
        items
    }

    /// Fails unless the bytes have the item's hash.
    pub fn read(&self, item: Item) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; item.length.min(self.size) as usize];
        self.file.read_exact_at(&mut bytes, item.offset)?;
        if Id::of(&bytes) == item.id { Ok(bytes) } else { Err(damaged(&self.path)) }
    }
}

impl Item {
    fn read(bytes: &[u8; ITEM]) -> Self {
        let number = |at: usize| u64::from_le_bytes(std::array::from_fn(|index| bytes[at + index]));
        Self { id: Id(std::array::from_fn(|index| bytes[index])), offset: number(32), length: number(40) }
    }
}

impl PackWriter {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let (draft, file) = Draft::new(folder)?;
        Ok(Self { draft, file: BufWriter::with_capacity(1 << 20, file), items: Vec::new(), size: 0 })
    }

    pub fn add(&mut self, id: Id, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        self.items.push(Item { id, offset: self.size, length: bytes.len() as u64 });
        self.size += bytes.len() as u64;
        Ok(())
    }

    /// Returns its path.
    pub fn finish(mut self, ending: &str) -> io::Result<PathBuf> {
        self.items.sort_unstable_by_key(|item| item.id);
        for Item { id, offset, length } in &self.items {
            [&id.0[..], &offset.to_le_bytes(), &length.to_le_bytes()]
                .iter()
                .try_for_each(|part| self.file.write_all(part))?;
        }
        self.file.write_all(&(self.items.len() as u64).to_le_bytes())?;
        self.file.flush()?;
        let path = self.draft.0.with_extension(ending);
        self.draft.keep_as(&path).map(|()| path)
    }
}

impl Draft {
    pub fn new(folder: &Path) -> io::Result<(Self, File)> {
        let path = folder.join(format!("{}.{DRAFT}", random_hex(8)));
        File::create_new(&path).map(|file| (Self(path), file))
    }

    pub fn keep_as(self, path: &Path) -> io::Result<()> {
        fs::rename(&self.0, path)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // It is gone if it was kept.
        fs::remove_file(&self.0).ok();
    }
}

pub fn damaged(path: &Path) -> io::Error {
    io::Error::other(format!("{} is damaged", path.display()))
}
