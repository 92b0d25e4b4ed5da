//! An undo, which is recorded like a run so that it can be undone in its turn.

use std::{io, path::PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::{Began, Choice, Counts, Ending, History, Line, Moment, Plan, Record, RootChanges};
use crate::os::Traced;

pub struct Undo<'h> {
    history: &'h History,
    began: Began,
    /// Each root, from now to after the undo.
    pub roots: Vec<(RootChanges, Plan)>,
}

impl<'h> Undo<'h> {
    /// It takes a snapshot of the present, and changes nothing else.
    pub fn plan(
        history: &'h History,
        record: &Record,
        changes: Vec<RootChanges>,
        choice: &Choice,
    ) -> Result<Self> {
        let mut roots = Vec::new();
        for mut changes in changes {
            let now = history.snapshot_now(&changes.root, &mut changes.store)?;
            let plan = Plan::new(&changes, now, choice)?;
            roots.push((RootChanges { before: now, after: now, ..changes }, plan));
        }
        let began = Began {
            id: crate::jailer::run_id::new(),
            time: Timestamp::now(),
            command: vec!["undo".into(), record.began.id.clone()],
            roots: roots.iter().map(|(changes, _)| changes.root.clone()).collect(),
            undoes: Some(record.began.id.clone()),
            ..record.began.clone()
        };
        Ok(Self { history, began, roots })
    }

    pub fn id(&self) -> &str {
        &self.began.id
    }

    /// Returns what could not be done.
    pub fn carry_out(mut self) -> Result<Vec<(PathBuf, io::Error)>> {
        let journal =
            self.record_start().context("nothing was undone, since the present state can't be saved")?;
        let (mut failures, mut counts) = (Vec::new(), Counts::default());
        for (root, (changes, plan)) in self.roots.iter_mut().enumerate() {
            failures.extend(plan.carry_out(&changes.store));
            let mut record_end = || {
                changes.after = self.history.snapshot_now(&changes.root, &mut changes.store)?;
                journal.add(&Line::Snapshot { root, moment: Moment::End, snapshot: changes.after })?;
                changes.count(&mut counts)?;
                anyhow::Ok(changes.store.take_unsynced().sync()?)
            };
            // Without it, the undo can still be undone, like a run that was cut short.
            record_end().traced("recording the end of an undo");
        }
        let how = if failures.is_empty() { "done" } else { "failed" }.into();
        for line in
            [Line::Changed(counts), Line::Ended(Ending { time: Timestamp::now(), how, denials: None })]
        {
            journal.add(&line).traced("recording the end of an undo");
        }
        Ok(failures)
    }

    /// All that the undo will overwrite is on disk when this returns.
    fn record_start(&mut self) -> io::Result<super::Journal> {
        let journal = self.history.begin(&self.began)?;
        for (root, (changes, _)) in self.roots.iter_mut().enumerate() {
            changes.store.take_unsynced().sync()?;
            journal.add(&Line::Snapshot { root, moment: Moment::Start, snapshot: changes.before })?;
        }
        journal.sync().map(|()| journal)
    }
}
