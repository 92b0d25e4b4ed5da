//! `runs` and `kill`, and finding the run that a command means.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::{Context, local_time, table};
use crate::{
    api::{
        RunStatus, Status,
        control::{Client, Request},
    },
    history::{self, Counts, Record},
    os::{
        paths::rebase,
        privilege::Account,
        text::{clipped, shell_line},
    },
    project::Project,
    sandbox,
    workload::RunKind,
};

#[derive(Serialize)]
struct Row {
    id: String,
    started: Timestamp,
    seconds: f64,
    running: bool,
    /// Such as `running`, `exit 0` or `killed`.
    state: String,
    sandbox: String,
    project: Option<PathBuf>,
    command: Vec<String>,
    ports: Vec<String>,
    /// Each is `None` where it is not known.
    denials: Option<u64>,
    changes: Option<Counts>,
    overlaps: Vec<String>,
}

pub fn list(context: &Context, last: usize) -> Result<u8> {
    let mut served = served_runs(context)?;
    let mut rows: Vec<_> = context.history()?.records().into_iter().map(Row::from).collect();
    for row in rows.iter_mut().filter(|row| row.running) {
        row.denials = served.extract_if(.., |run| run.id == row.id).next().map(|run| run.denials);
    }
    // Attached containers have no record.
    served.retain(|run| rows.iter().all(|row| row.id != run.id));
    rows.extend(served.into_iter().map(Row::from));
    rows.sort_by_key(|row| (row.running, row.started));
    rows.drain(..rows.iter().filter(|row| !row.running).count().saturating_sub(last));
    context.print(&rows, || {
        let head = ["RUN", "STARTED", "TIME", "STATE", "PROJECT", "PORTS", "DENIALS", "CHANGES", "COMMAND"]
            .map(String::from);
        if rows.is_empty() {
            "there have been no runs".into()
        } else {
            table("", [head].into_iter().chain(rows.iter().map(Row::cells)))
        }
    })
}

pub fn kill(context: &Context, start: &str) -> Result<u8> {
    ensure!(!start.is_empty(), "name the run; `openshell runs` lists them");
    let records = context.history()?.records();
    let id = match history::find(&records, start) {
        Ok(record) if record.is_live => record.began.id.clone(),
        Ok(record) => bail!("run {} has ended already", record.began.id),
        Err(error) => match served_runs(context)?.into_iter().find(|run| run.id == start) {
            Some(run) if run.kind == RunKind::Command => run.id,
            Some(run) => bail!("{} is a container; stop it with its own engine", run.command),
            None => return Err(error),
        },
    };
    sandbox::kill(&context.home, &id)?;
    context.print(&json!({ "killed": id }), || format!("run {id} has ended"))
}

/// The run with this id, or else this project's latest of those that are `wanted`.
pub fn choose<'r>(
    records: &'r [Record],
    start: Option<&str>,
    wanted: impl Fn(&Record) -> bool,
) -> Result<&'r Record> {
    if let Some(start) = start {
        return history::find(records, start);
    }
    let folder = current_folder()?;
    let project = Project::find(&folder, &Account::current()?.home).map(|project| project.root);
    let is_here = |Record { began, .. }: &Record| {
        began.project == project || began.roots.iter().any(|root| folder.starts_with(&root.path))
    };
    let latest =
        records.iter().rfind(|record| record.began.undoes.is_none() && is_here(record) && wanted(record));
    latest.context("this project has had no such run; `openshell runs` lists those of all projects")
}

/// The run may have deleted it, and then only the shell knows its name.
pub fn current_folder() -> Result<PathBuf> {
    let remembered = || std::env::var_os("PWD").map(PathBuf::from).filter(|folder| folder.is_absolute());
    std::env::current_dir().ok().or_else(remembered).context("the current folder is gone")
}

/// Such as `run 0123456789ab (claude, 14:02:11)`.
pub fn title(Record { began, .. }: &Record) -> String {
    format!("run {} ({}, {})", began.id, shortened(&began.command), local_time(began.time))
}

pub(super) fn served_runs(context: &Context) -> Result<Vec<RunStatus>> {
    let status = Client::find(&context.home)?.map(|gateway| gateway.ask::<Status>(&Request::Status));
    Ok(status.transpose()?.map(|status| status.runs).unwrap_or_default())
}

fn shortened(command: &[String]) -> String {
    let line = shell_line(command);
    let start = clipped(line.as_bytes(), 60);
    if start == line { line } else { start + "…" }
}

impl Row {
    fn cells(&self) -> [String; 9] {
        let seconds = self.seconds as u64;
        let time = match seconds {
            ..60 => format!("{:.1}s", self.seconds),
            60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
            _ => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        };
        let home = std::env::home_dir().unwrap_or_default();
        let short = |path: &PathBuf| {
            rebase(path, &home, Path::new("~")).unwrap_or(path.clone()).display().to_string()
        };
        let cells = [
            self.id.clone(),
            local_time(self.started),
            time,
            self.state.clone(),
            self.project.as_ref().map(short).unwrap_or_default(),
            self.ports.join(","),
            self.denials.map(|count| count.to_string()).unwrap_or_default(),
            self.changes
                .map(|counts| if counts.is_empty() { "none".into() } else { counts.to_string() })
                .unwrap_or_default(),
            shortened(&self.command),
        ];
        cells.map(|cell| if cell.is_empty() { "-".into() } else { cell })
    }
}

impl From<Record> for Row {
    fn from(record: Record) -> Self {
        let unended = if record.is_live { "running" } else { "lost" };
        Self {
            seconds: record.last_active().duration_since(record.began.time).as_secs_f64().max(0.0),
            id: record.began.id,
            started: record.began.time,
            running: record.is_live,
            state: record.ended.as_ref().map_or(unended.into(), |ending| ending.how.clone()),
            sandbox: record.began.sandbox,
            project: record.began.project,
            command: record.began.command,
            ports: record.ports,
            denials: record.ended.and_then(|ending| ending.denials),
            changes: record.changed,
            overlaps: record.overlaps.into_iter().collect(),
        }
    }
}

impl From<RunStatus> for Row {
    fn from(RunStatus { id, sandbox, project, command, started, denials, .. }: RunStatus) -> Self {
        let began = history::Began {
            id,
            time: started,
            sandbox: sandbox.to_string(),
            project,
            command: vec![command],
            ..Default::default()
        };
        Self { denials: Some(denials), ..Record { began, is_live: true, ..Record::default() }.into() }
    }
}
