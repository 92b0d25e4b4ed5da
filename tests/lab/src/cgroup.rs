//! A cgroup that belongs to one test.

use std::fs;
use std::path::{Path, PathBuf};

use crate::wait::poll;
use crate::{Install, PATIENCE, Signal, kill};

/// On drop its processes are killed, and it is removed from each hierarchy in which an engine made it.
pub struct Cgroup {
    /// As an engine's `--cgroup-parent` takes it.
    pub name: String,
    /// In the cgroup2 hierarchy.
    pub folder: PathBuf,
}

impl Cgroup {
    /// The label tells it from the lab's others.
    pub fn new(lab: &Install, label: &str) -> Self {
        let name = format!("{}-{label}", lab.root().file_name().unwrap().display());
        let folder = mounts(&["cgroup2"]).first().expect("cgroup2 is mounted").join(&name);
        fs::create_dir(&folder).unwrap();
        Self { name: format!("/{name}"), folder }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let folders: Vec<_> =
            mounts(&["cgroup2", "cgroup"]).iter().map(|mount| mount.join(&self.name[1..])).collect();
        let gone = poll(PATIENCE, || {
            folders.iter().for_each(|folder| remove(folder));
            folders.iter().all(|folder| !folder.exists()).then_some(())
        });
        assert!(gone.is_some() || std::thread::panicking(), "the cgroup {} is left", self.name);
    }
}

fn remove(folder: &Path) {
    let members = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    members.lines().for_each(|pid| kill(pid.parse().unwrap(), Signal::SIGKILL));
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.filter(|path| path.is_dir()).for_each(|child| remove(&child));
    let _ = fs::remove_dir(folder);
}

fn mounts(kinds: &[&str]) -> Vec<PathBuf> {
    let table = fs::read_to_string("/proc/self/mounts").unwrap();
    let rows = table.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    rows.filter(|row| kinds.contains(&row[2])).map(|row| row[1].into()).collect()
}
