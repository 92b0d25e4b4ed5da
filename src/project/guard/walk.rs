//! Goes through a project's folders, to find its repositories and to have inotify report each change from then on.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    ffi::OsStr,
    fs,
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
    sync::LazyLock,
};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::harmless::LISTS;
use super::subjects::{Anchor, shared_git_dir};
use crate::os::{Traced, exact::Pinned};

/// The names by which git knows a repository.
const MARKERS: [&str; 4] = [".git", "HEAD", "objects", "commondir"];

/// Nobody opens a folder beneath these, and many packages ship their authors' settings.
const PACKAGES: [&str; 4] = ["node_modules", "site-packages", "vendor", ".git"];

pub struct Walk {
    inotify: Option<OwnedFd>,
    watched: HashMap<i32, PathBuf>,
    /// Half of the user's limit, which their editor needs too.
    most_watches: usize,
    /// Folders still to be listed, each with whether it was there when the walk began.
    pending: VecDeque<(PathBuf, bool)>,
    /// Folders that nobody could enter.
    closed: BTreeSet<PathBuf>,
    /// Some folder has no watch, or events were lost, so only another walk can find what has changed.
    pub is_blind: bool,
}

/// What a walk or an event has turned up.
pub enum Found<'a> {
    /// With whether the first walk found it.
    Anchor(Anchor, bool),
    /// A file or folder, with the same.
    Entry { folder: &'a Path, name: &'a OsStr, at_first: bool },
    /// It has been made, written, moved or removed.
    Changed(&'a Path),
}

impl Walk {
    pub fn new(with_watches: bool) -> Self {
        let inotify = with_watches
            .then(|| inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).traced("inotify_init"))
            .flatten();
        let limit = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches")
            .ok()
            .and_then(|text| text.trim().parse().ok());
        let (watched, pending, closed) = Default::default();
        Self {
            is_blind: inotify.is_none(),
            inotify,
            watched,
            most_watches: limit.unwrap_or(8192usize) / 2,
            pending,
            closed,
        }
    }

    pub fn add(&mut self, folder: &Path, at_first: bool) {
        self.pending.push_back((folder.into(), at_first));
    }

    pub fn is_done(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn events(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    /// Adds no more watches, since nothing can change any more.
    pub fn stop_watching(&mut self) {
        self.most_watches = 0;
    }

    /// Lists up to `count` folders, the shallowest first.
    pub fn step(&mut self, count: usize, found: &mut dyn FnMut(Found)) {
        for _ in 0..count {
            let Some((folder, at_first)) = self.pending.pop_front() else { return };
            if self.watched.len() < self.most_watches {
                self.watch(&folder, WatchFlags::ONLYDIR);
            } else {
                self.is_blind |= self.most_watches > 0;
            }
            if !at_first {
                found(Found::Changed(&folder));
            }
            let mut has_marker = false;
            for entry in self.list(&folder).into_iter().flatten().flatten() {
                let name = entry.file_name();
                has_marker |= is_marker(&name);
                found(Found::Entry { folder: &folder, name: &name, at_first });
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    let inner = (folder.join(name), at_first);
                    // What has just appeared does not wait for the first walk to end.
                    if at_first { self.pending.push_back(inner) } else { self.pending.push_front(inner) }
                }
            }
            if has_marker {
                anchors_at(&folder).for_each(|anchor| found(Found::Anchor(anchor, at_first)));
            }
        }
    }

    /// Also reports writes to it, through whichever of its hard links.
    pub fn watch_closely(&mut self, path: &Path) {
        self.watch(path, WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE);
    }

    /// Takes the events that are waiting, though not for ever. True if some were lost.
    pub fn read_events(&mut self, found: &mut dyn FnMut(Found)) -> bool {
        let Some(inotify) = &self.inotify else { return false };
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let (mut reader, mut count, mut overflowed) = (inotify::Reader::new(inotify, &mut buffer), 0, false);
        while (count < 20_000 || !reader.is_buffer_empty())
            && let Ok(event) = reader.next()
        {
            count += 1;
            let flags = event.events();
            overflowed |= flags.contains(ReadFlags::QUEUE_OVERFLOW);
            if flags.contains(ReadFlags::IGNORED) {
                self.watched.remove(&event.wd());
            }
            let Some(folder) = self.watched.get(&event.wd()) else { continue };
            let Some(name) = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes())) else {
                found(Found::Changed(folder));
                continue;
            };
            let (path, has_appeared) =
                (folder.join(name), flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO));
            found(Found::Changed(&path));
            if has_appeared {
                found(Found::Entry { folder, name, at_first: false });
            }
            if has_appeared && is_marker(name) {
                anchors_at(folder).for_each(|anchor| found(Found::Anchor(anchor, false)));
            }
            if flags.contains(ReadFlags::ISDIR) && (has_appeared || self.closed.remove(&path)) {
                self.pending.push_front((path, false));
            }
        }
        overflowed
    }

    fn watch(&mut self, path: &Path, more: WatchFlags) {
        use rustix::io::Errno;
        let Some(inotify) = self.inotify.as_ref().filter(|_| self.most_watches > 0) else { return };
        let flags = WatchFlags::CREATE | WatchFlags::MOVE | WatchFlags::DELETE | WatchFlags::ATTRIB;
        match inotify::add_watch(inotify, path, flags | more | WatchFlags::DONT_FOLLOW | WatchFlags::MASK_ADD)
        {
            Ok(watch) => _ = self.watched.insert(watch, path.into()),
            Err(error) => self.is_blind |= error == Errno::NOSPC,
        }
    }

    /// A folder that git could pass through, and that we may not list, is made readable.
    fn list(&mut self, folder: &Path) -> Option<fs::ReadDir> {
        match fs::read_dir(folder) {
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                let found =
                    Pinned::find(folder).ok().flatten().filter(|found| found.metadata.mode() & 0o100 != 0);
                let listing = found.and_then(|found| found.list().ok());
                self.watch(folder, WatchFlags::ONLYDIR);
                // Its parent may be the one that is closed.
                self.closed.extend(
                    folder.ancestors().take(if listing.is_none() { 2 } else { 0 }).map(Path::to_owned),
                );
                listing
            }
            listing => listing.ok(),
        }
    }
}

/// Whether an entry makes its folder one that an editor or an agent would execute from.
pub fn is_opened(folder: &Path, name: &OsStr) -> bool {
    static NAMES: LazyLock<HashSet<&OsStr>> =
        LazyLock::new(|| LISTS.opened.iter().filter_map(|path| path.iter().next()).collect());
    NAMES.contains(name) && !folder.iter().any(|part| PACKAGES.iter().any(|packages| part == *packages))
}

/// Some file systems ignore case.
fn is_marker(name: &OsStr) -> bool {
    MARKERS.iter().any(|marker| name.eq_ignore_ascii_case(marker))
}

fn anchors_at(folder: &Path) -> impl Iterator<Item = Anchor> {
    let has = |name| folder.join(name).symlink_metadata().is_ok();
    let is_git_dir = has("HEAD") && (has("objects") || has("commondir"));
    let git_dirs =
        is_git_dir.then(|| shared_git_dir(folder).into_iter().chain([folder.into()])).into_iter().flatten();
    git_dirs.map(Anchor::GitDir).chain(has(".git").then(|| Anchor::WorkTree(folder.into())))
}
