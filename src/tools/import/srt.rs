//! The settings of Anthropic's sandbox-runtime (`srt`).

use std::{
    collections::HashSet,
    path::{Component, Path, PathBuf},
};

use super::{
    Effect,
    draft::{Draft, Rule},
    input::{Input, field, list},
};
use crate::{
    net::{PortSet, Target},
    os::paths::{rebase, tidy},
    policy::{Access, Action, HostPattern},
    yaml::Node,
};

const DOMAINS: [&str; 2] = ["allowedDomains", "deniedDomains"];
const PATHS: [&str; 4] = ["allowRead", "denyRead", "allowWrite", "denyWrite"];
#[rustfmt::skip]
const GRANTS: &[&str] = &[
    "ignoreViolations", "enableWeakerNestedSandbox", "enableWeakerNetworkIsolation", "allowAppleEvents",
    "javaAgentJarPath", "ripgrep", "allowUnixSockets", "allowAllUnixSockets", "allowLocalBinding", "tlsTerminate",
];
/// sandbox-runtime keeps these read-only without being asked.
const GIT: [&str; 3] = ["./.git/config", "./.git/config.worktree", "./.git/hooks/"];

pub fn recognises(root: &Node) -> bool {
    let has = |section, keys: &[&str]| {
        root.get(section).is_some_and(|node| keys.iter().any(|key| node.get(key).is_some()))
    };
    has("network", &DOMAINS) || has("filesystem", &PATHS)
}

pub fn read(input: &mut Input, root: &Node, draft: &mut Draft) {
    input.keys(root, "the settings", &["$schema", "network", "filesystem", "credentials"], GRANTS);
    let nothing = Node::default();
    let section = |key| field(root, key).unwrap_or(&nothing);
    network(input, section("network"), draft);
    files(input, section("filesystem"), section("credentials"), draft);
    input.note(Effect::Narrower, 0, "only HOME, PATH and LANG pass; list other variables under `env.allow`");
}

fn network(input: &mut Input, node: &Node, draft: &mut Draft) {
    input.keys(node, "`network`", &[DOMAINS[0], DOMAINS[1], "deniedDomainReasons"], GRANTS);
    for (key, action) in DOMAINS.into_iter().zip([Action::Allow, Action::Deny]) {
        for item in list(node, key) {
            let Some(text) = input.reader.text(item, "a domain").map(str::trim) else { continue };
            match domain(text, action, item.line) {
                Ok(rule) => {
                    let comment =
                        field(node, "deniedDomainReasons").and_then(|reasons| reasons.get(text)?.text());
                    draft.add(input, Rule { comment: comment.map(String::from), ..rule });
                }
                Err(why) if action == Action::Allow => drop(input.leave_out::<()>(item.line, text, &why)),
                Err(why) => drop(input.reader.error::<()>(
                    item,
                    format!("this denial can't be kept: {why}"),
                    "correct it",
                )),
            }
        }
    }
}

/// A domain without a port matches every port.
fn domain(text: &str, action: Action, line: u32) -> Result<Rule, String> {
    let (name, port) = Target::split(text).map_err(|why| why.to_string())?;
    let host = name.parse::<HostPattern>().map_err(|why| why.to_string())?;
    if action == Action::Allow {
        if name.strip_prefix("*.").unwrap_or(name).contains(['*', '/']) {
            return Err("sandbox-runtime takes only a name, an address or a leading `*.`".into());
        } else if port.is_none() && host.exact().is_some_and(|host| host.is_loopback()) {
            return Err("it would open every port of this machine; list the ones that you need".into());
        }
    }
    Ok(Rule::new(action, host, port.map_or(PortSet::all(), PortSet::single), line))
}

struct Listed<'n> {
    key: &'static str,
    written: &'n str,
    /// With `~` expanded, for comparing.
    path: PathBuf,
    line: u32,
}

