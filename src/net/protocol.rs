//! What a sandbox was seen to speak.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Tls,
    Http,
    /// A request read inside TLS.
    Https,
    /// A tunnel, or a connection whose protocol is not known yet.
    Connect,
    Tcp,
    Udp,
    Icmp,
    /// A lookup that no connection followed. Its port is 0.
    Dns,
    #[serde(other)]
    Raw,
}
