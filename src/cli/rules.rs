//! `policy allow`, `deny` and `remove`.

use std::cell::RefCell;

use anyhow::{Context as _, Result, ensure};

use super::{
    Context,
    args::RuleArguments,
    edit::{File, change, conclude, write},
    note, runs,
};
use crate::{
    net::Target,
    os::{
        paths::{rebase, tidy},
        privilege::Account,
    },
    policy::{Access, Action, CallPatterns, Layer, NewRule, Reach},
    sandbox,
    tools::services,
    workload::RunKind,
};

pub fn add(
    context: &Context,
    sandbox: Option<&str>,
    action: Action,
    arguments: &RuleArguments,
) -> Result<u8> {
    let (file, targets) = (File::of(sandbox, arguments.project), &arguments.targets);
    if targets.is_empty() {
        return add_paths(context, sandbox, action, arguments);
    } else if arguments.ssh {
        ensure!(action == Action::Allow, "--ssh is for `policy allow` and `policy remove`");
        let servers =
            targets.iter().map(|target| Target::parse(target, 22)).collect::<Result<Vec<_>, _>>()?;
        let names: Vec<_> = servers.iter().map(Target::to_string).collect();
        return change(context, file, &format!("allow {} --ssh", names.join(" ")), |draft| {
            servers.iter().try_for_each(|server| draft.add_ssh(server))
        });
    }
    let mut rules =
        targets.iter().map(|target| rule(action, target, arguments)).collect::<Result<Vec<_>>>()?;
    let mut seen = std::collections::HashSet::new();
    rules.retain(|rule| seen.insert(rule.clone()));
    let (names, wider) = (rules.iter().map(NewRule::to_string).collect::<Vec<_>>(), RefCell::new(Vec::new()));
    let status = change(context, file, &names.join(", "), |draft| {
        wider.replace(rules.iter().filter_map(|rule| draft.wider_allow(rule)).collect());
        rules.iter().try_for_each(|rule| draft.add_rule(rule))
    })?;
    for wider in wider.take() {
        note(&match wider.layer {
            Layer::Preset => format!("this takes the place of {} at {}", wider.label(), wider.source),
            _ => format!(
                "this limits nothing while {} at {} stands; remove that rule too",
                wider.label(),
                wider.source
            ),
        });
    }
    Ok(status)
}

pub fn remove(
    context: &Context,
    sandbox: Option<&str>,
    arguments: &RuleArguments,
    command: Option<&str>,
) -> Result<u8> {
    let RuleArguments { targets, project, ssh, .. } = arguments;
    let paths = if targets.is_empty() { written_paths(context, arguments)? } else { Vec::new() };
    // A command's arguments may hold secrets, so the log gets none.
    let what = format!(
        "remove {}",
        if command.is_some() { "a command".into() } else { [&targets[..], &paths].concat().join(" ") }
    );
    change(context, File::of(sandbox, *project), &what, |draft| {
        command.into_iter().try_for_each(|line| draft.remove_command(line))?;
        paths.iter().try_for_each(|path| draft.remove_path(path, mode(arguments)))?;
        for target in targets.iter().collect::<std::collections::BTreeSet<_>>() {
            let has_port = Target::split(target).is_ok_and(|(_, port)| port.is_some());
            match services::text_of(target) {
                _ if *ssh => draft.remove_ssh(&Target::parse(target, 22)?)?,
                _ if services::is_listed(draft, target) => services::remove(draft, target)?,
                _ if *project && crate::policy::Ecosystem::named(target).is_some() => {
                    draft.remove_commented(&services::comment(target))?
                }
                Ok(text) if *project => {
                    services::rules_in(text)?.iter().try_for_each(|rule| draft.remove_rule(rule, true))?
                }
                Ok(_) => services::remove(draft, target)?,
                Err(_) => draft.remove_rule(&rule(Action::Allow, target, arguments)?, has_port)?,
            }
        }
        Ok(())
    })
}

fn rule(action: Action, target: &str, arguments: &RuleArguments) -> Result<NewRule> {
    let RuleArguments { process, method, path, tool, graphql, repo, git_ref, .. } = arguments;
    Ok(NewRule {
        process: process.clone(),
        methods: method.iter().map(|method| method.to_ascii_uppercase()).collect(),
        paths: path.clone(),
        calls: CallPatterns {
            tools: tool.clone(),
            graphql: graphql.clone(),
            repos: repo.clone(),
            refs: git_ref.clone(),
        },
        credentials: arguments.any_credentials.then_some(Reach::Any),
        writes: arguments.any_writes.then_some(Reach::Any),
        private: arguments.private,
        any_protocol: arguments.tcp,
        comment: arguments.comment.clone(),
        ..NewRule::parse(action, target)?
    })
}

fn add_paths(
    context: &Context,
    sandbox: Option<&str>,
    action: Action,
    arguments: &RuleArguments,
) -> Result<u8> {
    let mode = mode(arguments);
    ensure!(action == Action::Allow || mode.is_none(), "a denied path takes no --mode");
    let access = if action == Action::Deny { Access::Deny } else { mode.unwrap_or(Access::Read) };
    let paths = written_paths(context, arguments)?;
    let file = File::of(sandbox, arguments.project);
    let changes =
        write(context, file, |draft| paths.iter().try_for_each(|path| draft.add_path(path, access)))?;
    if action == Action::Allow && context.policy_file.is_none() {
        grant_to_live_runs(context, file, &paths, access)?;
    }
    conclude(context, &format!("{action} --path {}", paths.join(" ")), &changes)
}

fn mode(arguments: &RuleArguments) -> Option<Access> {
    Access::MODES.iter().find(|(name, _)| Some(*name) == arguments.mode.as_deref()).map(|(_, access)| *access)
}

fn grant_to_live_runs(context: &Context, file: File, paths: &[String], access: Access) -> Result<()> {
    let mut served = runs::served_runs(context)?;
    match file {
        File::Sandbox(name) => {
            let name = context.folder()?.load().valid()?.get(name)?.name.clone();
            served.retain(|run| run.sandbox == name);
        }
        File::Project => {
            let root = Some(context.project()?.root);
            served.retain(|run| run.project == root);
        }
    }
    for run in served.iter().filter(|run| run.kind == RunKind::Command) {
        for path in paths {
            note(&match sandbox::grant(&context.home, &run.id, path, access) {
                Ok(remark) => format!("run {} ({}) has {path} now{remark}", run.id, run.command),
                Err(error) => {
                    format!("run {} ({}) is stale, and does not have {path}: {error:#}", run.id, run.command)
                }
            });
        }
    }
    Ok(())
}

/// Each `--path`, as a policy file has it.
fn written_paths(context: &Context, arguments: &RuleArguments) -> Result<Vec<String>> {
    let home = Account::current()?.home;
    let root = arguments.project.then(|| context.project()).transpose()?.map(|project| project.root);
    let written = |text: &String| {
        let path =
            tidy(&std::path::absolute(rebase(text.as_ref(), "~".as_ref(), &home).unwrap_or(text.into()))?);
        let in_project = root.as_ref().and_then(|root| rebase(&path, root, ".".as_ref()));
        let short = in_project.or(rebase(&path, &home, "~".as_ref())).unwrap_or(path);
        short.into_os_string().into_string().ok().context("a policy can't name a path that is not UTF-8")
    };
    arguments.path.iter().map(written).collect()
}
