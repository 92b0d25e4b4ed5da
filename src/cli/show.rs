//! `policy show`.

use anyhow::Result;
use serde_json::json;

use super::{Context, table};
use crate::{
    api::control::{Client, Request},
    os::text::shell_line,
    policy::{Action, Folder, Policy},
    sandbox::view::SYSTEM,
};

pub fn policy(context: &Context, sandbox: Option<&str>, active: bool) -> Result<u8> {
    let gateway = if active { Client::find(&context.home)? } else { None };
    if active && gateway.is_none() {
        eprintln!("openshell: no gateway is running; this is what the next will put in force");
    }
    let loaded = match gateway {
        Some(client) => client.ask::<Folder>(&Request::Active)?.load(),
        None => context.folder()?.load(),
    };
    let set = loaded.valid()?;
    let policy = &*context.policy_here(&loaded, sandbox)?;
    let private_home = super::policy::view(context, &loaded, policy).ok().and_then(|view| view.private_home);
    let mut value = json!(policy);
    value["filesystem"]["baseline"] = json!(SYSTEM);
    value["filesystem"]["private_home"] = json!(private_home);
    context.print(&value, || {
        let home = private_home
            .map_or("ephemeral, or granted".into(), |folder| format!("kept in {}", folder.display()));
        let others: Vec<_> =
            set.sandboxes.keys().filter(|name| **name != policy.name).map(|name| &**name).collect();
        let others = if others.is_empty() {
            String::new()
        } else {
            format!("\nother sandboxes (--sandbox): {}", others.join(", "))
        };
        format!(
            "sandbox {} ({})\n\n{}\n{}\n{}{others}",
            policy.name,
            layers(policy),
            network(policy),
            files(policy, &home),
            rest(policy)
        )
    })
}

/// From the lowest to the highest.
fn layers(policy: &Policy) -> String {
    let preset = policy.extends.iter().map(|name| format!("preset {name}"));
    let files = [&policy.file].into_iter().chain(&policy.project_file).map(|file| file.to_string());
    preset.chain(files).collect::<Vec<_>>().join(", then ")
}

fn network(policy: &Policy) -> String {
    let network = &policy.network;
    let rules =
        Action::ALL.iter().flat_map(|(_, action)| network.rules.iter().filter(|rule| rule.action == *action));
    let rows = rules.map(|rule| {
        let ports = if rule.ports == Action::Deny.default_ports() {
            "any port".into()
        } else {
            rule.ports.to_string()
        };
        [
            rule.action.to_string(),
            rule.host.to_string(),
            ports,
            rule.conditions(),
            rule.layer.to_string(),
            rule.source.to_string(),
            rule.comment.clone().unwrap_or_default(),
        ]
    });
    format!(
        "network: default {}{}\n{}",
        network.default,
        if network.audit { ", audit mode" } else { "" },
        table("  ", rows)
    )
}

fn files(policy: &Policy, home: &str) -> String {
    let rows = policy.filesystem.rules.iter().map(|rule| {
        let note = match (rule.git_ignored, rule.path == "." && policy.filesystem.in_project) {
            (true, _) => " (where git ignores it)",
            (_, true) => " (the project)",
            _ => "",
        };
        [rule.mode(), format!("{}{note}", rule.path), rule.layer.to_string(), rule.source.to_string()]
    });
    let baseline: String = SYSTEM.chunks(5).map(|paths| format!("    {}\n", paths.join(" "))).collect();
    let default = if policy.filesystem.show_host { "allow (read-only)" } else { "deny" };
    format!(
        "filesystem: default {default}\n{}  private: /tmp, /run, and the home ({home})\n  baseline, read-only:\n{baseline}",
        table("  ", rows)
    )
}

fn rest(policy: &Policy) -> String {
    let names = |list: &[crate::policy::Listed]| {
        list.iter().map(|item| item.name.as_str()).collect::<Vec<_>>().join(" ")
    };
    let env = |action| {
        policy
            .env
            .rules
            .iter()
            .filter(|rule| rule.action == action)
            .map(|rule| rule.pattern.to_string())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let commands = policy.commands.as_ref().map_or("any".into(), |list| {
        format!("the one that is started; {}", names(list)).trim_end_matches("; ").to_owned()
    });
    let rules = &policy.command_rules;
    let patterns = |action| {
        let chosen = rules.rules.iter().filter(|rule| rule.action == action);
        chosen.map(|rule| format!("`{}` ({})", rule.pattern, rule.source)).collect::<Vec<_>>().join(", ")
    };
    let limits = policy.limits;
    let limits = [
        limits.memory.map(|bytes| format!("memory {} MiB", bytes >> 20)),
        limits.processes.map(|count| format!("{count} processes")),
        limits.cpu.map(|cores| format!("{cores} cores")),
        limits.tmp.map(|bytes| format!("tmp {} MiB", bytes >> 20)),
    ];
    let rows = [
        ("env allow:", env(Action::Allow)),
        ("env deny:", env(Action::Deny)),
        ("commands:", commands),
        ("commands deny:", patterns(Action::Deny)),
        ("commands ask:", patterns(Action::Ask)),
        (
            "commands approved:",
            rules
                .approved
                .iter()
                .map(|words| format!("`{}`", shell_line(words)))
                .collect::<Vec<_>>()
                .join(", "),
        ),
        ("commands rate:", rules.rates.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")),
        ("limits:", limits.into_iter().flatten().collect::<Vec<_>>().join(", ")),
        ("providers:", names(&policy.providers)),
        ("set-up:", policy.filesystem.setup.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")),
        ("ssh:", policy.ssh.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")),
    ];
    table("", rows.into_iter().filter(|(_, text)| !text.is_empty()).map(|(name, text)| [name.into(), text]))
}
