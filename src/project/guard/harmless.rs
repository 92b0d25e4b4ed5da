//! Which of git's settings a run may change on the host.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use crate::yaml::{Node, Reader};

/// policies/host-executes.yaml.
pub struct Lists {
    pub opened: Vec<PathBuf>,
    pub hook_managers: Vec<PathBuf>,
    pub ordinary: Vec<PathBuf>,
    harmless: Vec<String>,
}

pub static LISTS: LazyLock<Lists> = LazyLock::new(|| {
    let text = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/policies/host-executes.yaml"));
    let root = Reader::default().parse(text).expect("a test reads this file");
    let list = |key| root.get(key).map_or(&[][..], Node::items).iter().filter_map(Node::text);
    Lists {
        opened: list("opened").map(Into::into).collect(),
        hook_managers: list("hook_managers").map(Into::into).collect(),
        ordinary: list("ordinary").map(Into::into).collect(),
        harmless: list("harmless").map(Into::into).collect(),
    }
});

/// Each takes a URL, a path, or the name of a remote.
const REMOTES: [&str; 6] = [
    "remote.*.url",
    "remote.*.pushurl",
    "remote.pushdefault",
    "branch.*.remote",
    "branch.*.pushremote",
    "submodule.*.url",
];

/// Keys that are harmless with these values alone.
const BY_VALUE: [(&str, &[&str]); 10] = [
    ("core.bare", &["false"]),
    ("remote.*.mirror", &["false"]),
    ("submodule.*.update", &["checkout", "rebase", "merge", "none"]),
    ("filter.lfs.clean", &["git-lfs clean -- %f"]),
    ("filter.lfs.smudge", &["git-lfs smudge -- %f", "git-lfs smudge --skip -- %f"]),
    ("filter.lfs.process", &["git-lfs filter-process", "git-lfs filter-process --skip"]),
    ("filter.lfs.required", &["true"]),
    ("core.fsmonitor", &["true", "false"]),
    ("core.editor", &["vi", "vim", "nvim", "nano", "emacs", "code --wait", "true"]),
    (
        "alias.**",
        &["status", "log", "diff", "show", "add", "commit", "branch", "checkout", "switch", "fetch"],
    ),
];

#[derive(Debug, PartialEq)]
pub enum Judgement {
    Harmless,
    /// A repository on this machine, relative to the work tree. A push runs its hooks.
    Remote(PathBuf),
    /// Where a checkout writes, relative to the git folder.
    WorkTree(PathBuf),
    /// It is harmless in a repository that has no work tree.
    Bare,
    /// Or may destroy something.
    MayExecute,
}

pub fn judge(key: &str, value: &str) -> Judgement {
    let is = |pattern: &str| matches(pattern, key);
    if LISTS.harmless.iter().any(|pattern| is(pattern))
        || BY_VALUE.iter().any(|(pattern, values)| is(pattern) && values.contains(&value))
    {
        Judgement::Harmless
    } else if key == "core.bare" {
        Judgement::Bare
    } else if is("remote.*.push") && !value.trim_start().starts_with(['+', ':']) {
        // It neither forces nor deletes.
        Judgement::Harmless
    } else if key == "core.worktree" && !value.starts_with(['~', '%']) {
        Judgement::WorkTree(value.into())
    } else if REMOTES.iter().any(|pattern| is(pattern)) {
        judge_remote(value)
    } else {
        Judgement::MayExecute
    }
}

fn judge_remote(url: &str) -> Judgement {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._@:[]%~+".contains(c);
    let is_server = |authority: &str| {
        authority.chars().all(is_plain)
            && !authority.split(['@', '[']).any(|part| part.starts_with(['-', '%']))
    };
    let server = |authority| if is_server(authority) { Judgement::Harmless } else { Judgement::MayExecute };
    match (url.split_once("://"), url.split_once(':')) {
        _ if url.contains(char::is_control) => Judgement::MayExecute,
        (Some(("https" | "http" | "ssh" | "git", rest)), _) => {
            server(rest.split('/').next().unwrap_or_default())
        }
        (Some(("file", path)), _) if path.starts_with('/') && !path.contains('%') => {
            Judgement::Remote(path.into())
        }
        // Any other scheme, and `name::address`, makes git run a remote helper.
        (Some(_), _) => Judgement::MayExecute,
        (_, Some((host, rest))) if !host.contains('/') => {
            if rest.starts_with(':') {
                Judgement::MayExecute
            } else {
                server(host)
            }
        }
        _ if url.starts_with(['-', '~']) => Judgement::MayExecute,
        _ => Judgement::Remote(Path::new(url).into()),
    }
}

fn matches(pattern: &str, key: &str) -> bool {
    match (pattern.strip_suffix("**"), pattern.split_once('*')) {
        (Some(start), _) => key.starts_with(start),
        (_, Some((section, name))) => key.strip_prefix(section).is_some_and(|rest| rest.ends_with(name)),
        _ => pattern == key,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_listed_is_harmless() {
        let harmless = [
            ("branch.release/1.2.merge", "refs/heads/x"),
            ("remote.origin.url", "git@example.com:me/app.git"),
            ("remote.origin.url", "https://example.com/me/app"),
            ("submodule.lib.update", "rebase"),
        ];
        let others = [
            ("core.fsmonitor", "./x"),
            ("merge.ff.driver", "x"),
            ("remote.origin.uploadpack", "x"),
            ("remote.origin.url", "ext::sh -c x"),
            ("remote.origin.url", "ssh://-oProxyCommand=x/y"),
            ("branch.main.remote", "helper://x"),
            ("submodule.lib.update", "!x"),
            ("alias.st", "!x"),
            ("remote.origin.mirror", "true"),
            ("remote.origin.push", "+refs/*:refs/*"),
            ("include.path", "x"),
            ("some.futurekey", "x"),
        ];
        harmless.iter().for_each(|(key, value)| assert_eq!(judge(key, value), Judgement::Harmless, "{key}"));
        others
            .iter()
            .for_each(|(key, value)| assert_eq!(judge(key, value), Judgement::MayExecute, "{key} {value}"));
        assert_eq!(judge("remote.up.url", "../a:b"), Judgement::Remote("../a:b".into()));
        assert!(LISTS.opened.contains(&".mcp.json".into()));
    }
}
