//! Makes a mount of a host's path, for a run whose jailer no longer sees the host's files.
//!
//! A short-lived process does it with the user's own rights, in namespaces of its own.

use std::{
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use rustix::mount::{MountPropagationFlags, mount_change};

use super::root::mounts::{NODEV, NOEXEC, NONE, NOSUID, RDONLY, clone_tree};
use crate::os::{
    channel::Channel,
    exact::open_exact,
    namespaces::{Namespaces, unshare},
    privilege, raw,
};

pub const FLAG: &str = "__mount-source";

/// The mount is attached nowhere.
pub fn open(path: &Path, is_writable: bool, is_executable: bool) -> Result<OwnedFd> {
    let (ours, theirs) = Channel::pair()?;
    let mut helper = Command::new("/proc/self/exe")
        .arg0("openshell")
        .arg(FLAG)
        .env_clear()
        .stdin(OwnedFd::from(theirs.0))
        .spawn()?;
    let answer = ours.ask::<()>(&(path, is_writable, is_executable), &[]);
    helper.wait()?;
    answer?.1.pop().context("no mount came")
}

/// The helper's `main`. Its standard input is the channel to its caller.
pub fn main() -> Result<()> {
    let channel = Channel::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let ((path, is_writable, is_executable), _) = channel.receive::<(PathBuf, bool, bool)>()?;
    let make = || {
        if !privilege::is_root() {
            unshare(Namespaces::CLONE_NEWUSER).context("user namespaces are not allowed")?;
        }
        unshare(Namespaces::CLONE_NEWNS).context("making a mount namespace")?;
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        let mount = clone_tree(&open_exact(&path)?)?;
        let flags = NOSUID
            | NODEV
            | if is_writable { NONE } else { RDONLY }
            | if is_executable { NONE } else { NOEXEC };
        raw::mount_setattr(mount.as_fd(), flags, NONE, true)?;
        anyhow::Ok(mount)
    };
    Ok(match make() {
        Ok(mount) => channel.answer(Ok(()), &[mount.as_fd()]),
        Err(error) => channel.answer::<()>(Err(error), &[]),
    }?)
}
