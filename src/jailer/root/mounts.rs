//! Builds the run's file tree from a plan's steps.
//!
//! Files are opened and created with the user's rights, and no symbolic link is followed on the way, so
//! that swapping one in after the plan was made stops the run and redirects nothing.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags},
    io::Errno,
    mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags},
};

use super::guards;
use crate::{
    jailer::protocol::{Entry, Plan, Step, UNREADABLE},
    os::{
        Traced,
        exact::open_exact,
        privilege::{self, Account},
        raw,
    },
};

pub const NONE: MountAttrFlags = MountAttrFlags::empty();
pub const RDONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
pub const NOEXEC: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOEXEC;
pub const NOSUID: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID;
pub const NODEV: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NODEV;

const DEFAULT_TMP: u64 = 2 << 30;
/// What /proc shows to uid 0 even without capabilities.
const ROOT_ONLY: [&str; 9] = [
    "kcore",
    "keys",
    "timer_list",
    "slabinfo",
    "vmallocinfo",
    "pagetypeinfo",
    "kpagecount",
    "kpageflags",
    "kpagecgroup",
];

/// Each overlay that had to be read-only, with the reason.
pub type FailedOverlays = Vec<(PathBuf, String)>;

pub fn build(plan: &Plan, caller: &Account) -> Result<FailedOverlays> {
    caller.act()?;
    let mut failed = FailedOverlays::new();
    let sources =
        plan.steps.iter().map(|step| source(step, plan, &mut failed)).collect::<Result<Vec<_>>>()?;
    plan.account.act()?;
    let root = memory(0o755, 16 << 20)?;
    attach(&root, &fs::open("/proc", OFlags::PATH, Mode::empty())?).context("mounting the new root")?;
    rustix::process::fchdir(&root)?;
    rustix::process::pivot_root(".", ".")
        .and_then(|()| mount::unmount(".", UnmountFlags::DETACH))
        .context("pivot_root")?;
    std::env::set_current_dir("/")?;
    make_file(&guards::blank(), 0)?;

    let mut to_seal = vec![root];
    for (index, (step, source)) in plan.steps.iter().zip(sources).enumerate() {
        let made = apply(step, index, source, plan)
            .with_context(|| format!("setting up {} inside", step.path.display()))?;
        to_seal.extend(made);
    }
    to_seal.iter().try_for_each(|mount| raw::mount_setattr(mount.as_fd(), RDONLY, NONE, false))?;
    privilege::stop_acting();
    Ok(failed)
}

/// A mount that has to be made while the host's files are still in view: a copy of those at a bind's source, or a new
/// /proc, which a user namespace may have only while it can see a whole one.
fn source(step: &Step, plan: &Plan, failed: &mut FailedOverlays) -> Result<Option<OwnedFd>> {
    let (source, writable, devices) = match &step.action {
        Entry::Proc => return file_system("proc", &[], NONE).map(Some),
        Entry::Bind { source, writable, devices } => (source, writable, devices),
        Entry::Overlay { lower, upper, work } => match overlay([lower, upper, work]) {
            Ok(mount) => return Ok(Some(mount)),
            Err(error) => {
                failed.push((lower.clone(), format!("{error:#}")));
                (lower, &false, &false)
            }
        },
        _ => return Ok(None),
    };
    let tree = open_exact(source)
        .and_then(|found| clone_tree(&found))
        .with_context(|| format!("opening {}", source.display()))?;
    let flags = NOSUID | if *devices { NONE } else { NODEV } | if *writable { noexec(plan) } else { RDONLY };
    raw::mount_setattr(tree.as_fd(), flags, NONE, true).context("mount_setattr")?;
    Ok(Some(tree))
}

