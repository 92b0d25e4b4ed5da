//! The layout of the eBPF maps.

pub mod abi;
pub mod pod;

use std::net::{IpAddr, Ipv6Addr};

pub fn to_abi(address: IpAddr) -> abi::Address {
    let octets = match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
        IpAddr::V6(v6) => v6.octets(),
    };
    std::array::from_fn(|word| u32::from_ne_bytes(octets.as_chunks().0[word]))
}

pub fn from_abi(address: abi::Address) -> IpAddr {
    Ipv6Addr::from(std::array::from_fn::<u8, 16, _>(|byte| address[byte / 4].to_ne_bytes()[byte % 4]))
        .to_canonical()
}
