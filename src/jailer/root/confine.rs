//! What the jailer keeps of its powers once the set-up is done.

use anyhow::{Context, Result};
use rustix::thread::CapabilitySet;

use crate::os::{privilege, seccomp};

/// What the jailer has left to do.
#[derive(Clone, Copy, PartialEq)]
pub enum Duty {
    /// Say what a process executes.
    Identify,
    /// Make sockets for a run's published ports, and at its end kill it and remove its cgroup.
    Supervise,
    /// Mark those sockets, so that nftables leaves them alone.
    Mark,
    /// Mount again over a guarded path that the host has replaced, and mount a path that is granted later.
    Guard,
}

pub fn to(duties: &[Duty]) -> Result<()> {
    let (mut capabilities, mut calls) = (CapabilitySet::empty(), vec![seccomp::WATCHING]);
    for duty in duties {
        let (needed, more_calls) = match duty {
            // For /proc/PID/exe of another user's process. The ptrace call itself is refused by the filter.
            Duty::Identify => (CapabilitySet::SYS_PTRACE, &[][..]),
            // The cgroup above the run's may belong to the user.
            Duty::Supervise => (CapabilitySet::KILL | CapabilitySet::DAC_OVERRIDE, seccomp::ENDING_A_RUN),
            Duty::Mark => (CapabilitySet::NET_RAW, seccomp::MARKING),
            // Paths are opened with the user's ids, and mounted over with ours.
            Duty::Guard => {
                (CapabilitySet::SYS_ADMIN | CapabilitySet::SETUID | CapabilitySet::SETGID, seccomp::MOUNTING)
            }
        };
        capabilities |= needed;
        calls.push(more_calls);
    }
    privilege::keep_only(capabilities, None).context("dropping the jailer's capabilities")?;
    seccomp::confine_jailer(&calls).context("installing the jailer's seccomp filter")
}
