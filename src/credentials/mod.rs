//! Keys and logins that a sandbox uses and never sees, and the certificates that make that possible.

mod agents;
mod authority;
pub mod aws;
mod file_cache;
mod host_keys;
mod keys;
pub mod logins;
pub mod nss;
pub mod passed;
mod placeholder;
pub mod presented;
mod profiles;
mod redact;
mod registry;
pub mod secrets;
pub mod settings;
mod swap;
mod token_request;
mod trust;

pub use agents::Agent;
pub use authority::{Authorities, Authority};
pub use host_keys::{Holder, HostKeys};
pub use keys::Keys;
pub use placeholder::Placeholder;
pub use profiles::{KeyLocation, Profile};
pub use redact::Redactor;
pub use registry::{Registry, Secret, Supply};
pub use swap::Swap;
pub use token_request::{Grant, TokenRequest};
pub use trust::Trust;
