//! `trust` and `accept`, and the project's layer for the `policy` commands.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context as _, Result, ensure};
use serde_json::json;

use super::{Context, confirm, edit::differences, policy::edited, say};
use crate::{
    api::control::Client,
    audit::{Event, Notice},
    os::{
        paths::RealPath,
        privilege::Account,
        text::{counted, printable},
    },
    policy::{Loaded, Policy},
    project::{
        Project,
        git::Git,
        guard::{Held, HeldChanges, Leaf},
        trust::ProjectFile,
    },
    tools::diff,
};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  openshell accept\n  openshell accept --path .husky --yes\n  openshell accept --discard"
)]
pub struct Accept {
    /// Only what this run left, by the start of its id [default: all that is held in this project]
    run: Option<String>,
    /// Only what is at or beneath this path
    #[arg(long)]
    path: Vec<PathBuf>,
    /// Throw the changes away instead
    #[arg(long)]
    discard: bool,
    /// Don't ask
    #[arg(long, short)]
    yes: bool,
}

impl Context {
    pub(super) fn project(&self) -> Result<Project> {
        let folder = std::env::current_dir().context("the current folder is gone")?;
        Project::find(&folder, &Account::current()?.home)
            .context("this is your home or a folder above it, which is no project")
    }

    /// `None` outside a project, and with `--policy`.
    pub(super) fn project_file(&self) -> Option<ProjectFile> {
        Some(ProjectFile::read(&self.home, &self.project().ok().filter(|_| self.policy_file.is_none())?))
    }

    /// A sandbox's policy, as a run that starts here would have it.
    pub(super) fn policy_here(&self, loaded: &Loaded, sandbox: Option<&str>) -> Result<Arc<Policy>> {
        let policy = loaded.valid()?.get(sandbox)?;
        let Some(file) = self.project_file() else { return Ok(policy.clone()) };
        file.note().inspect(|note| eprintln!("openshell: {}", printable(note)));
        Ok(file.apply(policy, &loaded.folder)?)
    }
}

pub fn trust(context: &Context, yes: bool) -> Result<u8> {
    let mut file = ProjectFile::read(&context.home, &context.project()?);
    let (path, is_trusted) = (file.path.display().to_string(), file.is_trusted());
    let text = std::mem::replace(&mut file.text, Ok(None))?;
    ensure!(text.is_some() || file.trusted.is_some(), "there is no {path}");
    let loaded = context.folder()?.load();
    let base = loaded.valid()?.get(None)?;
    let with = |text: &String| base.with_project(&file.layer_of(text), &loaded.folder);
    let old = file.trusted.as_ref().and_then(|text| with(text).ok());
    let new = text.as_ref().map(with).transpose()?;
    let [old, new] = [&old, &new].map(|policy| policy.as_ref().unwrap_or(base));
    let (gained, lost) = (diff::gains(&base.name, old, new), diff::gains(&base.name, new, old));
    let report = json!({ "file": path, "gained": gained, "lost": lost, "trusted": true });
    if is_trusted {
        return context.print(&report, || format!("{path} is trusted already"));
    } else if !context.json {
        let changes = Some(differences(&gained, &lost)).filter(|text| !text.is_empty());
        say!("{}\n{}", printable(&path), changes.unwrap_or("no change in access".into()).trim_end());
    }
    confirm(yes, "Trust it?", "it was not trusted")?;
    file.trust(text.as_deref())?;
    let reloaded = edited(context, &format!("trusted {path}"))?;
    context.print(&report, || ["trusted".into()].into_iter().chain(reloaded).collect::<Vec<_>>().join("; "))
}

pub fn accept(context: &Context, Accept { run, path, discard, yes }: &Accept) -> Result<u8> {
    let changes =
        HeldChanges::new(&context.home, &context.project()?, Git::find(&context.home, &Account::current()?));
    let paths = path
        .iter()
        .map(|path| Ok(RealPath::follow(&std::path::absolute(path)?).end))
        .collect::<Result<Vec<_>>>()?;
    let mut held = changes.list()?;
    held.retain(|held| {
        run.as_ref().is_none_or(|start| held.run.starts_with(start))
            && (paths.is_empty() || paths.iter().any(|path| held.path.starts_with(path)))
    });
    for unreadable in held.extract_if(.., |held| held.problem.is_some() && !discard) {
        eprintln!("openshell: {}", printable(&unreadable.problem.unwrap_or_default()));
    }
    let (verb, done) = if *discard { ("Discard", "discarded") } else { ("Release", "released") };
    let items = held.iter().map(
        |held| json!({ "path": held.path.to_string_lossy(), "run": held.run, "diff": difference(held) }),
    );
    let report = json!({ done: items.collect::<Vec<_>>() });
    if held.is_empty() {
        return context.print(&report, || "nothing is held back".into());
    }
    for line in
        held.iter().filter(|_| !context.json).map(difference).collect::<String>().split_terminator('\n')
    {
        say!("{}", printable(&line.replace('\t', "    ")));
    }
    let count = counted(held.len(), "change");
    confirm(*yes, &format!("{verb} {count}?"), &format!("nothing was {done}"))?;
    for held in &held {
        if let Some(kept) = changes.settle(held, !discard)? {
            eprintln!(
                "openshell: {}",
                printable(&format!(
                    "the other version of {} is kept in {}",
                    held.path.display(),
                    kept.display()
                ))
            );
        }
        Client::log(
            &context.home,
            Event::notice(Notice::Edit, format!("{done} a run's change to {}", held.path.display())),
        )?;
    }
    context.print(&report, || format!("{done} {count}"))
}

/// As a unified diff.
fn difference(Held { path, old, new, .. }: &Held) -> String {
    let describe = |leaf: &Option<Leaf>| match leaf {
        None => (" (absent)".into(), String::new()),
        Some(Leaf::Link(target)) => (" (symlink)".into(), format!("{}\n", target.display())),
        Some(Leaf::Special) => (" (pipe or socket)".into(), String::new()),
        Some(Leaf::File { bytes, mode }) => {
            let text = str::from_utf8(bytes)
                .map_or_else(|_| format!("{} bytes that are not text\n", bytes.len()), String::from);
            (if mode & 0o111 == 0 { String::new() } else { " (executable)".into() }, text)
        }
    };
    let (path, [(old_kind, old), (new_kind, new)]) = (path.to_string_lossy(), [old, new].map(describe));
    let lines =
        similar::TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(&old, &new);
    let path = printable(&path);
    format!(
        "--- {path}{old_kind}\n+++ {path}{new_kind}\n{}",
        lines.unified_diff().missing_newline_hint(false)
    )
}
