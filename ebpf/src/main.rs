//! The kernel side of OpenShell: cgroup programs that send TCP and DNS to the gateway and drop the rest.
//!
//! They decide nothing. `cargo xtask build-ebpf` compiles them into `src/jailer/ebpf/programs.o`.
#![no_std]
#![no_main]

#[path = "../../src/jailer/ebpf/abi.rs"]
mod abi;
mod filter;
mod inbound;
mod kernel;
mod redirect;

use abi::{Address, LISTENER_PORT, LISTENER_V4, LISTENER_V6, Origin, PortBits, Settings, Source};
use aya_ebpf::{
    btf_maps::{Array, HashMap, LruHashMap, PerCpuArray, RingBuf, SkStorage},
    macros::btf_map,
};

#[unsafe(no_mangle)]
static SETTINGS: Settings = Settings { container: 0, udp_ports: [0; abi::UDP_PORTS] };

/// Lives as long as the socket, so `getpeername` is right however old the connection is.
#[btf_map]
static SOCKETS: SkStorage<Origin> = SkStorage::new();

/// Holds an entry from the handshake until the gateway accepts; larger than the listeners' backlog.
#[btf_map]
static ORIGINS: LruHashMap<Source, Origin, 8192> = LruHashMap::new();

/// Who sent a container a datagram, and to which port.
#[btf_map]
static PEERS: LruHashMap<Source, u16, 4096> = LruHashMap::new();

/// Comparing with each address would have the verifier add milliseconds to every start.
#[btf_map]
static LOCAL: HashMap<Address, u8, 64> = HashMap::new();

#[btf_map]
static HOST_PORTS: Array<PortBits, 1> = Array::new();

#[btf_map]
static DROPS: RingBuf<Origin, 65536> = RingBuf::new();

/// Drops that did not fit in the ring.
#[btf_map]
static LOST: PerCpuArray<u64, 1> = PerCpuArray::new();

const PASS: i32 = 1;
const REFUSE: i32 = 0;

/// `==` on arrays would call `memcmp`, a loop that the verifier has to walk.
#[inline(always)]
fn same(a: Address, b: Address) -> bool {
    (a[0] ^ b[0]) | (a[1] ^ b[1]) | (a[2] ^ b[2]) | (a[3] ^ b[3]) == 0
}

#[inline(always)]
fn is_v4(address: Address) -> bool {
    same(address, abi::mapped(address[3]))
}

#[inline(always)]
fn is_listener(address: Address, port: u16) -> bool {
    port == LISTENER_PORT && (same(address, LISTENER_V4) || same(address, LISTENER_V6))
}

/// Docker's resolver listens here on a port of its own choosing too, and would pass queries on.
#[inline(always)]
fn is_docker_resolver(address: Address) -> bool {
    kernel::is_container() && same(address, abi::mapped(u32::from_ne_bytes([127, 0, 0, 11])))
}

#[cfg(not(test))]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

/// The kernel offers some helpers only to programs under a GPL-compatible licence. None is used here.
#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 11] = *b"Apache-2.0\0";
