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
use rustix::{
    fs::Mode,
    process::{self, Pid, Rlimit, WaitOptions},
    pty::{self, OpenptFlags},
    stdio,
};

use super::supervisor::Enrolment;
use crate::{
    jailer::protocol::{CommandControl, CommandStatus, RESOURCES, Spawn},
    os::{
        self, Traced,
        channel::Channel,
        raw,
        signals::{self, Signal, SignalReader},
        text::printable,
    },
};

pub fn run(channel: &Channel, enrolment: Option<&Enrolment>) -> i32 {
    i32::from(watch(channel, enrolment).or_else(|error| channel.answer::<()>(Err(error), &[])).is_err())
}

fn watch(channel: &Channel, enrolment: Option<&Enrolment>) -> Result<()> {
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
    channel.answer(Ok(CommandStatus::Ready), master.as_ref().map(AsFd::as_fd).as_slice())?;
    drop(master);
    channel.receive::<CommandControl>()?;

    let children = SignalReader::new(&[Signal::SIGCHLD])?;
    let command = raw::fork(|| execute(&spawn, &stdio, terminal.as_ref(), enrolment)).context("fork")?;
    // The command does the same, and it is enough that one of the two comes first.
    process::setpgid(Pid::from_raw(command), Pid::from_raw(command)).ok();
    drop(stdio);
    loop {
        let [ordered, changed] = os::wait_readable([Some(channel.as_fd()), Some(children.as_fd())])?;
        if ordered {
            let Ok((CommandControl::Signal { number, group }, _)) = channel.receive() else {
                return Ok(signals::send(command, Signal::SIGKILL, true)?);
            };
            let signal = Signal::try_from(number)?;
            signals::send(command, signal, group).traced("passing a signal on");
        }
        if changed
            && children.read().is_ok()
            && let Some((_, status)) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)?
        {
            let ended = status
                .exit_status()
                .map(CommandStatus::Exited)
                .or(status.terminating_signal().map(CommandStatus::Killed));
            let over = ended.is_some();
            channel.answer(Ok(ended.unwrap_or(CommandStatus::Stopped)), &[])?;
            if over {
                // When a session's leader exits, its terminal is hung up; first let the output be read.
                while terminal.is_some() && channel.receive::<CommandControl>().is_ok() {}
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
fn execute(
    spawn: &Spawn,
    stdio: &[OwnedFd],
    terminal: Option<&OwnedFd>,
    enrolment: Option<&Enrolment>,
) -> i32 {
    let prepare = || {
        process::setpgid(None, None)?;
        terminal.map_or(Ok(()), |terminal| rustix::termios::tcsetpgrp(terminal, process::getpid()))?;
        let [input, output, errors] = stdio else {
            anyhow::bail!("standard input, output or error is missing")
        };
        stdio::dup2_stdin(input).and(stdio::dup2_stdout(output)).and(stdio::dup2_stderr(errors))?;
        raw::close_others(enrolment.map(|enrolment| enrolment.channel.as_fd()).as_slice());
        process::umask(Mode::from(spawn.umask));
        for (resource, soft) in
            spawn.limits.iter().filter_map(|(index, soft)| Some((*RESOURCES.get(*index)?, *soft)))
        {
            process::setrlimit(resource, Rlimit { current: soft, ..process::getrlimit(resource) })
                .traced("setting a resource limit");
        }
        Signal::iterator()
            .for_each(|signal| raw::set_ignored(signal, spawn.ignored_signals.contains(&(signal as i32))));
        signals::unblock_all()?;
        std::env::set_current_dir(&spawn.folder)
            .with_context(|| format!("entering {}", spawn.folder.display()))?;
        enrolment.map_or(Ok(()), Enrolment::enrol)?;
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
