//! What the kernel programs and the gateway share. `ebpf/` compiles this file too.
//!
//! No type here has padding, and every bit pattern is valid.

/// An IPv6 address in network order. IPv4 is written `::ffff:a.b.c.d`.
pub type Address = [u32; 4];

/// The port of the listeners inside a run. IANA leaves it unassigned.
pub const LISTENER_PORT: u16 = 4;
pub const LISTENER_V4: Address = mapped(u32::from_ne_bytes([127, 79, 83, 1]));
pub const LISTENER_V6: Address = [0, 0, 0, 1u32.to_be()];

pub const TCP: u16 = 6;
pub const UDP: u16 = 17;
/// In place of a protocol: a container's socket that was accepted, and so may answer.
pub const INBOUND: u16 = u16::MAX;

/// A socket option that the kernel does not know, and `osh_member` does.
pub const MEMBER_OPTION: i32 = 0x4f53_4800;

/// How many published UDP ports a container may have, and the first entry that stands for all.
pub const UDP_PORTS: usize = 30;
pub const ANY_PORT: u16 = u16::MAX;

/// In `LOCAL`: an address of the namespace itself, and one that also stands for the host's loopback.
pub const OWN: u8 = 1;
pub const LOCALHOST: u8 = 2;

/// One bit for each port of the host's loopback that the policy opens.
pub type PortBits = [u8; 8192];

/// Fixed when the programs are loaded.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Settings {
    /// Not 0 for a container, which has routes, and those who connect to it.
    pub container: u32,
    pub udp_ports: [u16; UDP_PORTS],
}

/// The source of a redirected socket, as the listener sees it.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Source {
    pub address: Address,
    pub port: u16,
    pub protocol: u16,
}

/// Where a socket was headed, and who sent it there.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Origin {
    pub address: Address,
    pub port: u16,
    pub protocol: u16,
    pub pid: u32,
    pub comm: [u8; 16],
}

pub const fn mapped(v4: u32) -> Address {
    [0, 0, 0xffffu32.to_be(), v4]
}
