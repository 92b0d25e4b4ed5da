//! Adds a mount or a symlink to the file tree of a run that is under way. Whatever is made is made as the user.

use std::{
    ffi::OsStr,
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

use anyhow::{Context, Result};
use rustix::{
    fs::{FileType, Mode, OFlags, mkdirat, mknodat, openat, symlinkat},
    io::Errno,
};

use super::mounts::{self, NONE, RDONLY, clone_tree, is_folder};
use crate::os::{
    exact::open_exact,
    privilege::{self, Account},
    raw,
};

pub fn attach(mount: &OwnedFd, path: &Path, is_sealed: bool, account: &Account) -> Result<()> {
    as_user(account, || {
        let is_folder = is_folder(mount)?;
        make(path, is_sealed, |folder, name| match is_folder {
            true => mkdirat(folder, name, Mode::from(0o755)),
            false => mknodat(folder, name, FileType::RegularFile, Mode::from(0o644), 0),
        })?;
        mounts::attach(mount, &open_exact(path)?).context("a link or a file of the run's own is in the way")
    })
}

pub fn link(path: &Path, target: &Path, is_sealed: bool, account: &Account) -> Result<()> {
    as_user(account, || make(path, is_sealed, |folder, name| symlinkat(target, folder, name)))
}

fn as_user(account: &Account, work: impl FnOnce() -> Result<()>) -> Result<()> {
    account.act()?;
    let result = work();
    privilege::stop_acting();
    result
}

/// Makes the folders above a path, and then has `last` make that, unless it exists. No symlink is followed. A sealed
/// folder is written through a second mount of it, which the run never sees.
fn make(
    path: &Path,
    is_sealed: bool,
    last: impl FnOnce(&OwnedFd, &OsStr) -> Result<(), Errno>,
) -> Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).context("it is the root")?;
    let existing = parent.ancestors().find_map(|above| Some((above, open_exact(above).ok()?)));
    let (above, mut top) = existing.context("no folder above it can be opened")?;
    if is_sealed {
        top = clone_tree(&top)?;
        raw::mount_setattr(top.as_fd(), NONE, RDONLY, false)?;
    }
    let unless_there = |made| if made == Err(Errno::EXIST) { Ok(()) } else { made };
    let mut folder = top.try_clone()?;
    for part in parent.strip_prefix(above)? {
        unless_there(mkdirat(&folder, part, Mode::from(0o755)))?;
        folder = openat(
            &folder,
            part,
            OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
    }
    Ok(unless_there(last(&folder, name))?)
}
