//! `undo`.

use std::{
    io::PipeWriter,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use serde_json::json;

use super::{
    Context,
    changes::{Selection, path_shortener},
    confirm, note, runs, say, table,
};
use crate::{
    api::control::Client,
    audit::{Event, Notice},
    history::{self, Choice, Kept, Record, Step, is_in_git},
    os::{Traced, channel::Channel, privilege::Account, text::counted},
    project::{
        Project,
        git::Git,
        guard::{self, HeldChanges, Protection, Scope, Session, Watcher},
    },
};

/// How many lines of each part of a plan are shown.
const LISTED: usize = 60;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  openshell undo
  openshell undo --path src/main.rs --yes
  openshell undo 3f2a --since 1h

It prints the id by which the undo can itself be undone.")]
pub struct Undo {
    #[command(flatten)]
    selection: Selection,
    /// Also put back the files that have been edited since the run
    #[arg(long)]
    force: bool,
    /// Only print the plan
    #[arg(long)]
    dry_run: bool,
    /// Don't ask
    #[arg(long, short)]
    yes: bool,
}

/// Holds back what the host would execute, as for a run, until it is finished.
struct Guard {
    watcher: Channel,
    running: PipeWriter,
}

pub fn undo(context: &Context, Undo { selection, force, dry_run, yes }: &Undo) -> Result<u8> {
    let history = context.history()?;
    let records = history.records();
    let record = selection.record(&records)?;
    let choice = selection.choice(record, *force)?;
    let project = record
        .began
        .project
        .as_ref()
        .zip(Account::current().ok())
        .and_then(|(root, account)| Project::find(root, &account.home));
    // A snapshot that was taken while a run was under way may have caught what it had just planted.
    let is_unchecked = selection.since.is_some() || !record.overlaps.is_empty();
    let guard = project
        .as_ref()
        .filter(|_| is_unchecked && !dry_run)
        .map(|project| Guard::start(context, project, record))
        .transpose()?;
    let undo =
        history::Undo::plan(&history, record, selection.changes(&history, record, &records)?, &choice)?;

    let plans = || undo.roots.iter().map(|(_, plan)| plan);
    let steps: Vec<_> = plans()
        .flat_map(|plan| &plan.steps)
        .filter_map(|(path, step)| Some((verb(step)?, &**path)))
        .collect();
    let kept: Vec<_> = plans().flat_map(|plan| &plan.kept).collect();
    let (title, count, text) = (runs::title(record), steps.len(), describe(&steps, &kept));
    let mut report = json!({ "run": record.began.id, "undo": null });
    if context.json {
        report["steps"] = steps
            .iter()
            .map(|(verb, path)| json!({ "action": verb, "path": path.to_string_lossy() }))
            .collect();
        report["kept"] = kept
            .iter()
            .map(|(path, why)| json!({ "path": path.to_string_lossy(), "why": why.explanation() }))
            .collect();
    }
    if count == 0 {
        let undone = records.iter().rfind(|other| other.began.undoes.as_ref() == Some(&record.began.id));
        let redo = undone
            .map_or(String::new(), |undo| format!("\nto undo its undo: openshell undo {}", undo.began.id));
        let hint = selection.earlier_hint(record, &records, "undo");
        return context.print(&report, || format!("{text}there is nothing to undo of {title}{redo}{hint}"));
    } else if *dry_run {
        return context.print(&report, || format!("To undo {title}:\n{text}"));
    } else if !context.json {
        say!("To undo {}:\n{}", crate::os::text::printable(&title), text.trim_end());
    }
    confirm(*yes, "Undo it?", "nothing was undone")?;

    let id = undo.id().to_owned();
    let failures = undo.carry_out()?;
    if let Some(project) = &project {
        guard.into_iter().for_each(Guard::finish);
        settle_held(context, project, record, &choice).traced("discarding what is held");
    }
    let event = Event::notice(Notice::Edit, format!("undid run {}, as {id}", record.began.id));
    Client::log(&context.home, event).traced("logging the undo");
    check(&failures)?;
    report["undo"] = id.as_str().into();
    context.print(&report, || format!("undone; to bring it back: openshell undo {id}"))
}

/// `None` for a step that only serves the others.
fn verb(step: &Step) -> Option<&'static str> {
    match step {
        Step::Remove(_) => Some("remove"),
        Step::MakeFolder | Step::Write { present: None, .. } => Some("restore"),
        Step::Write { .. } | Step::SetMode { is_change: true, .. } => Some("revert"),
        Step::Unlock(_) | Step::SetMode { .. } => None,
    }
}

