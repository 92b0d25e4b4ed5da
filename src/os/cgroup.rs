//! Finding cgroups, in the unified layout or the hybrid one.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

/// A process's place in one hierarchy.
#[derive(Debug, Clone)]
pub struct CgroupPath {
    /// As `/proc/PID/cgroup` names it.
    pub name: PathBuf,
    pub folder: PathBuf,
}

impl CgroupPath {
    /// In the cgroup2 hierarchy, or in that of a version 1 `controller`.
    pub fn of(pid: i32, controller: Option<&str>) -> Result<Self> {
        let places = fs::read_to_string(format!("/proc/{pid}/cgroup"))
            .with_context(|| format!("reading the cgroup of process {pid}"))?;
        let name = name_in(&places, controller);
        let mounts = fs::read("/proc/self/mountinfo")?;
        let place = super::mounts::parse(&mounts).rev().find_map(|mount| {
            let fits = match controller {
                Some(controller) => mount.kind == "cgroup" && lists(mount.settings, controller),
                None => mount.kind == "cgroup2",
            };
            let folder = super::paths::rebase(name.filter(|_| fits)?, &mount.root, &mount.point)?;
            folder.exists().then_some(Self { name: name?.into(), folder })
        });
        place.with_context(|| {
            format!("no {} file system is mounted that holds process {pid}", controller.unwrap_or("cgroup2"))
        })
    }

    /// The name of a process's cgroup2.
    pub fn name_of(pid: u32) -> Option<PathBuf> {
        name_in(&fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?, None).map(Path::to_owned)
    }

    pub fn child(&self, name: &str) -> Self {
        Self { name: self.name.join(name), folder: self.folder.join(name) }
    }

    pub fn parent(&self) -> Option<Self> {
        Some(Self { name: self.name.parent()?.into(), folder: self.folder.parent()?.into() })
    }
}

/// What the text of a `/proc/PID/cgroup` gives for cgroup2, or for a version 1 `controller`.
pub fn name_in<'t>(text: &'t str, controller: Option<&str>) -> Option<&'t Path> {
    text.split('\n').find_map(|line| {
        let (controllers, name) = line.split_once(':')?.1.split_once(':')?;
        lists(controllers, controller.unwrap_or_default()).then(|| Path::new(name))
    })
}

/// Whether the text of a `/proc/PID/cgroup` puts the process in `cgroup` or beneath it.
pub fn is_member(text: &str, cgroup: &str) -> bool {
    name_in(text, None).is_some_and(|name| name.starts_with(cgroup))
}

/// The processes in a cgroup and beneath it.
pub fn members(folder: &Path) -> io::Result<Vec<u32>> {
    let mut pids: Vec<u32> = fs::read_to_string(folder.join("cgroup.procs"))?
        .lines()
        .filter_map(|line| line.parse().ok())
        .collect();
    for child in children(folder)? {
        pids.extend(members(&child)?);
    }
    Ok(pids)
}

/// The cgroups directly beneath one.
pub fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    Ok(folders.map(|entry| entry.path()).collect())
}

fn lists(list: &str, wanted: &str) -> bool {
    list.split(',').any(|name| name == wanted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_neighbouring_cgroup_is_no_member() {
        assert!(is_member("1:cpu:/\n0::/run/a\n", "/run"));
        assert!(!["0::/run2\n", "0::/run\r\n"].iter().any(|text| is_member(text, "/run")));
    }

    #[test]
    fn each_hierarchy_has_its_own_name() {
        let text = "3:cpu,cpuacct:/one\n1:name=systemd:/two\n0::/a:b\n";
        let names = [Some("cpu"), Some("memory"), None].map(|controller| name_in(text, controller));
        assert_eq!(names, [Some(Path::new("/one")), None, Some(Path::new("/a:b"))]);
    }
}
