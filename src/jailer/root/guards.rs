//! Mounts over host paths, kept in place while the run lasts.
//!
//! Such a mount vanishes when the host renames another file over its path, as editors and git do.

use std::{
    cell::RefCell,
    collections::HashSet,
    ffi::CStr,
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use rustix::{
    fs::{
        AtFlags, Mode, OFlags, StatxAttributes, StatxFlags,
        inotify::{self, CreateFlags, WatchFlags},
        openat, statx,
    },
    io::Errno,
};

use super::mounts::{NOEXEC, NONE, RDONLY, attach, clone_tree, is_folder, memory};
use crate::{
    jailer::protocol::{Entry, Guard, Plan, UNREADABLE},
    os::{
        Traced,
        exact::open_exact,
        privilege::{self, Account},
        raw,
    },
};

/// How long the host has to put back a path that it removed.
const GRACE: Duration = Duration::from_millis(200);

const MAX_GUARDS: usize = 10_000;

pub struct Watch {
    inotify: OwnedFd,
    guards: Vec<(PathBuf, Guard, bool)>,
    pub account: Account,
}

/// The empty file that masks files.
pub fn blank() -> PathBuf {
    Path::new(UNREADABLE).join("denied")
}

/// Places a guard at the start. Returns a folder's mask, which still has to be made read-only.
pub fn place_initial(path: &Path, kind: &Guard, held: bool, account: &Account) -> Result<Option<OwnedFd>> {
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
        raw::mount_setattr(mask.as_fd(), RDONLY, NONE, false)?;
    }
    attach(&mask, at)?;
    Ok(folder.then_some(mask))
}

fn place(at: &OwnedFd, kind: &Guard) -> Result<Option<OwnedFd>> {
    let (set, clear) = match kind {
        Guard::Mask => return mask(at),
        Guard::Cover { source, except } => return cover(at, source, except).map(|()| None),
        Guard::Pin => (NONE, NONE),
        Guard::ReadOnly => (RDONLY, NONE),
        Guard::Program => (RDONLY, NOEXEC),
    };
    let copy = clone_tree(at)?;
    raw::mount_setattr(copy.as_fd(), set, clear, true)?;
    attach(&copy, at)?;
    Ok(None)
}

fn cover(at: &OwnedFd, source: &Path, except: &[PathBuf]) -> Result<()> {
    let Some(source) = open_exact(source).ok().filter(|source| is_folder(source) == is_folder(at)) else {
        return Ok(());
    };
    let inner = |folder: &OwnedFd, name| {
        openat(folder, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::DIRECTORY, Mode::empty())
    };
    let kept: Vec<_> =
        except.iter().filter_map(|name| Some((name, clone_tree(&inner(at, name).ok()?).ok()?))).collect();
    let copy = clone_tree(&source)?;
    attach(&copy, at)?;
    for (name, tree) in kept {
        inner(&copy, name).and_then(|point| attach(&tree, &point)).traced("keeping a folder of the host");
    }
    Ok(())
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
        let guard = |step: &crate::jailer::protocol::Step| match &step.action {
            Entry::Guard { kind, held } => Some((step.path.clone(), kind.clone(), *held)),
            _ => None,
        };
        let guards: Vec<_> = plan.steps.iter().filter_map(guard).collect();
        if guards.is_empty() && !plan.masks_later {
            return Ok(None);
        }
        let inotify = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC)
            .context("watching the denied paths (inotify_init)")?;
        let watch = Self { inotify, guards, account: plan.account.clone() };
        watch.check()?;
        Ok(Some(watch))
    }

    /// An error means that the run must end.
    pub fn restore(&self) -> Result<()> {
        let is_ours = |name: &CStr| {
            self.guards
                .iter()
                .any(|(path, ..)| path.iter().any(|part| part.as_encoded_bytes() == name.to_bytes()))
        };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let (mut events, mut concerns_us) = (inotify::Reader::new(&self.inotify, &mut buffer), false);
        // One buffer's worth, so that a busy folder can't keep us from the other descriptors.
        while let Ok(event) = events.next() {
            concerns_us |= event.file_name().is_none_or(is_ours);
            if events.is_buffer_empty() {
                break;
            }
        }
        if concerns_us { self.check() } else { Ok(()) }
    }

    pub fn add_mask(&mut self, path: PathBuf) -> Result<()> {
        ensure!(self.guards.len() < MAX_GUARDS, "more than {MAX_GUARDS} paths have to be guarded");
        self.guards.push((path, Guard::Mask, false));
        self.check()
    }

    pub fn check(&self) -> Result<()> {
        let deadline = Instant::now() + GRACE;
        self.account.act()?;
        let result = loop {
            let watched = RefCell::new(HashSet::new());
            let missing = self.guards.iter().try_fold(None, |missing, (path, kind, held)| {
                let there = despite_replacement(|| self.ensure(path, kind, &mut watched.borrow_mut()))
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

    /// False if the path does not exist. `watched` has the folders that this pass has added watches to.
    fn ensure<'p>(&self, path: &'p Path, kind: &Guard, watched: &mut HashSet<&'p Path>) -> Result<bool> {
        let changes = WatchFlags::CREATE | WatchFlags::MOVE | WatchFlags::DELETE;
        for folder in path.ancestors().skip(1).take_while(|folder| watched.insert(folder)) {
            privilege::stop_acting();
            match inotify::add_watch(&self.inotify, folder, changes) {
                Ok(_) | Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => {}
                Err(error) => return Err(error).context("inotify_add_watch"),
            }
            self.account.act()?;
        }
        let found = match find(path, &self.account) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(false),
            found => found?,
        };
        if !statx(&found, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?
            .stx_attributes
            .contains(StatxAttributes::MOUNT_ROOT)
            && let Some(mask) = place(&found, kind)?
        {
            raw::mount_setattr(mask.as_fd(), RDONLY, NONE, false)?;
        }
        Ok(true)
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}