/// A folder that is restored or removed whole takes one line, and so does `.git`.
fn describe(steps: &[(&str, &Path)], kept: &[&(PathBuf, Kept)]) -> String {
    let mut sorted = steps.to_vec();
    sorted.sort_by_key(|(_, path)| *path);
    let mut groups: Vec<(&str, &Path, usize)> = Vec::new();
    for (verb, path) in sorted {
        let git_dir =
            path.ancestors().filter(|above| above.ends_with(".git")).last().filter(|above| *above != path);
        match groups.last_mut() {
            Some((outer_verb, outer, count))
                if path != *outer
                    && path.starts_with(&outer)
                    && (is_in_git(outer) || (*outer_verb == verb && verb != "revert")) =>
            {
                *count += 1
            }
            _ => groups.push(git_dir.map_or((verb, path, 0), |git_dir| ("revert", git_dir, 1))),
        }
    }
    let shown = path_shortener();
    let changed = groups.iter().map(|(verb, path, inside)| match inside {
        0 => [verb.to_string(), shown(path), String::new()],
        inside => [verb.to_string(), shown(path) + "/", counted(*inside, "item")],
    });
    let more = |count: usize| {
        (count > LISTED)
            .then(|| [String::new(), format!("and {} more", count - LISTED), "--json lists all".into()])
    };
    let left = kept.iter().map(|(path, why)| ["keep".into(), shown(path), why.explanation().into()]);
    let rows =
        changed.take(LISTED).chain(more(groups.len())).chain(left.take(LISTED)).chain(more(kept.len()));
    let can_force = kept.iter().any(|(_, why)| matches!(why, Kept::EditedSince | Kept::CommittedSince));
    table("  ", rows) + if can_force { "--force would undo what has changed since, too\n" } else { "" }
}

fn check(failures: &[(PathBuf, std::io::Error)]) -> Result<()> {
    let shown = path_shortener();
    failures.iter().take(10).for_each(|(path, error)| note(&format!("{}: {error}", shown(path))));
    if !failures.is_empty() {
        bail!(
            "{} failed, and the others are done; the same command does the rest",
            counted(failures.len(), "step")
        );
    }
    Ok(())
}

/// The run's changes to hooks and the like never reached the host, and later runs would still see them.
fn settle_held(context: &Context, project: &Project, record: &Record, choice: &Choice) -> Result<()> {
    let changes = HeldChanges::new(&context.home, project, Git::find(&context.home, &Account::current()?));
    let all = changes.list()?;
    let by_undo = all.iter().filter(|held| held.run == guarded_run(record)).count();
    if by_undo > 0 {
        note(&format!(
            "{} held back, since the host would execute from them → openshell accept",
            counted(by_undo, "restored file")
        ));
    }
    for held in all.iter().filter(|held| held.run == record.began.id && choice.includes(&held.path)) {
        if let Some(kept) = changes.settle(held, false)? {
            note(&format!(
                "the run's version of {}, which was held back, is now in {}",
                held.path.display(),
                kept.display()
            ));
        }
    }
    Ok(())
}

/// Whom the guard takes to have written what an undo restores.
fn guarded_run(record: &Record) -> String {
    format!("undo of {}", record.began.id)
}

impl Guard {
    /// Call it while this process has one thread.
    fn start(context: &Context, project: &Project, record: &Record) -> Result<Self> {
        let git = Git::find(&context.home, &Account::current()?);
        let settings = git.as_ref().and_then(|git| git.user_settings().traced("reading git's settings"));
        let tops = [&*project.root].into_iter().chain(project.shared()).map(Path::to_owned).collect();
        let scope =
            Scope::new(&context.home, project, &guarded_run(record), git, settings.unwrap_or_default(), tops);
        let (session, (ended, running)) =
            (Session::begin(scope, &project.root, &|_| Protection::Mixed)?, std::io::pipe()?);
        Ok(Self { watcher: Watcher::start(session, ended.into(), Default::default())?.0, running })
    }

    fn finish(self) {
        drop(self.running);
        while let Ok((notice, _)) = self.watcher.receive() {
            if let guard::Notice::Done(report) = notice {
                return report.notes.iter().chain(&report.ended).for_each(|text| note(text));
            }
        }
    }
}
