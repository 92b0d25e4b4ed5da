//! A folder as a snapshot holds it: its entries, sorted by name. This format is stored.

use std::{ffi::OsStr, io, os::unix::ffi::OsStrExt};

use serde::{Deserialize, Serialize};

/// The BLAKE3 hash of a file's bytes, or of an encoded tree.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id(#[serde(with = "serde_bytes")] pub [u8; 32]);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(with = "serde_bytes")]
    pub name: Vec<u8>,
    /// Only the permission bits.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Content {
    Folder(Id),
    /// It has no `data` if it was too large, or could not be read.
    File {
        stat: Stat,
        data: Option<Id>,
    },
    Link(#[serde(with = "serde_bytes")] Vec<u8>),
    /// A folder of which nothing more is known.
    LeftOut(Omission),
}

/// What tells that a file has not changed, without reading it. Times are in nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stat {
    pub size: u64,
    pub inode: u64,
    pub modified: i64,
    pub changed: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Omission {
    Rebuildable,
    Unreadable,
    TooDeep,
    /// The run could not write it.
    NotGranted,
}

impl Id {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        blake3::Hash::from_hex(text).ok().map(|hash| Self(hash.into()))
    }

    pub fn hex(&self) -> String {
        blake3::Hash::from(self.0).to_string()
    }
}

impl Entry {
    pub fn name(&self) -> &OsStr {
        OsStr::from_bytes(&self.name)
    }

    pub fn tree(&self) -> Option<Id> {
        if let Content::Folder(tree) = self.content { Some(tree) } else { None }
    }

    /// Why it could not be put back, if that is so.
    pub fn omission(&self) -> Option<&'static str> {
        match self.content {
            Content::File { data: None, .. } => Some("too large, or unreadable"),
            Content::LeftOut(Omission::Rebuildable) => Some("it can be rebuilt"),
            Content::LeftOut(Omission::Unreadable) => Some("unreadable"),
            Content::LeftOut(Omission::TooDeep) => Some("nested too deeply"),
            Content::LeftOut(Omission::NotGranted) => Some("the run could not write it"),
            _ => None,
        }
    }
}

impl Stat {
    // The fields' types differ between architectures.
    #[allow(clippy::unnecessary_cast)]
    pub fn of(found: &rustix::fs::Stat) -> Self {
        let time =
            |seconds: i64, nanoseconds: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(nanoseconds);
        Self {
            size: found.st_size as u64,
            inode: found.st_ino as u64,
            modified: time(found.st_mtime as i64, found.st_mtime_nsec as i64),
            changed: time(found.st_ctime as i64, found.st_ctime_nsec as i64),
        }
    }

    /// Leaves out `changed`, which a new mode or hard link moves too.
    pub fn has_same_bytes(&self, other: &Self) -> bool {
        (self.size, self.inode, self.modified) == (other.size, other.inode, other.modified)
    }
}

/// Whether the two are known to be alike. Folders with different trees may still be, since a tree holds file times.
pub fn is_same(a: Option<&Entry>, b: Option<&Entry>) -> bool {
    let (Some(a), Some(b)) = (a, b) else { return a.is_none() && b.is_none() };
    match (&a.content, &b.content) {
        (Content::LeftOut(_), Content::LeftOut(_)) => true,
        _ if a.mode != b.mode => false,
        (Content::File { data: Some(a), .. }, Content::File { data: Some(b), .. }) => a == b,
        (Content::File { stat: a, .. }, Content::File { stat: b, .. }) => a.has_same_bytes(b),
        (a, b) => a == b,
    }
}

/// One that was left out does not count.
pub fn is_folder(entry: Option<&Entry>) -> bool {
    entry.and_then(Entry::tree).is_some()
}

pub fn named<'e>(entries: &'e [Entry], name: &[u8]) -> Option<&'e Entry> {
    entries.binary_search_by(|entry| entry.name[..].cmp(name)).ok().map(|index| &entries[index])
}

/// Each name that any of the lists has, in order, with its entry in each.
pub fn side_by_side<const N: usize>(
    mut lists: [&[Entry]; N],
) -> impl Iterator<Item = (&OsStr, [Option<&Entry>; N])> {
    std::iter::from_fn(move || {
        let name = lists.iter().filter_map(|list| list.first()).map(Entry::name).min()?;
        let entries = lists.each_mut().map(|list| {
            if list.first().is_some_and(|entry| entry.name() == name) { list.split_off_first() } else { None }
        });
        Some((name, entries))
    })
}

pub fn encode(entries: &[Entry]) -> Vec<u8> {
    postcard::to_vec(entries).expect("a tree is plain data")
}

/// Refuses a name that would lead out of its folder.
pub fn decode(bytes: &[u8]) -> io::Result<Vec<Entry>> {
    let is_plain =
        |entry: &Entry| !matches!(&entry.name[..], b"" | b"." | b"..") && !entry.name.contains(&b'/');
    let entries = postcard::from_bytes::<Vec<Entry>>(bytes).ok().filter(|all| all.iter().all(is_plain));
    entries.ok_or_else(|| io::Error::other("a snapshot is damaged"))
}
