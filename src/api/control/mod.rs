//! The gateway's Unix socket, which only its owner can use.

mod client;
mod registration;
mod server;

use std::{
    io,
    os::{linux::net::SocketAddrExt, unix::net::SocketAddr},
};

pub use client::{Client, NotRunning};
pub use registration::{Listener, Registration};
use serde::{Deserialize, Serialize};
pub use server::Server;

use crate::{
    audit::Event,
    authorize::{About, Scope},
    config::Home,
    exec,
    os::text::short_hash,
    policy::Access,
    workload::RunInfo,
};

/// The gateway's second socket, which outlasts the deletion of `state/`. No run shares its network namespace.
fn abstract_address(home: &Home) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!(
        "openshell-gateway-{}",
        short_hash(home.root.as_os_str().as_encoded_bytes())
    ))
}

/// Each gets one answer, by `Channel::answer`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// With a `Handoff`'s descriptors. The run is served for as long as this connection stays open.
    Register {
        info: Box<RunInfo>,
        fingerprint: Option<u64>,
        /// With it, the last descriptor is a channel to process 1.
        #[serde(default)]
        supervision: Option<Box<exec::Setup>>,
    },
    /// Answered with the run's `Summary`.
    Finish {
        run: String,
        how: String,
    },
    Ping,
    Status,
    Reload,
    /// Answered with the `Folder` that is in force.
    Active,
    Log(Box<Event>),
    Questions,
    /// Answered with the run's `Summary` so far.
    Denials {
        run: String,
    },
    /// For `openshell request`. It is answered once a person has, and withdrawn if this connection closes.
    Raise {
        run: String,
        about: About,
        reason: String,
    },
    /// The run has taken on a rule on a file, while under way.
    Granted {
        run: String,
        path: String,
        mode: Access,
    },
    /// Answered with the `Question`.
    Answer {
        id: u64,
        allow: bool,
        scope: Scope,
    },
    Stop {
        force: bool,
    },
}

/// What a gateway tells a registered run, unasked.
#[derive(Debug, Serialize, Deserialize)]
enum Notice {
    Question(QuestionNotice),
    #[serde(untagged)]
    Shutdown(Shutdown),
}

/// One of the run's questions is waiting.
#[derive(Debug, Serialize, Deserialize)]
pub struct QuestionNotice {
    pub subject: String,
    /// A held command has said so already, on its own standard error.
    pub is_printed: bool,
}

/// The last thing that a gateway tells a registered run. Without it, the gateway has crashed.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Shutdown {
    /// It got a signal, perhaps from a service manager that is about to start another.
    Leaving,
    /// `stop --force`.
    Stopped,
}