fn files(input: &mut Input, node: &Node, credentials: &Node, draft: &mut Draft) {
    input.keys(node, "`filesystem`", &PATHS, &["allowGitConfig"]);
    input.keys(credentials, "`credentials`", &["files"], &["envVars"]);
    let mut listed = Vec::new();
    for key in PATHS {
        // A lone `~` is a path here, so it can't go through `list`.
        for item in node.get(key).map_or(&[][..], Node::items) {
            let text = input.reader.text(item, "a path");
            listed.extend(text.and_then(|text| path(input, key, text, item.line)));
        }
    }
    for file in list(credentials, "files") {
        let Some(text) = input.text(file, "path") else { continue };
        input.note(
            Effect::Narrower,
            file.line,
            format!("the credential {text} is denied; see `provider add`"),
        );
        listed.extend(path(input, "credentials", text, file.line));
    }
    if listed.iter().any(|entry| entry.key == "allowWrite") {
        let message = "sandbox-runtime also keeps shell, editor and agent settings (.bashrc, .vscode, .mcp.json) \
                       read-only; here only the starting folder's Git settings and hooks are";
        input.note(Effect::Wider, node.line, message);
        listed.extend(GIT.iter().filter_map(|git| path(input, "denyWrite", git, 0)));
    }
    let mut seen = HashSet::new();
    for entry in &listed {
        let Some(access) = access(input, entry, &listed).filter(|_| seen.insert(&entry.path)) else {
            continue;
        };
        if let Err(why) = draft.add_path(entry.written, access) {
            lose(input, entry.key, entry.written, entry.line, &why);
        }
    }
    let message = "sandbox-runtime can read every file that is not denied; here only the system's and those \
                   listed, unless you set `filesystem.default: allow`";
    input.note(Effect::Narrower, node.line, message);
}

fn path<'n>(input: &mut Input, key: &'static str, text: &'n str, line: u32) -> Option<Listed<'n>> {
    let written = text.strip_suffix("/**").filter(|folder| !folder.is_empty()).unwrap_or(text);
    if written.is_empty() || written.trim() != written || written.contains(['*', '?', '[']) {
        lose(input, key, text, line, "paths here are literal, with no wildcards or outer spaces");
        return None;
    }
    let expanded = std::env::home_dir().and_then(|home| rebase(written.as_ref(), "~".as_ref(), &home));
    let path = tidy(expanded.as_deref().unwrap_or(Path::new(written)));
    Some(Listed {
        key,
        written,
        path: path.components().filter(|part| *part != Component::CurDir).collect(),
        line,
    })
}

/// What a path starts from: the root, or a folder so many levels above the one that a run starts in.
fn anchor(path: &Path) -> Option<usize> {
    path.is_relative().then(|| path.components().take_while(|part| *part == Component::ParentDir).count())
}

fn lose(input: &mut Input, key: &str, text: &str, line: u32, why: &str) {
    let effect = if key.starts_with("allow") { Effect::Narrower } else { Effect::Wider };
    input.note(effect, line, format!("left out {text:?} of `{key}`: {why}"));
}

/// What the lists together make of one path. `None` needs no rule.
fn access(input: &mut Input, entry: &Listed, listed: &[Listed]) -> Option<Access> {
    let Listed { key, written, path, line } = entry;
    let comparable = |other: &Listed| anchor(&other.path) == anchor(path);
    let depth = |key: &str| {
        let above = listed
            .iter()
            .filter(|other| other.key == key && comparable(other) && path.starts_with(&other.path));
        above.map(|other| other.path.components().count()).max()
    };
    let reads = depth("allowRead") >= depth("denyRead") && depth("credentials").is_none();
    let writes = depth("allowWrite").is_some() && depth("denyWrite").is_none();
    if !reads {
        if *key == "allowWrite" {
            input.leave_out::<()>(*line, &format!("writing to {written}"), "it may not be read");
        }
        return Some(Access::Deny);
    } else if *key != "denyWrite" {
        return Some(if writes { Access::ReadWrite } else { Access::Read });
    }
    // Whether a relative path and a full one overlap depends on where a run starts.
    let elsewhere = listed.iter().find(|other| other.key == "allowWrite" && !comparable(other));
    if depth("allowWrite").is_none() && elsewhere.is_none() {
        return None;
    }
    if *line > 0 {
        let inside = elsewhere.map(|other| format!(", and {} stays writable if it is inside", other.written));
        let message = format!(
            "{written} is read-only where it exists; a missing file can be created{}",
            inside.unwrap_or_default()
        );
        input.note(Effect::Wider, *line, message);
    }
    Some(Access::Read)
}
