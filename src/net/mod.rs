//! Names, addresses and ports, as types that cannot be invalid.

mod address;
pub mod http;
mod name;
mod ports;
mod protocol;
mod target;
pub mod tls;

pub use address::{embedded_v4, is_internal};
pub use name::Name;
pub use ports::PortSet;
pub use protocol::Protocol;
pub use target::{Host, Target};

/// Why a piece of text is not a name, a host or a port. The message is safe to print.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Invalid(pub String);

impl std::fmt::Display for Invalid {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Invalid {}

/// Gives a type that has `Display` and `FromStr` the same spelling in JSON.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;
