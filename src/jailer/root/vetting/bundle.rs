//! Vets a container that is still being made, by the settings in its OCI bundle. Its processes would tell nothing,
//! since they have their runtime's privileges until the program starts.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use oci_spec::runtime::{Capability, LinuxCapabilities, LinuxNamespace, LinuxNamespaceType, Mount};
use serde::Deserialize;

use super::{check_capabilities, check_mount, check_sight};
use crate::os::{mounts, paths::RealPath};

/// The parts of `config.json` that matter here. The rest is not parsed, so that a setting which a newer runtime
/// adds refuses no container.
#[derive(Deserialize)]
pub struct Bundle {
    #[serde(default)]
    mounts: Option<Vec<Mount>>,
    process: Option<Process>,
    linux: Option<Linux>,
}

#[derive(Deserialize)]
struct Process {
    capabilities: Option<LinuxCapabilities>,
}

#[derive(Deserialize)]
struct Linux {
    namespaces: Option<Vec<LinuxNamespace>>,
}

impl Bundle {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join("config.json");
        let bytes = fs::read(&path).with_context(|| format!("reading {}", path.display()))?;
        serde_json::from_slice(&bytes)
            .with_context(|| format!("{} is not a container's settings", path.display()))
    }

    /// `home` is the OpenShell home.
    pub fn check(&self, pid: u32, home: &Path) -> Result<()> {
        check_sight(pid)?;
        check_capabilities(|_, capability| self.grants(capability), false)?;
        let table = fs::read("/proc/self/mountinfo")?;
        let cgroup_trees: Vec<_> =
            mounts::parse(&table).filter(|mount| mount.kind.starts_with("cgroup")).collect();
        for mount in self.mounts.iter().flatten() {
            let source = mount.source().clone().unwrap_or_default();
            let source = if source.is_absolute() { RealPath::follow(&source).end } else { source };
            ensure!(
                !self.exposes_cgroups(mount, &source, &cgroup_trees),
                "it can write the cgroup tree through {}, and so leave its cgroup",
                source.display()
            );
            if source.is_absolute() {
                check_mount(&source, &source, home)?;
            }
        }
        Ok(())
    }

    /// The host's file that will be its /etc/resolv.conf.
    pub fn resolv_conf(&self) -> Option<&PathBuf> {
        let mut mounts = self.mounts.iter().flatten();
        mounts.find(|mount| mount.destination() == Path::new("/etc/resolv.conf"))?.source().as_ref()
    }

    fn grants(&self, capability: Capability) -> bool {
        let Some(sets) = self.process.as_ref().and_then(|process| process.capabilities.as_ref()) else {
            return false;
        };
        let sets = [sets.bounding(), sets.effective(), sets.inheritable(), sets.permitted(), sets.ambient()];
        sets.into_iter().flatten().any(|set| set.contains(&capability))
    }

    fn exposes_cgroups(&self, mount: &Mount, source: &Path, host_trees: &[mounts::Mount]) -> bool {
        let has = |option: &str| mount.options().iter().flatten().any(|given| given == option);
        let mut namespaces = self.linux.iter().flat_map(|linux| linux.namespaces.iter().flatten());
        let has_own_namespace = namespaces.any(|namespace| namespace.typ() == LinuxNamespaceType::Cgroup);
        let is_whole_tree =
            matches!(mount.typ().as_deref(), Some("cgroup" | "cgroup2")) && !has_own_namespace;
        // `ro` covers only the top mount of a recursive bind.
        let binds = |tree: &mounts::Mount| match source.starts_with(&tree.point) {
            true => !has("ro") && !has("rro"),
            false => tree.point.starts_with(source) && tree.writable && has("rbind") && !has("rro"),
        };
        (is_whole_tree && !has("ro")) || host_trees.iter().any(binds)
    }
}
