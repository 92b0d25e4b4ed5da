//! Keeps the history within its age and its size. The oldest goes first.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::Timestamp;
use serde::Serialize;

use super::{
    History, Line, Moment, Record, Snapshot, Store,
    pack::{DRAFT, Pack, PackWriter},
    record::ENDING,
    store::{FULL_PACK, Kind, LARGE_FOLDER, LATEST, large_id},
    tree::{Content, Id},
};
use crate::os::{
    Traced,
    paths::{entries, remove_tree},
    rotating,
};

/// Pruning is due after this long, or once a run has stored this much.
const INTERVAL: Duration = Duration::from_secs(3600);
const MUCH: u64 = 16 << 20;
/// A pack below this size is merged with the others.
const SMALL_PACK: u64 = 4 << 20;

#[derive(Debug, Clone, Copy, Serialize)]
pub struct Usage {
    pub bytes: u64,
    pub runs: usize,
    pub max_bytes: u64,
    pub max_days: u64,
}

/// The objects that snapshots need.
#[derive(Default)]
struct Needed {
    trees: HashSet<Id>,
    files: HashSet<Id>,
}

impl History {
    pub fn usage(&self) -> Usage {
        Usage {
            bytes: size_of(&self.folder),
            runs: self.records().len(),
            max_bytes: self.settings.total_size,
            max_days: self.settings.age.as_secs() / (24 * 3600),
        }
    }

    /// `stored` is how many bytes the caller has just added.
    pub fn prune_if_due(&self, stored: u64) -> io::Result<()> {
        let stamp = self.folder.join("pruned");
        let age =
            fs::metadata(&stamp).and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
        if stored < MUCH.min(self.settings.total_size / 16) && age.is_some_and(|age| age < INTERVAL) {
            return Ok(());
        }
        let stamp = File::create(stamp)?;
        stamp.lock()?;
        self.prune()
    }

    pub fn prune(&self) -> io::Result<()> {
        let oldest = Timestamp::now().saturating_sub(self.settings.age).map_err(io::Error::other)?;
        self.forget_before(oldest)?;
        self.sweep_stores();
        if size_of(&self.folder) > self.settings.total_size
            && let Some(oldest) = self.oldest_that_fits()
        {
            self.forget_before(oldest)?;
            self.sweep_stores();
        }
        Ok(())
    }

    /// Forgets the runs but the last that ended before then, and the periodic snapshots that were taken before then.
    fn forget_before(&self, time: Timestamp) -> io::Result<()> {
        let records = self.records();
        let last_end = last_end(&records);
        for record in &records {
            if record.last_active() < time && Some(record.last_active()) != last_end {
                // Most runs have only some of these.
                self.files_of(record).for_each(|file| _ = fs::remove_file(file));
                continue;
            }
            for (_, moment, snapshot) in &record.snapshots {
                if *moment == Moment::Periodic && snapshot.time < time {
                    self.append(&record.began.id, &Line::Pruned(snapshot.time))?;
                }
            }
        }
        Ok(())
    }

    /// The journal comes last.
    fn files_of(&self, record: &Record) -> impl Iterator<Item = PathBuf> {
        let logs = [self.commands_file(&record.began.id), self.output_file(&record.began.id)];
        let older = logs.each_ref().map(|log| rotating::older(log));
        logs.into_iter().chain(older).chain([self.run_file(&record.began.id, ENDING)])
    }

    /// Going back from the present, how far the history fits in nine tenths of its size. The last run always stays.
    fn oldest_that_fits(&self) -> Option<Timestamp> {
        let (records, mut stores, started) = (self.records(), HashMap::new(), Timestamp::now());
        // A run's first and last snapshots count with its record.
        let mut by_time: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for record in &records {
            let ended = record.last_active();
            by_time.entry(ended).or_default().push((record, None));
            for (root, moment, snapshot) in &record.snapshots {
                let time = if *moment == Moment::Periodic { snapshot.time } else { ended };
                by_time.entry(time).or_default().push((record, Some((*root, *snapshot))));
            }
        }
        let last_end = last_end(&records);
        let (mut bytes, mut fitted) = (0, None);
        for (time, parts) in by_time.into_iter().rev() {
            for (record, snapshot) in parts {
                let Some((root, snapshot)) = snapshot else {
                    bytes += self.files_of(record).map(|file| size_of(&file)).sum::<u64>();
                    continue;
                };
                let path = &record.began.roots[root].path;
                let opened =
                    stores.entry(path).or_insert_with(|| Some((self.store(path).ok()?, Needed::default())));
                bytes += opened.as_mut().map_or(0, |(store, needed)| needed.add(store, snapshot.tree));
            }
            // Live runs count as the newest, and stay too.
            let has_to_stay = Some(time) == last_end || time >= started;
            if bytes > self.settings.total_size / 10 * 9 && !has_to_stay {
                return fitted.into_iter().chain(last_end).min();
            }
            fitted = Some(time);
        }
        None
    }

