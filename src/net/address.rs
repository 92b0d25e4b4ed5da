//! Which addresses a name may not lead to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Whether the address belongs to this machine or a network around it, not the internet.
/// Documentation ranges count as public. The host's own public addresses are the caller's to add.
pub fn is_internal(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => is_internal_v4(v4),
        IpAddr::V6(v6) => embedded_v4(v6).map_or(v6.segments()[0] & 0xe000 != 0x2000, is_internal_v4),
    }
}

/// The IPv4 address that an IPv6 address leads to: mapped, compatible, translated, NAT64, 6to4 or Teredo.
pub fn embedded_v4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let bits = address.to_bits();
    let embedded = match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => return None,
        [0, 0, 0, 0, 0, 0 | 0xffff, ..] | [0, 0, 0, 0, 0xffff, 0, ..] | [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
            bits
        }
        [0x2002, ..] => bits >> 80,
        [0x2001, 0, ..] => !bits,
        _ => return None,
    };
    Some(Ipv4Addr::from_bits(embedded as u32))
}

fn is_internal_v4(address: Ipv4Addr) -> bool {
    matches!(
        address.octets(),
        [0 | 10 | 127 | 224.., ..]
            | [100, 64..=127, ..]
            | [169, 254, ..]
            | [172, 16..=31, ..]
            | [192, 168, ..]
            | [192, 0, 0, _]
            // Azure's host agent, which looks public.
            | [168, 63, 129, 16]
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn internal_addresses_in_every_wrapping() {
        let internal = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.2 169.254.169.254 172.31.0.1 192.168.1.1 224.0.0.1 \
            255.255.255.255 :: ::1 fe80::1 fd00::1 fec0::1 ff02::1 ::ffff:10.0.0.1 ::127.0.0.1 64:ff9b::a9fe:a9fe \
            64:ff9b:1::1 2002:c0a8:101:: 2001:0:1:2:3:4:80ff:fffe";
        let public =
            "192.0.2.1 198.51.100.1 203.0.113.1 100.128.0.1 172.32.0.1 2001:db8::1 64:ff9b::c000:201";
        for (list, expected) in [(internal, true), (public, false)] {
            for text in list.split_whitespace() {
                assert_eq!(is_internal(text.parse().unwrap()), expected, "{text}");
            }
        }
    }
}
