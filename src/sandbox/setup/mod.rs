//! Brings the user's set-up into a run, without its secrets. `view::setup` grants the programs.

pub mod agent;
mod files;
mod git;
pub mod logins;
pub mod signing;
pub mod ssh_agent;

use std::{
    env,
    os::unix::net::UnixListener,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use anyhow::{Result, ensure};
use files::Files;

use super::{
    environment::Variables,
    view::{HostContext, View},
};
use crate::{
    credentials::secrets,
    os::{Traced, channel::Channel, exact::Pinned, paths::RealPath},
    policy::{Policy, Setup},
};

/// Which registries a package manager uses, and which versions a version manager does.
#[rustfmt::skip]
const REGISTRY_SETTINGS: [&str; 20] = [
    "~/.npmrc", "~/.yarnrc", "~/.yarnrc.yml", "~/.config/pnpm/rc", "~/.bunfig.toml",
    "~/.config/pip/pip.conf", "~/.pip/pip.conf", "/etc/pip.conf", "~/.config/uv/uv.toml", "/etc/uv/uv.toml", "~/.condarc",
    "~/.cargo/config.toml", "~/.cargo/config", "~/.config/go/env", "~/.gemrc", "~/.m2/settings.xml", "/etc/maven/settings.xml",
    "~/.tool-versions", "~/.config/mise/config.toml", "/etc/npmrc",
];
const MAX_SIZE: u64 = 1 << 20;
/// Each client of one of our sockets takes a thread.
const MAX_CLIENTS: usize = 32;

pub fn provide_settings(view: &mut View, policy: &Policy, context: &HostContext, variables: &mut Variables) {
    let mut files = Files { view };
    if context.carries(policy, Setup::Git) {
        git::provide(&mut files, context);
    }
    git::provide_ignores(&mut files, context, context.carries(policy, Setup::Git));
    if context.carries(policy, Setup::Registries) {
        let store = Some(context.expand_from("~/.local/share/pnpm/store", "/".as_ref()))
            .filter(|store| store.is_dir());
        let store = store.map(|store| store.display().to_string());
        for name in REGISTRY_SETTINGS {
            let path = context.expand_from(name, "/".as_ref());
            let mut text = read_users(&path, context).map(|text| secrets::without_secret_lines(&text));
            // pnpm would make another store, in the project, since its own is on another mount.
            if let Some(store) = store.as_ref().filter(|_| name.ends_with("pnpm/rc")) {
                text = Some(format!("store-dir={store}\n{}", text.unwrap_or_default()));
                variables.insert("pnpm_config_store_dir".into(), store.into());
            }
            files.provide(&path, text);
        }
    }
}

/// A file of the user's settings, from under `XDG_CONFIG_HOME` if that stands for `~/.config`.
fn read_users(path: &Path, context: &HostContext) -> Option<String> {
    try_read_users(path, context, MAX_SIZE).traced("reading a file of settings")?
}

/// The same, but `None` only if there is no such file.
fn try_read_users(path: &Path, context: &HostContext, limit: u64) -> Result<Option<String>> {
    let usual = context.expand_from("~/.config", "/".as_ref());
    let moved = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let path =
        moved.and_then(|folder| crate::os::paths::rebase(path, &usual, &folder)).unwrap_or(path.into());
    // In a repository of dotfiles, a run could swap the file for a link to any other.
    let RealPath { end, links } = RealPath::follow(&path);
    let is_diverted =
        links.iter().any(|link| link.parent().is_some_and(|folder| context.runs_could_write(folder)));
    ensure!(!is_diverted, "it leads through a link that a sandbox could have made");
    let Some(file) = Pinned::find(&end)? else { return Ok(None) };
    ensure!(file.metadata.is_file(), "it is not a regular file");
    Ok(Some(String::from_utf8(file.read(limit)?)?))
}

/// Answers a run's connections to a socket of ours, for as long as this process lasts.
pub(super) fn serve(listener: UnixListener, answer: impl Fn(Channel) + Send + Sync + 'static) {
    let (answer, clients) = (Arc::new(answer), Arc::new(AtomicUsize::new(0)));
    let accept = move || {
        for channel in Channel::incoming(&listener).filter(|_| clients.load(Relaxed) < MAX_CLIENTS) {
            let (answer, clients) = (answer.clone(), clients.clone());
            clients.fetch_add(1, Relaxed);
            let converse = move || {
                answer(channel);
                clients.fetch_sub(1, Relaxed);
            };
            std::thread::Builder::new().spawn(converse).traced("starting a thread");
        }
    };
    std::thread::Builder::new().spawn(accept).traced("starting a thread");
}
