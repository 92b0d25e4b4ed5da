//! End-to-end tests: the real binary and real clients, in the lab of tests/lab.
//!
//! `cargo xtask test [FILTER]` runs them. Plain `cargo test` runs only those that need no root.

mod accounts;
mod addresses;
mod asking;
mod attaching;
mod clients;
mod commands;
mod containers;
mod dashboard;
mod differential;
mod editing;
mod exec;
mod files;
mod first_try;
mod flags;
mod gateway;
mod guide;
mod host_programs;
mod identity;
mod import;
mod inspection;
mod isolation;
mod jailer;
mod keys;
mod leaving;
mod logs;
mod lookups;
mod names;
mod policy_files;
mod ports;
mod presets;
mod programs;
mod projects;
mod protocols;
mod proxy;
mod recovery;
mod reloads;
mod requests;
mod resolver;
mod rootless;
mod run;
mod service;
mod sign_in;
mod sockets;
mod streams;
mod suggesting;
mod upgrading;
mod upkeep;
mod upstream_proxy;
mod users;
mod walls;

use lab::internet::{Request, Response};
use lab::{Install, Lab};

/// The one that was built with these tests, unless `OPENSHELL_BINARY` names another.
fn binary() -> std::path::PathBuf {
    std::env::var_os("OPENSHELL_BINARY").unwrap_or(env!("CARGO_BIN_EXE_openshell").into()).into()
}

/// A lab that is driven by root, and allows these.
fn lab(allowed: &[&str]) -> Lab {
    let lab = Lab::new(binary());
    lab.allow(allowed);
    lab
}

/// A lab that is driven by an ordinary user, and allows these.
fn user_lab(allowed: &[&str]) -> Lab {
    let lab = Lab::for_user(binary());
    lab.allow(allowed);
    lab
}

/// The binary and a scratch home, with no need for root.
fn install() -> Install {
    Install::new(binary())
}

/// Makes a Git repository whose README says "cloned", and returns what serves it under `prefix`.
fn repository(lab: &Lab, prefix: &'static str) -> impl Fn(&Request) -> Response + use<> {
    lab.write("origin/README", "cloned");
    let publish = "cd origin && git init -q && git add . \
        && git -c user.name=Lab -c user.email=lab@example.com commit -qm First && git update-server-info";
    lab.command("sh -c").arg(publish).ok();
    let folder = lab.work.join("origin/.git");
    move |request| {
        let file = request.target[prefix.len()..].split('?').next().unwrap();
        std::fs::read(folder.join(file)).map_or(Response::new("").status(404), Response::new)
    }
}

/// A field of an event or a report, which must be a string.
#[track_caller]
fn text<'a>(object: &'a serde_json::Value, field: &str) -> &'a str {
    object[field].as_str().unwrap_or_else(|| panic!("no text in {field:?} of {object}"))
}

/// How many decisions these events stand for.
fn total(events: &[serde_json::Value]) -> u64 {
    events.iter().map(|event| event["count"].as_u64().expect("a count")).sum()
}
