//! The two seccomp filters: a deny list for a run, and an allow list for the jailer.

use std::collections::BTreeMap;

use anyhow::Result;
use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};

type Rules = BTreeMap<i64, Vec<SeccompRule>>;

/// An agent never needs these, and they reach past the namespaces and Landlock or deep into the kernel.
#[rustfmt::skip]
const FORBIDDEN: &[c_long] = &[
    SYS_acct, SYS_add_key, SYS_bpf, SYS_clock_settime, SYS_delete_module, SYS_fanotify_init, SYS_finit_module,
    SYS_fsconfig, SYS_fsmount, SYS_fsopen, SYS_fspick, SYS_init_module, SYS_kexec_load, SYS_keyctl, SYS_mount,
    SYS_mount_setattr, SYS_move_mount, SYS_open_by_handle_at, SYS_open_tree, SYS_perf_event_open, SYS_pivot_root,
    SYS_quotactl, SYS_reboot, SYS_request_key, SYS_setns, SYS_settimeofday, SYS_swapoff, SYS_swapon, SYS_syslog,
    SYS_umount2, SYS_userfaultfd,
];

/// These look absent, so that programs fall back. A filter can't see the flags of `clone3`, or any of what
/// io_uring does, which includes opening the sockets that are refused below.
const ABSENT: &[c_long] = &[SYS_clone3, SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register];

/// For the jailer: to wait, to exchange messages, to read /proc and a cgroup's files, and to manage its own memory.
#[rustfmt::skip]
pub const WATCHING: &[c_long] = &[
    SYS_ppoll, SYS_clock_nanosleep, SYS_nanosleep, SYS_clock_gettime, SYS_restart_syscall, SYS_futex, SYS_read,
    SYS_write, SYS_writev, SYS_recvfrom, SYS_recvmsg, SYS_sendto, SYS_sendmsg, SYS_close, SYS_fcntl, SYS_lseek, SYS_fstat,
    SYS_newfstatat, SYS_statx, SYS_readlinkat, SYS_getdents64, SYS_pidfd_open, SYS_brk, SYS_mmap, SYS_mremap, SYS_munmap,
    SYS_madvise, SYS_getrandom, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_exit, SYS_exit_group,
    #[cfg(target_arch = "x86_64")] SYS_poll,
    #[cfg(target_arch = "x86_64")] SYS_stat,
    #[cfg(target_arch = "x86_64")] SYS_lstat,
];
/// For the jailer: to make a TCP socket for a published port, to kill process 1, and to remove the cgroup.
pub const ENDING_A_RUN: &[c_long] = &[SYS_socket, SYS_pidfd_send_signal, SYS_waitid, SYS_unlinkat];
/// For a rootless jailer: to mark the socket of a published port.
pub const MARKING: &[c_long] = &[SYS_setsockopt];
/// For the jailer: to find a path as the user would, and mount over it.
#[rustfmt::skip]
pub const MOUNTING: &[c_long] = &[
    SYS_inotify_add_watch, SYS_setgroups, SYS_setfsuid, SYS_setfsgid, SYS_openat2, SYS_open_tree, SYS_fsopen,
    SYS_fsconfig, SYS_fsmount, SYS_mount_setattr, SYS_move_mount, SYS_mkdirat, SYS_mknodat, SYS_symlinkat,
];

/// Every other call fails with EPERM. `open` and `openat` are allowed for reading, and `socket` only for TCP.
pub fn confine_jailer(allowed: &[&[c_long]]) -> Result<()> {
    let mut rules: Rules = allowed.concat().into_iter().map(|call| (call, Vec::new())).collect();
    let read_only = |argument| {
        rule(&[(argument, SeccompCmpOp::MaskedEq((O_WRONLY | O_RDWR | O_CREAT | O_TRUNC) as u64), 0)])
    };
    rules.insert(SYS_openat, vec![read_only(2)?]);
    #[cfg(target_arch = "x86_64")]
    rules.insert(SYS_open, vec![read_only(1)?]);
    if let Some(sockets) = rules.get_mut(&SYS_socket) {
        let tcp =
            |family| rule(&[(0, SeccompCmpOp::Eq, family), (1, SeccompCmpOp::MaskedEq(0xf), SOCK_STREAM)]);
        *sockets = vec![tcp(AF_INET)?, tcp(AF_INET6)?];
    }
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter =
        SeccompFilter::new(rules, SeccompAction::Errno(EPERM as u32), SeccompAction::Allow, architecture)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

/// `locked` is for a policy with a list of commands.
pub fn confine_run(locked: bool) -> Result<()> {
    let mut forbidden: Rules = FORBIDDEN.iter().map(|call| (*call, Vec::new())).collect();
    // Browsers confine their own pages with user, PID and network namespaces. The cgroup holds there too.
    let namespaces = [CLONE_NEWNS, CLONE_NEWCGROUP].into_iter().chain(locked.then_some(CLONE_NEWUSER));
    let with_flag: Vec<_> = namespaces
        .map(|flag| rule(&[(0, SeccompCmpOp::MaskedEq(flag as u64), flag)]))
        .collect::<Result<_>>()?;
    forbidden.extend([(SYS_clone, with_flag.clone()), (SYS_unshare, with_flag)]);
    let typing = [TIOCSTI, TIOCLINUX].map(|request| rule(&[(1, SeccompCmpOp::Eq, request as c_int)]));
    forbidden.insert(SYS_ioctl, typing.into_iter().collect::<Result<_>>()?);
    // Other families, vsock for one, belong to no network namespace.
    let other_family = [AF_UNIX, AF_INET, AF_INET6, AF_NETLINK].map(|family| (0, SeccompCmpOp::Ne, family));
    let other_netlink =
        [NETLINK_ROUTE, NETLINK_SOCK_DIAG, NETLINK_KOBJECT_UEVENT].map(|kind| (2, SeccompCmpOp::Ne, kind));
    let other_netlink = [&[(0, SeccompCmpOp::Eq, AF_NETLINK)][..], &other_netlink].concat();
    forbidden.extend([
        (SYS_socket, vec![rule(&other_family)?, rule(&other_netlink)?]),
        (SYS_socketpair, vec![rule(&other_family)?]),
    ]);

    // Landlock has no say over a memfd, which could be executed.
    let absent =
        ABSENT.iter().chain(locked.then_some(&SYS_memfd_create)).map(|call| (*call, Vec::new())).collect();
    // x32 calls carry the same architecture tag with other numbers: load the number, and refuse those.
    let instruction = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let no_x32 = vec![
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        instruction(BPF_JMP | BPF_JGE | BPF_K, 1, 0x4000_0000),
        instruction(BPF_RET | BPF_K, 0, SECCOMP_RET_ERRNO | ENOSYS as u32),
    ];
    seccompiler::apply_filter(&[no_x32, compile(absent, ENOSYS)?].concat())?;
    Ok(seccompiler::apply_filter(&compile(forbidden, EPERM)?)?)
}

/// Matches when all the comparisons of arguments hold.
fn rule(conditions: &[(u8, SeccompCmpOp, c_int)]) -> Result<SeccompRule> {
    let condition = |(argument, op, value): &(u8, SeccompCmpOp, c_int)| {
        SeccompCondition::new(*argument, SeccompCmpArgLen::Dword, op.clone(), *value as u64)
    };
    Ok(SeccompRule::new(conditions.iter().map(condition).collect::<Result<_, _>>()?)?)
}

fn compile(rules: Rules, error: c_int) -> Result<BpfProgram> {
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        SeccompAction::Errno(error as u32),
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(filter.try_into()?)
}
