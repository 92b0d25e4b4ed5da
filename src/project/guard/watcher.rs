//! The process that watches a project while a run lasts, and checks it once more at the end.
//!
//! It is a process of its own so that it goes on while `run` is suspended, and finishes its job if `run` is killed.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Bound,
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Result;
use rustix::process::{Signal, pidfd_send_signal};
use serde::{Deserialize, Serialize};

use super::{
    Scope, Session,
    contents::{Time, changed_at},
    ledger::{Ledger, slot},
    rebase,
    reconcile::{Outcome, Reconciler},
    subjects::{Anchor, Kind},
    walk::{Found, Walk, is_opened},
};
use crate::{
    os::{self, Traced, channel::Channel, raw},
    project::{hidden::LateMatches, trust},
};

/// Lets a program finish a save before its file is looked at.
const SETTLING: Duration = Duration::from_millis(4);
/// Catches what inotify does not report, such as a write through a mapping.
const POLL: Duration = Duration::from_secs(2);
/// A run that puts a change back this often, within `POLL`, would have it on the host most of the time.
const MAX_TAKEN_BACK: u32 = 20;
const MAX_FINAL_READS: usize = 20;
const FOLDERS_A_STEP: usize = 64;
/// `run` does not answer while it is suspended.
const REMOUNT_WAIT: Duration = Duration::from_millis(15);

/// From the watcher to `run`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    /// A cover has become possible. It is answered once that is in place.
    Remount,
    /// A host path that a deny's pattern matches.
    Mask(std::ffi::OsString),
    /// The project's layer of policy has changed.
    Reload,
    Done(Report),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub notes: BTreeSet<String>,
    /// Why the watcher ended the run, if it did.
    pub ended: Option<String>,
}

pub struct Watcher {
    channel: Channel,
    /// The run's process 1. When that has gone, so has every other.
    init: OwnedFd,
    walk: Walk,
    index: Index,
    taken_back: HashMap<PathBuf, u32>,
    report: Report,
}

/// Which anchors have to be checked again.
struct Index {
    known: BTreeSet<Anchor>,
    /// By path, the anchors that a change at it, above it or beneath it matters to.
    interests: BTreeMap<PathBuf, BTreeSet<Anchor>>,
    /// With whether this is the first look at it.
    due: BTreeMap<Anchor, bool>,
    late_matches: LateMatches,
    policy_file: PathBuf,
    policy_changed: bool,
}

impl Watcher {
    /// Call it while this process has one thread, and before the run's command starts. `init` becomes readable when
    /// the run has ended. Returns the way to the watcher, and its pidfd.
    pub fn start(
        mut session: Session,
        init: OwnedFd,
        late_matches: LateMatches,
    ) -> Result<(Channel, OwnedFd)> {
        let (ours, channel) = Channel::pair()?;
        let (locks, session) = (std::mem::take(&mut session.locks), &mut session);
        wait_for_file_times_to_pass(session.began);
        let watcher = raw::fork(move || {
            if os::leave_terminal().traced("leaving the terminal").is_none() {
                return 1;
            }
            raw::close_others(
                &locks.iter().map(AsFd::as_fd).chain([channel.as_fd(), init.as_fd()]).collect::<Vec<_>>(),
            );
            session.locks = locks;
            let index = Index {
                known: session.anchors.iter().cloned().collect(),
                interests: BTreeMap::new(),
                due: session.anchors.iter().map(|anchor| (anchor.clone(), false)).collect(),
                late_matches,
                policy_file: session.scope.root.join(trust::FILE),
                policy_changed: false,
            };
            let (taken_back, report) = Default::default();
            Self { channel, init, walk: Walk::new(true), index, taken_back, report }.run(session);
            0
        })?;
        Ok((ours, os::open_process(watcher)?))
    }

    fn run(mut self, session: &mut Session) {
        session.scope.writable.iter().for_each(|root| self.walk.add(root, true));
        self.watch(&session.scope);
        self.finish(&session.scope);
        if let Err(error) = session.end(true) {
            self.report.notes.insert(format!("{error:#}"));
        }
        self.channel.send(&Notice::Done(std::mem::take(&mut self.report)), &[]).traced("reporting to `run`");
    }

