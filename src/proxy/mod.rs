//! Carries one connection. It is given a socket, where that was headed and whose it is.
//!
//! `route` has `detect` tell TLS and HTTP from other bytes, and then takes one of two ways. `passthrough` has the
//! stream authorized, dials its `upstream` and hands both sockets to `relay`. `http` does the same request by
//! request. Each module here uses only those that are declared below it.

mod route;

pub mod http;
mod passthrough;

mod client;
mod downstream;
mod prefix;

mod destination;
pub mod detect;
pub mod relay;
pub mod upstream;

pub mod busy_poll;
mod splice;

mod socket;

pub use client::{Client, Proxy};
pub use destination::Destination;
pub use route::{serve_captured, serve_explicit};
pub use socket::Socket;
