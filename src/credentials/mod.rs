//! Keys that a sandbox uses and never sees, and the certificates that make that possible.

mod authority;
mod keys;
mod profiles;
mod redact;
mod registry;
pub mod secrets;
mod swap;
mod trust;

pub use authority::{Authorities, Authority};
pub use keys::Keys;
pub use profiles::{KeyLocation, Profile};
pub use redact::Redactor;
pub use registry::{Registry, Secret, Supply};
pub use swap::Swap;
pub use trust::Trust;
