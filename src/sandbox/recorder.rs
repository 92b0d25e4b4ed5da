//! The process that takes a run's snapshots: before it starts, now and then while it lasts, and at its end.
//!
//! It is a process of its own so that it goes on while `run` is suspended, and finishes its job if `run` is killed.

use std::{
    collections::BTreeMap,
    os::fd::{AsFd, OwnedFd},
    sync::atomic::Ordering::Relaxed,
    sync::mpsc::{self, RecvTimeoutError},
    thread::JoinHandle,
    time::Duration,
};

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    history::{
        Began, Counts, Ending, History, Journal, Line, Moment, Progress, RootChanges, Snapshot, Store,
        Strictness,
    },
    os::{
        self, Traced,
        channel::Channel,
        raw,
        signals::{self, Signal},
        text::{byte_size, some_paths},
    },
};

/// A snapshot that takes longer than this shows its progress, and again at this interval.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(400);

/// From `run`.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// With pidfds. If `run` dies, the last snapshot waits for these processes to end.
    Started,
    /// Nothing of the run can write any more.
    Finish,
}

/// To `run`, while the first or the last snapshot is taken.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Progress(String),
    /// With notes for the user.
    Done(Vec<String>),
}

pub struct Recorder<'a> {
    history: &'a History,
    began: &'a Began,
    journal: &'a Journal,
    channel: Channel,
    /// By root: the first snapshot and the newest, for those that have one.
    snapshots: BTreeMap<usize, [Snapshot; 2]>,
    syncing: Vec<JoinHandle<()>>,
    /// Bytes, since the last pruning.
    stored: u64,
}

impl<'a> Recorder<'a> {
    /// Call it while this process has one thread. It begins the first snapshot at once.
    pub fn start(history: &'a History, began: &'a Began, journal: &'a Journal) -> Result<Channel> {
        let (ours, channel) = Channel::pair()?;
        raw::fork(move || {
            // It ends by itself, soon after the run.
            let left = signals::block(&[Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT])
                .and_then(|()| os::leave_terminal());
            raw::close_others(&[channel.as_fd(), journal.as_fd()]);
            if left.traced("leaving the terminal").is_some() {
                let (snapshots, syncing) = Default::default();
                Self { history, began, journal, channel, snapshots, syncing, stored: 0 }.run();
            }
            0
        })?;
        Ok(ours)
    }

    fn run(mut self) {
        let roots = if self.history.settings.takes_snapshots { self.began.roots.len() } else { 0 };
        let notes = (0..roots).filter_map(|root| self.take_first(root)).collect();
        self.report(Report::Done(notes));
        let was_told_to_finish = self.wait_for_the_end();
        let notes = self.take_last();
        if !was_told_to_finish
            && self.history.record(&self.began.id).is_some_and(|record| record.ended.is_none())
        {
            self.add(&Line::Ended(Ending { time: Timestamp::now(), how: "killed".into(), denials: None }));
        }
        self.report(Report::Done(notes));
        self.tidy();
    }

    /// Returns a note for the user.
    fn take_first(&mut self, root: usize) -> Option<String> {
        let grant = &self.began.roots[root];
        let mut take = || {
            let mut store = self.history.store(&grant.path)?;
            let is_new = store.latest().is_none();
            let snapshot = self.take(&mut store, root, Moment::Start)?;
            self.snapshots.insert(root, [snapshot; 2]);
            anyhow::Ok(if is_new { store.left_out(grant, snapshot)? } else { Vec::new() })
        };
        match take() {
            Ok(left_out) => {
                let names = some_paths(
                    left_out.iter().map(|(path, _)| path.strip_prefix(&grant.path).unwrap_or(path)),
                )?;
                Some(format!("`undo` does not cover {names}; `openshell changes --left-out` says why"))
            }
            Err(error) => {
                self.add(&Line::NoSnapshot { root, why: format!("{error:#}") });
                Some(format!("what this run does to {} can't be undone: {error:#}", grant.path.display()))
            }
        }
    }

