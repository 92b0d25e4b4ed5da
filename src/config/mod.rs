//! The OpenShell home, and the gateway's settings.

mod home;
mod settings;

pub use home::Home;
pub use settings::{LogSettings, Settings};
