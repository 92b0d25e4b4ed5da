//! Grants an agent's installation, and the user's skills and the like for it. What a run changes there stays its own.

use std::path::{Path, PathBuf};

use globset::Glob;

use super::{HostContext, HostRules, View, rules::Grant, setup::Offers};
use crate::{
    credentials::secrets,
    os::paths::{entries, read_small},
    policy::{Access, AgentProfile, Policy, Setup},
};

/// Of one carried folder. One that has more can't be vouched for, and is left out.
const MAX_EXAMINED: usize = 20_000;
const MAX_EXAMINED_SIZE: u64 = 256 << 10;
/// Only a file with one of these endings, or a name that starts with `.env`, is read for secrets.
const SETTINGS_ENDINGS: [&str; 8] = ["json", "toml", "yaml", "yml", "ini", "pem", "key", "sh"];

pub fn add_grants(rules: &mut HostRules, policy: &Policy, context: &HostContext) {
    let Some(profile) = context.agent.as_ref().filter(|_| context.carries(policy, Setup::Agents)) else {
        return;
    };
    let mut offers = Offers::new(rules, context);
    profile.installed.iter().for_each(|path| _ = offers.offer(&context.expand(path), "agents"));

    let is_instructions =
        |path: &PathBuf| profile.instructions.iter().any(|file| context.expand(file) == *path);
    let carried = profile.carry.iter().flat_map(|pattern| matches(&context.expand(pattern)));
    let mut secrets = Vec::new();
    for path in carried.filter(|path| !is_instructions(path)) {
        // A skill is often a link to a folder that several agents share.
        let linked = entries(&path).filter(|inner| inner.is_symlink() && inner.join("SKILL.md").exists());
        for path in linked.chain([path]) {
            let found = path
                .canonicalize()
                .ok()
                .and_then(|real| secrets_in(&real).filter(|found| !found.contains(&real)));
            secrets.extend(found.filter(|_| offers.offer(&path, "agents").is_some()).into_iter().flatten());
        }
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
    let text = || read_small(path, MAX_EXAMINED_SIZE).unwrap_or_default();
    if name.starts_with(".env") {
        !["example", "sample", "template"].contains(&ending)
    } else if is_settings && ending != "sh" && secrets::is_secret_name(stem) {
        true
    } else {
        (is_settings || path.ends_with(".git/config")) && secrets::has_literal_key(&text())
    }
}
