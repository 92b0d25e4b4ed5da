//! `openshell why` and `openshell request`, the two commands that work inside a run. They talk to `run` over a socket,
//! and `run` speaks to the gateway for them, about this run alone.

use std::{
    env,
    ffi::OsStr,
    fs,
    os::{
        fd::AsFd,
        unix::{fs::PermissionsExt, net::UnixListener},
    },
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{environment::Variables, run_socket::RunSocket, setup, view::View};
use crate::{
    api::control::{Client, Request},
    authorize::About,
    config::Home,
    net::Target,
    os::{
        self, Traced,
        channel::Channel,
        paths::{RealPath, is_program, rebase},
        text::{clipped, is_unsafe},
    },
    policy::{Access, FileRule},
    workload::{Denial, Summary},
};

const SOCKET: &str = "/run/openshell/ask.sock";
const PROGRAMS: &str = "/run/openshell/bin";
pub const MAX_MESSAGE: usize = 16 << 10;
/// How many characters of a reason a question shows.
const MAX_REASON: usize = 300;
/// A request that is given up keeps its place among the socket's clients this long, which bounds their rate.
const AFTER_WITHDRAWAL: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// Answered with the run's denials.
    Why,
    /// Each of these has a reason, and is answered with a sentence once it has been allowed.
    Host(String, String),
    File(PathBuf, Access, String),
}

pub fn is_inside() -> bool {
    Path::new(SOCKET).exists()
}

/// From inside.
pub fn ask<T: DeserializeOwned>(message: &Message) -> Result<T> {
    ensure!(
        is_inside(),
        "this command works only inside a run; outside, see `openshell logs policy --denied`"
    );
    Ok(Channel::connect(SOCKET.as_ref()).context("reaching the run's owner")?.ask(message, &[])?.0)
}

/// Shows the socket, and puts `openshell` at the end of the run's PATH unless it is on it.
pub(super) fn prepare(view: &mut View, scratch: &Path, variables: &mut Variables) -> Result<UnixListener> {
    let socket = scratch.join("ask.sock");
    Home::make_private(scratch)?;
    let listener = Channel::listen(&socket).context("making the socket for `openshell request`")?;
    fs::set_permissions(&socket, fs::Permissions::from_mode(0o600))?;
    view.tree.show_socket(SOCKET.as_ref(), &socket);
    view.tree.show(&Path::new(PROGRAMS).join("openshell"), &env::current_exe()?);
    let has_it = |folder: PathBuf| {
        view.tree
            .backing(&view.tree.follow(&folder.join("openshell")).end)
            .is_some_and(|file| is_program(&file))
    };
    if let Some(path) =
        variables.get_mut(OsStr::new("PATH")).filter(|path| !env::split_paths(path).any(has_it))
    {
        path.push(format!(":{PROGRAMS}"));
    }
    // Codex runs each command in a login shell, and Debian's /etc/profile sets PATH afresh.
    view.tree
        .add_text_if_free("/etc/profile.d/openshell.sh".as_ref(), format!("PATH=\"$PATH:{PROGRAMS}\"\n"));
    Ok(listener)
}

pub(super) fn serve(listener: UnixListener, run: Arc<RunSocket>) {
    setup::serve(listener, move |asker| {
        let answered = match asker.receive_small(MAX_MESSAGE) {
            Ok(Message::Why) => asker.answer(denials(&run), &[]),
            Ok(Message::Host(target, reason)) => {
                asker.answer(request_host(&run, &asker, &target, &reason), &[])
            }
            Ok(Message::File(path, mode, reason)) => {
                asker.answer(request_file(&run, &asker, &path, mode, &reason), &[])
            }
            Err(error) => asker.answer::<()>(Err(error.into()), &[]),
        };
        answered.traced("answering a command inside the run");
    });
}

/// A port of `localhost` is logged only if the host listens on it, which the run must not learn.
fn denials(run: &RunSocket) -> Result<Vec<Denial>> {
    let request = Request::Denials { run: run.grants.run.clone() };
    let Summary { mut denials, .. } = Client::connect(&run.grants.home)?.ask(&request)?;
    denials.retain(|denial| !denial.destination.starts_with("localhost:"));
    Ok(denials)
}

fn request_host(run: &RunSocket, asker: &Channel, target: &str, reason: &str) -> Result<String> {
    let target: Target = target.parse()?;
    raise(run, asker, About::Connection(target.clone()), reason)?;
    Ok(format!(
        "{target} is allowed, so try again; if a request is still denied, `openshell why` names the command that only its owner can run"
    ))
}

/// The question shows where the path really leads. The run learns nothing of the host's files before it is answered.
fn request_file(run: &RunSocket, asker: &Channel, path: &Path, mode: Access, reason: &str) -> Result<String> {
    ensure!(path.is_absolute() && mode != Access::Deny, "give a whole path, and a mode");
    let (real, home) = (RealPath::follow(path).end, RealPath::follow(&run.view.home).end);
    ensure!(RealPath::follow(&real).links.is_empty(), "it leads through too many links");
    if run.view.gives(&real, mode) {
        return Ok(format!("{} is granted already", real.display()));
    }
    let profiles = super::agent::profiles(run.grants.own_home())?;
    let settings: Vec<_> =
        profiles.iter().flat_map(|profile| &profile.settings).map(|file| &*file.path).collect();
    if let Some(why) = run.view.bar_to_asking(&real, &settings) {
        bail!("{why}, so only its owner's own edit can grant it");
    }
    let file = rebase(&real, &home, "~".as_ref()).unwrap_or(real.clone()).into_os_string().into_string().ok();
    let file = file
        .filter(|file| file == file.trim() && !file.contains(is_unsafe) && !FileRule::has_wildcard(file))
        .context("a policy can't name that path")?;
    raise(run, asker, About::File { file: file.clone(), mode }, reason)?;
    let remark = run
        .grants
        .add(run, &file, mode, Some(&real))
        .context("a person allowed it, but this run can't be given it")?;
    Ok(format!("{} is granted ({mode}), so try again{remark}", real.display()))
}

fn raise(run: &RunSocket, asker: &Channel, about: About, reason: &str) -> Result<()> {
    let (gateway, reason) =
        (Client::connect(&run.grants.home)?.channel, clipped(reason.as_bytes(), MAX_REASON));
    gateway.send(&Request::Raise { run: run.grants.run.clone(), about, reason }, &[])?;
    let [is_answered, _] = os::wait_readable([Some(gateway.as_fd()), Some(asker.as_fd())])?;
    if !is_answered {
        drop(gateway);
        std::thread::sleep(AFTER_WITHDRAWAL);
        bail!("the request was given up");
    }
    gateway
        .receive::<Result<(), String>>()
        .context("the gateway has gone; ask again")?
        .0
        .map_err(anyhow::Error::msg)
}
