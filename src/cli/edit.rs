//! The `policy` commands that change the files, or compare them.

use std::path::Path;

use anyhow::{Context as _, Result};
use serde_json::json;

use super::{Context, args::RuleArguments, policy::edited, table};
use crate::{
    api::control::{Client, Request},
    audit::{Event, Reader},
    os::text::{counted, printable},
    policy::{self, Action, Change, Draft, Folder, NewRule, Policy},
    policy_store::last_good,
    tools::{diff, presets, services, suggest},
};

pub fn rule(
    context: &Context,
    sandbox: Option<&str>,
    action: Action,
    arguments: &RuleArguments,
) -> Result<u8> {
    let RuleArguments { target, process, method, path, private, tcp, comment } = arguments;
    let rule = NewRule {
        process: process.clone(),
        methods: method.iter().map(|method| method.to_ascii_uppercase()).collect(),
        paths: path.clone(),
        private: *private,
        any_protocol: *tcp,
        comment: comment.clone(),
        ..NewRule::parse(action, target)?
    };
    let wider = std::cell::OnceCell::new();
    let status = change(context, sandbox, &rule.to_string(), |draft| {
        wider.get_or_init(|| draft.wider_allow(&rule));
        draft.add_rule(&rule)
    })?;
    if let Some(Some(wider)) = wider.get() {
        eprintln!(
            "openshell: this limits nothing while {} at {} stands; remove that rule too",
            wider.label(),
            printable(&wider.source.to_string())
        );
    }
    Ok(status)
}

pub fn add(context: &Context, sandbox: Option<&str>, names: &[String]) -> Result<u8> {
    if names.is_empty() {
        return list(context, services::ALL);
    }
    change(context, sandbox, &format!("add {}", names.join(" ")), |draft| {
        names.iter().try_for_each(|name| services::add(draft, name))
    })
}

pub fn remove(context: &Context, sandbox: Option<&str>, name: &str) -> Result<u8> {
    change(context, sandbox, &format!("remove {name}"), |draft| services::remove(draft, name))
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
        anyhow::Ok(collector.finish())
    };
    if apply {
        return change(context, sandbox, "suggest --apply", |draft| collect(&draft.policy)?.apply(draft));
    }
    let suggestions = collect(context.folder()?.load().valid()?.get(sandbox)?)?;
    context.print(&suggestions, || suggestions.text())
}

pub fn diff(context: &Context, sandbox: Option<&str>, against: Option<&Path>) -> Result<u8> {
    let files = context.folder()?;
    let old = match (against, Client::find(&context.home)?) {
        (Some(file), _) if file.is_file() => {
            Folder { providers: files.providers.clone(), ..Folder::of_file(file)? }
        }
        (Some(folder), _) => Folder { providers: files.providers.clone(), ..Folder::new(folder) },
        (None, Some(client)) => client.ask(&Request::Active)?,
        (None, None) => last_good(&context.home)
            .context("no policy has been in force yet; compare with a folder by --against")?,
    };
    let (old, new) = (old.load(), files.load());
    let (old, new) = (old.valid().context("the policy to compare with is not valid")?, new.valid()?);
    old.get(sandbox).or_else(|_| new.get(sandbox))?;
    let diff = diff::between(old, new, sandbox, &Reader::open(&context.home.logs())?)?;
    context.print(&diff, || {
        let mut text = String::new();
        for (title, sign, list) in [("Access gained", "+", &diff.gained), ("Access lost", "-", &diff.lost)]
            .into_iter()
            .filter(|(.., list)| !list.is_empty())
        {
            let rows = list
                .iter()
                .map(|item| [format!("{sign} {}", item.what), item.section.into(), item.sandbox.clone()]);
            text += &format!("{title}\n{}", table("  ", rows));
        }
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

fn change(
    context: &Context,
    sandbox: Option<&str>,
    what: &str,
    change: impl Fn(&mut Draft) -> Result<()>,
) -> Result<u8> {
    let lock = context.home.lock("edit")?;
    let changes = policy::edit(&context.folder()?, sandbox, true, change)?;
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
