//! What every run sees: enough of the system for programs to work, and folders of its own.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{HostContext, HostRules, MountTree};
use crate::{
    jailer::protocol::Entry,
    os::paths::{RealPath, entries},
    policy::{Access, Policy, Setup},
};

/// Read-only, where they exist. /etc is listed piece by piece, since the rest of it holds the host's secrets.
/// A final `*` stands for the rest of a name.
#[rustfmt::skip]
pub const SYSTEM: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store",
    "/sys/devices/system/cpu", "/sys/kernel/mm/transparent_hugepage",
    "/etc/alternatives", "/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d", "/etc/ld-musl-*",
    "/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem", "/etc/ssl/openssl.cnf", "/etc/ca-certificates",
    "/etc/pki/ca-trust", "/etc/pki/java", "/etc/pki/tls/certs", "/etc/pki/tls/cert.pem", "/etc/pki/tls/openssl.cnf",
    "/etc/crypto-policies", "/etc/gnutls", "/var/lib/ca-certificates",
    "/etc/localtime", "/etc/timezone", "/etc/locale.alias", "/etc/os-release", "/etc/debian_version", "/etc/group",
    "/etc/services", "/etc/protocols", "/etc/gai.conf", "/etc/mime.types", "/etc/magic", "/etc/shells",
    "/etc/profile", "/etc/bash.bashrc", "/etc/bashrc", "/etc/zsh", "/etc/inputrc", "/etc/terminfo", "/etc/vim",
    "/etc/nanorc", "/etc/manpath.config", "/etc/groff", "/etc/fonts", "/var/cache/fontconfig",
    "/etc/chromium/master_preferences", "/etc/chromium/initial_preferences", "/etc/chromium/native-messaging-hosts",
    "/etc/chromium/policies/recommended", "/etc/chromium/policies/managed/*", "/etc/firefox-esr",
    "/etc/chromium.d", "/etc/java*", "/etc/python*", "/etc/perl", "/etc/php", "/etc/maven/m2.conf",
    "/etc/maven/logging", "/etc/m2.conf", "/etc/static/ssl", "/etc/static/pki", "/etc/static/terminfo",
    // An organisation's settings for agents
    "/etc/claude-code", "/etc/codex", "/etc/gemini-cli", "/etc/opencode",
];

/// Denied wherever a wider grant would show them.
#[rustfmt::skip]
pub const SECRETS: &[&str] = &[
    "/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/security/opasswd", "/etc/krb5.keytab",
    "/etc/ssl/private", "/etc/pki/tls/private", "/etc/letsencrypt", "/etc/wireguard", "/etc/ssh/ssh_host_*",
    "/etc/NetworkManager/system-connections", "/var/backups", "/sys/fs/cgroup", "/sys/fs/bpf",
];

/// The same, beneath the user's home.
#[rustfmt::skip]
pub const HOME_SECRETS: &[&str] = &[
    ".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".oci", ".config/gcloud", ".config/gh", ".config/glab-cli",
    ".config/op", ".config/rclone", ".config/containers/auth.json", ".terraform.d/credentials.tfrc.json", ".vault-token",
    ".netrc", ".git-credentials", ".config/git/credentials", ".pgpass", ".my.cnf", ".password-store",
    ".npmrc", ".yarnrc.yml", ".pypirc", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials",
    ".m2/settings.xml", ".m2/settings-security.xml", ".gradle/gradle.properties", ".cache/huggingface/token",
    ".local/share/keyrings", ".local/share/kwalletd", ".local/share/python_keyring", ".local/share/uv/credentials",
    ".mozilla", ".config/google-chrome", ".config/chromium",
    ".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json", ".local/share/opencode/auth.json",
    ".config/github-copilot", ".openclaw/credentials",
];

const WHY: &str = "the system baseline";

/// Never the host's, whatever is granted.
pub fn is_private(path: &Path) -> bool {
    path.starts_with("/proc")
        || ["/tmp", "/run", "/dev", "/dev/shm", "/dev/pts"].iter().any(|private| path == Path::new(private))
}

/// The paths of a list that exist, with each final `*` expanded.
pub fn existing(patterns: &[&str]) -> Vec<PathBuf> {
    let (mut found, mut listed) = (Vec::new(), (Path::new(""), Vec::new()));
    for pattern in patterns {
        let Some(start) = pattern.strip_suffix('*') else {
            found.extend(Some(PathBuf::from(pattern)).filter(|path| path.exists()));
            continue;
        };
        let folder = Path::new(pattern).parent().unwrap_or(Path::new("/"));
        if listed.0 != folder {
            listed = (folder, entries(folder).collect());
        }
        found.extend(
            listed
                .1
                .iter()
                .filter(|path| path.as_os_str().as_encoded_bytes().starts_with(start.as_bytes()))
                .cloned(),
        );
    }
    found
}

