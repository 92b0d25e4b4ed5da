//! Carries out the plan of an undo. No symlink is followed, and each file appears whole or not at all.

use std::{
    ffi::OsStr,
    fs::File,
    io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use rayon::prelude::*;
use rustix::{
    fs::{
        AtFlags, FileType, Gid, Mode, OFlags, Uid, chownat, fchmod, fstat, mkdirat, openat, renameat, statat,
        symlinkat, unlinkat,
    },
    io::Errno,
};

use super::{
    Plan, Step, Store,
    scan::{THREADS, set_mode},
    tree::{Content, Entry, Stat},
};
use crate::os::{exact::open_exact, text::short_hash};

impl Plan {
    /// Returns the steps that failed. The others are done.
    pub(super) fn carry_out(&self, store: &Store) -> Vec<(PathBuf, io::Error)> {
        let attempt =
            |(path, step): &(PathBuf, Step)| take(store, path, step).err().map(|error| (path.clone(), error));
        // Removals come first, since they make room, and folders' modes last, since they may forbid writing.
        let phase = |step: &Step| match step {
            Step::Unlock(_) | Step::Remove(_) | Step::MakeFolder => 0,
            Step::Write { .. } => 1,
            Step::SetMode { .. } => 2,
        };
        let mut failures: Vec<_> =
            self.steps.iter().filter(|(_, step)| phase(step) == 0).filter_map(attempt).collect();
        let writes = self.steps.par_iter().filter(|(_, step)| phase(step) == 1).filter_map(attempt);
        THREADS.install(|| failures.par_extend(writes));
        failures.extend(self.steps.iter().filter(|(_, step)| phase(step) == 2).filter_map(attempt));
        failures
    }
}

fn take(store: &Store, path: &Path, step: &Step) -> io::Result<()> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = open_exact(folder)?;
    let as_folder = || {
        openat(
            &folder,
            name,
            OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        )
    };
    match step {
        Step::Unlock(mode) => set_mode(&as_folder()?, *mode),
        Step::Remove(present) if present.tree().is_some() => Ok(unlinkat(&folder, name, AtFlags::REMOVEDIR)?),
        Step::Remove(present) => {
            check_unchanged(&folder, name, Some(present))?;
            Ok(unlinkat(&folder, name, AtFlags::empty())?)
        }
        Step::MakeFolder => {
            // A pipe or a socket may be in the way.
            check_unchanged(&folder, name, None)?;
            unlinkat(&folder, name, AtFlags::empty()).ok();
            Ok(mkdirat(&folder, name, Mode::RWXU)?)
        }
        Step::Write { wanted, present } => {
            // It has the same name each time, so that a second attempt clears up after a crash.
            let draft = format!(".openshell-undo-{}", short_hash(name.as_bytes()));
            unlinkat(&folder, &draft, AtFlags::empty()).ok();
            write(store, &folder, &draft, wanted)
                .and_then(|()| check_unchanged(&folder, name, present.as_deref()))
                .and_then(|()| Ok(renameat(&folder, &draft, &folder, name)?))
                .inspect_err(|_| _ = unlinkat(&folder, &draft, AtFlags::empty()))
        }
        Step::SetMode { wanted, .. } => {
            let folder = as_folder()?;
            set_mode(&folder, set_owner(&folder, wanted)?)
        }
    }
}

/// The file gets the present time, so that build tools see that it has changed.
fn write(store: &Store, folder: &OwnedFd, name: &str, wanted: &Entry) -> io::Result<()> {
    match &wanted.content {
        Content::File { data: Some(data), .. } => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?);
            store.copy_to(*data, &mut file)?;
            let file = OwnedFd::from(file);
            Ok(fchmod(&file, Mode::from(set_owner(&file, wanted)?))?)
        }
        Content::Link(target) => {
            symlinkat(&target[..], folder, name)?;
            let link =
                openat(folder, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
            set_owner(&link, wanted).map(drop)
        }
        _ => Err(io::Error::other("the snapshot left it out")),
    }
}

/// Returns the mode to set, which lacks setuid and setgid if the owner could not be restored.
fn set_owner(file: &OwnedFd, wanted: &Entry) -> io::Result<u32> {
    let found = fstat(file)?;
    let (uid, gid) = (Uid::from_raw_unchecked(wanted.uid), Gid::from_raw_unchecked(wanted.gid));
    let is_restored = (found.st_uid, found.st_gid) == (wanted.uid, wanted.gid)
        || chownat(file, "", Some(uid), Some(gid), AtFlags::EMPTY_PATH).is_ok();
    Ok(if is_restored { wanted.mode } else { wanted.mode & !0o6000 })
}

/// The user may have saved the file while the plan was on the screen, and no snapshot has that version.
fn check_unchanged(folder: &OwnedFd, name: &OsStr, expected: Option<&Entry>) -> io::Result<()> {
    let found = match statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => return Ok(()),
        found => found?,
    };
    let is_unchanged = match (FileType::from_raw_mode(found.st_mode), expected.map(|entry| &entry.content)) {
        (FileType::RegularFile, Some(Content::File { stat, .. })) => stat.has_same_bytes(&Stat::of(&found)),
        (FileType::Symlink, Some(Content::Link(_))) => true,
        (FileType::RegularFile | FileType::Symlink | FileType::Directory, _) => false,
        _ => true,
    };
    if is_unchanged { Ok(()) } else { Err(io::Error::other("it has changed since the plan was made")) }
}