    /// A store that is in use is left for the next time.
    fn sweep_stores(&self) {
        for folder in entries(&self.stores()).filter(|path| path.is_dir()) {
            let Some(store) = Store::open_alone(&folder) else { continue };
            // The records are read under the lock, since whoever adds a snapshot notes it before letting go.
            let records = self.records();
            let snapshots = records.iter().flat_map(|record| {
                let is_here = |root: usize| self.store_folder(&record.began.roots[root].path) == folder;
                record.snapshots.iter().filter(move |taken| is_here(taken.0)).map(|taken| taken.2)
            });
            sweep(&store, &snapshots.collect::<Vec<_>>()).traced("pruning snapshots");
        }
    }
}

impl Needed {
    /// Returns how many bytes that adds.
    fn add(&mut self, store: &Store, tree: Id) -> u64 {
        let (mut pending, mut bytes) = (vec![tree], 0);
        while let Some(tree) = pending.pop() {
            let entries =
                self.trees.insert(tree).then(|| store.tree(tree).traced("reading a tree")).flatten();
            for entry in entries.into_iter().flatten() {
                // Roughly what an entry takes in its tree.
                bytes += 100;
                match entry.content {
                    Content::Folder(inner) => pending.push(inner),
                    Content::File { stat, data: Some(data) } if self.files.insert(data) => bytes += stat.size,
                    _ => {}
                }
            }
        }
        bytes
    }
}

/// Removes all that the snapshots don't need.
fn sweep(store: &Store, snapshots: &[Snapshot]) -> io::Result<()> {
    if snapshots.is_empty() {
        return remove_tree(&store.folder);
    }
    let is_tree_pack = |path: &PathBuf| path.extension() == Some(Kind::Tree.ending().as_ref());
    if entries(&store.folder).filter(is_tree_pack).count() != store.packs(Kind::Tree).len() {
        return Err(io::Error::other("a pack can't be opened, so what it needs is not known"));
    }
    let mut needed = Needed::default();
    snapshots.iter().for_each(|snapshot| _ = needed.add(store, snapshot.tree));
    if store.latest().is_some_and(|latest| !needed.trees.contains(&latest.tree)) {
        fs::remove_file(store.folder.join(LATEST))?;
    }
    let drafts = entries(&store.folder).filter(|path| path.extension() == Some(DRAFT.as_ref()));
    let large = entries(&store.folder.join(LARGE_FOLDER));
    let unneeded = large.filter(|path| large_id(path).is_none_or(|id| !needed.files.contains(&id)));
    drafts.chain(unneeded).try_for_each(fs::remove_file)?;
    repack(store, Kind::Tree, needed.trees)?;
    repack(store, Kind::File, needed.files)
}

/// Merges the small packs, and rewrites those of which a tenth is not needed.
fn repack(store: &Store, kind: Kind, mut needed: HashSet<Id>) -> io::Result<()> {
    let (mut writer, mut replaced): (Option<PackWriter>, Vec<&Pack>) = (None, Vec::new());
    let packs = store.packs(kind);
    let merges = packs.iter().filter(|pack| pack.size < SMALL_PACK).count() > 8;
    for pack in packs {
        // Each object is kept once, in the largest pack that has it.
        let (kept, dropped): (Vec<_>, Vec<_>) =
            pack.items().into_iter().partition(|item| needed.remove(&item.id));
        let waste: u64 = dropped.iter().map(|item| item.length).sum();
        if !kept.is_empty() && waste <= pack.size / 10 && !(merges && pack.size < SMALL_PACK) {
            continue;
        }
        for item in kept {
            let mut open = writer.take().map_or_else(|| PackWriter::new(&store.folder), Ok)?;
            open.add(item.id, &pack.read(item)?)?;
            writer = Some(open);
        }
        replaced.push(pack);
        if writer.as_ref().is_none_or(|open| open.size >= FULL_PACK) {
            replace(writer.take(), kind, &mut replaced)?;
        }
    }
    replace(writer, kind, &mut replaced)
}

/// The old packs go only when the new one is on disk.
fn replace(new: Option<PackWriter>, kind: Kind, old: &mut Vec<&Pack>) -> io::Result<()> {
    if let Some(path) = new.map(|pack| pack.finish(kind.ending())).transpose()? {
        [&*path, path.parent().unwrap_or(&path)]
            .into_iter()
            .try_for_each(|path| File::open(path)?.sync_all())?;
    }
    old.drain(..).try_for_each(|pack| fs::remove_file(&pack.path))
}

fn last_end(records: &[Record]) -> Option<Timestamp> {
    records.iter().filter(|record| !record.is_live).map(Record::last_active).max()
}

fn size_of(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => entries(path).map(|inner| size_of(&inner)).sum(),
        found => found.map_or(0, |found| found.len()),
    }
}
