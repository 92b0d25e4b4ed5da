//! `run`'s side of a run's history: its record, and the talk with its `Recorder`.

use std::{
    io::{IsTerminal, Write},
    os::fd::BorrowedFd,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::recorder::{Order, Recorder, Report};
use crate::{
    history::{Began, History, Journal, Line},
    os::{Traced, channel::Channel, text::printable},
};

/// Between lines of progress, where there is no terminal to rewrite one.
const PLAIN_INTERVAL: Duration = Duration::from_secs(5);

pub struct Recording {
    journal: Journal,
    recorder: Channel,
}

impl Recording {
    /// Call it while this process has one thread.
    pub fn begin(history: &History, began: &Began) -> Result<Self> {
        let journal = history.begin(began)?;
        Ok(Self { recorder: Recorder::start(history, began, &journal)?, journal })
    }

    pub fn add(&self, line: &Line) {
        self.journal.add(line).traced("writing the run's record");
    }

    pub fn order(&self, order: &Order, descriptors: &[BorrowedFd]) {
        self.recorder.send(order, descriptors).traced("talking to the recorder");
    }

    /// Waits for the snapshot that is being taken, and returns notes for the user. `is_slow` is called if it takes long.
    pub fn wait(&self, is_slow: impl Fn()) -> Vec<String> {
        let (mut errors, mut last_shown) = (std::io::stderr(), None::<Instant>);
        let is_terminal = errors.is_terminal();
        let notes = loop {
            let text = match self.recorder.receive() {
                Ok((Report::Progress(text), _)) => format!("openshell: {}", printable(&text)),
                Ok((Report::Done(notes), _)) => break notes,
                Err(_) => break vec!["the process that takes this run's snapshots has gone".into()],
            };
            is_slow();
            if is_terminal || last_shown.is_none_or(|time| time.elapsed() > PLAIN_INTERVAL) {
                // With wrapping off, a long line can still be rewritten.
                let line = if is_terminal { format!("\r\x1b[K\x1b[?7l{text}\x1b[?7h") } else { text + "\n" };
                errors.write_all(line.as_bytes()).traced("showing progress");
                last_shown = Some(Instant::now());
            }
        };
        if is_terminal && last_shown.is_some() {
            errors.write_all(b"\r\x1b[K").traced("showing progress");
        }
        notes
    }
}
