//! Finds and removes what a crash left. Policies, keys, logs and private homes are never on the list.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::{
    api::control::Client,
    audit::{Event, Notice},
    config::Home,
    container::Attached,
    history::{History, Usage},
    jailer::{Jailer, root::cgroup, run_id},
    os::{
        channel::Channel,
        paths::{entries, is_unfinished},
        text::{byte_size, counted},
    },
    sandbox::TemporaryHome,
};

/// Anything younger may belong to a process that is only starting.
const SETTLED: Duration = Duration::from_secs(60);

#[derive(Debug, Default, Serialize)]
pub struct Plan {
    pub remove: Vec<Item>,
    /// Ours, but in use.
    pub keep: Vec<Item>,
    pub history: Option<Usage>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Item {
    pub path: PathBuf,
    pub what: String,
    #[serde(skip)]
    is_cgroup: bool,
}

impl Plan {
    pub fn make(home: &Home) -> Self {
        let mut plan = Self::default();
        let mut add = |path: PathBuf, what: &str, free: bool, is_cgroup| {
            if free { &mut plan.remove } else { &mut plan.keep }.push(Item {
                path,
                what: what.into(),
                is_cgroup,
            });
        };
        for folder in cgroups("/sys/fs/cgroup".as_ref()) {
            let free = cgroup::claim(&folder).is_some()
                && crate::os::cgroup::members(&folder).is_ok_and(|members| members.is_empty());
            add(folder, "a run's cgroup", free, true);
        }
        let (attached, answers) = (Attached::all(home), |socket: &Path| Channel::connect(socket).is_ok());
        let mut runs_exist = false;
        for path in entries(&home.runs()) {
            let run = path.file_stem().unwrap_or_default().display().to_string();
            if !run_id::is_valid(&run) {
                continue;
            }
            let alive = answers(&home.run_file(&run, "sock"));
            runs_exist |= alive;
            match attached.iter().find(|record| record.run == run && record.holds()) {
                Some(record) if !alive => add(
                    path,
                    &format!("{} is closed, and has no jailer: attach or detach it", record.name),
                    false,
                    false,
                ),
                _ => add(path, "a run's file", !alive, false),
            }
        }
        let idle = |home: &Home| home.lock_file("gateway").is_ok_and(|lock| lock.try_lock().is_ok());
        if home.socket().exists() {
            add(home.socket(), "the gateway's socket", idle(home), false);
        }
        for path in entries(&home.cache()) {
            let free = !runs_exist && is_settled(&path);
            add(path, "a file made for runs, and made again when needed", free, false);
        }
        let folders = [home.policies(), home.policies().join("includes"), home.state(""), home.runs()];
        for path in folders.iter().flat_map(|folder| entries(folder)).filter(|path| is_unfinished(path)) {
            add(path.clone(), "an unfinished write", is_settled(&path), false);
        }
        for throwaway in TemporaryHome::all() {
            let free = is_settled(&throwaway.root) && idle(&throwaway);
            add(throwaway.root, "the home of a `run --policy`", free, false);
        }
        plan
    }

    /// Shows how much the history takes. It keeps within its bounds by itself.
    pub fn with_history(mut self, history: &History) -> Self {
        let usage = history.usage();
        if usage.runs > 0 {
            let Usage { bytes, runs, max_bytes, max_days, .. } = usage;
            let (size, most) = (byte_size(bytes), byte_size(max_bytes));
            let what = format!(
                "the history of {}, for `undo`: {size}, of at most {most} and {max_days} days",
                counted(runs, "run")
            );
            self.keep.push(Item { path: history.folder.clone(), what, is_cgroup: false });
        }
        Self { history: Some(usage), ..self }
    }

    /// Removes what is still free, and logs each item as a receipt. Returns them.
    pub fn carry_out(&self, home: &Home, jailer: impl FnOnce() -> Result<Jailer>) -> Result<Vec<Item>> {
        let jailer = self.remove.iter().any(|item| item.is_cgroup).then(jailer).transpose()?;
        let (still_free, mut removed) = (Self::make(home).remove, Vec::new());
        let items = || self.remove.iter().filter(|item| still_free.contains(item));
        if let Some(jailer) = jailer {
            jailer.sweep(items().filter(|item| item.is_cgroup).map(|item| item.path.clone()).collect())?;
        }
        for item in items() {
            let path = &item.path;
            match item.is_cgroup {
                true if path.exists() => continue,
                true => Ok(()),
                false if path.is_dir() => crate::os::paths::remove_tree(path),
                false => fs::remove_file(path),
            }
            .with_context(|| format!("removing {}", path.display()))?;
            Client::log(
                home,
                Event::notice(Notice::Cleanup, format!("removed {}, {}", path.display(), item.what)),
            )?;
            removed.push(item.clone());
        }
        Ok(removed)
    }
}

/// A time in the future comes from a clock that once ran fast.
fn is_settled(path: &Path) -> bool {
    fs::symlink_metadata(path)
        .and_then(|found| found.modified())
        .is_ok_and(|time| time.elapsed().unwrap_or_else(|ahead| ahead.duration()) > SETTLED)
}

fn cgroups(folder: &Path) -> Vec<PathBuf> {
    crate::os::cgroup::children(folder)
        .unwrap_or_default()
        .into_iter()
        .flat_map(|path| if cgroup::is_ours(&path) { vec![path] } else { cgroups(&path) })
        .collect()
}
