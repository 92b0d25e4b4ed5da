//! The lab's addresses. They are the same in every lab, and mean nothing outside it.

/// The host's own address.
pub const HOST: &str = "198.51.100.2";
pub const HOST_V6: &str = "2001:db8:1::2";
/// Where a name leads unless a test says otherwise. All of 203.0.113.0/24 has the same servers.
pub const WEB: &str = "203.0.113.10";
pub const WEB_V6: &str = "2001:db8:2::10";
/// A live address that no name leads to.
pub const OTHER: &str = "203.0.113.66";
pub const OTHER_V6: &str = "2001:db8:2::66";
/// The name server in the host's resolv.conf.
pub const DNS: &str = "203.0.113.53";
/// A name server that the host does not use.
pub const OTHER_DNS: &str = "203.0.113.54";
/// A live address in a private range.
pub const PRIVATE: &str = "10.99.0.1";
/// Packets to these vanish.
pub const DEAD: &str = "192.0.2.1";
pub const DEAD_V6: &str = "2001:db8:dead::1";
/// A [`Guest`](crate::Guest)'s addresses.
pub const GUEST: &str = "172.30.0.2";
pub const GUEST_V6: &str = "2001:db8:3::2";
