//! Signal masks, and signals read from a descriptor. A mask belongs to the calling thread and to those it starts.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
};

pub use nix::sys::signal::Signal;
use nix::{
    sys::{
        signal::{self, SigSet},
        signalfd::{SfdFlags, SignalFd},
    },
    unistd::Pid,
};

/// Takes delivery of signals that are blocked.
pub struct SignalReader(SignalFd);

pub struct Received {
    pub signal: Signal,
    /// The kernel sent it, as it does for a terminal's Ctrl-C, and no process did.
    pub from_kernel: bool,
}

impl SignalReader {
    pub fn new(signals: &[Signal]) -> io::Result<Self> {
        Ok(Self(SignalFd::with_flags(&set_of(signals), SfdFlags::SFD_CLOEXEC)?))
    }

    pub fn read(&self) -> io::Result<Received> {
        let info = self.0.read_signal()?.ok_or(io::ErrorKind::WouldBlock)?;
        Ok(Received {
            signal: (info.ssi_signo as i32).try_into()?,
            from_kernel: info.ssi_code == libc::SI_KERNEL,
        })
    }
}

impl AsFd for SignalReader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn block(signals: &[Signal]) -> io::Result<()> {
    Ok(set_of(signals).thread_block()?)
}

pub fn unblock(signals: &[Signal]) -> io::Result<()> {
    Ok(set_of(signals).thread_unblock()?)
}

pub fn block_all() -> io::Result<()> {
    Ok(SigSet::all().thread_set_mask()?)
}

pub fn unblock_all() -> io::Result<()> {
    Ok(SigSet::empty().thread_set_mask()?)
}

pub fn raise(signal: Signal) -> io::Result<()> {
    Ok(signal::raise(signal)?)
}

/// To one process, or to the group that it leads.
pub fn send(pid: i32, signal: Signal, to_group: bool) -> io::Result<()> {
    let pid = Pid::from_raw(pid);
    Ok(if to_group { signal::killpg(pid, signal) } else { signal::kill(pid, signal) }?)
}

fn set_of(signals: &[Signal]) -> SigSet {
    signals.iter().copied().collect()
}
