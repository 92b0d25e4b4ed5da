//! The OpenShell home, the gateway's settings, and which of the host's programs may be executed.

mod history;
mod home;
mod launcher;
mod settings;
mod writable;

pub use history::HistorySettings;
pub use home::Home;
pub use launcher::Launcher;
pub use settings::{LogSettings, Settings};
