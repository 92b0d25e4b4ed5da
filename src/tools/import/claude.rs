//! Claude Code's `settings.json`, whose sandbox is sandbox-runtime.
//!
//! That sandbox takes its limits from `sandbox`, and from the `Read`, `Edit` and `WebFetch` rules of `permissions`.

use super::{
    Effect,
    draft::Draft,
    input::{Input, field},
    srt::{self, List, Settings},
};
use crate::{policy::Action, yaml::Node};

const MODEL_HOST: &str = "api.anthropic.com";

pub fn recognises(root: &Node) -> bool {
    ["sandbox", "permissions"]
        .iter()
        .any(|key| root.get(key).is_some_and(|node| node.entries().next().is_some()))
}

pub fn read(input: &mut Input, root: &Node, draft: &mut Draft) {
    let nothing = Node::default();
    let section = |key| field(root, key).unwrap_or(&nothing);
    let switches = ["enabled", "autoAllowBashIfSandboxed", "allowUnsandboxedCommands", "failIfUnavailable"];
    let mut settings = Settings::read(input, section("sandbox"), &switches, draft);
    settings.add_path(input, List::AllowWrite, ".", 0);
    for (folder, line) in input.texts(section("permissions"), "additionalDirectories") {
        settings.add_path(input, List::AllowWrite, folder, line);
    }
    for (key, action) in [("allow", Action::Allow), ("deny", Action::Deny), ("ask", Action::Ask)] {
        for (rule, line) in input.texts(section("permissions"), key) {
            permission(input, &mut settings, draft, action, rule, line);
        }
    }
    settings.finish(input, draft);
    srt::add_domain(input, draft, &format!("{MODEL_HOST}:443"), Action::Allow, 0, Some("Claude Code itself"));
    let message =
        format!("Claude Code itself runs inside now, so {MODEL_HOST} is allowed, for its commands too");
    input.note(Effect::Wider, 0, message);
}

fn permission(
    input: &mut Input,
    settings: &mut Settings,
    draft: &mut Draft,
    action: Action,
    rule: &str,
    line: u32,
) {
    let (tool, argument) = rule.strip_suffix(')').and_then(|rule| rule.split_once('(')).unwrap_or((rule, ""));
    let list = match (tool, action) {
        ("Read", Action::Allow) => Some(List::AllowRead),
        ("Read", _) => Some(List::DenyRead),
        ("Edit" | "Write", Action::Allow) => Some(List::AllowWrite),
        ("Edit" | "Write", _) => Some(List::DenyWrite),
        _ => None,
    };
    match (
        list.filter(|_| !argument.is_empty()),
        argument.strip_prefix("domain:").filter(|_| tool == "WebFetch"),
    ) {
        (Some(_), _) | (_, Some(_)) if action == Action::Ask => {
            input.note(
                Effect::Wider,
                line,
                format!("left out the question on {rule}: only Claude Code asks it"),
            );
        }
        (Some(list), _) => settings.add_path(input, list, &path_of(argument), line),
        (_, Some(domain)) => srt::add_domain(input, draft, domain, action, line, None),
        _ if action == Action::Allow => {}
        _ => input.note(Effect::Wider, line, format!("left out {rule}: only Claude Code enforces it")),
    }
}

/// In a permission rule, `//` starts at the root and `/` at the project.
fn path_of(argument: &str) -> String {
    match argument.strip_prefix('/') {
        Some(absolute) if absolute.starts_with('/') => absolute.into(),
        Some(in_project) => format!("./{in_project}"),
        None => argument.into(),
    }
}
