//! Takes a snapshot, in two passes: list the tree against the last snapshot, then store what is new.
//!
//! Everything is opened through its folder's descriptor and no symlink is followed, since a run may be changing the tree.

use std::{
    fs::{self, File},
    io,
    mem::MaybeUninit,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::PermissionsExt},
    },
    path::{Path, PathBuf},
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use jiff::Timestamp;
use parking_lot::Mutex;
use rayon::prelude::*;
use rustix::{
    fs::{AtFlags, FileType, Mode, OFlags, RawDir, fstatvfs, openat, readlinkat, statat},
    io::Errno,
};

use super::{
    Root,
    changes::is_in_git,
    rebuildable::{has_rebuildable_name, is_marked_rebuildable},
    store::{Snapshot, Store, Writer},
    tree::{Content, Entry, Id, Omission, Stat, named},
};
use crate::{
    config::HistorySettings,
    os::{self, Traced, exact::open_exact, text::byte_size},
};

/// Beneath a longer path, names could pass the kernel's limit of 4,096 bytes.
const LONGEST_PATH: usize = 3800;
const DEEPEST: usize = 256;
/// Fewer files than this are not worth handing to another thread.
const BATCH: usize = 64;

/// Recursion and work stealing both take stack.
pub(super) static THREADS: LazyLock<rayon::ThreadPool> = LazyLock::new(|| {
    let count = std::thread::available_parallelism().map_or(2, |cores| cores.get().min(8));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(count).stack_size(64 << 20);
    pool.build().expect("threads can be started")
});

#[derive(Clone, Copy, PartialEq)]
pub enum Strictness {
    /// A tree past the limits is refused. It is for the state that an undo would go back to.
    Whole,
    /// Past the limits, the largest new files are only listed.
    BestEffort,
}

/// For another thread to read while a snapshot is taken.
#[derive(Default)]
pub struct Progress {
    pub listed: AtomicU64,
    /// Bytes.
    pub to_store: AtomicU64,
    pub stored: AtomicU64,
}

struct Scan<'a> {
    root: &'a Root,
    store: &'a Store,
    settings: &'a HistorySettings,
    strictness: Strictness,
    progress: &'a Progress,
    /// When the last snapshot began, in nanoseconds.
    last_time: i64,
    /// Of all the files that the snapshot is to hold.
    bytes: AtomicU64,
    opened_up: &'a OpenedUp,
}

/// An entry whose content may not be in the store yet.
struct Listed {
    entry: Entry,
    work: Work,
}

enum Work {
    None,
    Read,
    Folder(Vec<Listed>),
}

/// What a run has made unreadable, and is readable until this is dropped. Each is held with its mode.
#[derive(Default)]
struct OpenedUp(Mutex<Vec<(OwnedFd, u32)>>);

impl Store {
    pub fn snapshot(
        &mut self,
        root: &Root,
        settings: &HistorySettings,
        strictness: Strictness,
        progress: &Progress,
    ) -> io::Result<Snapshot> {
        let (time, last, opened_up) = (Timestamp::now(), self.latest(), OpenedUp::default());
        let (above, name) =
            root.path.parent().zip(root.path.file_name()).ok_or(io::Error::other("it is too large"))?;
        let above = open_exact(above)?;
        let last_root = last.and_then(|last| self.root(last).traced("reading the last snapshot")?);
        let last_time = last.map_or(0, |last| last.time.as_nanosecond() as i64);
        let (bytes, opened_up) = (AtomicU64::new(0), &opened_up);
        let scan = Scan { root, store: self, settings, strictness, progress, last_time, bytes, opened_up };
        let list = || {
            scan.entry(
                above.as_fd(),
                root.path.parent().unwrap_or(&root.path),
                name.as_bytes().into(),
                last_root.as_ref(),
                0,
            )
        };
        let mut listed: Vec<_> = THREADS.install(list)?.into_iter().collect();
        scan.fit_to_room(&mut listed)?;
        let tree =
            self.write(|writer| THREADS.install(|| save(writer, Some(above.as_fd()), listed, progress)))?;
        let snapshot = Snapshot { tree, time };
        self.set_latest(snapshot).map(|()| snapshot)
    }
}

