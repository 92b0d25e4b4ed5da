//! The user's side of a run: it plans the file tree, has the jailer build it, registers the run with the gateway,
//! and keeps the terminal. Start at `launch`.

pub mod agent;
pub mod backend;
mod command;
pub mod detach;
mod environment;
pub mod inside;
mod later_grants;
mod launch;
mod notices;
mod overview;
mod placeholders;
mod prepare;
mod project;
mod publish;
mod recorder;
mod recording;
mod run_socket;
pub mod setup;
mod temporary_home;
mod terminal;
mod trust_stores;
pub mod view;

pub use command::Exit;
pub use launch::{Finished, Options, check_programs_are_visible, run, valid_policy};
pub use publish::Publish;
pub use run_socket::{Choice, exec, grant, kill, publish, unpublish};
pub use temporary_home::TemporaryHome;
pub use terminal::is_shared_with_a_run;
pub use view::Refused;
