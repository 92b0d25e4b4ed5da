//! The run's cgroup, with its limits. No cgroup that was there before is changed.

use std::{
    fs::{self, DirBuilder, File},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, unlinkat};

use crate::{
    jailer::{protocol::Limits, run_id},
    os::Traced,
    os::cgroup::CgroupPath,
};

const PREFIX: &str = "openshell-";
const CPU_PERIOD: f64 = 100_000.0;

pub struct Cgroup {
    pub place: CgroupPath,
    pub folder: File,
    _made: Vec<Made>,
    /// Limits go in the version 1 hierarchies where the controllers are mounted there.
    legacy: Vec<CgroupPath>,
}

/// Locked while it is in use, so that an unlocked and empty one is known to be left over.
struct Made {
    parent: File,
    name: String,
    _lock: File,
}

/// A controller, with the files and values that set a limit in version 2 and in version 1.
/// Only the first file of each must exist.
struct Setting {
    controller: &'static str,
    unified: Vec<(&'static str, String)>,
    legacy: Vec<(&'static str, String)>,
}

/// The cgroups that a run's own are made in, each with the limits that it takes.
struct Parents {
    unified: (CgroupPath, Vec<Setting>),
    legacy: Vec<(CgroupPath, Setting)>,
}

/// Whether this process may make cgroups with these limits.
pub fn may_enforce(limits: &Limits) -> bool {
    let is_writable =
        |place: &CgroupPath| rustix::fs::access(&place.folder, rustix::fs::Access::WRITE_OK).is_ok();
    Parents::find(std::process::id() as i32, limits).is_ok_and(|parents| {
        is_writable(&parents.unified.0) && parents.legacy.iter().all(|(parent, _)| is_writable(parent))
    })
}

impl Parents {
    fn find(caller: i32, limits: &Limits) -> Result<Self> {
        let (mut legacy, mut unified) = (Vec::new(), Vec::new());
        for setting in settings(limits) {
            match CgroupPath::of(caller, Some(setting.controller)) {
                Ok(parent) => legacy.push((parent, setting)),
                Err(_) => unified.push(setting),
            }
        }
        // A cgroup that holds processes can't hand controllers down, so limits need one further up.
        let offers = |place: &CgroupPath| {
            let offered = fs::read_to_string(place.folder.join("cgroup.subtree_control")).unwrap_or_default();
            unified.iter().all(|setting| offered.split_whitespace().any(|name| name == setting.controller))
        };
        let names = || unified.iter().map(|setting| setting.controller).collect::<Vec<_>>().join(" and ");
        let parent = std::iter::successors(Some(CgroupPath::of(caller, None)?), CgroupPath::parent)
            .find(|place| unified.is_empty() || offers(place))
            .with_context(|| {
                format!("`limits` can't be enforced: no cgroup above this one offers {}", names())
            })?;
        Ok(Self { unified: (parent, unified), legacy })
    }
}

impl Cgroup {
    pub fn create(caller: i32, id: &str, limits: &Limits) -> Result<Self> {
        let name = format!("{PREFIX}{id}");
        let (mut made, mut legacy) = (Vec::new(), Vec::new());
        let Parents { unified: (parent, unified), legacy: legacy_parents } = Parents::find(caller, limits)?;
        for (parent, setting) in legacy_parents {
            made.push(Made::create(&parent.folder, &name)?);
            legacy.push(parent.child(&name));
            write(&parent.child(&name), &setting.legacy)?;
        }
        made.push(Made::create(&parent.folder, &name)?);
        let place = parent.child(&name);
        unified.iter().try_for_each(|setting| write(&place, &setting.unified))?;
        Ok(Self { folder: File::open(&place.folder)?, place, _made: made, legacy })
    }

    /// Moves the calling process into the version 1 cgroups.
    pub fn join_legacy(&self) -> Result<()> {
        self.legacy.iter().try_for_each(|place| write(place, &[("tasks", "0".into())]))
    }
}

impl Made {
    fn create(folder: &Path, name: &str) -> Result<Self> {
        let parent = File::open(folder)?;
        sweep(fs::read_dir(folder)?.flatten().map(|entry| entry.path()));
        let path = folder.join(name);
        for _ in 0..10 {
            DirBuilder::new()
                .mode(0o755)
                .create(&path)
                .with_context(|| format!("making the cgroup {}", path.display()))?;
            // Another run's sweep may take it before we have it locked.
            if let Some(lock) =
                File::open(&path).ok().filter(|lock| lock.lock_shared().is_ok() && path.exists())
            {
                return Ok(Self { parent, name: name.into(), _lock: lock });
            }
        }
        anyhow::bail!("the cgroup {} keeps being removed", path.display())
    }
}

impl Drop for Made {
    fn drop(&mut self) {
        unlinkat(&self.parent, &self.name, AtFlags::REMOVEDIR).traced("removing the cgroup");
    }
}

pub fn is_ours(folder: &Path) -> bool {
    folder.file_name().and_then(|name| name.to_str()?.strip_prefix(PREFIX)).is_some_and(run_id::is_valid)
}

/// A lock on a cgroup of ours, which can be had only if its jailer was killed.
pub fn claim(folder: &Path) -> Option<File> {
    is_ours(folder).then(|| File::open(folder).ok())?.filter(|lock| lock.try_lock().is_ok())
}

/// Removes those that can be claimed. The kernel refuses any that holds a process.
pub fn sweep(folders: impl IntoIterator<Item = std::path::PathBuf>) {
    for folder in folders {
        if let Some(_lock) = claim(&folder) {
            fs::remove_dir(&folder).traced("removing a leftover cgroup");
        }
    }
}

fn settings(limits: &Limits) -> impl Iterator<Item = Setting> {
    let memory = limits.memory.map(|bytes| Setting {
        controller: "memory",
        unified: vec![("memory.max", bytes.to_string()), ("memory.swap.max", "0".into())],
        legacy: vec![
            ("memory.limit_in_bytes", bytes.to_string()),
            ("memory.memsw.limit_in_bytes", bytes.to_string()),
        ],
    });
    // Two of the processes are ours.
    let processes = limits.processes.map(|count| vec![("pids.max", (u64::from(count) + 2).to_string())]);
    let processes =
        processes.map(|files| Setting { controller: "pids", unified: files.clone(), legacy: files });
    let cpu = limits.cpu.map(|cores| (cores * CPU_PERIOD).round()).map(|quota| Setting {
        controller: "cpu",
        unified: vec![("cpu.max", format!("{quota} {CPU_PERIOD}"))],
        legacy: vec![("cpu.cfs_quota_us", quota.to_string())],
    });
    [memory, processes, cpu].into_iter().flatten()
}

fn write(place: &CgroupPath, files: &[(&str, String)]) -> Result<()> {
    for (index, (name, value)) in files.iter().enumerate() {
        let path = place.folder.join(name);
        if index == 0 || path.exists() {
            fs::write(&path, value)
                .with_context(|| format!("`limits` can't be enforced: writing {}", path.display()))?;
        }
    }
    Ok(())
}
