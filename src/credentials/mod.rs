//! Keys that a sandbox uses and never sees, and the certificates that make that possible.

mod authority;
mod keys;
mod profiles;
mod registry;
mod swap;
mod trust;

pub use authority::{Authorities, Authority};
pub use keys::Keys;
pub use profiles::{KeyLocation, Profile};
pub use registry::{Registry, Secret, Supply};
pub use swap::Swap;
pub use trust::Trust;
