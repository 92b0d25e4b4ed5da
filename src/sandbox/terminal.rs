//! Joins the user's terminal to the one inside the run.
//!
//! While they are joined, the command does not hold the real terminal, and can't read it once it is stopped.

use std::{
    fs::File,
    io,
    os::fd::{BorrowedFd, OwnedFd},
    sync::Arc,
};

use rustix::{
    fs::{OFlags, fcntl_setfl, fstat},
    io::{Errno, read, write},
    stdio::{stderr, stdin, stdout},
    termios::{self, OptionalActions, Termios},
};

use crate::{config::Home, os::Traced};

pub struct Terminal {
    master: Arc<OwnedFd>,
    saved: Termios,
    /// Typed, and not yet taken by the terminal inside.
    pending: Vec<u8>,
    keyboard_open: bool,
}

impl Terminal {
    /// Whether we have the user's terminal to ourselves. In a pipeline or the background we don't.
    pub fn is_ours() -> bool {
        termios::isatty(stdin()) && termios::isatty(stdout()) && in_foreground()
    }

    pub fn join(master: OwnedFd) -> io::Result<Self> {
        let saved = termios::tcgetattr(stdin())?;
        termios::tcsetattr(&master, OptionalActions::Now, &saved)?;
        fcntl_setfl(&master, OFlags::NONBLOCK)?;
        let terminal = Self { master: master.into(), saved, pending: Vec::new(), keyboard_open: true };
        terminal.resume();
        Ok(terminal)
    }

    pub fn resume(&self) {
        let mut raw = self.saved.clone();
        raw.make_raw();
        if in_foreground() {
            termios::tcsetattr(stdin(), OptionalActions::Drain, &raw).traced("setting the terminal's mode");
        }
        self.resize();
    }

    pub fn suspend(&self) {
        // Bounded, since something left running inside may never fall silent.
        (0..256).take_while(|_| self.show()).for_each(drop);
        if in_foreground() {
            termios::tcsetattr(stdin(), OptionalActions::Drain, &self.saved)
                .traced("setting the terminal's mode");
        }
    }

    pub fn resize(&self) {
        termios::tcgetwinsize(stdout())
            .and_then(|size| termios::tcsetwinsize(&self.master, size))
            .traced("resizing the terminal");
    }

    pub fn master(&self) -> &Arc<OwnedFd> {
        &self.master
    }

    /// The user's side, while we are ready to read from it.
    pub fn keyboard(&self) -> Option<BorrowedFd<'static>> {
        (self.keyboard_open && self.pending.is_empty() && in_foreground()).then(stdin)
    }

    pub fn is_backed_up(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Passes on what is pending, and what has been typed if `typed`.
    pub fn feed(&mut self, typed: bool) {
        if typed {
            let mut bytes = [0; 4096];
            match read(stdin(), &mut bytes) {
                Ok(length @ 1..) => self.pending.extend(&bytes[..length]),
                Err(Errno::AGAIN | Errno::INTR) => {}
                _ => self.keyboard_open = false,
            }
        }
        if !self.pending.is_empty() {
            self.pending.drain(..write(&self.master, &self.pending).unwrap_or(0));
        }
    }

    /// Copies some output to the screen. False if there was none.
    pub fn show(&self) -> bool {
        let mut bytes = [0; 16384];
        let Ok(length @ 1..) = read(&self.master, &mut bytes) else { return false };
        let mut rest = &bytes[..length];
        while !rest.is_empty() {
            match write(stdout(), rest) {
                Ok(written) => rest = &rest[written..],
                Err(Errno::AGAIN | Errno::INTR) => std::thread::sleep(std::time::Duration::from_millis(1)),
                Err(_) => break,
            }
        }
        true
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.suspend();
    }
}

/// A terminal that is not our controlling one has no foreground to be out of.
fn in_foreground() -> bool {
    termios::tcgetpgrp(stdin()).map_or(true, |group| group == rustix::process::getpgrp())
}

/// Marks the terminals among our standard streams as a run's, for as long as the results last.
pub fn mark_as_shared(home: &Home) -> io::Result<Vec<File>> {
    markers(home).map(|marker| marker.and_then(|marker| marker.lock_shared().map(|()| marker))).collect()
}

/// Whether a run was started on this terminal and has not ended, so that it may read it or draw on it.
pub fn is_shared_with_a_run(home: &Home) -> bool {
    // The streams are mostly one terminal, so each lock goes before the next is tried.
    markers(home).any(|marker| !marker.is_ok_and(|marker| marker.try_lock().is_ok()))
}

/// A file to lock for each standard stream that is a terminal.
fn markers(home: &Home) -> impl Iterator<Item = io::Result<File>> {
    let terminals = [stdin(), stdout(), stderr()].into_iter().filter(|stream| termios::isatty(stream));
    terminals.map(|terminal| {
        Home::make_private(&home.state("terminals"))?;
        home.lock_file(&format!("terminals/{}", fstat(terminal)?.st_rdev))
    })
}
