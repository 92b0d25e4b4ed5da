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
const LISTS: [List; 4] = [List::AllowRead, List::DenyRead, List::AllowWrite, List::DenyWrite];
#[rustfmt::skip]
const GRANTS: &[&str] = &[
    "ignoreViolations", "enableWeakerNestedSandbox", "enableWeakerNetworkIsolation", "allowAppleEvents",
    "javaAgentJarPath", "ripgrep", "allowUnixSockets", "allowAllUnixSockets", "allowLocalBinding", "tlsTerminate",
    "excludedCommands",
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
    Settings::read(input, root, &["$schema"], draft).finish(input, draft);
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum List {
    AllowRead,
    DenyRead,
    AllowWrite,
    DenyWrite,
    Credentials,
}

/// The listed paths, which can be turned into rules only once all are known.
pub struct Settings {
    paths: Vec<Listed>,
    /// Of `filesystem`.
    line: u32,
}

struct Listed {
    list: List,
    written: String,
    /// With `~` expanded, for comparing.
    path: PathBuf,
    line: u32,
}

impl Settings {
    /// Adds the network's rules to the draft at once. `ignored` are further keys that set no limit.
    pub fn read(input: &mut Input, root: &Node, ignored: &[&str], draft: &mut Draft) -> Self {
        input.keys(
            root,
            "the settings",
            &[&["network", "filesystem", "credentials"], ignored].concat(),
            GRANTS,
        );
        let nothing = Node::default();
        let section = |key| field(root, key).unwrap_or(&nothing);
        network(input, section("network"), draft);
        let (files, credentials) = (section("filesystem"), section("credentials"));
        input.keys(files, "`filesystem`", &PATHS, &["allowGitConfig"]);
        input.keys(credentials, "`credentials`", &["files"], &["envVars"]);
        let mut settings = Self { paths: Vec::new(), line: files.line };
        for (key, list) in PATHS.into_iter().zip(LISTS) {
            // A lone `~` is a path here, so it can't go through `list`.
            files
                .get(key)
                .map_or(&[][..], Node::items)
                .iter()
                .for_each(|item| settings.add_item(input, list, item));
        }
        for file in list(credentials, "files") {
            let Some(text) = input.text(file, "path") else { continue };
            input.note(
                Effect::Narrower,
                file.line,
                format!("the credential {text} is denied; see `provider add`"),
            );
            settings.add_path(input, List::Credentials, text, file.line);
        }
        settings
    }

    /// A path that may be a glob.
    pub fn add_path(&mut self, input: &mut Input, list: List, text: &str, line: u32) {
        let written = text.strip_suffix("/**").filter(|folder| !folder.is_empty()).unwrap_or(text);
        if written.contains(['*', '?', '[']) {
            return lose(input, list, text, line, "paths here are literal, with no wildcards");
        }
        self.add_literal(input, list, written, line);
    }

    pub fn finish(mut self, input: &mut Input, draft: &mut Draft) {
        if self.paths.iter().any(|entry| entry.list == List::AllowWrite) {
            let message = "sandbox-runtime also keeps shell, editor and agent settings (.bashrc, .vscode, .mcp.json) \
                           read-only; here only the starting folder's Git settings and hooks are";
            input.note(Effect::Wider, self.line, message);
            GIT.iter().for_each(|git| self.add_literal(input, List::DenyWrite, git, 0));
        }
        let mut seen = HashSet::new();
        for entry in &self.paths {
            let Some(access) = access(input, entry, &self.paths).filter(|_| seen.insert(&entry.path)) else {
                continue;
            };
            if let Err(why) = draft.add_path(&entry.written, access) {
                lose(input, entry.list, &entry.written, entry.line, &why);
            }
        }
        let message = "sandbox-runtime can read every file that is not denied; here only the system's and those \
                       listed, unless you set `filesystem.default: allow`";
        input.note(Effect::Narrower, self.line, message);
        input.note(
            Effect::Narrower,
            0,
            "only HOME, PATH and LANG pass; list other variables under `env.allow`",
        );
    }

    /// A path, or `{path, literal}`.
    fn add_item(&mut self, input: &mut Input, list: List, item: &Node) {
        let Some(text) = input.reader.text(item.get("path").unwrap_or(item), "a path") else { return };
        if item.text().is_none() {
            input.keys(item, "a path", &["path", "literal"], &[]);
        }
        match item.get("literal").and_then(Node::text) {
            Some("true") => self.add_literal(input, list, text, item.line),
            _ => self.add_path(input, list, text, item.line),
        }
    }

    fn add_literal(&mut self, input: &mut Input, list: List, written: &str, line: u32) {
        if written.is_empty() || written.trim() != written {
            return lose(input, list, written, line, "a path here can't be empty, or have outer spaces");
        }
        let expanded = std::env::home_dir().and_then(|home| rebase(written.as_ref(), "~".as_ref(), &home));
        let path = tidy(expanded.as_deref().unwrap_or(Path::new(written)));
        let path = path.components().filter(|part| *part != Component::CurDir).collect();
        self.paths.push(Listed { list, written: written.into(), path, line });
    }
}

fn network(input: &mut Input, node: &Node, draft: &mut Draft) {
    input.keys(node, "`network`", &[DOMAINS[0], DOMAINS[1], "deniedDomainReasons"], GRANTS);
    for (key, action) in DOMAINS.into_iter().zip([Action::Allow, Action::Deny]) {
        for (text, line) in input.texts(node, key) {
            let comment = field(node, "deniedDomainReasons").and_then(|reasons| reasons.get(text)?.text());
            add_domain(input, draft, text, action, line, comment);
        }
    }
}

pub fn add_domain(
    input: &mut Input,
    draft: &mut Draft,
    text: &str,
    action: Action,
    line: u32,
    comment: Option<&str>,
) {
    match domain(text, action, line) {
        Ok(rule) => draft.add(input, Rule { comment: comment.map(String::from), ..rule }),
        Err(why) if action == Action::Allow => drop(input.leave_out::<()>(line, text, &why)),
        Err(why) => {
            let at = Node { line, ..Node::default() };
            input.reader.error::<()>(&at, format!("this denial can't be kept: {why}"), "correct it");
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

/// What a path starts from: the root, or a folder so many levels above the one that a run starts in.
fn anchor(path: &Path) -> Option<usize> {
    path.is_relative().then(|| path.components().take_while(|part| *part == Component::ParentDir).count())
}

fn lose(input: &mut Input, list: List, text: &str, line: u32, why: &str) {
    let (effect, kind) = match list {
        List::AllowRead | List::AllowWrite => (Effect::Narrower, "granted"),
        List::DenyRead | List::DenyWrite | List::Credentials => (Effect::Wider, "denied"),
    };
    input.note(effect, line, format!("left out the {kind} path {text:?}: {why}"));
}

/// What the lists together make of one path. `None` needs no rule.
fn access(input: &mut Input, entry: &Listed, listed: &[Listed]) -> Option<Access> {
    let Listed { list, written, path, line } = entry;
    let comparable = |other: &Listed| anchor(&other.path) == anchor(path);
    let depth = |list: List| {
        let above = listed
            .iter()
            .filter(|other| other.list == list && comparable(other) && path.starts_with(&other.path));
        above.map(|other| other.path.components().count()).max()
    };
    let reads = depth(List::AllowRead) >= depth(List::DenyRead) && depth(List::Credentials).is_none();
    let writes = depth(List::AllowWrite).is_some() && depth(List::DenyWrite).is_none();
    if !reads {
        if *list == List::AllowWrite {
            input.leave_out::<()>(*line, &format!("writing to {written}"), "it may not be read");
        }
        return denial(input, entry, listed);
    } else if *list != List::DenyWrite {
        return Some(if writes { Access::ReadWrite } else { Access::Read });
    }
    // Whether a relative path and a full one overlap depends on where a run starts.
    let elsewhere = listed.iter().find(|other| other.list == List::AllowWrite && !comparable(other));
    if depth(List::AllowWrite).is_none() && elsewhere.is_none() {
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

/// Here a relative grant is ignored in a denied folder, while there it opens that folder again.
fn denial(input: &mut Input, entry: &Listed, listed: &[Listed]) -> Option<Access> {
    let grants = || listed.iter().filter(|other| matches!(other.list, List::AllowRead | List::AllowWrite));
    let Some(relative) = grants().find(|grant| grant.path.is_relative() && entry.path.is_absolute()) else {
        return Some(Access::Deny);
    };
    let holds_home = std::env::home_dir().is_some_and(|home| home.starts_with(&entry.path));
    let is_granted = grants().any(|grant| grant.path.is_absolute() && entry.path.starts_with(&grant.path));
    if holds_home && !is_granted {
        let message =
            format!("left out the denial of {}: all that is not granted is hidden here", entry.written);
        input.note(Effect::Changed, entry.line, message);
        return None;
    }
    let message = format!("{} is not granted to a run that starts in {}", relative.written, entry.written);
    input.note(Effect::Narrower, entry.line, message);
    Some(Access::Deny)
}