    /// False if `run` has gone instead.
    fn wait_for_the_end(&mut self) -> bool {
        let mut processes: Vec<OwnedFd> = Vec::new();
        loop {
            if matches!(
                os::is_readable_within(self.channel.as_fd(), self.history.settings.interval),
                Ok(false)
            ) {
                for root in self.snapshots.keys().copied().collect::<Vec<_>>() {
                    let store = self.history.store(&self.began.roots[root].path);
                    store
                        .and_then(|mut store| self.take(&mut store, root, Moment::Periodic))
                        .traced("taking a snapshot");
                }
                self.tidy();
                continue;
            }
            match self.channel.receive() {
                Ok((Order::Started, descriptors)) => processes = descriptors,
                Ok((Order::Finish, _)) => return true,
                Err(_) => break,
            }
        }
        processes.iter().for_each(|process| _ = os::wait_readable([Some(process.as_fd())]).traced("waiting"));
        false
    }

    /// Returns notes for the user.
    fn take_last(&mut self) -> Vec<String> {
        let (mut counts, mut notes) = (Counts::default(), Vec::new());
        for (root, [before, _]) in self.snapshots.clone() {
            let grant = self.began.roots[root].clone();
            let mut count = || {
                let mut store = self.history.store(&grant.path)?;
                let after = self.take(&mut store, root, Moment::End)?;
                anyhow::Ok(RootChanges { root: grant.clone(), store, before, after }.count(&mut counts)?)
            };
            if let Err(error) = count() {
                notes.push(format!(
                    "what the run changed in {} is not known yet: {error:#} → openshell changes",
                    grant.path.display()
                ));
            }
        }
        if notes.is_empty() && !self.snapshots.is_empty() {
            self.add(&Line::Changed(counts));
        }
        if !counts.is_empty() {
            let unsaved = if counts.unsaved > 0 {
                format!(" ({} of them can't be undone)", counts.unsaved)
            } else {
                String::new()
            };
            notes.push(format!("changed: {counts}{unsaved} → openshell changes, openshell undo"));
            notes.extend(self.history.record(&self.began.id).and_then(|record| record.overlap_note()));
        }
        notes
    }

    /// Takes a snapshot and notes it in the journal, unless it is a periodic one and nothing has changed.
    fn take(&mut self, store: &mut Store, root: usize, moment: Moment) -> Result<Snapshot> {
        let (grant, progress) = (&self.began.roots[root], &Progress::default());
        let strictness = if moment == Moment::Start { Strictness::Whole } else { Strictness::BestEffort };
        let taken = std::thread::scope(|scope| {
            let ((_running, ended), this) = (mpsc::channel::<()>(), &*self);
            scope.spawn(move || {
                while ended.recv_timeout(PROGRESS_INTERVAL) == Err(RecvTimeoutError::Timeout)
                    && moment != Moment::Periodic
                {
                    this.report(Report::Progress(format!(
                        "taking a snapshot of {}, for `undo`: {}",
                        grant.path.display(),
                        describe(progress)
                    )));
                }
            });
            store.snapshot(grant, &self.history.settings, strictness, progress)
        });
        let unsynced = store.take_unsynced();
        self.stored += unsynced.bytes;
        self.syncing.push(std::thread::spawn(move || _ = unsynced.sync().traced("syncing a snapshot")));
        let (snapshot, earlier) = (taken?, self.snapshots.get_mut(&root));
        let newest = earlier.map(|[_, newest]| std::mem::replace(newest, snapshot).tree);
        if moment != Moment::Periodic || newest != Some(snapshot.tree) {
            self.journal.add(&Line::Snapshot { root, moment, snapshot })?;
        }
        Ok(snapshot)
    }

    fn tidy(&mut self) {
        self.syncing.drain(..).for_each(|thread| drop(thread.join()));
        self.history.prune_if_due(std::mem::take(&mut self.stored)).traced("pruning the history");
    }

    fn add(&self, line: &Line) {
        self.journal.add(line).traced("writing the run's record");
    }

    fn report(&self, report: Report) {
        self.channel.send(&report, &[]).traced("reporting to `run`");
    }
}

fn describe(progress: &Progress) -> String {
    match progress.to_store.load(Relaxed) {
        0 => format!("{} files", progress.listed.load(Relaxed)),
        all => format!("{} of {}", byte_size(progress.stored.load(Relaxed)), byte_size(all)),
    }
}
