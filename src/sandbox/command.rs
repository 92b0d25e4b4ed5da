//! The user's side of one command: its standard streams, its signals and its exit status.

use std::{
    ffi::OsString,
    fs::File,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::PathBuf,
    sync::Arc,
    thread::JoinHandle,
};

use anyhow::{Context, Result, bail};
use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{FileType, Mode, fstat},
    net::{AddressFamily, SocketType, sockopt},
    process::{self, Resource, Rlimit},
    stdio,
};

use super::{notices::Notices, terminal::Terminal};
use crate::{
    config::Home,
    jailer::protocol::{CommandControl, CommandStatus, RESOURCES, Spawn},
    os::{
        Traced,
        channel::Channel,
        raw,
        signals::{self, Received, Signal, SignalReader, raise},
    },
};

const FORWARDED: [Signal; 10] = {
    use Signal::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP, SIGCONT, SIGWINCH]
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Exit {
    Status(i32),
    Signal(i32),
}

pub struct Command {
    spawn: Spawn,
    stdio: Vec<OwnedFd>,
    signals: SignalReader,
    /// Threads that copy output to a socket.
    copiers: Vec<JoinHandle<()>>,
    pub notices: Arc<Notices>,
    _terminal_marks: Vec<File>,
}

impl Command {
    /// Call it before any thread starts, since it blocks the signals that it will forward.
    pub fn new(
        home: &Home,
        arguments: Vec<OsString>,
        environment: Vec<(OsString, OsString)>,
        folder: PathBuf,
    ) -> Result<Self> {
        // Rust ignores SIGPIPE in every program; that is not our caller's wish.
        let ignored =
            Signal::iterator().filter(|signal| *signal != Signal::SIGPIPE && raw::is_ignored(*signal));
        let ignored_signals = ignored.map(|signal| signal as i32).collect();
        signals::block(&FORWARDED)?;
        let umask = process::umask(Mode::from(0o077));
        process::umask(umask);
        let streams = [stdio::stdin(), stdio::stdout(), stdio::stderr()];
        let ours = Terminal::is_ours();
        let spawn = Spawn {
            arguments,
            environment,
            folder,
            terminal: streams.map(|stream| ours && rustix::termios::isatty(stream)),
            umask: umask.bits(),
            ignored_signals,
            limits: RESOURCES
                .iter()
                .map(|resource| process::getrlimit(*resource).current)
                .enumerate()
                .collect(),
        };
        let mut copiers = Vec::new();
        let stdio = streams
            .into_iter()
            .enumerate()
            .map(|(number, stream)| harmless(stream, number == 0, &mut copiers))
            .collect::<Result<_>>()?;
        Ok(Self {
            spawn,
            stdio,
            signals: SignalReader::new(&FORWARDED)?,
            copiers,
            notices: Arc::default(),
            _terminal_marks: super::terminal::mark_as_shared(home)?,
        })
    }

    /// The streams that the command will hold itself.
    pub fn streams(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.stdio
            .iter()
            .zip(self.spawn.terminal)
            .filter(|(_, replaced)| !replaced)
            .map(|(stream, _)| stream.as_fd())
    }

    /// Runs it through a channel whose other end is on its way to process 1. `started` is called once that has agreed.
    pub fn run(&mut self, channel: &Channel, started: impl FnOnce()) -> Result<Exit> {
        // If this fails, process 1 has refused, and its reason is waiting to be read.
        channel
            .send(&self.spawn, &self.stdio.iter().map(AsFd::as_fd).collect::<Vec<_>>())
            .traced("sending the command");
        self.stdio.clear();
        let mut terminal = report(channel)?.1.pop().map(Terminal::join).transpose()?;
        terminal.iter().for_each(|terminal| self.notices.use_terminal(terminal.master()));
        channel.send(&CommandControl::Start, &[])?;
        started();
        loop {
            let [reported, signalled, output, typed] = self.wait(channel, terminal.as_ref())?;
            if let Some(terminal) = &mut terminal {
                terminal.feed(typed);
                _ = output && terminal.show();
            }
            if signalled {
                self.forward_signal(channel, terminal.as_ref())?;
            }
            match reported.then(|| report(channel)).transpose()? {
                Some((CommandStatus::Exited(status), _)) => return Ok(Exit::Status(status)),
                Some((CommandStatus::Killed(signal), _)) => return Ok(Exit::Signal(signal)),
                Some((CommandStatus::Stopped, _)) => stop_self(terminal.as_ref())?,
                _ => {}
            }
        }
    }

