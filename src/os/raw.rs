//! The system calls that no library here wraps safely. With `jailer::ebpf::pod`, this is all of the crate's `unsafe`.
#![allow(unsafe_code)]

use std::{
    ffi::c_long,
    fs::File,
    io, mem,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    ptr,
};

use nix::sys::signal::{SigHandler, Signal};
use rustix::mount::MountAttrFlags;
use tokio::io::{Interest, unix::AsyncFd};

/// Whether any process has the file open for writing. Only its owner can ask; for others this is false.
pub fn is_open_for_writing(file: &File) -> bool {
    const F_SETSIG: i32 = 10;
    // SAFETY: both commands take an integer. The lease ends when the file is closed. A writer that
    // comes meanwhile waits, and we get SIGURG, which does nothing, in place of SIGIO, which would end us.
    let leased = unsafe {
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG);
        libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK)
    };
    // Network file systems refuse every lease in the same words, unless their server has delegated the file.
    let remote = || {
        rustix::fs::fstatfs(file)
            .is_ok_and(|fs| [0x6969, 0xff53_4d42, 0xfe53_4d42].contains(&(fs.f_type as u32)))
    };
    leased != 0 && io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock && !remote()
}

/// Runs `child` in a new process, which exits with what it returns. Call it only while there is one thread.
pub fn fork(child: impl FnOnce() -> i32) -> io::Result<i32> {
    // SAFETY: with one thread, no lock is held that the child would inherit.
    match check(unsafe { libc::fork() }.into())? {
        0 => exit_now(child()),
        pid => Ok(pid as i32),
    }
}

/// Like `fork`, into new namespaces, and a cgroup if there is one. Returns the child's pid and a pidfd.
pub fn fork_into(
    namespaces: super::namespaces::Namespaces,
    cgroup: Option<BorrowedFd>,
    child: impl FnOnce() -> i32,
) -> io::Result<(i32, OwnedFd)> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    let mut pidfd: i32 = -1;
    // The fields of `struct clone_args`: flags, pidfd, two thread ids, exit signal, five unused, cgroup.
    let flags =
        u64::from((namespaces.bits() | libc::CLONE_PIDFD) as u32) | cgroup.map_or(0, |_| CLONE_INTO_CGROUP);
    let mut args = [0u64; 11];
    (args[0], args[1], args[4], args[10]) = (
        flags,
        (&raw mut pidfd) as u64,
        libc::SIGCHLD as u64,
        cgroup.map_or(0, |folder| folder.as_raw_fd() as u64),
    );
    // SAFETY: without CLONE_VM this is a fork, made with one thread, and `args` outlives the call.
    match check(unsafe { libc::syscall(libc::SYS_clone3, args.as_ptr(), mem::size_of_val(&args)) })? {
        0 => exit_now(child()),
        // SAFETY: the kernel has just made this descriptor for us.
        pid => Ok((pid as i32, unsafe { OwnedFd::from_raw_fd(pidfd) })),
    }
}

/// Ends a forked process without running the destructors of what it shares with its parent.
fn exit_now(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Closes every descriptor above standard error but `keep`. For a process that has just started or forked,
/// and will never use or drop what owns them.
pub fn close_others(keep: &[BorrowedFd]) {
    let mut kept: Vec<_> =
        keep.iter().map(|fd| fd.as_raw_fd() as u32).chain([u32::MAX]).filter(|fd| *fd > 2).collect();
    kept.sort_unstable();
    let mut first = 3;
    for next in kept {
        // SAFETY: see above. An empty range is refused, which does no harm.
        unsafe { libc::syscall(libc::SYS_close_range, first, next - 1, 0) };
        first = next.saturating_add(1);
    }
}

pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal as i32, ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Has a signal ignored, or restores its default action.
pub fn set_ignored(signal: Signal, ignored: bool) {
    // SAFETY: neither disposition runs any code of ours.
    let result = unsafe {
        nix::sys::signal::signal(signal, if ignored { SigHandler::SigIgn } else { SigHandler::SigDfl })
    };
    if !matches!(signal, Signal::SIGKILL | Signal::SIGSTOP) {
        super::Traced::traced(result, "setting a signal's action");
    }
}

/// Sets and clears `MOUNT_ATTR_*` flags on a mount and all beneath it.
pub fn mount_setattr(
    mount: BorrowedFd,
    set: MountAttrFlags,
    clear: MountAttrFlags,
    recursive: bool,
) -> io::Result<()> {
    let attributes: [u64; 4] = [set.bits().into(), clear.bits().into(), 0, 0];
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    // SAFETY: `attributes` has the layout and size of `struct mount_attr`, and the path is a C string.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags,
            attributes.as_ptr(),
            32usize,
        )
    })
    .map(drop)
}

