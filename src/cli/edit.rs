//! The `policy` commands that change the files, or compare them.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use serde_json::json;

use super::{Context, args::RuleArguments, policy::edited, table};
use crate::{
    api::control::{Client, Request},
    audit::{Event, Reader},
    net::Target,
    os::{
        paths::{rebase, tidy},
        privilege::Account,
        text::{counted, printable},
    },
    policy::{
        self, Access, Action, CallPatterns, Change, Draft, Folder, Layer, Loaded, NewRule, Policy, PolicySet,
        ProjectLayer, Reach,
    },
    policy_store::last_good,
    project::trust::ProjectFile,
    tools::{
        convert,
        diff::{self, Difference},
        presets, services, suggest,
    },
};

pub fn rule(
    context: &Context,
    sandbox: Option<&str>,
    action: Action,
    arguments: &RuleArguments,
) -> Result<u8> {
    let RuleArguments { target, project, ssh, process, method, path, private, tcp, comment, .. } = arguments;
    let file = if *project { File::Project } else { File::Sandbox(sandbox) };
    let Some(target) = target else { return paths(context, file, action, arguments) };
    if *ssh {
        ensure!(
            action == Action::Allow,
            "--ssh is for `policy allow`; to stop it, remove the server from `ssh`"
        );
        let server = Target::parse(target, 22)?;
        return change(context, file, &format!("allow {server} --ssh"), |draft| draft.add_ssh(&server));
    }
    let RuleArguments { tool, graphql, repo, git_ref, any_credentials, any_writes, .. } = arguments;
    let rule = NewRule {
        process: process.clone(),
        methods: method.iter().map(|method| method.to_ascii_uppercase()).collect(),
        paths: path.clone(),
        calls: CallPatterns {
            tools: tool.clone(),
            graphql: graphql.clone(),
            repos: repo.clone(),
            refs: git_ref.clone(),
        },
        credentials: any_credentials.then_some(Reach::Any),
        writes: any_writes.then_some(Reach::Any),
        private: *private,
        any_protocol: *tcp,
        comment: comment.clone(),
        ..NewRule::parse(action, target)?
    };
    let wider = std::cell::OnceCell::new();
    let status = change(context, file, &rule.to_string(), |draft| {
        wider.get_or_init(|| draft.wider_allow(&rule));
        draft.add_rule(&rule)
    })?;
    if let Some(Some(wider)) = wider.get() {
        eprintln!(
            "openshell: this {} {} at {}{}",
            if wider.layer == Layer::Preset { "takes the place of" } else { "limits nothing while" },
            wider.label(),
            printable(&wider.source.to_string()),
            if wider.layer == Layer::Preset { "" } else { " stands; remove that rule too" }
        );
    }
    Ok(status)
}

fn paths(context: &Context, file: File, action: Action, arguments: &RuleArguments) -> Result<u8> {
    let mode = Access::MODES.iter().find(|(name, _)| Some(*name) == arguments.mode.as_deref());
    ensure!(action == Action::Allow || mode.is_none(), "a denied path takes no --mode");
    let access =
        if action == Action::Deny { Access::Deny } else { mode.map_or(Access::Read, |(_, access)| *access) };
    let (home, root) = (
        Account::current()?.home,
        arguments.project.then(|| context.project()).transpose()?.map(|project| project.root),
    );
    let written = |text: &String| {
        let path =
            tidy(&std::path::absolute(rebase(text.as_ref(), "~".as_ref(), &home).unwrap_or(text.into()))?);
        let in_project = root.as_ref().and_then(|root| rebase(&path, root, ".".as_ref()));
        let short = in_project.or(rebase(&path, &home, "~".as_ref())).unwrap_or(path);
        short.into_os_string().into_string().ok().context("a policy can't name a path that is not UTF-8")
    };
    let paths = arguments.path.iter().map(written).collect::<Result<Vec<_>>>()?;
    change(context, file, &format!("{action} --path {}", paths.join(" ")), |draft| {
        paths.iter().try_for_each(|path| draft.add_path(path, access))
    })
}

pub fn convert(context: &Context, sandbox: Option<&str>) -> Result<u8> {
    let folder = context.folder()?;
    policy::edit(&folder, sandbox, false, convert::to_extends)?;
    let backup = presets::back_up(&folder, &folder.load().valid()?.get(sandbox)?.file)?;
    backup.inspect(|backup| eprintln!("openshell: the old file is {}", backup.display()));
    change(context, File::Sandbox(sandbox), "preset convert", convert::to_extends)
}

pub fn add(context: &Context, sandbox: Option<&str>, names: &[String], project: bool) -> Result<u8> {
    if names.is_empty() {
        return list(context, services::ALL);
    }
    let (file, add): (_, fn(&mut Draft, &str) -> _) =
        if project { (File::Project, services::add_inline) } else { (File::Sandbox(sandbox), services::add) };
    change(context, file, &format!("add {}", names.join(" ")), |draft| {
        names.iter().try_for_each(|name| add(draft, name))
    })
}

pub fn remove(context: &Context, sandbox: Option<&str>, name: &str) -> Result<u8> {
    change(context, File::Sandbox(sandbox), &format!("remove {name}"), |draft| services::remove(draft, name))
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
enum File<'a> {
    Sandbox(Option<&'a str>),
    Project,
}

fn change(
    context: &Context,
    file: File,
    what: &str,
    change: impl Fn(&mut Draft) -> Result<()>,
) -> Result<u8> {
    let lock = context.home.lock("edit")?;
    let changes = match file {
        File::Sandbox(sandbox) => policy::edit(&context.folder()?, sandbox, true, change)?,
        File::Project => {
            ensure!(context.policy_file.is_none(), "--project and --policy name two different files");
            ProjectFile::read(&context.home, &context.project()?).edit(&context.folder()?.load(), change)?
        }
    };
    drop(lock);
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
