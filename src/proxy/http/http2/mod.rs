//! HTTP/2 streams on a connection (RFC 9113), toward a client or toward a server.
//!
//! The `h2` crate reads and writes the frames, and does HPACK. Streams and flow control are ours, for two reasons.
//! Each stream's window is leased from the run's memory budget, so that a stalled stream holds up no other and a
//! flood has a bound. And `h2`'s own streams reject request targets that real servers accept.

mod convert;
mod driver;
mod state;
mod stream;
mod transport;

pub use driver::{Accepted, Driver, PREFACE};
pub use stream::{Handle, Stream};
