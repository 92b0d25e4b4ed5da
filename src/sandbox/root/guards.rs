//! Mounts over host paths, kept in place while the run lasts.
//!
//! Such a mount vanishes when the host renames another file over its path, as editors and git do.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use libc::{MOUNT_ATTR_NOEXEC, MOUNT_ATTR_RDONLY};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use rustix::{
    fs::{AtFlags, StatxAttributes, StatxFlags, statx},
    io::Errno,
};

use super::mounts::{attach, clone_tree, is_folder, memory, open_exact};
use crate::{
    os::{
        privilege::{self, Account},
        raw,
    },
    sandbox::protocol::{Guard, Make, Plan, UNREADABLE},
};

/// How long the host has to put back a path that it removed.
const GRACE: Duration = Duration::from_millis(200);

pub struct Watch {
    inotify: Inotify,
    guards: Vec<(PathBuf, Guard, bool)>,
    account: Account,
}

/// The empty file that masks files.
pub fn blank() -> PathBuf {
    Path::new(UNREADABLE).join("denied")
}

/// Places a guard at the start. Returns a folder's mask, which still has to be made read-only.
pub fn first(path: &Path, kind: Guard, held: bool, account: &Account) -> Result<Option<OwnedFd>> {
    despite_replacement(|| match find(path, account) {
        Err(Errno::NOENT | Errno::NOTDIR) if !held => Ok(None),
        found => place(&found?, kind),
    })
}

/// Mounting fails with ENOENT if the host replaces the file after we have opened it. `attempt` then opens the new one.
fn despite_replacement<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + GRACE;
    loop {
        match attempt() {
            Err(error) if error.downcast_ref() == Some(&Errno::NOENT) && Instant::now() < deadline => {}
            result => return result,
        }
    }
}

pub fn mask(at: &OwnedFd) -> Result<Option<OwnedFd>> {
    // It can be passed through, to a narrower grant, but not listed.
    let (mask, folder) = if is_folder(at)? {
        (memory(0o311, 1 << 20)?, true)
    } else {
        (clone_tree(&open_exact(&blank())?)?, false)
    };
    if !folder {
        raw::mount_setattr(mask.as_fd(), MOUNT_ATTR_RDONLY, 0, false)?;
    }
    attach(&mask, at)?;
    Ok(folder.then_some(mask))
}

fn place(at: &OwnedFd, kind: Guard) -> Result<Option<OwnedFd>> {
    let (set, clear) = match kind {
        Guard::Mask => return mask(at),
        Guard::Pin => (0, 0),
        Guard::ReadOnly => (MOUNT_ATTR_RDONLY, 0),
        Guard::Program => (MOUNT_ATTR_RDONLY, MOUNT_ATTR_NOEXEC),
    };
    let copy = clone_tree(at)?;
    raw::mount_setattr(copy.as_fd(), set, clear, true)?;
    attach(&copy, at)?;
    Ok(None)
}

/// As the user, for NFS; then as root, since a folder's owner could lock it now and unlock it later.
fn find(path: &Path, account: &Account) -> rustix::io::Result<OwnedFd> {
    open_exact(path).or_else(|error| {
        privilege::stop_acting();
        let found = if error == Errno::ACCESS { open_exact(path) } else { Err(error) };
        account.act().map_err(|_| Errno::PERM).and(found)
    })
}

impl Watch {
    /// Call it from the run's mount namespace.
    pub fn start(plan: &Plan) -> Result<Option<Self>> {
        let guard = |step: &crate::sandbox::protocol::Step| match step.action {
            Make::Guard { kind, held } => Some((step.path.clone(), kind, held)),
            _ => None,
        };
        let guards: Vec<_> = plan.steps.iter().filter_map(guard).collect();
        if guards.is_empty() {
            return Ok(None);
        }
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)
            .context("watching the denied paths (inotify_init)")?;
        let watch = Self { inotify, guards, account: plan.account.clone() };
        watch.check()?;
        Ok(Some(watch))
    }

    /// An error means that the run must end.
    pub fn restore(&self) -> Result<()> {
        let events = self.inotify.read_events().unwrap_or_default();
        let is_ours = |name: &std::ffi::OsString| {
            self.guards.iter().any(|(path, ..)| path.iter().any(|part| part == name))
        };
        if events.iter().any(|event| event.name.as_ref().is_none_or(is_ours)) { self.check() } else { Ok(()) }
    }

    fn check(&self) -> Result<()> {
        let deadline = Instant::now() + GRACE;
        self.account.act()?;
        let result = loop {
            let missing = self.guards.iter().try_fold(None, |missing, (path, kind, held)| {
                let there = despite_replacement(|| self.ensure(path, *kind))
                    .with_context(|| format!("can't protect {} any more", path.display()))?;
                anyhow::Ok(missing.or((*held && !there).then_some(path)))
            });
            match missing {
                Ok(Some(_)) if Instant::now() < deadline => std::thread::sleep(Duration::from_micros(200)),
                result => break result,
            }
        };
        privilege::stop_acting();
        result?.map_or(Ok(()), |path| {
            bail!("{} was removed from outside, so the sandbox could have made its own", path.display())
        })
    }

    /// False if the path does not exist.
    fn ensure(&self, path: &Path, kind: Guard) -> Result<bool> {
        let changes = AddWatchFlags::IN_CREATE | AddWatchFlags::IN_MOVE | AddWatchFlags::IN_DELETE;
        privilege::stop_acting();
        for folder in path.ancestors().skip(1) {
            match self.inotify.add_watch(folder, changes) {
                Ok(_) | Err(nix::Error::ENOENT | nix::Error::ENOTDIR | nix::Error::EACCES) => {}
                Err(error) => return Err(error).context("inotify_add_watch"),
            }
        }
        self.account.act()?;
        let found = match find(path, &self.account) {
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(false),
            found => found?,
        };
        if !statx(&found, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?
            .stx_attributes
            .contains(StatxAttributes::MOUNT_ROOT)
            && let Some(mask) = place(&found, kind)?
        {
            raw::mount_setattr(mask.as_fd(), MOUNT_ATTR_RDONLY, 0, false)?;
        }
        Ok(true)
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}