/// The `bpf` system call, for commands whose attributes are all 32-bit numbers.
pub fn bpf(command: u32, attributes: [u32; 4]) -> io::Result<()> {
    // SAFETY: the commands that we use read the 16 bytes, and take none of them as a pointer.
    check(unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), 16usize) }).map(drop)
}

/// How many of the bytes written to a TCP socket the kernel has not sent yet.
pub fn unsent_bytes(socket: &impl AsRawFd) -> usize {
    let mut bytes: libc::c_int = 0;
    // SAFETY: SIOCOUTQNSD writes one int. If it fails, `bytes` stays 0.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCOUTQNSD as _, &raw mut bytes) };
    bytes as usize
}

/// A number that is the same for all sockets of one network namespace.
pub fn network_of(socket: BorrowedFd) -> io::Result<u64> {
    const SO_NETNS_COOKIE: i32 = 71;
    socket_option(socket, SO_NETNS_COOKIE)
}

/// An option at the socket level, of up to eight bytes.
pub fn socket_option(socket: BorrowedFd, option: i32) -> io::Result<u64> {
    let (mut value, mut length) = (0u64, 8);
    // SAFETY: the kernel writes at most `length` bytes, which is the size of `value`.
    let result = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            option,
            (&raw mut value).cast(),
            &raw mut length,
        )
    };
    check(result.into()).map(|_| value)
}

/// Gives freed memory back to the kernel, which glibc does not do by itself for the middle of a heap.
pub fn trim_memory() {
    // SAFETY: it has no preconditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Has the current runtime watch a descriptor for input.
pub fn watch_input(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and keeps its number, until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}

/// How many messages a socket has had no room for.
pub fn dropped_input(socket: &impl AsRawFd) -> u32 {
    let mut counters = [0u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let mut length = mem::size_of_val(&counters) as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes, and after a failure the counters are still zero.
    unsafe {
        let buffer = counters.as_mut_ptr().cast();
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_MEMINFO, buffer, &raw mut length);
    }
    counters[libc::SK_MEMINFO_DROPS as usize]
}

fn check(result: c_long) -> io::Result<c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// A static glibc would load the host's NSS modules, which belong to another glibc and can crash it.
/// This keeps it to /etc/passwd and /etc/group. In any other build it does nothing.
pub fn prepare_user_lookups() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const libc::c_char, line: *const libc::c_char) -> i32;
        }
        static ONCE: std::sync::Once = std::sync::Once::new();
        ONCE.call_once(|| {
            for database in [c"passwd", c"group", c"initgroups"] {
                // SAFETY: both are static C strings, and no lookup starts before this has finished.
                unsafe { __nss_configure_lookup(database.as_ptr(), c"files".as_ptr()) };
            }
        });
    }
}

/// Installs a seccomp filter, and returns the descriptor on which its notifications come. A call whose notification
/// has been received is then interrupted only by a signal that kills.
pub fn install_notifying_filter(filter: &[libc::sock_filter]) -> io::Result<OwnedFd> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the kernel only reads `program` and the filter, and has just made the descriptor for us.
    unsafe {
        let listener = check(libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &raw const program,
        ))?;
        // This has the caller and the listener hand one core to each other. Linux has it since 6.6.
        libc::ioctl(listener as i32, libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, 1u64);
        Ok(OwnedFd::from_raw_fd(listener as i32))
    }
}

pub fn receive_notification(listener: BorrowedFd) -> io::Result<libc::seccomp_notif> {
    // SAFETY: all zeroes is a valid `seccomp_notif`, and is what the kernel demands before it fills one in.
    unsafe {
        let mut notification: libc::seccomp_notif = mem::zeroed();
        check(
            libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut notification).into(),
        )?;
        Ok(notification)
    }
}

pub fn answer_notification(listener: BorrowedFd, mut answer: libc::seccomp_notif_resp) -> io::Result<()> {
    // SAFETY: the request takes a pointer to just this structure.
    check(
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer) }.into(),
    )
    .map(drop)
}

/// False once the caller has been killed.
pub fn is_notification_waiting(listener: BorrowedFd, id: u64) -> bool {
    // SAFETY: the request reads the eight bytes of an id.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id) == 0 }
}
