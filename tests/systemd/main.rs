//! The units of packaging/systemd, under real systemd. Only `cargo xtask test --vm` runs these.

mod guest;
mod units;
