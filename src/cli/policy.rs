//! The `policy` commands that read, reload and replace the policy.

use anyhow::Result;
use serde_json::json;

use super::{
    Context,
    args::{Check, Policy, Preset},
    edit, import, note, rules, runs, show,
};
use crate::{
    api::control::{Client, Request},
    audit::{Event, Notice},
    config::Launcher,
    os::{privilege::Account, text::counted},
    policy::{Access, Action, ByCall, Invocation, Loaded, PRESETS, Probe, command_words, program_path},
    policy_store::Reloaded,
    sandbox::view::{HostContext, View},
    tools::presets,
    yaml::Problems,
};

pub fn dispatch(context: &Context, sandbox: Option<&str>, command: Policy) -> Result<u8> {
    match command {
        Policy::Validate => validate(context),
        Policy::Show { active } => show::policy(context, sandbox, active),
        Policy::Check(arguments) => check(context, sandbox, arguments),
        Policy::Allow(arguments) => rules::add(context, sandbox, Action::Allow, &arguments),
        Policy::Deny(arguments) => rules::add(context, sandbox, Action::Deny, &arguments),
        Policy::Add { services, project, yes } => edit::add(context, sandbox, &services, project, yes),
        Policy::Remove { rule, command } => rules::remove(context, sandbox, &rule, command.as_deref()),
        Policy::Suggest { apply, since } => edit::suggest(context, sandbox, apply, since),
        Policy::Diff { against } => edit::diff(context, sandbox, against.as_deref()),
        Policy::Import { file } => import::import(context, sandbox, &file),
        Policy::Schema => import::schema(),
        Policy::Test => test(context),
        Policy::Preset(Preset::List) => edit::list(context, PRESETS),
        Policy::Preset(Preset::Convert) => edit::convert(context, sandbox),
        Policy::Reload => reload(context),
        Policy::Preset(Preset::Apply { name }) => apply_preset(context, sandbox, &name),
    }
}

fn apply_preset(context: &Context, sandbox: Option<&str>, name: &str) -> Result<u8> {
    let presets::Applied { file, backup } = presets::apply(&context.home, name, sandbox)?;
    let message = format!("applied the preset {name} to {file}");
    let kept = backup.as_ref().map(|backup| format!("; the old one is {}", backup.display()));
    let reloaded = edited(context, &message)?;
    context.print(&json!({ "preset": name, "file": file, "backup": backup }), || {
        format!("{message}{}\n{}", kept.unwrap_or_default(), reloaded.unwrap_or_default())
    })
}

/// Logs an edit and has the gateway, if there is one, apply it before we return.
pub fn edited(context: &Context, message: &str) -> Result<Option<String>> {
    Client::log(&context.home, Event::notice(Notice::Edit, message))?;
    let reloaded =
        Client::find(&context.home)?.map(|client| client.ask::<Reloaded>(&Request::Reload)).transpose()?;
    Ok(reloaded.map(|reloaded| reloaded.message))
}

pub fn view(context: &Context, loaded: &Loaded, policy: &crate::policy::Policy) -> Result<View> {
    View::new(policy, &HostContext::new(&context.home, None, loaded, &Account::current()?)?, &[], "")
}

/// Those of the project here, if the policy has a use for them.
fn remotes(context: &Context, loaded: &Loaded, policy: &crate::policy::Policy) -> Result<Vec<String>> {
    let host = HostContext::new(&context.home, None, loaded, &Account::current()?)?;
    let remotes =
        host.remotes().filter(|_| policy.network.guarded.iter().any(|guarded| guarded.guards.writes));
    remotes.map_or(Ok(Vec::new()), |mut remotes| remotes.list(None, host.git_settings()))
}

fn validate(context: &Context) -> Result<u8> {
    crate::sandbox::agent::profiles(&context.home)?;
    let mut loaded = context.folder()?.load();
    if let Some(policy) = loaded.set.as_ref().and_then(|set| set.get(None).ok())
        && let Some(file) = context.project_file()
        && let Ok(Some(text)) = &file.text
        && let Err(problems) = policy.with_project(&file.layer_of(text), &loaded.folder)
    {
        loaded.problems.0.extend(problems.0);
        loaded.set = None;
    }
    let message = loaded.set.as_ref().map(|set| {
        format!(
            "the policy is valid: {} in {}",
            counted(set.rule_count(), "network rule"),
            counted(loaded.folder.texts.len(), "file")
        )
    });
    conclude(
        context,
        &Reloaded {
            ok: message.is_some(),
            message: message.unwrap_or("the policy is not valid".into()),
            problems: loaded.problems,
        },
    )
}

fn test(context: &Context) -> Result<u8> {
    let Loaded { problems, tests, .. } = context.folder()?.load();
    let (total, failed) = tests.ok_or(problems.clone())?;
    context.print(
        &json!({ "ok": failed == 0, "passed": total - failed, "failed": failed, "problems": problems }),
        || {
            let report = if failed > 0 { format!("{problems}\n\n") } else { String::new() };
            format!("{report}{} passed, {failed} failed", counted(total - failed, "test"))
        },
    )?;
    Ok(u8::from(failed > 0))
}

