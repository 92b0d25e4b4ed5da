//! Refuses the system calls that an agent never needs, and that reach past the other walls or deep into the kernel.

use std::collections::BTreeMap;

use anyhow::Result;
use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};

type Rules = BTreeMap<i64, Vec<SeccompRule>>;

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

/// `locked` is for a policy with a list of commands.
pub fn restrict(locked: bool) -> Result<()> {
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
