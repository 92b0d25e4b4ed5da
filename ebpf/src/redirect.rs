//! Sends TCP and DNS to the listeners, and hides from the program that it did.

use aya_ebpf::{
    bindings::{
        BPF_SOCK_OPS_ACTIVE_ESTABLISHED_CB, BPF_SOCK_OPS_PASSIVE_ESTABLISHED_CB, BPF_SOCK_OPS_STATE_CB,
        BPF_SOCK_OPS_STATE_CB_FLAG, BPF_SOCK_OPS_TCP_CONNECT_CB, BPF_TCP_CLOSE, BPF_TCP_SYN_SENT,
    },
    helpers::bpf_get_current_pid_tgid,
    macros::{cgroup_sock_addr, sock_ops},
    programs::{SockAddrContext, SockOpsContext},
};

use crate::{
    DROPS, HOST_PORTS, ORIGINS, PASS, REFUSE,
    abi::{
        Address, INBOUND, LISTENER_PORT, LISTENER_V4, LISTENER_V6, LOCALHOST, OWN, Origin, Source, TCP, UDP,
    },
    is_docker_resolver, is_listener, is_v4, kernel,
};

/// The names mark the programs as ours, for `detach`.
macro_rules! hooks {
    ($($name:ident on $hook:ident => $handler:ident::<$v6:literal>,)*) => {$(
        #[cgroup_sock_addr($hook)]
        fn $name(ctx: SockAddrContext) -> i32 {
            $handler::<$v6>(&ctx)
        }
    )*};
}

hooks! {
    osh_connect4 on connect4 => redirect::<false>,
    osh_connect6 on connect6 => redirect::<true>,
    osh_sendmsg4 on sendmsg4 => redirect::<false>,
    osh_sendmsg6 on sendmsg6 => redirect::<true>,
    osh_recvmsg4 on recvmsg4 => restore::<false>,
    osh_recvmsg6 on recvmsg6 => restore::<true>,
    osh_peername4 on getpeername4 => restore::<false>,
    osh_peername6 on getpeername6 => restore::<true>,
}

/// Files a redirected connection's origin under its source address, just before the listener can accept it.
#[sock_ops]
fn osh_handshake(ctx: SockOpsContext) -> u32 {
    let op = ctx.op();
    if op == BPF_SOCK_OPS_PASSIVE_ESTABLISHED_CB
        && kernel::is_container()
        && let Some(origin) = kernel::origin_of_connection(&ctx, true)
    {
        origin.protocol = INBOUND;
    }
    if (op == BPF_SOCK_OPS_TCP_CONNECT_CB || op == BPF_SOCK_OPS_ACTIVE_ESTABLISHED_CB)
        && let Some(origin) = kernel::origin_of_connection(&ctx, false)
    {
        if op == BPF_SOCK_OPS_TCP_CONNECT_CB {
            // A pacing algorithm such as BBR halves the rate of this hop, which never leaves the machine.
            kernel::use_reno(&ctx);
        } else {
            let source =
                Source { address: kernel::local_address(&ctx), port: ctx.local_port() as u16, protocol: TCP };
            // Without an entry the gateway resets the connection.
            let _ = ORIGINS.insert(&source, origin, 0);
        }
    }
    if op == BPF_SOCK_OPS_TCP_CONNECT_CB
        && !kernel::is_container()
        && kernel::origin_of_connection(&ctx, false).is_none()
    {
        let _ = ctx.set_cb_flags(BPF_SOCK_OPS_STATE_CB_FLAG as i32);
    } else if op == BPF_SOCK_OPS_STATE_CB {
        report_if_refused(&ctx);
    }
    1
}

/// For a connection that stays inside. The program may have meant a server of the host's.
#[inline(always)]
fn report_if_refused(ctx: &SockOpsContext) {
    let _ = ctx.set_cb_flags(0);
    if kernel::state_change(ctx) == (BPF_TCP_SYN_SENT, BPF_TCP_CLOSE) {
        // On loopback, the address that it came from is the one that it went to.
        let (address, port) = (kernel::local_address(ctx), kernel::remote_port(ctx));
        let _ = DROPS.output(&Origin { address, port, protocol: TCP, ..Origin::default() }, 0);
    }
}

#[inline(always)]
fn redirect<const V6: bool>(ctx: &SockAddrContext) -> i32 {
    let (address, port) = kernel::endpoint::<V6>(ctx);
    let protocol = kernel::protocol(ctx);
    if is_listener(address, port) {
        // A connected dual-stack socket comes here again for each datagram, with the address that we gave it.
        return if protocol == UDP { PASS } else { REFUSE };
    }
    let dns = port == 53 && (protocol == TCP || protocol == UDP);
    if !dns && stays_inside(address, port, protocol) {
        return PASS;
    }
    let Some(origin) = kernel::origin_of_call(ctx, true) else { return REFUSE };
    origin.pid = (bpf_get_current_pid_tgid() >> 32) as u32;
    kernel::read_comm(origin);
    // Other datagrams go on to the filter, which drops them. A `connect` that sends nothing is harmless.
    if dns || protocol == TCP {
        (origin.address, origin.port, origin.protocol) = (address, port, protocol);
        kernel::set_endpoint::<V6>(
            ctx,
            if is_v4(address) { LISTENER_V4 } else { LISTENER_V6 },
            LISTENER_PORT,
        );
    }
    PASS
}

#[inline(always)]
fn restore<const V6: bool>(ctx: &SockAddrContext) -> i32 {
    let (address, port) = kernel::endpoint::<V6>(ctx);
    if is_listener(address, port)
        && let Some(origin) = kernel::origin_of_call(ctx, false)
    {
        kernel::set_endpoint::<V6>(ctx, origin.address, origin.port);
    }
    PASS
}

#[inline(always)]
fn stays_inside(address: Address, port: u16, protocol: u16) -> bool {
    match kernel::locality(&address) {
        LOCALHOST => protocol != TCP || !is_host_port(port),
        OWN => true,
        _ => is_v4(address) && address[3].to_ne_bytes()[0] == 127 && !is_docker_resolver(address),
    }
}

#[inline(always)]
fn is_host_port(port: u16) -> bool {
    // Linux 6.1 loses a number's range in a byte swap, so the optimiser must not drop the `%`.
    let byte = || core::hint::black_box(usize::from(port / 8));
    HOST_PORTS.get(0).is_some_and(|bits| bits[byte() % bits.len()] & 1 << (port % 8) != 0)
}