impl Scan<'_> {
    /// `None` for what has gone, and for sockets, pipes and devices.
    fn entry(
        &self,
        folder: BorrowedFd,
        folder_path: &Path,
        name: Vec<u8>,
        last: Option<&Entry>,
        depth: usize,
    ) -> io::Result<Option<Listed>> {
        let found = match statat(folder, &name[..], AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => return Ok(None),
            found => found?,
        };
        let (mode, kind) = (found.st_mode & 0o7777, FileType::from_raw_mode(found.st_mode));
        let needed = if kind == FileType::Directory { 0o500 } else { 0o400 };
        if mode & needed != needed && last.is_some_and(|last| last.omission().is_none()) {
            self.opened_up.add(folder, &name, needed).traced("making a file readable");
        }
        let (content, work) = match kind {
            FileType::RegularFile => self.file(Stat::of(&found), folder_path, last),
            FileType::Directory => {
                self.folder(folder, &folder_path.join(std::ffi::OsStr::from_bytes(&name)), last, depth)?
            }
            FileType::Symlink => match readlinkat(folder, &name[..], Vec::new()) {
                Ok(target) => (Content::Link(target.into_bytes()), Work::None),
                Err(_) => return Ok(None),
            },
            _ => return Ok(None),
        };
        let listed =
            Listed { entry: Entry { name, mode, uid: found.st_uid, gid: found.st_gid, content }, work };
        let is_mount_point = || self.root.mount_points.contains(&folder_path.join(listed.entry.name()));
        let is_ignored = !self.root.mount_points.is_empty() && listed.is_empty() && is_mount_point();
        Ok((!is_ignored).then_some(listed))
    }

    fn file(&self, stat: Stat, folder_path: &Path, last: Option<&Entry>) -> (Content, Work) {
        // One pack may be all of a repository's history.
        if stat.size > self.settings.file_size && !is_in_git(folder_path) {
            return (Content::File { stat, data: None }, Work::None);
        }
        // A file that changed just as it was read may change again and keep its times, which move in ticks.
        let tick = if stat.changed % 1_000_000_000 == 0 { 2_000_000_000 } else { 20_000_000 };
        match last.map(|last| &last.content) {
            Some(known @ Content::File { stat: old, data: Some(_) })
                if *old == stat && stat.changed.saturating_add(tick) < self.last_time =>
            {
                (known.clone(), Work::None)
            }
            _ => (Content::File { stat, data: None }, Work::Read),
        }
    }

    fn folder(
        &self,
        above: BorrowedFd,
        path: &Path,
        last: Option<&Entry>,
        depth: usize,
    ) -> io::Result<(Content, Work)> {
        let left_out = |why| Ok((Content::LeftOut(why), Work::None));
        let (name, last_tree) = (path.file_name().unwrap_or_default().as_bytes(), last.and_then(Entry::tree));
        // A folder that was kept stays so, or a run could hide its changes behind a tag. A branch may have any name.
        let may_leave_out = depth > 0 && last_tree.is_none() && !is_in_git(path);
        if self.root.read_only.contains(path) {
            return left_out(Omission::NotGranted);
        } else if may_leave_out && has_rebuildable_name(name) {
            return left_out(Omission::Rebuildable);
        } else if depth > DEEPEST || path.as_os_str().len() > LONGEST_PATH {
            return left_out(Omission::TooDeep);
        }
        let (folder, names) =
            match open_folder(above, name).and_then(|folder| Ok((names_in(&folder)?, folder))) {
                Ok((names, folder)) => (folder, names),
                Err(error @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => return Err(error.into()),
                Err(_) => return left_out(Omission::Unreadable),
            };
        if may_leave_out && is_marked_rebuildable(folder.as_fd(), &names) {
            return left_out(Omission::Rebuildable);
        }
        let old = last_tree.and_then(|tree| self.store.tree(tree).traced("reading the last snapshot"));
        let old_entries = old.as_deref().unwrap_or_default();
        let has_folders = old.is_none() || old_entries.iter().any(|entry| entry.tree().is_some());
        let children = names.into_par_iter().with_min_len(if has_folders { 1 } else { BATCH }).map(|name| {
            let last = named(old_entries, &name);
            self.entry(folder.as_fd(), path, name, last, depth + 1)
        });
        let children: Vec<_> = match children.collect::<io::Result<Vec<_>>>() {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return left_out(Omission::Unreadable);
            }
            children => children?.into_iter().flatten().collect(),
        };
        self.count(&children)?;
        let is_done = |child: &Listed| matches!(child.work, Work::None);
        let is_unchanged =
            children.iter().all(is_done) && children.iter().map(|child| &child.entry).eq(old_entries);
        Ok(match last_tree.filter(|_| is_unchanged && old.is_some()) {
            Some(tree) => (Content::Folder(tree), Work::None),
            // `save` fills the id in.
            None => (Content::Folder(Id([0; 32])), Work::Folder(children)),
        })
    }

    /// Ends the scan as soon as the tree is past a limit.
    fn count(&self, children: &[Listed]) -> io::Result<()> {
        let kept_size = |child: &Listed| match (&child.entry.content, &child.work) {
            (Content::File { stat, data: Some(_) }, _) | (Content::File { stat, .. }, Work::Read) => {
                stat.size
            }
            _ => 0,
        };
        let (count, size) = (children.len() as u64, children.iter().map(kept_size).sum());
        let count = count + self.progress.listed.fetch_add(count, Relaxed);
        let size = size + self.bytes.fetch_add(size, Relaxed);
        let HistorySettings { tree_size, tree_files, .. } = *self.settings;
        let limit = match self.strictness {
            Strictness::Whole if size > tree_size => format!("{} (history.tree_mb", byte_size(tree_size)),
            Strictness::Whole if count > tree_files => format!("{tree_files} files (history.tree_files"),
            _ => return Ok(()),
        };
        Err(io::Error::other(format!("it has more than {limit} in config.yaml)")))
    }

    /// Sees to it that the new files neither pass the limit nor fill the disk.
    fn fit_to_room(&self, listed: &mut [Listed]) -> io::Result<()> {
        let mut new = Vec::new();
        files_to_read(listed, &mut new);
        let disk = fstatvfs(File::open(&self.store.folder)?)?;
        let reserve = (disk.f_blocks * disk.f_frsize / 20).min(1 << 30);
        let mut room = (disk.f_bavail * disk.f_frsize).saturating_sub(reserve).min(self.settings.tree_size);
        let wanted = new.iter().map(|(size, _)| size).sum();
        self.progress.to_store.fetch_add(room.min(wanted), Relaxed);
        if wanted <= room {
            return Ok(());
        } else if self.strictness == Strictness::Whole {
            return Err(io::Error::other(format!("the disk has no room for {} more", byte_size(wanted))));
        }
        new.sort_unstable_by_key(|(size, _)| *size);
        for (size, work) in new {
            match room.checked_sub(size) {
                Some(left) => room = left,
                None => *work = Work::None,
            }
        }
        Ok(())
    }
}

