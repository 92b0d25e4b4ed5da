//! The differences between two snapshots. It reads only the trees that differ.

use std::{io, path::Path};

use super::{
    store::Store,
    tree::{Entry, is_folder, is_same, side_by_side},
};

/// A file, a symlink, an empty or left-out folder, or a folder whose mode has changed.
pub struct Change<'a> {
    pub path: &'a Path,
    pub before: Option<&'a Entry>,
    pub after: Option<&'a Entry>,
}

impl Change<'_> {
    pub fn verb(&self) -> &'static str {
        match (self.before, self.after) {
            (None, _) => "added",
            (_, None) => "deleted",
            _ => "modified",
        }
    }
}

/// Visits each change at or beneath `path`, in the order of the names.
pub fn compare(
    store: &Store,
    path: &Path,
    [before, after]: [Option<&Entry>; 2],
    visit: &mut dyn FnMut(Change) -> io::Result<()>,
) -> io::Result<()> {
    if is_same(before, after) {
        return Ok(());
    }
    let (old, new) = (store.children(before)?, store.children(after)?);
    if is_folder(before) && is_folder(after) {
        if before.map(|entry| entry.mode) != after.map(|entry| entry.mode) {
            visit(Change { path, before, after })?;
        }
    } else {
        // A folder with something in it is shown by that.
        let (before, after) = (before.filter(|_| old.is_empty()), after.filter(|_| new.is_empty()));
        if before.or(after).is_some() {
            visit(Change { path, before, after })?;
        }
    }
    let mut differing = side_by_side([&old, &new]).filter(|(_, [old, new])| !is_same(*old, *new));
    differing.try_for_each(|(name, pair)| compare(store, &path.join(name), pair, visit))
}
