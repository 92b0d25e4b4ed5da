//! Starts one command in a session of its own, passes signals to it, and reports how it fares.

use std::{
    io::ErrorKind,
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::Command,
};

use anyhow::{Context, Result};
use nix::{
    sys::{
        signal::{SigSet, Signal, kill, killpg},
        signalfd::SignalFd,
    },
    unistd::{Pid, getpid, setpgid, tcsetpgrp},
};
use rustix::{
    fs::Mode,
    process::{self, Rlimit, WaitOptions},
    pty::{self, OpenptFlags},
    stdio,
};

use crate::{
    os::{self, channel::Channel, raw, text::printable},
    sandbox::protocol::{Order, RESOURCES, Report, Spawn},
};

pub fn run(channel: &Channel) -> i32 {
    i32::from(watch(channel).or_else(|error| channel.answer::<()>(Err(error), &[])).is_err())
}

fn watch(channel: &Channel) -> Result<()> {
    let (spawn, mut stdio) = channel.receive::<Spawn>()?;
    raw::set_ignored(Signal::SIGCHLD, false);
    process::setsid()?;
    let (master, terminal) =
        spawn.terminal.contains(&true).then(open_terminal).transpose().context("making a terminal")?.unzip();
    for (descriptor, replaced) in stdio.iter_mut().zip(spawn.terminal) {
        if let Some(terminal) = terminal.as_ref().filter(|_| replaced) {
            *descriptor = terminal.try_clone()?;
        }
    }
    channel.answer(Ok(Report::Ready), master.as_ref().map(AsFd::as_fd).as_slice())?;
    drop(master);
    channel.receive::<Order>()?;

    let children = SignalFd::new(&SigSet::from(Signal::SIGCHLD))?;
    let command = Pid::from_raw(raw::fork(|| execute(&spawn, &stdio, terminal.as_ref())).context("fork")?);
    let _ = setpgid(command, command);
    drop(stdio);
    loop {
        let [ordered, changed] = os::wait_readable([Some(channel.as_fd()), Some(children.as_fd())])?;
        if ordered {
            let Ok((Order::Signal { number, group }, _)) = channel.receive() else {
                return Ok(killpg(command, Signal::SIGKILL)?);
            };
            let signal = Signal::try_from(number)?;
            let _ = if group { killpg(command, signal) } else { kill(command, signal) };
        }
        if changed
            && children.read_signal().is_ok()
            && let Some((_, status)) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)?
        {
            let ended =
                status.exit_status().map(Report::Exited).or(status.terminating_signal().map(Report::Killed));
            let over = ended.is_some();
            channel.answer(Ok(ended.unwrap_or(Report::Stopped)), &[])?;
            if over {
                // When a session's leader exits, its terminal is hung up; first let the output be read.
                let _ = terminal.is_some().then(|| while channel.receive::<Order>().is_ok() {});
                return Ok(());
            }
        }
    }
}

/// The master side, and the side that becomes this session's controlling terminal.
fn open_terminal() -> Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags)?;
    pty::unlockpt(&master)?;
    let terminal = pty::ioctl_tiocgptpeer(&master, flags)?;
    process::ioctl_tiocsctty(&terminal)?;
    Ok((master, terminal))
}

/// Returns only if the command could not be started, with the status that `env` would give.
fn execute(spawn: &Spawn, stdio: &[OwnedFd], terminal: Option<&OwnedFd>) -> i32 {
    let prepare = || {
        setpgid(getpid(), getpid())?;
        terminal.map_or(Ok(()), |terminal| tcsetpgrp(terminal, getpid()))?;
        let [input, output, errors] = stdio else {
            anyhow::bail!("standard input, output or error is missing")
        };
        stdio::dup2_stdin(input).and(stdio::dup2_stdout(output)).and(stdio::dup2_stderr(errors))?;
        raw::close_others(&[]);
        process::umask(Mode::from(spawn.umask));
        for (resource, soft) in
            spawn.limits.iter().filter_map(|(index, soft)| Some((*RESOURCES.get(*index)?, *soft)))
        {
            let _ = process::setrlimit(resource, Rlimit { current: soft, ..process::getrlimit(resource) });
        }
        Signal::iterator()
            .for_each(|signal| raw::set_ignored(signal, spawn.ignored_signals.contains(&(signal as i32))));
        SigSet::empty().thread_set_mask()?;
        std::env::set_current_dir(&spawn.folder)
            .with_context(|| format!("entering {}", spawn.folder.display()))?;
        spawn.arguments.split_first().context("there is no command")
    };
    let (message, status) = match prepare() {
        Ok((program, arguments)) => {
            let error = Command::new(program)
                .args(arguments)
                .env_clear()
                .envs(spawn.environment.iter().cloned())
                .exec();
            (
                format!("can't run {}: {error}", program.display()),
                if error.kind() == ErrorKind::NotFound { 127 } else { 126 },
            )
        }
        Err(error) => (format!("{error:#}"), 125),
    };
    eprintln!("openshell: {}", printable(&message));
    status
}
