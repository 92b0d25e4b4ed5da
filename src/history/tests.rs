//! Undo, tried on random trees and random edits.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    time::Duration,
};

use super::*;
use crate::os::paths::remove_tree;

struct World {
    history: History,
    root: Root,
    _scratch: tempfile::TempDir,
}

impl World {
    fn new() -> Self {
        let scratch = tempfile::tempdir_in("/dev/shm").unwrap();
        let root = Root { path: scratch.path().join("project"), ..Root::default() };
        fs::create_dir(&root.path).unwrap();
        let history =
            History { folder: scratch.path().join("history"), settings: HistorySettings::default() };
        Self { history, root, _scratch: scratch }
    }

    fn run(&self, work: impl FnOnce(&Path)) -> String {
        let (id, time) = (crate::jailer::run_id::new(), jiff::Timestamp::now());
        let began = Began { id, time, roots: vec![self.root.clone()], ..Began::default() };
        let journal = self.history.begin(&began).unwrap();
        let take = |moment| {
            let mut store = self.history.store(&self.root.path).unwrap();
            let snapshot = self.history.snapshot_now(&self.root, &mut store).unwrap();
            journal.add(&Line::Snapshot { root: 0, moment, snapshot }).unwrap();
        };
        take(Moment::Start);
        work(&self.root.path);
        take(Moment::End);
        began.id
    }

    fn plan(&self, run: &str) -> Undo<'_> {
        let record = self.history.record(run).unwrap();
        let changes = self.history.changes(&record, &[], None).unwrap().0;
        Undo::plan(&self.history, &record, changes, &Choice::default()).unwrap()
    }

    fn undo(&self, run: &str) -> String {
        let undo = self.plan(run);
        let id = undo.id().to_owned();
        let failures = undo.carry_out().unwrap();
        assert!(failures.is_empty(), "{failures:?}");
        id
    }

    fn state(&self) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
        let (mut all, mut pending) = (BTreeMap::new(), vec![self.root.path.clone()]);
        while let Some(path) = pending.pop() {
            let found = path.symlink_metadata().unwrap();
            pending.extend(entries(&path).filter(|_| found.is_dir()));
            let link = fs::read_link(&path).map(|target| target.into_os_string().into_encoded_bytes());
            all.insert(
                path.clone(),
                (found.permissions().mode(), link.or(fs::read(&path)).unwrap_or_default()),
            );
        }
        all
    }
}

fn scramble(root: &Path, random: &mut fastrand::Rng, edits: usize) {
    for _ in 0..edits {
        let mut path = root.to_owned();
        for _ in 0..random.usize(1..4) {
            if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                path.push(["a", "b", "c d", "é\n"][random.usize(..4)]);
            }
        }
        let action = random.u8(..7);
        if action == 0 && path.symlink_metadata().is_ok_and(|found| !found.is_symlink()) {
            fs::set_permissions(&path, fs::Permissions::from_mode(0o700 | random.u32(..0o100))).unwrap();
            continue;
        }
        remove_tree(&path).or_else(|_| fs::remove_file(&path)).ok();
        match action {
            1 | 2 => fs::write(&path, vec![random.u8(..3); [0, 9, 300_000][random.usize(..3)]]).unwrap(),
            3 | 4 => fs::create_dir(&path).unwrap(),
            5 => symlink(["..", "a", "/"][random.usize(..3)], &path).unwrap(),
            _ => {}
        }
    }
}

#[test]
fn any_run_is_undone_even_after_a_crash_and_so_is_the_undo() {
    for seed in 0..150 {
        let (world, mut random) = (World::new(), fastrand::Rng::with_seed(seed));
        scramble(&world.root.path, &mut random, 30);
        let before = world.state();
        let run = world.run(|root| scramble(root, &mut random, 12));
        let after = world.state();

        let undo = world.undo(&run);
        assert!(world.state() == before, "seed {seed}");
        assert!(world.plan(&run).roots[0].1.steps.is_empty(), "seed {seed}");
        world.history.prune().unwrap();
        world.undo(&undo);
        assert!(world.state() == after, "seed {seed}");

        let mut cut_short = world.plan(&run);
        let steps = &mut cut_short.roots[0].1.steps;
        steps.truncate(random.usize(..=steps.len()));
        cut_short.carry_out().unwrap();
        world.undo(&run);
        assert!(world.state() == before, "seed {seed}");
    }
}

#[test]
fn no_later_edit_is_lost() {
    for seed in 0..150 {
        let (world, mut random) = (World::new(), fastrand::Rng::with_seed(seed));
        scramble(&world.root.path, &mut random, 30);
        let run = world.run(|root| scramble(root, &mut random, 12));
        let after = world.state();
        scramble(&world.root.path, &mut random, 4);
        let edited = world.state();
        world.undo(&run);
        let now = world.state();
        for (path, version) in edited.iter().filter(|(_, (mode, _))| mode & 0o170_000 != 0o040_000) {
            assert!(
                after.get(path) == Some(version) || now.get(path) == Some(version),
                "seed {seed}: {path:?}"
            );
        }
    }
}

#[test]
fn the_oldest_runs_go_when_the_history_is_too_large_or_too_old() {
    let mut world = World::new();
    world.history.settings.total_size = 1 << 20;
    let write = |root: &Path, byte: u8| {
        fs::write(root.join("large"), vec![byte; 300_000]).unwrap();
        fs::write(root.join("small"), vec![byte; 100_000]).unwrap();
    };
    let runs: Vec<_> = (0..20).map(|byte| world.run(|root| write(root, byte))).collect();
    world.history.prune().unwrap();
    assert!(world.history.usage().bytes <= 1 << 20 && world.history.record(&runs[0]).is_none());
    world.undo(&runs[19]);
    assert_eq!(fs::read(world.root.path.join("small")).unwrap(), [18; 100_000]);

    world.history.settings.age = Duration::ZERO;
    world.history.prune().unwrap();
    assert_eq!(world.history.usage().runs, 1);
}

#[test]
fn what_a_power_cut_has_damaged_is_stored_again() {
    let world = World::new();
    fs::write(world.root.path.join("file"), "kept").unwrap();
    std::thread::sleep(Duration::from_millis(30));
    world.run(|_| ());
    let store = world.history.store_folder(&world.root.path);
    let pack = entries(&store).find(|path| path.extension() == Some("files".as_ref())).unwrap();
    fs::write(&pack, [b"lost", &fs::read(&pack).unwrap()[4..]].concat()).unwrap();
    fs::write(store.join("unsynced-another-boot"), "").unwrap();
    world.undo(&world.run(|root| fs::remove_file(root.join("file")).unwrap()));
    assert_eq!(fs::read(world.root.path.join("file")).unwrap(), b"kept");
}
