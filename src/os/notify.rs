//! Seccomp user notification: system calls that wait until another process has looked at them.

use std::{
    collections::HashMap,
    io::{self, IoSlice, IoSliceMut},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use libc::*;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};

use super::{Traced, raw};

/// Each call, with whether a folder's descriptor comes before its path.
const EXECUTING: &[(c_long, bool)] = &[(SYS_execve, false), (SYS_execveat, true)];
#[rustfmt::skip]
const LOOKING: &[(c_long, bool)] = &[
    (SYS_openat, true), (SYS_openat2, true), (SYS_newfstatat, true), (SYS_statx, true), (SYS_faccessat, true),
    (SYS_faccessat2, true), (SYS_chdir, false),
    #[cfg(target_arch = "x86_64")] (SYS_open, false),
    #[cfg(target_arch = "x86_64")] (SYS_stat, false),
    #[cfg(target_arch = "x86_64")] (SYS_lstat, false),
    #[cfg(target_arch = "x86_64")] (SYS_access, false),
];

const ARGUMENTS: u32 = std::mem::offset_of!(seccomp_data, args) as u32;
/// No page is smaller.
const CHUNK: u64 = 4096;
/// The kernel's limit on one argument.
const LONGEST_STRING: usize = 128 << 10;

pub struct Listener(OwnedFd);

pub enum Notification {
    Call(Call),
    /// `sigaction` for SIGCHLD, with the address of the new action.
    ChildHandler {
        id: u64,
        pid: u32,
        action: u64,
    },
}

/// A call that takes a path. The addresses are in the caller's memory.
pub struct Call {
    pub id: u64,
    /// The calling thread.
    pub pid: u32,
    /// What a relative path starts from, if not the current folder.
    pub folder: Option<i32>,
    pub path: u64,
    /// `argv`, if it executes the file.
    pub arguments: Option<u64>,
}

/// Reads another process's memory, each part of it once.
pub struct Memory {
    pid: u32,
    chunks: HashMap<u64, Vec<u8>>,
}

impl Listener {
    /// From now on each `execve` of this process and its descendants waits for an answer, as does setting a handler for
    /// SIGCHLD, and with `lookups` each call that looks for a file.
    /// The run's own filter has dealt with other architectures' calls.
    pub fn install(lookups: bool) -> io::Result<Self> {
        let instruction = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
        let mut filter = vec![instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
        for (call, _) in EXECUTING.iter().chain(if lookups { LOOKING } else { &[] }) {
            filter.push(instruction(BPF_JMP | BPF_JEQ | BPF_K, 1, *call as u32));
            filter.push(instruction(BPF_RET | BPF_K, 0, SECCOMP_RET_USER_NOTIF));
        }
        // `rt_sigaction(SIGCHLD, …, NULL)`. Each test that fails jumps to the last instruction.
        let argument = |index: u32| instruction(BPF_LD | BPF_W | BPF_ABS, 0, ARGUMENTS + 8 * index);
        filter.extend([
            instruction(BPF_JMP | BPF_JEQ | BPF_K, 5, SYS_rt_sigaction as u32),
            argument(0),
            instruction(BPF_JMP | BPF_JEQ | BPF_K, 3, SIGCHLD as u32),
            argument(2),
            instruction(BPF_JMP | BPF_JEQ | BPF_K, 1, 0),
            instruction(BPF_RET | BPF_K, 0, SECCOMP_RET_USER_NOTIF),
            instruction(BPF_RET | BPF_K, 0, SECCOMP_RET_ALLOW),
        ]);
        raw::install_notifying_filter(&filter).map(Self)
    }

    /// Call it only when the listener is readable. It fails if the caller has gone meanwhile.
    pub fn receive(&self) -> io::Result<Notification> {
        let seccomp_notif { id, pid, data, .. } = raw::receive_notification(self.as_fd())?;
        if c_long::from(data.nr) == SYS_rt_sigaction {
            return Ok(Notification::ChildHandler { id, pid, action: data.args[1] });
        }
        let find =
            |calls: &[(c_long, bool)]| calls.iter().find(|(call, _)| *call == c_long::from(data.nr)).copied();
        let has_folder = find(EXECUTING).or(find(LOOKING)).is_some_and(|(_, has_folder)| has_folder);
        let rest = &data.args[usize::from(has_folder)..];
        let folder = Some(data.args[0] as i32).filter(|folder| has_folder && *folder != AT_FDCWD);
        Ok(Notification::Call(Call {
            id,
            pid,
            folder,
            path: rest[0],
            arguments: find(EXECUTING).map(|_| rest[1]),
        }))
    }

    /// Lets a call go on, or has it fail with EPERM.
    pub fn answer(&self, id: u64, allow: bool) {
        let (error, flags) = if allow { (0, SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32) } else { (-EPERM, 0) };
        raw::answer_notification(self.as_fd(), seccomp_notif_resp { id, val: 0, error, flags })
            .traced("answering a call");
    }

    pub fn is_waiting(&self, id: u64) -> bool {
        raw::is_notification_waiting(self.as_fd(), id)
    }
}

impl From<OwnedFd> for Listener {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Memory {
    pub fn of(pid: u32) -> Self {
        Self { pid, chunks: HashMap::new() }
    }

