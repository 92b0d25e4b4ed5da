//! A connection's path: `accept` it, `sniff` its first bytes, `route` it, `judge` it (and perhaps `ask`),
//! then with a `permit` `dial` and `relay`, or serve its `http` requests one by one. `report` logs it.

mod accept;
mod ask;
pub mod connection;
mod crew;
pub mod destination;
mod dial;
mod drops;
mod ending;
pub mod http;
mod judge;
mod lookups;
mod outbound;
mod pace;
mod permit;
pub mod relay;
mod report;
mod route;
mod services;
mod session;
pub mod sniff;
mod unfollowed;
pub mod via;
mod webhook;
mod wire;

pub use accept::{serve_capture, serve_explicit};
pub use connection::OpenConnection;
pub use report::Summary;
pub use services::Services;
pub use session::{RunInfo, RunKind, Session};
