//! OpenShell confines a program to the hosts, files and variables that its policy lists.
//!
//! `docs/architecture.md` follows one connection through these modules. Each group uses only those below it.

/// Builds files of the repository into the binary, as pairs of name and text.
macro_rules! embed {
    ($folder:literal, $ending:literal: $($name:literal)*) => {
        &[$(($name, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", $folder, "/", $name, $ending)))),*]
    };
}

pub mod cli;

pub mod tools;

pub mod container;
pub mod gateway;
pub mod sandbox;

pub mod api;

pub mod runtime;

pub mod history;
pub mod project;

pub mod exec;
pub mod proxy;

pub mod authorize;

pub mod policy_store;
pub mod workload;

pub mod capture;
pub mod credentials;
pub mod dns;

pub mod audit;

pub mod config;

pub mod policy;

pub mod calls;
pub mod jailer;

pub mod net;
pub mod yaml;

pub mod os;
