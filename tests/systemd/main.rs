//! The units of packaging/systemd, and a user's session, under real systemd. Only `cargo xtask test --vm` runs these.

mod guest;
mod session;
mod units;
