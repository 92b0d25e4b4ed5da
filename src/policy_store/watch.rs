//! Reloads when a policy file, or any link on the way to one, changes.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use anyhow::Result;
use notify::{
    Config, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher,
    event::{AccessKind, ModifyKind},
};

use super::PolicyStore;
use crate::os::paths::{RealPath, Stamp};

use crate::os::Traced;

/// How long all files must be quiet.
const QUIET: Duration = Duration::from_millis(20);
/// A failure is believed only if it lasts, since editors remove a file before they write it.
const SECOND_LOOK: Duration = Duration::from_millis(150);
/// A load frees more than it keeps. That goes back to the kernel unless another save follows so soon.
const BEFORE_TRIM: Duration = Duration::from_millis(300);
/// Catches what inotify can't see or has no room for.
const POLL: Duration = Duration::from_secs(2);

#[derive(PartialEq, Clone, Copy)]
enum Look {
    /// Nothing to do until something changes.
    Settled,
    /// A save was under way, or there are new files to watch: look again.
    Stale,
    /// The files are bad, for the first time.
    Failed,
    /// A file is open or can't be read, which may pass with no event.
    Unreadable,
}

struct Watch {
    store: Arc<PolicyStore>,
    watcher: Option<RecommendedWatcher>,
    events: mpsc::Receiver<notify::Result<notify::Event>>,
    /// Each watched folder, with the inode that it had.
    folders: BTreeSet<(PathBuf, u64)>,
    /// Where a new file may define a sandbox.
    policies: PathBuf,
    /// The other paths whose change matters.
    paths: HashSet<PathBuf>,
    /// Other users' files that have been written and not closed. The loader can tell that only of our own.
    writing: HashSet<PathBuf>,
}

pub fn watch(store: Arc<PolicyStore>) -> Result<()> {
    let (sender, events) = mpsc::channel();
    let config = Config::default().with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
    let watcher = RecommendedWatcher::new(sender.clone(), config)
        .inspect_err(|error| tracing::warn!("watching by polling alone: {error}"));
    let watch = Watch {
        store,
        watcher: watcher.ok(),
        events,
        folders: BTreeSet::new(),
        policies: PathBuf::new(),
        paths: HashSet::new(),
        writing: HashSet::new(),
    };
    std::thread::Builder::new().name("reload".into()).spawn(move || {
        let _keeps_the_channel_open = sender;
        watch.run();
    })?;
    Ok(())
}

impl Watch {
    fn run(mut self) {
        let mut failed_before = false;
        loop {
            // Armed before the files are read, so that no change falls between the two.
            let stamps = self.arm();
            let look = self.look(failed_before);
            failed_before = look == Look::Failed;
            match look {
                Look::Failed => _ = self.changed_within(SECOND_LOOK),
                Look::Unreadable => _ = self.changed_within(POLL),
                Look::Stale => {}
                // This is the one thread that wakes when all is quiet.
                Look::Settled => {
                    let mut wait = BEFORE_TRIM;
                    while !self.changed_within(wait) && self.stamps() == stamps {
                        crate::os::raw::trim_memory();
                        wait = POLL;
                    }
                }
            }
            while self.changed_within(QUIET) {}
        }
    }

    fn look(&mut self, failed_before: bool) -> Look {
        let store = self.store.clone();
        let hold = store.hold();
        let loaded = store.folder().load_now();
        let (old, valid) = (store.in_force(), loaded.set.is_some());
        if self.changed_within(Duration::ZERO) {
            Look::Stale
        } else if loaded.busy
            || loaded
                .wanted
                .iter()
                .any(|path| !self.writing.is_empty() && self.writing.contains(&RealPath::follow(path).end))
        {
            Look::Unreadable
        } else if valid && old.failure.is_none() && loaded.folder.fingerprint() == old.fingerprint {
            Look::Settled
        } else if !valid && !failed_before && old.failure.is_none() {
            Look::Failed
        } else {
            let (same_files, all_read) =
                (loaded.wanted == old.wanted, loaded.wanted.len() == loaded.folder.texts.len());
            hold.apply(loaded);
            if !same_files {
                Look::Stale
            } else if all_read {
                Look::Settled
            } else {
                Look::Unreadable
            }
        }
    }

    fn arm(&mut self) -> Vec<Option<Stamp>> {
        let real_paths = self.sources().into_iter().map(|path| RealPath::follow(&path));
        let ends: Vec<_> =
            real_paths.flat_map(|real_path| real_path.links.into_iter().chain([real_path.end])).collect();
        self.paths = ends.iter().flat_map(|path| path.ancestors().take(2)).map(Path::to_path_buf).collect();
        let wanted =
            self.paths.iter().filter_map(|path| path.parent()).chain(ends.iter().map(PathBuf::as_path));
        let inode = |path: &Path| {
            fs::symlink_metadata(path)
                .ok()
                .filter(|metadata| metadata.is_dir())
                .map(|metadata| metadata.ino())
        };
        let folders: BTreeSet<_> =
            wanted.filter_map(|path| Some((path.to_path_buf(), inode(path)?))).collect();
        if let Some(watcher) = &mut self.watcher {
            self.folders
                .difference(&folders)
                .for_each(|(path, _)| _ = watcher.unwatch(path).traced("unwatching a folder"));
            folders.iter().for_each(|(path, _)| {
                _ = watcher.watch(path, RecursiveMode::NonRecursive).traced("watching a folder")
            });
        }
        (self.folders, self.policies) = (folders, RealPath::follow(&self.store.source.path).end);
        self.stamps()
    }

    fn sources(&self) -> Vec<PathBuf> {
        [self.store.in_force().wanted.clone(), vec![self.store.source.path.clone()]].concat()
    }

    fn stamps(&self) -> Vec<Option<Stamp>> {
        self.sources().iter().map(Stamp::of).collect()
    }

    fn changed_within(&mut self, time: Duration) -> bool {
        let deadline = Instant::now() + time;
        while let Ok(event) = self.events.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            let Some(event) = event.traced("watching the policy") else { continue };
            let is_yaml = |path: &Path| {
                path.parent() == Some(&self.policies)
                    && path.extension().is_some_and(|end| end == "yaml" || end == "yml")
            };
            let mut matters = event.need_rescan();
            for path in event.paths.into_iter().filter(|path| self.paths.contains(path) || is_yaml(path)) {
                matters = true;
                let foreign = || {
                    fs::metadata(&path)
                        .is_ok_and(|metadata| metadata.uid() != crate::os::privilege::effective_uid())
                };
                match event.kind {
                    EventKind::Modify(ModifyKind::Data(_)) if foreign() => _ = self.writing.insert(path),
                    EventKind::Access(AccessKind::Close(_))
                    | EventKind::Remove(_)
                    | EventKind::Modify(ModifyKind::Name(_)) => {
                        self.writing.remove(&path);
                    }
                    _ => {}
                }
            }
            if matters {
                return true;
            }
        }
        false
    }
}
