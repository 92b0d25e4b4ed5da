//! How a run describes itself to the gateway.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    capture::Members,
    credentials::Secret,
    jailer::protocol::Backend,
    net::Name,
    policy::{AgentLayer, Fixed},
};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RunInfo {
    pub id: String,
    pub kind: RunKind,
    pub sandbox: Arc<str>,
    /// The program's name without its arguments, or the container's.
    pub command: String,
    pub audit: bool,
    pub started: Timestamp,
    #[serde(default)]
    pub capture: Backend,
    /// The inode number.
    #[serde(default)]
    pub mount_namespace: u64,
    /// As `/proc/PID/cgroup` names it.
    pub cgroup: String,
    /// Where that is mounted.
    pub cgroup_folder: PathBuf,
    /// Our process 1 inside, or 0.
    pub init: u32,
    /// The search domains of its resolv.conf.
    pub search: Vec<Name>,
    #[serde(default)]
    pub project: Option<ProjectPlace>,
    /// Its project's, as `host/owner/name`, when it started.
    #[serde(default)]
    pub remotes: Vec<String>,
    /// It is that of `provider login`.
    #[serde(default)]
    pub signs_in: bool,
    /// It has a gateway of its own, so nobody would see its questions.
    #[serde(default)]
    pub is_unattended: bool,
    #[serde(default)]
    pub agent: Option<AgentLayer>,
    /// By provider, the agent's keys that the user had exported. They are stored nowhere.
    #[serde(default)]
    pub exported_keys: BTreeMap<String, Secret>,
    /// As its policy was when it started.
    #[serde(default)]
    pub fixed: Fixed,
    /// The `openshell run` that started it.
    #[serde(default)]
    pub launcher: u32,
}

/// Where the layer of a run's project is read from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ProjectPlace {
    pub root: PathBuf,
    /// The file in the OpenShell home that has the text which the user trusted.
    pub trusted: PathBuf,
}

impl RunInfo {
    pub fn members(&self) -> Members {
        match self.capture {
            Backend::Ebpf => {
                Members::Cgroup { name: self.cgroup.clone(), folder: self.cgroup_folder.clone() }
            }
            Backend::Rootless => Members::MountNamespace(self.mount_namespace),
        }
    }

    /// Whether all of its processes have gone.
    pub fn has_ended(&self) -> bool {
        match self.capture {
            Backend::Ebpf => !self.cgroup_folder.exists(),
            Backend::Rootless => !PathBuf::from(format!("/proc/{}", self.init)).exists(),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunKind {
    #[default]
    Command,
    Container,
    /// The clients of the `--proxy` port.
    Proxy,
}
