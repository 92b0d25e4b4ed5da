//! Chooses how a run is built: in a user namespace, or by root with eBPF.

use anyhow::{Context, Result, ensure};

use crate::{
    jailer::{
        Jailer, Starting,
        protocol::{Backend, Limits},
        root::cgroup,
    },
    os::{privilege::is_root, text::printable},
};

const NO_CGROUP: &str = "`limits` need a cgroup that you may write, and there is none. Start the run from a systemd \
    user session (`loginctl enable-linger` gives one to cron jobs too), or remove `memory`, `processes` and `cpu` from \
    `limits`, or set `capture: ebpf` in config.yaml to use sudo";

/// The back end that a run will have, unless it turns out to be unavailable.
pub enum Candidate {
    /// It has been started already if root has since become another user.
    Ebpf(Option<Jailer>),
    /// The jailer builds its namespaces while the run is planned.
    Rootless { jailer: Starting, may_use_sudo: bool },
}

/// The back end that is tried first. `setting` is `capture` of config.yaml, or `None` for `auto`.
pub fn preferred(setting: Option<Backend>) -> Backend {
    setting.unwrap_or(if is_root() { Backend::Ebpf } else { Backend::Rootless })
}

impl Candidate {
    pub fn rootless(setting: Option<Backend>) -> Result<Self> {
        Ok(Self::Rootless { jailer: Starting::new()?, may_use_sudo: setting.is_none() })
    }

    /// This is when sudo may ask for a password.
    pub fn settle(self, limits: &Limits) -> Result<Jailer> {
        let (mut jailer, may_use_sudo) = match self {
            Self::Ebpf(started) => return started.map_or_else(Jailer::start, Ok),
            Self::Rootless { jailer, may_use_sudo } => (jailer, may_use_sudo),
        };
        if limits.need_cgroup() && !cgroup::may_enforce(limits) {
            // Whether rootless runs work at all comes first.
            if let Err(why) = jailer.ready() {
                return fall_back(why, may_use_sudo);
            }
            jailer = Starting::in_user_scope().context(NO_CGROUP)?;
            return jailer.ready().context(NO_CGROUP);
        }
        jailer.ready().or_else(|why| fall_back(why, may_use_sudo))
    }
}

fn fall_back(why: anyhow::Error, may_use_sudo: bool) -> Result<Jailer> {
    let why = format!("a run without root is not possible here: {why:#}; `openshell doctor` has the fix");
    ensure!(may_use_sudo && Jailer::sudo().is_ok(), why);
    eprintln!("openshell: {}. Trying sudo.", printable(&why));
    Jailer::start()
}
