//! NVIDIA OpenShell policies, and NemoClaw's presets, which hold the same `network_policies`.

use std::{collections::HashMap, path::Path};

use super::{
    Effect,
    draft::{Draft, Rule},
    endpoint::{self, Inspection},
    globs,
    input::{Input, field, list},
    precedence::overlap,
};
use crate::{
    policy::{Access, Action, program_path},
    yaml::Node,
};

/// Every run has these already: the first group read-only, the second as its own.
const SYSTEM: &[&str] = &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"];
const OWN: &[&str] = &["/proc", "/tmp", "/dev", "/run"];

pub fn recognises(root: &Node) -> bool {
    ["network_policies", "filesystem_policy"].iter().any(|key| root.get(key).is_some())
}

pub fn read(input: &mut Input, root: &Node, draft: &mut Draft) {
    // A run here never starts without its file rules, which is the stricter of the `landlock` modes.
    let read = ["version", "preset", "filesystem_policy", "landlock", "process", "network_policies"];
    input.keys(root, "the policy", &read, &[]);
    if let Some(version) = field(root, "version").filter(|node| node.text() != Some("1")) {
        input.reader.error::<()>(version, "only version 1 can be imported", "check the file's `version`");
    }
    if let Some(process) = field(root, "process") {
        let message = "left out `process`: the command runs as you, unless `run --user` names another user";
        input.note(Effect::Wider, process.line, message);
    }
    match field(root, "filesystem_policy") {
        Some(node) => files(input, node, draft),
        None if root.get("preset").is_some() => {}
        None => draft.files.push((".".into(), Access::ReadWrite)),
    }
    if let Some(node) = field(root, "network_policies") {
        network(input, node, draft);
    }
}

fn files(input: &mut Input, node: &Node, draft: &mut Draft) {
    input.keys(node, "`filesystem_policy`", &["include_workdir", "read_only", "read_write"], &[]);
    let workdir = field(node, "include_workdir")
        .and_then(|node| input.reader.choice(node, "`include_workdir`", &[("true", true), ("false", false)]));
    if workdir == Some(true) {
        draft.files.push((".".into(), Access::ReadWrite));
    }
    for (key, access) in [("read_only", Access::Read), ("read_write", Access::ReadWrite)] {
        for (path, line) in input.texts(node, key) {
            let under = |folders: &[&str]| folders.iter().any(|folder| Path::new(path).starts_with(folder));
            let refused = !path.starts_with('/')
                || path.split('/').any(|part| part == "..")
                || (access.writes() && Path::new(path) == Path::new("/"));
            if refused {
                input.leave_out::<()>(line, path, "NVIDIA OpenShell refuses it too");
            } else if under(OWN) {
                input.note(
                    Effect::Changed,
                    line,
                    format!("left out {path}: a run has its own {}", OWN.join(", ")),
                );
            } else if under(SYSTEM) && !access.writes() {
                input.note(Effect::Changed, line, format!("left out {path}: every run can read it"));
            } else if let Err(why) = draft.add_path(path, access) {
                input.leave_out::<()>(line, path, &why);
            } else {
                let message =
                    format!("{path} ({access}) was a path in the sandbox's image; here it is the host's");
                input.note(Effect::Wider, line, message);
            }
        }
    }
}

fn network(input: &mut Input, node: &Node, draft: &mut Draft) {
    // Inspected endpoints by their one host, or under `None` if they match many.
    let (mut inspected, mut plain) = (HashMap::<_, Vec<Rule>>::new(), Vec::new());
    for (key, group) in input.entries(node, "`network_policies`") {
        input.keys(group, "a network policy", &["name", "endpoints", "binaries"], &[]);
        let name = input.text(group, "name").unwrap_or(key);
        let Some(process) = programs(input, group, name) else { continue };
        for node in list(group, "endpoints") {
            for base in endpoint::destinations(input, node) {
                let base = Rule { process: process.clone(), comment: Some(name.into()), ..base };
                match endpoint::requests(input, node, &base) {
                    Inspection::None(rule) => plain.push(*rule),
                    Inspection::Rules(rules) => {
                        rules.into_iter().for_each(|rule| draft.add(input, rule));
                        inspected.entry(base.host.exact()).or_default().push(base);
                    }
                }
            }
        }
    }
    // There, an endpoint without request rules adds no requests to one that has them. Here it would add all.
    for rule in plain {
        let groups: Vec<_> = match rule.host.exact() {
            None => inspected.values().collect(),
            host => [host, None].iter().filter_map(|key| inspected.get(key)).collect(),
        };
        let rivals: Vec<_> = groups.into_iter().flatten().filter(|other| overlap(other, &rule)).collect();
        let replaces = |other: &&Rule| {
            let programs = !rule.process.is_empty() && rule.process.iter().all(|p| other.process.contains(p));
            (other.host == rule.host || rule.host.exact().is_some())
                && other.ports.covers(&rule.ports)
                && (other.process.is_empty() || programs)
        };
        if rivals.iter().any(replaces) {
            let message = format!("left out {}: another endpoint's request rules govern it", rule.host);
            input.note(Effect::Changed, rule.line, message);
            continue;
        } else if let Some(other) = rivals.iter().min_by_key(|other| other.line) {
            let message = format!(
                "{} allows every request, even where the endpoint on line {} also matches",
                rule.host, other.line
            );
            input.note(Effect::Wider, rule.line, message);
        }
        draft.add(input, rule);
    }
    super::calls::note_wider_rules(input, &draft.rules);
    if let Some(rule) = draft.rules.iter().find(|rule| rule.action == Action::Allow && !rule.private) {
        let message = "names lead to internal addresses only on rules with `private: true`";
        input.note(Effect::Narrower, rule.line, message);
    }
}

/// An empty list is every program; `None` is no program.
fn programs(input: &mut Input, group: &Node, name: &str) -> Option<Vec<String>> {
    if group.get("binaries").is_none() {
        let message =
            format!("`{name}` has no `binaries`: no program matches there, and every program does here");
        input.note(Effect::Wider, group.line, message);
        return Some(Vec::new());
    }
    let mut programs = Vec::new();
    for binary in list(group, "binaries") {
        let path = binary.text().or_else(|| {
            input.keys(binary, "a binary", &["path"], &[]);
            input.text(binary, "path")
        });
        let path = path.unwrap_or_default();
        if globs::is_everything(path) {
            return Some(Vec::new());
        }
        let translated = globs::translate(path).ok_or("it has no equal here".to_owned());
        let checked = translated.and_then(|ours| Ok((program_path(&ours)?, ours)));
        let checked = checked
            .inspect_err(|why| _ = input.leave_out::<()>(binary.line, &format!("the binary {path:?}"), why));
        let Ok((real, ours)) = checked else {
            if list(group, "endpoints").iter().any(|endpoint| !list(endpoint, "deny_rules").is_empty()) {
                input.note(
                    Effect::Wider,
                    binary.line,
                    format!("the `deny_rules` of `{name}` don't bind {path}"),
                );
            }
            continue;
        };
        if real != ours {
            input.note(
                Effect::Wider,
                binary.line,
                format!("links are followed here, so {path} means {real}"),
            );
        }
        programs.push(ours);
    }
    if programs.is_empty() {
        return input.leave_out(group.line, &format!("`{name}`"), "its `binaries` match no program");
    }
    Some(programs)
}
