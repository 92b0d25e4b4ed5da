//! The `policy` commands that change the files, or compare them.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use serde_json::json;

use super::{Context, policy::edited, table};
use crate::{
    api::control::{Client, Request},
    audit::{Event, Reader},
    os::text::counted,
    policy::{self, Change, Draft, Ecosystem, Folder, Loaded, Policy, PolicySet, ProjectLayer},
    policy_store::last_good,
    project::trust::ProjectFile,
    tools::{
        convert,
        diff::{self, Difference},
        presets, services, suggest,
    },
};

pub fn convert(context: &Context, sandbox: Option<&str>) -> Result<u8> {
    let folder = context.folder()?;
    policy::edit(&folder, sandbox, false, convert::to_extends)?;
    let backup = presets::back_up(&folder, &folder.load().valid()?.get(sandbox)?.file)?;
    backup.inspect(|backup| eprintln!("openshell: the old file is {}", backup.display()));
    change(context, File::Sandbox(sandbox), "preset convert", convert::to_extends)
}

pub fn add(
    context: &Context,
    sandbox: Option<&str>,
    names: &[String],
    project: bool,
    yes: bool,
) -> Result<u8> {
    if names.is_empty() {
        let ecosystems = Ecosystem::ALL
            .map(|(name, _)| (name, "Downloads of packages, from the hosts that your own tool uses"));
        return list(context, &[services::ALL, &ecosystems].concat());
    }
    let text = |name: &String| match Ecosystem::named(name) {
        Some(ecosystem) => super::ecosystems::learn(context, name, ecosystem, yes),
        None => services::text_of(name).map(String::from),
    };
    let texts = names.iter().map(text).collect::<Result<Vec<_>>>()?;
    change(context, File::of(sandbox, project), &format!("add {}", names.join(" ")), |draft| {
        names.iter().zip(&texts).try_for_each(|(name, text)| match project {
            true => services::rules_in(text)?.iter().try_for_each(|rule| draft.add_rule(rule)),
            false => services::add(draft, name, text),
        })
    })
}

/// Presets or services, each with its first line.
pub fn list(context: &Context, files: &[(&str, &str)]) -> Result<u8> {
    let rows = || files.iter().map(|(name, text)| [name.to_string(), presets::description(text).into()]);
    context.print(
        &rows()
            .map(|[name, description]| json!({ "name": name, "description": description }))
            .collect::<Vec<_>>(),
        || table("", rows()),
    )
}

pub fn suggest(
    context: &Context,
    sandbox: Option<&str>,
    apply: bool,
    since: Option<jiff::SignedDuration>,
) -> Result<u8> {
    let (log, now) = (Reader::open(&context.home.logs())?, jiff::Timestamp::now());
    // A clock that once ran fast has left events in the future, which are not recent.
    let recent = |event: &Event| since.is_none_or(|since| now.duration_since(event.time).abs() <= since);
    let collect = |policy: &Policy| {
        let mut collector = suggest::Collector::new(policy);
        log.folded(|event| {
            if recent(&event) {
                collector.add(&event);
            }
        })?;
        if collector.has_missed_files() {
            collector.offer_files(
                &super::policy::view(context, &context.folder()?.load(), policy)?,
                &context.home,
            );
        }
        anyhow::Ok(collector.finish())
    };
    if apply {
        return change(context, File::Sandbox(sandbox), "suggest --apply", |draft| {
            collect(&draft.policy)?.apply(draft)
        });
    }
    let suggestions = collect(context.folder()?.load().valid()?.get(sandbox)?)?;
    context.print(&suggestions, || suggestions.text())
}

