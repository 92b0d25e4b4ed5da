//! Tells the person that a question is waiting: at the run's terminal, and on their desktop.

use std::{
    io::{self, Write},
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::termios::{self, LocalModes};

use crate::{
    api::control::QuestionNotice,
    config::{Home, Launcher},
    os::{Traced, program, text::printable},
};

/// A run that asks without end must not bury the desktop.
const DESKTOP_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Notices {
    /// The terminal inside the run, while it is joined to the user's.
    inner_terminal: Mutex<Weak<OwnedFd>>,
    last_on_desktop: Mutex<Option<Instant>>,
}

impl Notices {
    pub fn use_terminal(&self, master: &Arc<OwnedFd>) {
        *self.inner_terminal.lock() = Arc::downgrade(master);
    }

    pub fn question(&self, notice: &QuestionNotice, home: &Home) {
        self.at_terminal(notice);
        let mut last = self.last_on_desktop.lock();
        if last.is_none_or(|time| time.elapsed() > DESKTOP_INTERVAL) {
            *last = Some(Instant::now());
            let (subject, home) = (notice.subject.clone(), home.clone());
            let notify = move || on_desktop(&subject, &home).traced("notifying the desktop");
            std::thread::Builder::new().spawn(notify).traced("starting a thread");
        }
    }

    /// A program that draws its own screen has turned line editing off. A line would spoil that, so it gets only the bell.
    fn at_terminal(&self, QuestionNotice { subject, is_printed }: &QuestionNotice) {
        let (inner, mut stderr) = (self.inner_terminal.lock().upgrade(), io::stderr());
        let line =
            format!("openshell: {} waits for your answer: openshell approvals watch", printable(subject));
        let terminal =
            inner.as_deref().filter(|_| termios::isatty(&stderr)).map_or(stderr.as_fd(), AsFd::as_fd);
        let text = match termios::tcgetattr(terminal) {
            Ok(mode) if mode.local_modes.contains(LocalModes::ICANON) && !is_printed => {
                format!("\x07{line}\r\n")
            }
            Ok(_) => "\x07".into(),
            Err(_) if *is_printed => return,
            Err(_) => format!("{line}\n"),
        };
        stderr.write_all(text.as_bytes()).traced("telling of a question");
    }
}

/// The run chose the subject, so it goes in the title, which takes no markup.
fn on_desktop(subject: &str, home: &Home) -> anyhow::Result<()> {
    let mut command = Launcher::from_environment(home).command("notify-send")?;
    command.args([
        "--app-name=OpenShell",
        "--",
        &format!("Allow {}?", printable(subject)),
        "Answer with: openshell approvals watch",
    ]);
    Ok(program::output(&mut command, &[], DESKTOP_INTERVAL).map(drop)?)
}
