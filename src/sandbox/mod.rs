//! Builds a run. Three kinds of process take part:
//!
//! - the user's own (`launch`, and the other modules here), which plans, keeps the terminal and talks to the gateway;
//! - the keeper (`root`), the only one with privileges, which builds what the `Plan` says and removes it afterwards;
//! - process 1 of the run (`inside`), which gives up all privileges and then starts commands.

mod attach;
mod command;
mod door;
mod environment;
mod inside;
mod keeper;
mod launch;
mod link;
pub mod oci;
mod placeholders;
mod protocol;
mod publish;
pub mod root;
pub mod run_id;
mod terminal;
mod throwaway;
pub mod view;

pub use attach::{Attached, Container, attach, detach};
pub use command::Exit;
pub use door::{Choice, exec, publish};
pub use keeper::Keeper;
pub use launch::{Finished, Options, Refused, enforceable, run};
pub use publish::Publish;
pub use throwaway::Throwaway;