    /// A C string, without its end.
    pub fn string(&mut self, address: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() <= LONGEST_STRING {
            let rest = self.rest_of_chunk(address.wrapping_add(bytes.len() as u64))?;
            let end = memchr::memchr(0, rest);
            bytes.extend(&rest[..end.unwrap_or(rest.len())]);
            if end.is_some() {
                return Ok(bytes);
            }
        }
        Err(io::ErrorKind::ArgumentListTooLong.into())
    }

    /// The strings of an array that ends with a null pointer. It stops early, and says so, once it has `limit` bytes.
    pub fn strings(&mut self, mut address: u64, limit: usize) -> io::Result<(Vec<Vec<u8>>, bool)> {
        let (mut strings, mut size) = (Vec::new(), 0);
        while address != 0 {
            let mut pointer = [0; 8];
            for byte in &mut pointer {
                *byte = self.rest_of_chunk(address)?[0];
                address = address.wrapping_add(1);
            }
            match u64::from_ne_bytes(pointer) {
                0 => break,
                _ if size >= limit => return Ok((strings, true)),
                pointer => strings.push(self.string(pointer)?),
            }
            size += strings.last().map_or(0, Vec::len) + 9;
        }
        Ok((strings, false))
    }

    /// Sets SA_RESTART in the kernel's `sigaction` at this address, whose flags follow the handler.
    pub fn add_restart_flag(&self, action: u64) -> io::Result<()> {
        let (mut flags, pid) = ([0; 8], nix::unistd::Pid::from_raw(self.pid as i32));
        let remote =
            [RemoteIoVec { base: (action as usize).wrapping_add(size_of::<usize>()), len: flags.len() }];
        process_vm_readv(pid, &mut [IoSliceMut::new(&mut flags)], &remote)?;
        let flags = (u64::from_ne_bytes(flags) | SA_RESTART as u64).to_ne_bytes();
        Ok(process_vm_writev(pid, &[IoSlice::new(&flags)], &remote).map(drop)?)
    }

    fn rest_of_chunk(&mut self, address: u64) -> io::Result<&[u8]> {
        let start = address - address % CHUNK;
        if !self.chunks.contains_key(&start) {
            let (mut bytes, pid) = (vec![0; CHUNK as usize], nix::unistd::Pid::from_raw(self.pid as i32));
            let remote = RemoteIoVec { base: start as usize, len: bytes.len() };
            process_vm_readv(pid, &mut [IoSliceMut::new(&mut bytes)], &[remote])?;
            // Scattered strings must not fill our own memory.
            if self.chunks.len() >= 256 {
                self.chunks.clear();
            }
            self.chunks.insert(start, bytes);
        }
        Ok(&self.chunks[&start][(address % CHUNK) as usize..])
    }
}
