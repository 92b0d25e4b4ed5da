//! Tells the person at a run's terminal that a question is waiting.

use std::{
    io::{self, Write},
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use rustix::termios::{self, LocalModes};

use crate::os::{Traced, text::printable};

#[derive(Default)]
pub struct Notices {
    /// The terminal inside the run, while it is joined to the user's.
    inner_terminal: Mutex<Weak<OwnedFd>>,
}

impl Notices {
    pub fn use_terminal(&self, master: &Arc<OwnedFd>) {
        *self.inner_terminal.lock() = Arc::downgrade(master);
    }

    /// A program that draws its own screen has turned line editing off. A line would spoil that, so it gets only the bell.
    pub fn question(&self, subject: &str) {
        let (inner, mut stderr) = (self.inner_terminal.lock().upgrade(), io::stderr());
        let line =
            format!("openshell: {} waits for your answer: openshell approvals list", printable(subject));
        let terminal =
            inner.as_deref().filter(|_| termios::isatty(&stderr)).map_or(stderr.as_fd(), AsFd::as_fd);
        let text = match termios::tcgetattr(terminal) {
            Ok(mode) if mode.local_modes.contains(LocalModes::ICANON) => format!("\x07{line}\r\n"),
            Ok(_) => "\x07".into(),
            Err(_) => format!("{line}\n"),
        };
        stderr.write_all(text.as_bytes()).traced("telling of a question");
    }
}