pub fn add_private_folders(tree: &mut MountTree) {
    for (path, mode) in [("/tmp", 0o1777), ("/var/tmp", 0o1777), ("/dev/shm", 0o1777), ("/run", 0o755)] {
        tree.add(path, Entry::Memory { mode }, Access::ReadWrite, "private to the run");
    }
    tree.add("/proc", Entry::Proc, Access::ReadWrite, "private to the run");
    tree.add("/dev/pts", Entry::Terminals, Access::ReadWrite, "private to the run");
    for name in ["null", "zero", "full", "random", "urandom", "tty"] {
        let path = Path::new("/dev").join(name);
        tree.bind(&path, &path, Access::ReadWrite, WHY);
    }
    for (name, target) in [
        ("ptmx", "pts/ptmx"),
        ("fd", "/proc/self/fd"),
        ("stdin", "fd/0"),
        ("stdout", "fd/1"),
        ("stderr", "fd/2"),
    ] {
        tree.add(Path::new("/dev").join(name), Entry::Link(target.into()), Access::Read, WHY);
    }
}

/// Call it after the grants. Returns the links that lead to what it added.
pub fn add_system(tree: &mut MountTree, rules: &HostRules) -> Vec<PathBuf> {
    let mut links = Vec::new();
    for real_path in existing(SYSTEM).iter().map(|path| RealPath::follow(path)) {
        let rule = rules.nearest(&real_path.end);
        if rule.is_none_or(|rule| rule.access.reads()) && tree.backing(&real_path.end).is_none() {
            tree.bind(&real_path.end, &real_path.end, Access::Read, WHY);
        }
        links.extend(real_path.links);
    }
    for (path, target) in [("/var/run", "/run"), ("/etc/mtab", "/proc/self/mounts")] {
        if tree.nearest(path.as_ref()).is_none() {
            tree.add(path, Entry::Link(target.into()), Access::Read, WHY);
        }
    }
    links
}

/// The files of /etc that are written for each run.
pub fn add_generated_files(tree: &mut MountTree, rules: &HostRules, policy: &Policy, context: &HostContext) {
    let account = &context.account;
    let users = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let others = users
        .lines()
        .filter(|line| line.split(':').nth(2) != Some(&account.uid.to_string()))
        .map(|line| format!("{line}\n"));
    let shell = std::env::var("SHELL")
        .ok()
        .filter(|shell| context.carries(policy, Setup::Shell) && !shell.contains([':', '\n']));
    let shell = shell.filter(|shell| shell.starts_with('/')).unwrap_or("/bin/sh".into());
    let own =
        format!("{}:x:{}:{}::{}:{shell}\n", account.name, account.uid, account.gid, context.home.display());
    for (path, text) in [
        ("/etc/passwd", others.chain([own]).collect()),
        ("/etc/hostname", format!("{}\n", hostname(policy))),
        ("/etc/hosts", format!("127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {}\n", hostname(policy))),
        ("/etc/host.conf", "multi on\n".into()),
        // Any address would do: every query goes to the gateway. The attempts outlast the host's own, which
        // may wait for one dead server after another.
        ("/etc/resolv.conf", "nameserver 127.0.0.53\noptions edns0 attempts:5\nsearch .\n".into()),
        (
            "/etc/nsswitch.conf",
            "passwd: files\ngroup: files\nhosts: files dns\nservices: files\nprotocols: files\n".into(),
        ),
    ] {
        if !rules.by_path.contains_key(Path::new(path)) {
            tree.add(path, Entry::Text(text), Access::Read, "written for the run");
        }
    }
}

/// ssh refuses an included file that is neither root's nor the user's, and in a user namespace root's files look like
/// nobody's. So those that the run can read are replaced by copies.
pub fn copy_ssh_settings(tree: &mut MountTree) {
    let is_readable = |tree: &MountTree, path: &Path| {
        tree.backing(path).is_some_and(|host| host == path)
            && tree.nearest(path).is_some_and(|(_, node)| node.access == Access::Read)
    };
    if !is_readable(tree, "/etc/ssh/ssh_config".as_ref()) {
        return;
    }
    for included in existing(&["/etc/crypto-policies/back-ends/openssh.config"])
        .into_iter()
        .chain(entries("/etc/ssh/ssh_config.d".as_ref()))
    {
        let path = RealPath::follow(&included).end;
        if is_readable(tree, &path)
            && let Ok(text) = fs::read_to_string(&path)
        {
            tree.add(path, Entry::Text(text), Access::Read, "a copy of the host's");
        }
    }
}

/// It has no dot, so that it can't stand for a real host in /etc/hosts.
pub fn hostname(policy: &Policy) -> String {
    policy.name.replace(['.', '_'], "-")
}
