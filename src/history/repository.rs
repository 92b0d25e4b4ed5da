//! What an undo has to know of the files in `.git`, which depend on each other.

use std::{io, path::Path};

use super::{
    Store,
    changes::is_in_git,
    tree::{Content, Entry},
};

/// They say that a merge, a rebase or the like is under way.
const UNDER_WAY: [&str; 6] =
    ["rebase-merge", "rebase-apply", "sequencer", "AUTO_MERGE", "SQUASH_MSG", "index.lock"];

pub fn is_index(path: &Path) -> bool {
    path.ends_with("index") && is_in_git(path) && !has_part(path, "refs")
}

/// A file that git finds through another: an object, or the base of a split index.
pub fn is_referred_to(path: &Path) -> bool {
    has_part(path, "objects") || (name(path).starts_with("sharedindex.") && !has_part(path, "refs"))
}

/// Whether a change to it may have moved HEAD, or may have been to any ref.
pub fn holds_history(path: &Path) -> bool {
    path.ends_with("logs/HEAD") || path.ends_with("packed-refs") || has_part(path, "reftable")
}

pub fn marks_work_under_way(path: &Path) -> bool {
    let name = name(path);
    !has_part(path, "refs")
        && (UNDER_WAY.contains(&name)
            || name.ends_with("_HEAD")
            || ["MERGE_", "BISECT_"].iter().any(|start| name.starts_with(start)))
}

impl Store {
    /// Whether two versions of an index stage the same, as when `git status` has only refreshed its file times.
    pub fn stage_the_same(&self, a: Option<&Entry>, b: Option<&Entry>) -> bool {
        let hash = |entry| staged(&self.bytes(entry).ok()??);
        hash(a).is_some_and(|a| Some(a) == hash(b))
    }

    /// `None` unless it is a file that the store holds.
    pub(super) fn bytes(&self, entry: Option<&Entry>) -> io::Result<Option<Vec<u8>>> {
        let Some(Content::File { data: Some(id), .. }) = entry.map(|entry| &entry.content) else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        self.copy_to(*id, &mut bytes).map(|()| Some(bytes))
    }
}

/// A hash of the modes, objects, flags and paths of an index's entries (gitformat-index). The file does not say whether
/// its object ids are SHA-1 or SHA-256, so each is tried. `None` for a split index, whose entries are elsewhere.
pub fn staged(index: &[u8]) -> Option<blake3::Hash> {
    [20, 32].into_iter().find_map(|id_length| staged_with(index, id_length))
}

fn staged_with(index: &[u8], id_length: usize) -> Option<blake3::Hash> {
    const EXTENDED: u8 = 0x40;
    let mut rest = index.strip_prefix(b"DIRC")?;
    let mut number = || Some(u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?));
    let (version, count, mut hasher) = (number()?, number()?, blake3::Hasher::new());
    for _ in 0..count {
        let before = rest.len();
        let (stat, id, flags) = (rest.split_off(..40)?, rest.split_off(..id_length)?, rest.split_off(..2)?);
        let more_flags = rest.split_off(..if flags[0] & EXTENDED == 0 { 0 } else { 2 })?;
        // In version 4 a path starts with a varint: how much of the last path to drop.
        let varint = if version == 4 { rest.iter().position(|byte| *byte < 0x80)? + 1 } else { 0 };
        let path = rest.split_off(..=varint + memchr::memchr(0, &rest[varint..])?)?;
        if version != 4 {
            let length = before - rest.len();
            rest.split_off(..length.next_multiple_of(8) - length)?;
        }
        [&stat[24..28], id, flags, more_flags, path].iter().for_each(|part| _ = hasher.update(part));
    }
    while rest.len() > id_length {
        let (name, size) = (rest.split_off(..4)?, u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?));
        rest.split_off(..size as usize).filter(|_| name != b"link")?;
    }
    (rest.len() == id_length).then(|| hasher.finalize())
}

fn has_part(path: &Path, wanted: &str) -> bool {
    path.iter().rev().take_while(|part| *part != ".git").any(|part| part == wanted)
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
