//! The jailer: the one process that holds a capability. It builds a run or attaches a container, stays to clean
//! up, and reads neither a policy nor network traffic.
//!
//! | module | runs in | with |
//! |---|---|---|
//! | `root` | the jailer, and a run's process 1 until that has built its file tree | the capabilities of root, or of a user namespace |
//! | `init` | process 1 from then on | none |
//! | `handle`, `rootless` | the user's own process, which starts the jailer | the user's |
//!
//! `protocol` is what they say to each other, and `handoff` what the gateway is given. `ebpf` and `ruleset` are what
//! the gateway shares with each back end.

pub mod ebpf;
mod handle;
pub mod handoff;
mod init;
pub mod mount_source;
pub mod protocol;
pub mod root;
mod rootless;
pub mod ruleset;
pub mod run_id;

pub use handle::Jailer;
pub use rootless::Starting;
