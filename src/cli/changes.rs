//! `changes`, and what it shares with `undo`.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{Context, has_colour, local_time, note, pager::page, runs, table};
use crate::{
    history::{Change, Choice, Content, Counts, Entry, History, Record, RootChanges, Store, is_in_git},
    os::{
        paths::{RealPath, tidy},
        text::{byte_size, printable, printable_json, printable_with_tabs},
    },
};

/// A larger file is not compared line by line.
const LARGEST_DIFFED: u64 = 8 << 20;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  openshell changes\n  openshell changes --diff --path src")]
pub struct Changes {
    #[command(flatten)]
    selection: Selection,
    /// Show the changed lines
    #[arg(long)]
    diff: bool,
    /// List what the run's snapshot left out instead
    #[arg(long, conflicts_with = "diff")]
    left_out: bool,
}

#[derive(clap::Args)]
pub struct Selection {
    /// The start of the run's id [default: this project's latest]
    run: Option<String>,
    /// Only what is at or beneath this path
    #[arg(long)]
    path: Vec<PathBuf>,
    /// Of a long run, only this last stretch, such as 2h, from the periodic snapshot before it
    #[arg(long, value_name = "TIME")]
    pub since: Option<SignedDuration>,
}

impl Selection {
    pub fn record<'r>(&self, records: &'r [Record]) -> Result<&'r Record> {
        runs::choose(records, self.run.as_deref(), |_| true)
    }

    /// Prints what the user should know, and fails if nothing is known of the run's changes.
    pub fn changes(
        &self,
        history: &History,
        record: &Record,
        records: &[Record],
    ) -> Result<Vec<RootChanges>> {
        let since = self.since.map(|since| Timestamp::now().checked_sub(since.abs())).transpose()?;
        let (changes, notes) = history.changes(record, records, since)?;
        notes.iter().for_each(|text| note(text));
        ensure!(
            !changes.is_empty() || record.began.roots.is_empty(),
            "{} has no snapshot",
            runs::title(record)
        );
        for changes in changes.iter().filter(|_| since.is_some()) {
            note(&format!(
                "going by the snapshot of {} at {}",
                changes.root.path.display(),
                local_time(changes.before.time)
            ));
        }
        Ok(changes)
    }

    /// A path is taken as it is written, since the run may have made any part of it a symlink.
    pub fn choice(&self, record: &Record, force: bool) -> Result<Choice> {
        let (folder, roots) = (runs::current_folder().unwrap_or_default(), &record.began.roots);
        let resolve = |path: &PathBuf| {
            let written = tidy(&folder.join(path));
            let is_granted = |path: &PathBuf| {
                roots.iter().any(|root| path.starts_with(&root.path) || root.path.starts_with(path))
            };
            match [written.clone(), RealPath::follow(&written).end].into_iter().find(is_granted) {
                Some(path) => Ok(path),
                None => bail!("{} could not write {}", runs::title(record), written.display()),
            }
        };
        Ok(Choice { paths: self.path.iter().map(resolve).collect::<Result<_>>()?, force })
    }

    /// For a latest run that changed nothing: the one before it that did.
    pub fn earlier_hint(&self, record: &Record, records: &[Record], command: &str) -> String {
        let has_changed = |record: &Record| record.changed.is_none_or(|counts| !counts.is_empty());
        let earlier = runs::choose(records, None, has_changed)
            .ok()
            .filter(|_| self.run.is_none() && !has_changed(record));
        earlier.map_or(String::new(), |earlier| {
            format!("\nfor {}: openshell {command} {}", runs::title(earlier), earlier.began.id)
        })
    }
}