    fn watch(&mut self, scope: &Scope) {
        let mut next_poll = Instant::now() + POLL;
        while !os::is_readable(&self.init) {
            self.take_events(scope);
            self.walk.step(FOLDERS_A_STEP, &mut |found| self.index.note(found));
            self.check(scope, false);
            for path in self.index.late_matches.take(self.walk.is_done(), scope.git.as_ref()) {
                self.channel.send(&Notice::Mask(path.into()), &[]).traced("asking for a mask");
            }
            if std::mem::take(&mut self.index.policy_changed) {
                self.channel.send(&Notice::Reload, &[]).traced("asking for a reload");
            }
            if Instant::now() >= next_poll && self.walk.is_done() {
                next_poll = Instant::now() + POLL;
                self.taken_back.clear();
                self.look_again(scope);
            } else if self.walk.is_done() {
                let longest = if self.index.late_matches.is_busy() { SETTLING } else { POLL };
                let wait = next_poll.saturating_duration_since(Instant::now()).min(longest);
                let waited = os::wait_readable_within([Some(self.init.as_fd()), self.walk.events()], wait);
                if let Ok([false, true]) = waited {
                    os::is_readable_within(self.init.as_fd(), SETTLING).traced("waiting");
                }
            }
        }
    }

    fn finish(&mut self, scope: &Scope) {
        // Another run, or the host, may go on causing events.
        for _ in 0..MAX_FINAL_READS {
            self.take_events(scope);
        }
        if self.walk.is_blind {
            self.report.notes.insert("the project has more folders than inotify may watch, so changes were looked for every 2 s; raise fs.inotify.max_user_watches and max_user_instances".into());
        }
        self.walk.stop_watching();
        self.walk.step(usize::MAX, &mut |found| self.index.note(found));
        self.look_again(scope);
        self.walk.step(usize::MAX, &mut |found| self.index.note(found));
        self.check(scope, true);
        // The next run is to know where hidden files have been moved.
        while !self.index.late_matches.take(true, scope.git.as_ref()).is_empty()
            || self.index.late_matches.is_busy()
        {
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    fn take_events(&mut self, scope: &Scope) {
        if self.walk.read_events(&mut |found| self.index.note(found)) {
            scope.writable.iter().for_each(|root| self.walk.add(root, false));
        }
    }

    fn look_again(&mut self, scope: &Scope) {
        let Index { known, due, .. } = &mut self.index;
        known.iter().for_each(|anchor| _ = due.entry(anchor.clone()).or_default());
        if self.walk.is_blind {
            scope.writable.iter().for_each(|root| self.walk.add(root, false));
        }
    }

    fn check(&mut self, scope: &Scope, is_final: bool) {
        if self.index.due.is_empty() {
            return;
        }
        let checked = scope.store.update(|ledger| {
            self.check_due(scope, ledger, is_final);
            Ok(())
        });
        if let Err(error) = checked {
            self.end_run(format!("{error:#}"));
        }
    }

    fn check_due(&mut self, scope: &Scope, ledger: &mut Ledger, is_final: bool) {
        for (anchor, first_look) in std::mem::take(&mut self.index.due) {
            let mut subjects = scope.subjects(&anchor);
            // With no cover, git inside would see a deletion in a fresh clone or checkout, which an agent would commit.
            let since = ledger.since(anchor.path());
            if !is_final && (matches!(anchor, Anchor::Folder(_)) || is_newer(anchor.path(), since)) {
                // What is older than the run is noted now, before the run changes it.
                let is_old =
                    |path: &Path| path.symlink_metadata().is_ok_and(|found| Some(changed_at(&found)) < since);
                subjects.retain(|subject| {
                    subject.kind != Kind::Opened || (first_look && is_old(&subject.path.0))
                });
            }
            if let (Anchor::GitDir(folder), Some(since), true) = (&anchor, since, is_final) {
                let disarmed = rebase::disarm(folder, since)
                    .unwrap_or_else(|error| vec![format!("{}: {error:#}", folder.display())]);
                self.report.notes.extend(disarmed);
            }
            let remount = || request_remount(&self.channel, is_final);
            let visit = &mut |path: &Path| self.walk.watch_closely(path);
            let outcomes = scope.reconcile_all(
                &mut Reconciler { scope, first_look, visit, remount: &remount },
                ledger,
                &mut subjects,
            );
            for (subject, outcome) in subjects.iter().zip(outcomes) {
                let entry = ledger.entries.get(&slot(&subject.path.0));
                self.index.add_interest(&subject.path.0, &anchor, subject.kind != Kind::Pointer);
                if let Some(entry) = entry {
                    self.index.add_interest(&scope.store.copy(entry), &anchor, true);
                    entry.leads_to.iter().for_each(|path| self.index.add_interest(&path.0, &anchor, false));
                }
                self.note_outcome(&subject.path.0, outcome);
            }
            if !anchor.path().exists() {
                self.index.known.remove(&anchor);
            }
        }
    }

    fn note_outcome(&mut self, path: &Path, outcome: Result<Outcome>) {
        match outcome {
            Ok(Outcome::InLine | Outcome::Unmanageable) => return,
            Ok(Outcome::TookBack(None)) => {}
            Ok(Outcome::TookBack(Some(kept))) => {
                let note = format!(
                    "{} was changed on the host during the run, perhaps by you; that version is {}",
                    path.display(),
                    kept.display()
                );
                self.report.notes.insert(note);
            }
            Ok(Outcome::SetAside(aside)) => {
                self.report.notes.insert(format!(
                    "{} could not be checked, and is now {}",
                    path.display(),
                    aside.display()
                ));
            }
            Err(error) => return self.end_run(format!("{error:#}; look at it before you use the project")),
        }
        let count = self.taken_back.entry(path.into()).or_default();
        *count += 1;
        if *count > MAX_TAKEN_BACK {
            self.end_run(format!(
                "{} kept being written, and the host could have executed it",
                path.display()
            ));
        }
    }

    fn end_run(&mut self, why: String) {
        pidfd_send_signal(&self.init, Signal::KILL).traced("ending the run");
        self.report.ended.get_or_insert(why);
    }
}

impl Index {
    fn note(&mut self, found: Found) {
        match found {
            Found::Anchor(anchor, at_first) => {
                if self.known.insert(anchor.clone()) {
                    self.due.insert(anchor, at_first);
                }
            }
            Found::Entry { folder, name, at_first } => {
                self.late_matches.offer(folder, name, at_first);
                if is_opened(folder, name)
                    && !folder.join(".git").exists()
                    && !self.known.contains(&Anchor::WorkTree(folder.into()))
                {
                    self.note(Found::Anchor(Anchor::Folder(folder.into()), at_first));
                }
            }
            Found::Changed(path) => {
                self.policy_changed |= path == self.policy_file;
                let above = path.ancestors().filter_map(|above| self.interests.get(&above.join(EVERYTHING)));
                let beneath = self.interests.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
                let beneath =
                    beneath.take_while(|(other, _)| other.starts_with(path)).map(|(_, anchors)| anchors);
                above
                    .chain(beneath)
                    .flatten()
                    .for_each(|anchor| _ = self.due.entry(anchor.clone()).or_default());
            }
        }
    }

    fn add_interest(&mut self, path: &Path, anchor: &Anchor, with_contents: bool) {
        let path = os::paths::tidy(path);
        self.interests
            .entry(if with_contents { path.join(EVERYTHING) } else { path })
            .or_default()
            .insert(anchor.clone());
    }
}

/// As the last part of an interest, it stands for all that is in the folder. No file has such a name.
const EVERYTHING: &str = "\0";

fn request_remount(channel: &Channel, run_has_ended: bool) {
    if run_has_ended {
        return;
    }
    // An answer that came too late is not taken for this one's.
    while os::is_readable(channel) && channel.receive::<()>().is_ok() {}
    channel
        .send(&Notice::Remount, &[])
        .and_then(|()| os::is_readable_within(channel.as_fd(), REMOUNT_WAIT))
        .traced("asking for a cover");
}

fn is_newer(folder: &Path, since: Option<Time>) -> bool {
    let born = folder.symlink_metadata().and_then(|found| found.created()).ok();
    born.and_then(|born| jiff::Timestamp::try_from(born).ok())
        .zip(since)
        .is_some_and(|(born, since)| born.as_nanosecond() >= since.into())
}

/// File times come from a clock that lags by up to a tick, and nothing that the run writes may seem older than it.
fn wait_for_file_times_to_pass(time: Time) {
    use rustix::time::{ClockId, clock_gettime};
    let coarse = || {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        now.tv_sec * 1_000_000_000 + now.tv_nsec
    };
    for _ in (0..100).take_while(|_| coarse() < time) {
        std::thread::sleep(Duration::from_micros(200));
    }
}