fn reload(context: &Context) -> Result<u8> {
    let Some(client) = Client::find(&context.home)? else {
        let Loaded { set, problems, .. } = context.folder()?.load();
        let message = if set.is_some() {
            "the policy is valid; no gateway is running, and the next will use it"
        } else {
            "the policy is not valid"
        };
        return conclude(context, &Reloaded { ok: set.is_some(), problems, message: message.into() });
    };
    let mut reloaded: Reloaded = client.ask(&Request::Reload)?;
    if reloaded.ok {
        reloaded.message.insert_str(0, "reloaded: ");
    }
    conclude(context, &reloaded)
}

/// Errors go to standard error; warnings are part of the report.
fn conclude(context: &Context, outcome: &Reloaded) -> Result<u8> {
    let Reloaded { ok, problems, message } = outcome;
    if !ok && !context.json {
        return Err(anyhow::Error::from(problems.clone()).context(message.clone()));
    }
    context.print(outcome, || {
        if *problems == Problems::default() { message.clone() } else { format!("{problems}\n\n{message}") }
    })?;
    Ok(if *ok { 0 } else { 2 })
}

fn check(context: &Context, sandbox: Option<&str>, arguments: Check) -> Result<u8> {
    let loaded = context.folder()?.load();
    let policy = &context.policy_here(&loaded, sandbox)?;
    let word = |allowed| if allowed { Action::Allow } else { Action::Deny };
    let line = |allowed, subject: &str, rule: &str| {
        format!(
            "[{}] {subject} — sandbox: {} — rule: {rule}",
            word(allowed).to_string().to_uppercase(),
            policy.name
        )
    };
    let allowed = if let Some(target) = arguments.target {
        let process =
            arguments.process.map(|path| program_path(&path)).transpose().map_err(anyhow::Error::msg)?;
        let probe = Probe {
            target,
            process,
            method: arguments.method,
            path: arguments.path.map(|path| path.display().to_string()),
            call: ByCall {
                tools: arguments.tool,
                graphql: arguments.graphql,
                repos: arguments.repo,
                refs: arguments.git_ref,
            },
            remotes: remotes(context, &loaded, policy)?,
        };
        let verdict = policy.verdict(&probe);
        context.print(&verdict, || {
            let source =
                if verdict.source.is_empty() { String::new() } else { format!(" ({})", verdict.source) };
            let is_layered = policy.extends.is_some() || policy.project_file.is_some();
            let layer = verdict
                .layer
                .filter(|_| is_layered)
                .map(|layer| format!(" — layer: {layer}"))
                .unwrap_or_default();
            let note = match verdict.hint.as_str() {
                "" if verdict.inspected && verdict.request.is_none() => {
                    "\neach request is checked: try --method and --path".into()
                }
                "" => String::new(),
                hint => format!("\nto allow it: {hint}"),
            };
            format!(
                "[{}] {probe} — sandbox: {} — rule: {}{source}{layer}{note}",
                verdict.decision, verdict.sandbox, verdict.rule
            )
        })?;
        verdict.allowed
    } else if let Some(line) = arguments.command {
        let words = command_words(&line).map_err(|why| anyhow::anyhow!("bad command: {why}"))?;
        let real = Launcher::from_environment(&context.home)
            .find(words[0].as_ref())
            .unwrap_or(words[0].clone().into());
        let real = real.canonicalize().unwrap_or(real);
        let verdict =
            policy.command_verdict(&Invocation::new([&*words[0], &real.to_string_lossy()], &words[1..]));
        context.print(&verdict, || {
            format!("[{}] {line} — sandbox: {} — rule: {}", verdict.decision, policy.name, verdict.decider())
        })?;
        verdict.allowed
    } else if let Some(name) = arguments.env {
        let (allowed, rule) = (policy.env.passes(&name), policy.env.decide(&name));
        let label = rule.map_or("env.default=deny".into(), |rule| {
            format!("env.{}={} ({})", rule.action, rule.pattern, rule.source)
        });
        let source = rule.map(|rule| rule.source.to_string());
        context.print(&json!({ "env": name, "decision": word(allowed), "allowed": allowed, "rule": label, "source": source, "layer": rule.map(|rule| rule.layer) }), || line(allowed, &name, &label))?;
        allowed
    } else {
        let view = view(context, &loaded, policy)?;
        let path = arguments.path.unwrap_or_default();
        let path =
            std::path::absolute(crate::os::paths::rebase(&path, "~".as_ref(), &view.home).unwrap_or(path))?;
        let verdict = view.check(&path);
        let allowed = verdict.shared && verdict.access != Access::Deny;
        let (subject, rule) = match (allowed, verdict.shared) {
            (true, _) => (format!("{} ({})", path.display(), verdict.access), verdict.why),
            (_, true) => (path.display().to_string(), verdict.why),
            (_, false) => (
                path.display().to_string(),
                format!("filesystem.default=deny; inside, this path is the run's own ({})", verdict.why),
            ),
        };
        let mode = allowed.then_some(verdict.access);
        context.print(&json!({ "path": path, "decision": word(allowed), "allowed": allowed, "mode": mode, "rule": rule }), || line(allowed, &subject, &rule))?;
        allowed
    };
    // The verdict stands whatever state the gateway is in.
    let served = context.policy_file.is_none().then(|| runs::served_runs(context).ok()).flatten();
    for run in served.into_iter().flatten().filter(|run| run.sandbox == policy.name) {
        run.staleness().inspect(|text| note(&format!("run {} ({}) is {text}", run.id, run.command)));
    }
    Ok(u8::from(!allowed))
}
