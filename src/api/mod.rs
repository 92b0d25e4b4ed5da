//! How the gateway is spoken to: the control socket for commands, and HTTP for the dashboard.

pub mod control;
pub mod web;

mod status;

pub use status::{RunStatus, Status};
