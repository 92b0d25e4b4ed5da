//! The jailer: the one process that holds a capability. It builds a run or attaches a container, stays to clean
//! up, and reads neither a policy nor network traffic.
//!
//! | module | runs in | with |
//! |---|---|---|
//! | `root` | the jailer, and a run's process 1 until that has built its file tree | root's capabilities |
//! | `init` | process 1 from then on | none |
//! | `handle` | the user's own process, which starts the jailer | the user's |
//!
//! `protocol` is what they say to each other, and `ebpf` what the kernel programs share with them.

pub mod ebpf;
mod handle;
mod init;
pub mod protocol;
pub mod root;
pub mod run_id;

pub use handle::Jailer;
