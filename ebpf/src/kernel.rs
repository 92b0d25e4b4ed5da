//! Every raw access to the kernel's context structures.
//!
//! The verifier proves each access before the program may run. Reads and writes are volatile because it
//! accepts only fixed offsets from the context, which the optimiser would otherwise merge.

use core::{ffi::c_void, ptr};

use aya_ebpf::{
    EbpfContext,
    bindings::__sk_buff,
    bindings::{BPF_SK_STORAGE_GET_F_CREATE, BPF_TCP_LISTEN},
    helpers::generated::{bpf_get_current_comm, bpf_setsockopt, bpf_sk_fullsock, bpf_sk_storage_get},
    programs::{SkBuffContext, SockAddrContext, SockOpsContext, SockoptContext},
};

use crate::{
    LOCAL, LOST, PEERS, SETTINGS, SOCKETS,
    abi::{Address, Origin, Source, mapped},
};

const AF_INET: u32 = 2;

macro_rules! read {
    ($context:expr, $($field:tt)+) => {
        // SAFETY: the kernel passes a context that is valid while the program runs.
        unsafe { ptr::read_volatile(&raw const (*$context).$($field)+) }
    };
}

macro_rules! write {
    ($context:expr, $value:expr, $($field:tt)+) => {{
        let value = $value;
        // SAFETY: as for `read!`; the field is one that this kind of program may write.
        unsafe { ptr::write_volatile(&raw mut (*$context).$($field)+, value) }
    }};
}

/// The address that a system call names.
#[inline(always)]
pub fn endpoint<const V6: bool>(ctx: &SockAddrContext) -> (Address, u16) {
    let c = ctx.sock_addr;
    let address = if V6 {
        [read!(c, user_ip6[0]), read!(c, user_ip6[1]), read!(c, user_ip6[2]), read!(c, user_ip6[3])]
    } else {
        mapped(read!(c, user_ip4))
    };
    (address, u16::from_be(read!(c, user_port) as u16))
}

#[inline(always)]
pub fn set_endpoint<const V6: bool>(ctx: &SockAddrContext, address: Address, port: u16) {
    let c = ctx.sock_addr;
    if V6 {
        write!(c, address[0], user_ip6[0]);
        write!(c, address[1], user_ip6[1]);
        write!(c, address[2], user_ip6[2]);
        write!(c, address[3], user_ip6[3]);
    } else {
        write!(c, address[3], user_ip4);
    }
    write!(c, u32::from(port.to_be()), user_port);
}

#[inline(always)]
pub fn protocol(ctx: &SockAddrContext) -> u16 {
    read!(ctx.sock_addr, protocol) as u16
}

#[inline(always)]
pub fn local_address(ctx: &SockOpsContext) -> Address {
    let c = ctx.ops;
    let v4 = mapped(read!(c, local_ip4));
    let v6 = [read!(c, local_ip6[0]), read!(c, local_ip6[1]), read!(c, local_ip6[2]), read!(c, local_ip6[3])];
    if read!(c, family) == AF_INET { v4 } else { v6 }
}

#[inline(always)]
pub fn remote_port(ctx: &SockOpsContext) -> u16 {
    u32::from_be(read!(ctx.ops, remote_port)) as u16
}

/// The old state and the new one.
#[inline(always)]
pub fn state_change(ctx: &SockOpsContext) -> (u32, u32) {
    (read!(ctx.ops, __bindgen_anon_1.args[0]), read!(ctx.ops, __bindgen_anon_1.args[1]))
}

/// Reno is always built in, and does not pace.
#[inline(always)]
pub fn use_reno(ctx: &SockOpsContext) {
    const SOL_TCP: i32 = 6;
    const TCP_CONGESTION: i32 = 13;
    let mut name = *b"reno\0";
    // SAFETY: the length is that of `name`.
    unsafe { bpf_setsockopt(ctx.ops.cast(), SOL_TCP, TCP_CONGESTION, name.as_mut_ptr().cast(), 5) };
}