/// The lower, upper and work folders. It is `volatile`, or else each unmount would sync the upper's whole file system.
fn overlay(folders: [&PathBuf; 3]) -> Result<OwnedFd> {
    let opened = folders.iter().map(|path| open_exact(path)).collect::<Result<Vec<_>, _>>()?;
    let [lower, upper, work] = [0, 1, 2].map(|index| format!("/proc/self/fd/{}", opened[index].as_raw_fd()));
    let options = [
        ("lowerdir", &*lower),
        ("upperdir", &upper),
        ("workdir", &work),
        ("index", "off"),
        ("userxattr", ""),
        ("volatile", ""),
    ];
    // overlayfs keeps these rights for its own work folder. A run's access is still checked by the run's own.
    privilege::with_all_capabilities(|| file_system("overlay", &options, NODEV))?
}

/// Returns a mount that is to be made read-only once all beneath it is in place.
fn apply(step: &Step, index: usize, source: Option<OwnedFd>, plan: &Plan) -> Result<Option<OwnedFd>> {
    let path = &step.path;
    let mount = match &step.action {
        Entry::Bind { .. } | Entry::Overlay { .. } | Entry::Proc => {
            source.context("its source was not opened")?
        }
        Entry::Guard { kind, held } => return guards::place_initial(path, kind, *held, &plan.account),
        Entry::Link(target) => return link(path, target).map(|()| None),
        Entry::Text(text) => {
            // Where the path is a host's file already, ours is made elsewhere and mounted over it.
            let taken = open_exact(path).is_ok();
            let ours = if taken { Path::new(UNREADABLE).join(format!("text-{index}")) } else { path.clone() };
            match make_file(&ours, 0o644) {
                Err(Errno::ROFS) => return Ok(None),
                file => File::from(file?).write_all(text.as_bytes())?,
            }
            if !taken {
                return Ok(None);
            }
            let copy = clone_tree(&open_exact(&ours)?)?;
            raw::mount_setattr(copy.as_fd(), RDONLY, NONE, false)?;
            copy
        }
        Entry::Memory { mode } => {
            let folder = memory(*mode, plan.limits.tmp.unwrap_or(DEFAULT_TMP))?;
            raw::mount_setattr(folder.as_fd(), noexec(plan), NONE, false)?;
            folder
        }
        Entry::Sealed => memory(0o755, 1 << 20)?,
        Entry::Terminals => {
            file_system("devpts", &[("ptmxmode", "666"), ("mode", "620"), ("max", "256")], NONE)?
        }
    };
    let point = if is_folder(&mount)? {
        make_folder(path).or_else(|_| {
            remove_stale_link(path);
            make_folder(path)
        })
    } else {
        remove_stale_link(path);
        open_exact(path).or_else(|_| make_file(path, 0o644))
    };
    attach(&mount, &point.map_err(explain)?).context("move_mount")?;
    if step.action == Entry::Proc && plan.account.uid == 0 {
        seal_proc(path)?;
    }
    Ok((step.action == Entry::Sealed).then_some(mount))
}

/// As their owner, uid 0 could write the sysctls, and change the modes of files that every /proc shares.
fn seal_proc(proc: &Path) -> Result<()> {
    for entry in std::fs::read_dir(proc)? {
        let (entry, shared) =
            entry.map(|entry| (entry.path(), entry.file_type().is_ok_and(|kind| !kind.is_symlink())))?;
        if ROOT_ONLY.iter().any(|name| entry.ends_with(name)) {
            guards::mask(&open_exact(&entry)?)?;
        } else if shared && !entry.ends_with("1") {
            let at = open_exact(&entry)?;
            let copy = clone_tree(&at)?;
            raw::mount_setattr(copy.as_fd(), RDONLY, NONE, true)?;
            attach(&copy, &at)?;
        }
    }
    Ok(())
}