pub fn diff(context: &Context, sandbox: Option<&str>, against: Option<&Path>) -> Result<u8> {
    let files = context.folder()?;
    let old = match (against, Client::find(&context.home)?) {
        (Some(file), _) if file.is_file() => Folder::of_file(file)?.with_providers_of(&files),
        (Some(folder), _) => Folder::new(folder).with_providers_of(&files),
        (None, Some(client)) => client.ask(&Request::Active)?,
        (None, None) => last_good(&context.home)
            .context("no policy has been in force yet; compare with a folder by --against")?,
    };
    let (old, new, project) = (old.load(), files.load(), context.project_file());
    // The project's layer is compared as it is in force, and as it would be once trusted.
    let in_force = project.as_ref().and_then(ProjectFile::layer);
    let on_disk = project.as_ref().and_then(|file| Some(file.layer_of(file.text.as_ref().ok()?.as_ref()?)));
    let (old, new) = (
        &layered(&old, in_force).context("the policy to compare with is not valid")?,
        &layered(&new, on_disk)?,
    );
    old.get(sandbox).or_else(|_| new.get(sandbox))?;
    let diff = diff::between(old, new, sandbox, &Reader::open(&context.home.logs())?)?;
    context.print(&diff, || {
        let mut text = differences(&diff.gained, &diff.lost);
        if !diff.replayed.is_empty() {
            let rows = diff.replayed.iter().map(|past| {
                let who = past.triggers.iter().take(3).cloned().collect::<Vec<_>>().join(", ");
                [
                    past.target.to_string(),
                    format!("{} → {}", past.before, past.after),
                    counted(past.count as usize, "time"),
                    who,
                    past.sandbox.clone(),
                ]
            });
            text += &format!("Past connections that would change\n{}", table("  ", rows));
        }
        if text.is_empty() { "no change in access".into() } else { text }
    })
}

pub fn differences(gained: &[Difference], lost: &[Difference]) -> String {
    let lists = [("Access gained", "+", gained), ("Access lost", "-", lost)]
        .into_iter()
        .filter(|(.., list)| !list.is_empty());
    let section = |(title, sign, list): (&str, &str, &[Difference])| {
        let row = |item: &Difference| {
            [
                format!("{sign} {}", item.what),
                item.section.into(),
                item.sandbox.clone(),
                format!("{} layer", item.layer),
            ]
        };
        format!("{title}\n{}", table("  ", list.iter().map(row)))
    };
    lists.map(section).collect()
}

fn layered(loaded: &Loaded, layer: Option<ProjectLayer>) -> Result<PolicySet> {
    let set = loaded.valid()?;
    let mut sandboxes = set.sandboxes.clone();
    for (policy, layer) in sandboxes.values_mut().zip(layer.iter().cycle()) {
        *policy = policy.with_project(layer, &loaded.folder)?.into();
    }
    Ok(PolicySet { default: set.default.clone(), sandboxes })
}

/// The file that an edit goes to.
#[derive(Clone, Copy)]
pub(super) enum File<'a> {
    Sandbox(Option<&'a str>),
    Project,
}

impl<'a> File<'a> {
    pub fn of(sandbox: Option<&'a str>, is_project: bool) -> Self {
        if is_project { Self::Project } else { Self::Sandbox(sandbox) }
    }
}

pub(super) fn change(
    context: &Context,
    file: File,
    what: &str,
    change: impl Fn(&mut Draft) -> Result<()>,
) -> Result<u8> {
    conclude(context, what, &write(context, file, change)?)
}

pub(super) fn write(
    context: &Context,
    file: File,
    change: impl Fn(&mut Draft) -> Result<()>,
) -> Result<Vec<Change>> {
    let _lock = context.home.lock("edit")?;
    Ok(match file {
        File::Sandbox(sandbox) => policy::edit(&context.folder()?, sandbox, true, change)?,
        File::Project => {
            ensure!(context.policy_file.is_none(), "--project and --policy name two different files");
            ProjectFile::read(&context.home, &context.project()?).edit(&context.folder()?.load(), change)?
        }
    })
}

/// Puts an edit in force, and prints it.
pub(super) fn conclude(context: &Context, what: &str, changes: &[Change]) -> Result<u8> {
    let logged = !changes.is_empty() && context.policy_file.is_none();
    let reloaded = if logged { edited(context, &format!("policy {what}"))? } else { None };
    context.print(&json!({ "changed": !changes.is_empty(), "changes": changes }), || {
        let lines = |Change { file, line, removed, added }: &Change| {
            let marked = removed
                .iter()
                .map(|text| format!("- {text}\n"))
                .chain(added.iter().map(|text| format!("+ {text}\n")));
            format!("{file}:{line}\n{}", marked.collect::<String>())
        };
        if changes.is_empty() {
            "nothing to change".into()
        } else {
            changes.iter().map(lines).chain(reloaded).collect()
        }
    })
}