impl Listed {
    fn is_empty(&self) -> bool {
        static EMPTY_TREE: LazyLock<Id> = LazyLock::new(|| Id::of(&super::tree::encode(&[])));
        match (&self.entry.content, &self.work) {
            (_, Work::Folder(children)) => children.is_empty(),
            (Content::Folder(tree), _) => *tree == *EMPTY_TREE,
            (Content::File { stat, .. }, _) => stat.size == 0,
            _ => false,
        }
    }
}

fn files_to_read<'l>(listed: &'l mut [Listed], found: &mut Vec<(u64, &'l mut Work)>) {
    for Listed { entry, work } in listed {
        match (&entry.content, work) {
            (Content::File { stat, .. }, work @ Work::Read) => found.push((stat.size, work)),
            (_, Work::Folder(children)) => files_to_read(children, found),
            _ => {}
        }
    }
}

/// Stores a folder's new files and its tree. `folder` is `None` if it has gone since it was listed.
fn save(
    writer: &Writer,
    folder: Option<BorrowedFd>,
    listed: Vec<Listed>,
    progress: &Progress,
) -> io::Result<Id> {
    let save_one = |Listed { mut entry, work }| {
        match (work, &mut entry.content) {
            (Work::Folder(children), content) => {
                let inner = folder.and_then(|folder| open_folder(folder, &entry.name).ok());
                *content =
                    Content::Folder(save(writer, inner.as_ref().map(AsFd::as_fd), children, progress)?);
            }
            (Work::Read, Content::File { stat, data }) => {
                let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
                if let Some(file) =
                    folder.and_then(|folder| openat(folder, &entry.name[..], flags, Mode::empty()).ok())
                {
                    *data = writer.add_file(file.into(), stat.size)?;
                }
                progress.stored.fetch_add(stat.size, Relaxed);
            }
            _ => {}
        }
        Ok(entry)
    };
    writer.add_tree(&listed.into_par_iter().map(save_one).collect::<io::Result<Vec<_>>>()?)
}

fn open_folder(above: BorrowedFd, name: &[u8]) -> Result<OwnedFd, Errno> {
    openat(above, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// Sorted.
fn names_in(folder: &OwnedFd) -> Result<Vec<Vec<u8>>, Errno> {
    let mut buffer = [MaybeUninit::uninit(); 16 << 10];
    let (mut listing, mut names) = (RawDir::new(folder, &mut buffer), Vec::new());
    while let Some(entry) = listing.next().transpose()? {
        let name = entry.file_name().to_bytes();
        names.extend((!matches!(name, b"." | b"..")).then(|| name.to_vec()));
    }
    names.sort_unstable();
    Ok(names)
}

impl OpenedUp {
    fn add(&self, folder: BorrowedFd, name: &[u8], bits: u32) -> io::Result<()> {
        let file = openat(folder, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        let mode = rustix::fs::fstat(&file)?.st_mode;
        if FileType::from_raw_mode(mode) != FileType::Symlink && !os::privilege::is_root() {
            set_mode(&file, mode | bits)?;
            self.0.lock().push((file, mode));
        }
        Ok(())
    }
}

impl Drop for OpenedUp {
    fn drop(&mut self) {
        for (file, mode) in self.0.get_mut() {
            set_mode(file, *mode).traced("putting a mode back");
        }
    }
}

/// For a descriptor that was opened with `O_PATH`, which `fchmod` refuses.
pub(super) fn set_mode(file: &OwnedFd, mode: u32) -> io::Result<()> {
    let path = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    fs::set_permissions(path, fs::Permissions::from_mode(mode & 0o7777))
}