pub fn show(context: &Context, Changes { selection, diff, left_out }: &Changes) -> Result<u8> {
    let history = context.history()?;
    let records = history.records();
    let record = selection.record(&records)?;
    let (choice, roots) = (selection.choice(record, false)?, selection.changes(&history, record, &records)?);
    if *left_out {
        return show_left_out(context, &roots, &choice);
    }
    let (shown, mut counts) = (path_shortener(), Counts::default());
    // git's own files are only counted, unless they are asked for.
    let is_listed = |path: &Path| !is_in_git(path) || choice.paths.iter().any(|chosen| is_in_git(chosen));
    let mut each = |visit: &mut dyn FnMut(&Store, Change) -> io::Result<()>| {
        roots.iter().try_for_each(|root| {
            root.each(|change| match choice.includes(change.path) {
                true => {
                    counts.add(&change);
                    visit(&root.store, change)
                }
                false => Ok(()),
            })
        })
    };
    if context.json {
        // It is written as it goes, since there may be a million.
        let (mut output, mut separator) = (io::BufWriter::new(io::stdout().lock()), "");
        write!(output, r#"{{"run":{},"changes":["#, json!(record.began.id))?;
        each(&mut |store, change| {
            let restorable = change.before.and_then(Entry::omission).is_none();
            let mut item = json!({ "path": change.path.to_string_lossy(), "change": change.verb(), "restorable": restorable });
            if *diff && is_listed(change.path) {
                item["diff"] = difference(store, &change, &shown(change.path))?.into();
            }
            write!(output, "{}{}", std::mem::replace(&mut separator, ","), printable_json(&item)?)
        })?;
        writeln!(output, r#"],"counts":{},"overlaps":{}}}"#, json!(counts), json!(record.overlaps))?;
        return Ok(output.flush().map(|()| 0)?);
    } else if *diff {
        let colour = has_colour();
        page(&context.home, |output| {
            each(&mut |store, change| match is_listed(change.path) {
                true => write_diff(output, &difference(store, &change, &shown(change.path))?, colour),
                false => Ok(()),
            })
        })?;
    } else {
        let mut output = io::BufWriter::new(io::stdout().lock());
        each(&mut |_, change| match is_listed(change.path) {
            true => writeln!(output, "{:9} {}{}", change.verb(), shown(change.path), remark(&change)),
            false => Ok(()),
        })?;
        output.flush()?;
    }
    let title = runs::title(record);
    match counts.is_empty() {
        true => context.print(&(), || {
            format!("{title} changed nothing{}", selection.earlier_hint(record, &records, "changes"))
        }),
        false if *diff => Ok(0),
        false => context.print(&(), || format!("{title}: {counts}")),
    }
}

/// Gives paths for the screen, relative where they are beneath the current folder.
pub fn path_shortener() -> impl Fn(&Path) -> String {
    let folder = runs::current_folder().unwrap_or_default();
    move |path| {
        let inner = path.strip_prefix(&folder).unwrap_or(path);
        printable(&if inner.as_os_str().is_empty() { ".".into() } else { inner.to_string_lossy() })
            .into_owned()
    }
}

fn show_left_out(context: &Context, roots: &[RootChanges], choice: &Choice) -> Result<u8> {
    let lists = roots.iter().map(|root| root.store.left_out(&root.root, root.before));
    let mut left_out = lists.collect::<io::Result<Vec<_>>>()?.concat();
    left_out.retain(|(path, _)| choice.includes(path));
    let items: Vec<_> =
        left_out.iter().map(|(path, why)| json!({ "path": path.to_string_lossy(), "why": why })).collect();
    context.print(&items, || {
        let shown = path_shortener();
        let rows = left_out.iter().map(|(path, why)| [shown(path), why.to_string()]);
        if left_out.is_empty() { "nothing was left out".into() } else { table("", rows) }
    })
}

fn remark(Change { before, after, .. }: &Change) -> String {
    let is_folder = |entry: &Entry| matches!(entry.content, Content::Folder(_) | Content::LeftOut(_));
    let slash = if after.or(*before).is_some_and(is_folder) { "/" } else { "" };
    match (before, after) {
        (Some(before), _) if let Some(why) = before.omission() => {
            format!("{slash}  (can't be undone: {why})")
        }
        (Some(before), Some(after)) if before.mode != after.mode => {
            format!("{slash}  (mode {:o} → {:o})", before.mode, after.mode)
        }
        _ => slash.into(),
    }
}

/// As a unified diff.
fn difference(store: &Store, change: &Change, name: &str) -> io::Result<String> {
    let read = |entry: Option<&Entry>| {
        let mut bytes = Vec::new();
        Ok(match entry.map(|entry| &entry.content) {
            None => String::new(),
            Some(Content::Link(target)) => format!("(a symlink to {})\n", String::from_utf8_lossy(target)),
            Some(Content::Folder(_) | Content::LeftOut(_)) => "(a folder)\n".into(),
            Some(Content::File { stat, data: None }) => {
                format!("({} that the snapshot left out)\n", byte_size(stat.size))
            }
            Some(Content::File { stat, data: Some(data) }) => {
                if stat.size <= LARGEST_DIFFED {
                    store.copy_to(*data, &mut bytes)?;
                }
                match stat.size > LARGEST_DIFFED || bytes.contains(&0) {
                    true => {
                        format!("({} bytes, not shown, with the hash {})\n", stat.size, &data.hex()[..16])
                    }
                    false => String::from_utf8_lossy(&bytes).into(),
                }
            }
        }) as io::Result<String>
    };
    let (old, new) = (read(change.before)?, read(change.after)?);
    let lines =
        similar::TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(&old, &new);
    let label = |entry: Option<&Entry>, side| {
        entry.map_or("/dev/null".into(), |_| format!("{side}/{}", name.trim_start_matches('/')))
    };
    let (before, after) = (label(change.before, "a"), label(change.after, "b"));
    Ok(format!(
        "{} {name}{}\n--- {before}\n+++ {after}\n{}",
        change.verb(),
        remark(change),
        lines.unified_diff()
    ))
}

fn write_diff(output: &mut dyn Write, diff: &str, colour: bool) -> io::Result<()> {
    for (number, line) in diff.split_terminator('\n').enumerate() {
        let text = printable_with_tabs(line);
        let style = match line.bytes().next().filter(|_| colour) {
            Some(_) if number < 3 => "1",
            Some(b'+') => "32",
            Some(b'-') => "31",
            Some(b'@') => "36",
            _ => "",
        };
        if style.is_empty() {
            writeln!(output, "{text}")
        } else {
            writeln!(output, "\x1b[{style}m{text}\x1b[0m")
        }?;
    }
    Ok(())
}