fn link(path: &Path, target: &Path) -> Result<()> {
    let (parent, name) =
        (make_folder(path.parent().unwrap_or(path)).map_err(explain)?, path.file_name().unwrap_or_default());
    // An earlier run may have left a link or an empty mount point in the private home.
    if let Ok(old) = fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW) {
        let kind = FileType::from_raw_mode(old.st_mode);
        ensure!(
            kind != FileType::RegularFile || old.st_size == 0,
            "the private home has a file of its own there"
        );
        let flags = if kind == FileType::Directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        if fs::readlinkat(&parent, name, Vec::new())
            .is_ok_and(|old| old.as_bytes() == target.as_os_str().as_encoded_bytes())
        {
            return Ok(());
        }
        fs::unlinkat(&parent, name, flags).context("the private home has files of its own there")?;
    }
    Ok(fs::symlinkat(target, &parent, name)
        .or_else(|error| if error == Errno::EXIST { Ok(()) } else { Err(error) })?)
}

/// A grant that was write-only in an earlier run has left its link in the private home.
fn remove_stale_link(path: &Path) {
    for (folder, name) in path.ancestors().filter_map(|above| above.parent().zip(above.file_name())) {
        if let Ok(folder) = open_exact(folder)
            && fs::readlinkat(&folder, name, Vec::new())
                .is_ok_and(|target| target.as_bytes().starts_with(format!("{UNREADABLE}/").as_bytes()))
        {
            fs::unlinkat(&folder, name, AtFlags::empty()).traced("removing a stale symlink");
        }
    }
}

pub fn is_folder(file: &OwnedFd) -> rustix::io::Result<bool> {
    Ok(FileType::from_raw_mode(fs::fstat(file)?.st_mode) == FileType::Directory)
}

pub fn clone_tree(at: &OwnedFd) -> rustix::io::Result<OwnedFd> {
    let flags =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH;
    mount::open_tree(at, "", flags | OpenTreeFlags::AT_RECURSIVE | OpenTreeFlags::AT_SYMLINK_NOFOLLOW)
}

pub fn attach(mount: &OwnedFd, at: &OwnedFd) -> rustix::io::Result<()> {
    mount::move_mount(
        mount,
        "",
        at,
        "",
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH,
    )
}

pub fn memory(mode: u32, size: u64) -> Result<OwnedFd> {
    let options = [
        ("mode", &*format!("{mode:o}")),
        ("size", &size.to_string()),
        ("nr_inodes", &(size / 2048).to_string()),
    ];
    file_system("tmpfs", &options, NODEV)
}

fn file_system(kind: &str, options: &[(&str, &str)], flags: MountAttrFlags) -> Result<OwnedFd> {
    let create = || {
        let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
        options.iter().try_for_each(|(key, value)| match *value {
            "" => mount::fsconfig_set_flag(&context, *key),
            value => mount::fsconfig_set_string(&context, *key, value),
        })?;
        mount::fsconfig_create(&context)?;
        mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags | NOSUID)
    };
    create().with_context(|| format!("mounting {kind}"))
}

/// With a list of commands, nothing that the sandbox can write may be mapped as code.
fn noexec(plan: &Plan) -> MountAttrFlags {
    if plan.executables.is_some() { NOEXEC } else { NONE }
}

fn make_folder(path: &Path) -> rustix::io::Result<OwnedFd> {
    match (open_exact(path), path.parent().zip(path.file_name())) {
        (Err(Errno::NOENT), Some((parent, name))) => {
            match fs::mkdirat(make_folder(parent)?, name, Mode::from(0o755)) {
                Ok(()) | Err(Errno::EXIST) => open_exact(path),
                Err(error) => Err(error),
            }
        }
        (Ok(found), _) if !is_folder(&found)? => Err(Errno::NOTDIR),
        (found, _) => found,
    }
}

fn make_file(path: &Path, mode: u32) -> rustix::io::Result<OwnedFd> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::ISDIR)?;
    fs::openat(
        make_folder(parent)?,
        name,
        OFlags::CREATE | OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::from(mode),
    )
}

fn explain(error: Errno) -> anyhow::Error {
    match error {
        Errno::LOOP | Errno::NOTDIR => anyhow::anyhow!(
            "a link or a file is in the way; look in the private home (`openshell policy show`)"
        ),
        error => io::Error::from(error).into(),
    }
}