#[inline(always)]
pub fn interface(ctx: &SkBuffContext) -> u32 {
    read!(ctx.as_ptr().cast::<__sk_buff>(), ifindex)
}

#[inline(always)]
pub fn arrived_by(ctx: &SkBuffContext) -> u32 {
    read!(ctx.as_ptr().cast::<__sk_buff>(), ingress_ifindex)
}

/// Has a `getsockopt` of this option succeed. A length of 0 leaves any call the kernel's own answer.
#[inline(always)]
pub fn grant_option(ctx: &SockoptContext, option: i32) {
    if read!(ctx.sockopt, optname) == option {
        write!(ctx.sockopt, 0, retval);
    }
    write!(ctx.sockopt, 0, optlen);
}

#[inline(always)]
pub fn origin_of_call(ctx: &SockAddrContext, create: bool) -> Option<&'static mut Origin> {
    storage(read!(ctx.sock_addr, __bindgen_anon_1.sk).cast(), create)
}

#[inline(always)]
pub fn origin_of_connection(ctx: &SockOpsContext, create: bool) -> Option<&'static mut Origin> {
    storage(ptr::NonNull::new(read!(ctx.ops, __bindgen_anon_2.sk))?.as_ptr().cast(), create)
}

#[inline(always)]
pub fn origin_of_packet(ctx: &SkBuffContext) -> Option<&'static mut Origin> {
    let socket = ptr::NonNull::new(read!(ctx.as_ptr().cast::<__sk_buff>(), __bindgen_anon_2.sk))?;
    // SAFETY: the pointer came from the context, and is not null.
    storage(ptr::NonNull::new(unsafe { bpf_sk_fullsock(socket.as_ptr()) })?.as_ptr().cast(), false)
}

#[inline(always)]
pub fn locality(address: &Address) -> u8 {
    // SAFETY: nothing changes this map once the programs are attached.
    unsafe { LOCAL.get(address) }.map_or(0, |kind| *kind)
}

#[inline(always)]
pub fn read_comm(origin: &mut Origin) {
    // SAFETY: the length is that of the field.
    unsafe { bpf_get_current_comm(origin.comm.as_mut_ptr().cast(), 16) };
}

#[inline(always)]
pub fn is_container() -> bool {
    read!(&raw const SETTINGS, container) != 0
}

#[inline(always)]
pub fn udp_port(index: usize) -> u16 {
    read!(&raw const SETTINGS, udp_ports[index])
}

/// The second step of a handshake belongs to the listening socket.
#[inline(always)]
pub fn is_listening(ctx: &SkBuffContext) -> bool {
    let socket = read!(ctx.as_ptr().cast::<__sk_buff>(), __bindgen_anon_2.sk);
    !socket.is_null() && read!(socket, state) == BPF_TCP_LISTEN
}

#[inline(always)]
pub fn port_reached_by(peer: &Source) -> Option<u16> {
    // SAFETY: an entry's memory lasts as long as the map, and any two bytes are a port.
    unsafe { PEERS.get(peer) }.copied()
}

#[inline(always)]
pub fn count_lost() {
    if let Some(count) = LOST.get_ptr_mut(0) {
        // SAFETY: the slot belongs to this CPU.
        unsafe { *count += 1 };
    }
}

#[inline(always)]
fn storage(socket: *mut c_void, create: bool) -> Option<&'static mut Origin> {
    let flags = if create { BPF_SK_STORAGE_GET_F_CREATE.into() } else { 0 };
    let map = ptr::from_ref(&SOCKETS).cast_mut().cast();
    // SAFETY: the helper returns null or this socket's `Origin`, which outlives the program's run.
    unsafe { bpf_sk_storage_get(map, socket, ptr::null_mut(), flags).cast::<Origin>().as_mut() }
}
