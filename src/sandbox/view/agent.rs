//! Grants an agent's installation, and the user's skills and the like for it. What a run changes there stays its own.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use globset::Glob;

use super::{HostContext, HostRules, View, rules::Grant, setup::Offers};
use crate::{
    credentials::{secrets, settings::remove_secrets},
    os::{Traced, paths::entries},
    policy::{Access, AgentProfile, Policy, Setup},
};

/// Of one carried folder. One that has more can't be vouched for, and is left out.
const MAX_EXAMINED: usize = 20_000;
/// How much of each file is read.
const MAX_EXAMINED_SIZE: u64 = 256 << 10;
const SETTINGS_ENDINGS: [&str; 7] = ["json", "toml", "yaml", "yml", "ini", "pem", "key"];

pub fn add_grants(rules: &mut HostRules, policy: &Policy, context: &HostContext, notes: &mut Vec<String>) {
    let Some(profile) = context.agent.as_ref().filter(|_| context.carries(policy, Setup::Agents)) else {
        return;
    };
    let mut offers = Offers::new(rules, context);
    profile.installed.iter().for_each(|path| _ = offers.offer(&context.expand(path), "agents"));

    let is_instructions =
        |path: &PathBuf| profile.instructions.iter().any(|file| context.expand(file) == *path);
    let carried = profile.carry.iter().flat_map(|pattern| matches(&context.expand(pattern)));
    let (mut secrets, mut left_out) = (Vec::new(), Vec::new());
    for path in carried.filter(|path| !is_instructions(path)) {
        // A skill is often a link to a folder that several agents share.
        let linked = entries(&path).filter(|inner| inner.is_symlink() && inner.join("SKILL.md").exists());
        for path in linked.chain([path]) {
            let Ok(real) = path.canonicalize() else { continue };
            match secrets_in(&real) {
                None => notes.push(format!("{} is not carried in: it has too many files", path.display())),
                Some(found) if found.contains(&real) => left_out.push(real),
                Some(found) => {
                    secrets.extend(offers.offer(&path, "agents").map(|_| found).unwrap_or_default())
                }
            }
        }
    }
    if let Some(first) = left_out.iter().chain(&secrets).next() {
        let more = if left_out.len() + secrets.len() > 1 { ", with others like it" } else { "" };
        notes.push(format!("{} seems to hold a key, and is withheld{more}", first.display()));
    }
    for secret in secrets {
        let deny = Grant { optional: true, ..Grant::new(Access::Deny, "a secret of yours".into()) };
        rules.by_path.entry(secret).or_insert(deny);
    }
}

impl View {
    /// Each run gets the files of every profile, since a shell may start any agent. One is left out if the host has a
    /// folder of its own for it, or the policy a rule.
    pub fn add_agent_files(&mut self, profiles: &[AgentProfile]) {
        for (path, text) in profiles.iter().flat_map(|profile| &profile.files) {
            let path = Path::new(path);
            if self.rules.nearest(path).is_none() && !path.parent().is_some_and(Path::exists) {
                self.tree.add_text_if_free(path, text.clone());
            }
        }
    }

    pub fn has_files_of(&self, profile: &AgentProfile) -> bool {
        profile
            .files
            .iter()
            .all(|(path, _)| self.tree.nodes.get(Path::new(path)).is_some_and(|node| node.host.is_none()))
    }
}

fn matches(pattern: &Path) -> Vec<PathBuf> {
    let name = pattern.file_name().unwrap_or_default().to_string_lossy();
    match (pattern.parent(), name.contains('*').then(|| Glob::new(&name).ok()).flatten()) {
        (Some(folder), Some(glob)) => {
            let glob = glob.compile_matcher();
            entries(folder).filter(|path| path.file_name().is_some_and(|name| glob.is_match(name))).collect()
        }
        _ => vec![pattern.into()],
    }
}

/// The files at or beneath a path that hold a key. `None` if there are too many to tell.
fn secrets_in(top: &Path) -> Option<Vec<PathBuf>> {
    let (mut pending, mut found) = (vec![top.to_owned()], Vec::new());
    for _ in 0..MAX_EXAMINED {
        let Some(path) = pending.pop() else { return Some(found) };
        match path.symlink_metadata() {
            Ok(kind) if kind.is_dir() && path.ends_with(".git") => pending.push(path.join("config")),
            Ok(kind) if kind.is_dir() && !path.ends_with("node_modules") => pending.extend(entries(&path)),
            Ok(kind) if kind.is_file() && holds_key(&path) => found.push(path),
            _ => {}
        }
    }
    None
}

fn holds_key(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (stem, ending) = name.rsplit_once('.').unwrap_or((&name, ""));
    let is_settings = SETTINGS_ENDINGS.contains(&ending);
    if name.starts_with(".env") {
        return !["example", "sample", "template"].contains(&ending);
    } else if (is_settings && secrets::is_secret_name(stem)) || name == ".netrc" {
        return true;
    }
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_EXAMINED_SIZE).read_to_end(&mut bytes))
        .traced("reading a carried file");
    let text = String::from_utf8_lossy(&bytes);
    if secrets::has_named_key(&text) {
        true
    } else if name == ".npmrc" {
        secrets::has_secret(&text)
    } else if ending == "json" && ["mcp", "settings", "extension"].iter().any(|part| stem.contains(part)) {
        serde_json::from_str(&text)
            .map_or_else(|_| secrets::has_secret(&text), |mut value| !remove_secrets(&mut value).is_empty())
    } else if is_settings || ending == "sh" || path.ends_with(".git/config") {
        secrets::has_literal_key(&text)
    } else {
        // Prose and code often show a URL with a made-up password.
        secrets::has_token_or_private_key(&text)
    }
}
