//! Which processes belong to a run.

use std::{fs, os::unix::fs::MetadataExt, path::PathBuf};

use crate::os::cgroup::{self, CgroupPath};

#[derive(Debug, Clone, Default)]
pub enum Members {
    /// The clients of the proxy port are not known.
    #[default]
    Unknown,
    /// By its name in `/proc/PID/cgroup`, and the folder where that is mounted.
    Cgroup { name: String, folder: PathBuf },
    /// By its inode number. A rootless run may have no cgroup, and seccomp keeps its processes in this namespace.
    MountNamespace(u64),
}

impl Members {
    pub fn contains(&self, pid: u32) -> bool {
        match self {
            Self::Unknown => false,
            Self::Cgroup { name, .. } => CgroupPath::name_of(pid).is_some_and(|its| its.starts_with(name)),
            Self::MountNamespace(inode) => {
                fs::metadata(format!("/proc/{pid}/ns/mnt")).is_ok_and(|its| its.ino() == *inode)
            }
        }
    }

    /// By falling pid. Each is checked only when it is asked for.
    pub fn newest_first(&self) -> impl Iterator<Item = u32> {
        let mut pids = match self {
            Self::Unknown => Vec::new(),
            Self::Cgroup { folder, .. } => cgroup::members(folder).unwrap_or_default(),
            Self::MountNamespace(_) => {
                let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
                entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
            }
        };
        pids.sort_unstable();
        pids.into_iter().rev().filter(|pid| matches!(self, Self::Cgroup { .. }) || self.contains(*pid))
    }
}