    /// Waits for the last output to a socket, until no process inside holds the stream.
    pub fn flush(self) {
        drop(self.stdio);
        self.copiers.into_iter().for_each(|copier| drop(copier.join()));
    }

    fn wait(&self, channel: &Channel, terminal: Option<&Terminal>) -> io::Result<[bool; 4]> {
        let mut polled = vec![PollFd::new(channel, PollFlags::IN), PollFd::new(&self.signals, PollFlags::IN)];
        if let Some(terminal) = terminal {
            let room = if terminal.is_backed_up() { PollFlags::OUT } else { PollFlags::empty() };
            polled.push(PollFd::new(terminal.master(), PollFlags::IN | room));
            polled.extend(
                terminal.keyboard().map(|keyboard| PollFd::from_borrowed_fd(keyboard, PollFlags::IN)),
            );
        }
        rustix::io::retry_on_intr(|| poll(&mut polled, None))?;
        Ok(std::array::from_fn(|index| polled.get(index).is_some_and(|fd| !fd.revents().is_empty())))
    }

    fn forward_signal(&self, channel: &Channel, terminal: Option<&Terminal>) -> Result<()> {
        let Received { signal, from_kernel } = self.signals.read()?;
        match (signal, terminal) {
            (Signal::SIGWINCH, Some(terminal)) => {
                terminal.resize();
                return Ok(());
            }
            (Signal::SIGCONT, Some(terminal)) => terminal.resume(),
            _ => {}
        }
        // What a terminal sends, it sends to the whole job.
        let group = from_kernel || matches!(signal, Signal::SIGCONT | Signal::SIGTSTP);
        channel
            .send(&CommandControl::Signal { number: signal as i32, group }, &[])
            .traced("passing a signal on");
        Ok(())
    }
}

impl Exit {
    /// Ends this process as the command ended.
    pub fn imitate(self) -> ! {
        if let Self::Signal(number) = self
            && let Ok(signal) = Signal::try_from(number)
        {
            process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })
                .traced("turning core dumps off");
            raw::set_ignored(signal, false);
            signals::unblock(&[signal]).and_then(|()| raise(signal)).traced("raising the signal");
        }
        std::process::exit(match self {
            Self::Status(status) => status,
            Self::Signal(number) => 128 + number,
        })
    }
}

/// The command has stopped, so the shell must see us stop. Where no shell could continue us, the kernel
/// ignores SIGTSTP, and the command stays stopped until someone continues it.
fn stop_self(terminal: Option<&Terminal>) -> Result<()> {
    terminal.inspect(|terminal| terminal.suspend());
    signals::unblock(&[Signal::SIGTSTP])?;
    raise(Signal::SIGTSTP)?;
    signals::block(&[Signal::SIGTSTP])?;
    if terminal.is_some() {
        raise(Signal::SIGCONT)?;
    }
    Ok(())
}

fn report(channel: &Channel) -> Result<(CommandStatus, Vec<OwnedFd>)> {
    let (report, descriptors) = channel
        .receive::<Result<CommandStatus, String>>()
        .ok()
        .context("the run ended before its command did")?;
    Ok((report.map_err(anyhow::Error::msg)?, descriptors))
}

/// A stream that the command may hold. A network socket could be connected elsewhere from outside the
/// cgroup, so it is replaced by a pipe; a folder would be a way out of the file tree.
fn harmless(stream: BorrowedFd, input: bool, copiers: &mut Vec<JoinHandle<()>>) -> Result<OwnedFd> {
    let is_local_stream = || {
        sockopt::socket_domain(stream) == Ok(AddressFamily::UNIX)
            && sockopt::socket_type(stream) == Ok(SocketType::STREAM)
            && rustix::net::getpeername(stream).is_ok()
    };
    let copy = stream.try_clone_to_owned()?;
    match FileType::from_raw_mode(fstat(stream)?.st_mode) {
        FileType::Directory => bail!("a folder can't be a standard stream"),
        FileType::Socket if !is_local_stream() => {
            let ((mut reader, mut writer), mut socket) = (io::pipe()?, File::from(copy));
            if input {
                std::thread::spawn(move || io::copy(&mut socket, &mut writer));
                return Ok(reader.into());
            }
            copiers.push(std::thread::spawn(move || {
                _ = io::copy(&mut reader, &mut socket).traced("copying output")
            }));
            Ok(writer.into())
        }
        _ => Ok(copy),
    }
}

/// Lets the signals that were forwarded to a command act on this process again, through the calling thread.
pub fn stop_forwarding_signals() {
    signals::unblock(&FORWARDED).traced("unblocking signals");
}
