//! What every run sees: enough of the system for programs to work, and folders of its own.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{Surroundings, View};
use crate::{
    os::paths::{Trail, entries},
    policy::{Access, Policy},
    sandbox::protocol::Make,
};

/// Read-only, where they exist. /etc is listed piece by piece, since the rest of it holds the host's secrets.
/// A final `*` stands for a version.
#[rustfmt::skip]
pub const SYSTEM: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store",
    "/sys/devices/system/cpu", "/sys/kernel/mm/transparent_hugepage",
    "/etc/alternatives", "/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d", "/etc/ld-musl-*",
    "/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem", "/etc/ssl/openssl.cnf", "/etc/ca-certificates",
    "/etc/pki/ca-trust", "/etc/pki/java", "/etc/pki/tls/certs", "/etc/pki/tls/cert.pem", "/etc/pki/tls/openssl.cnf",
    "/etc/crypto-policies", "/var/lib/ca-certificates",
    "/etc/localtime", "/etc/timezone", "/etc/locale.alias", "/etc/os-release", "/etc/debian_version", "/etc/group",
    "/etc/services", "/etc/protocols", "/etc/gai.conf", "/etc/mime.types", "/etc/magic", "/etc/shells",
    "/etc/profile", "/etc/bash.bashrc", "/etc/bashrc", "/etc/zsh", "/etc/inputrc", "/etc/terminfo", "/etc/vim",
    "/etc/nanorc", "/etc/manpath.config", "/etc/groff", "/etc/fonts", "/var/cache/fontconfig", "/etc/chromium",
    "/etc/chromium.d", "/etc/java*", "/etc/python*", "/etc/perl", "/etc/php",
];

/// Denied wherever a wider grant would show them.
#[rustfmt::skip]
pub const SECRETS: &[&str] = &[
    "/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/security/opasswd", "/etc/krb5.keytab",
    "/etc/ssl/private", "/etc/pki/tls/private", "/etc/letsencrypt", "/etc/wireguard", "/etc/ssh/ssh_host_*",
    "/etc/NetworkManager/system-connections", "/var/backups", "/sys/fs/cgroup", "/sys/fs/bpf",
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
        let folder = Path::new(start).parent().unwrap_or(Path::new("/"));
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

impl View {
    pub(super) fn add_private_folders(&mut self) {
        for (path, mode) in [("/tmp", 0o1777), ("/var/tmp", 0o1777), ("/dev/shm", 0o1777), ("/run", 0o755)] {
            self.add(path, Make::Memory { mode }, Access::ReadWrite, "private to the run");
        }
        self.add("/proc", Make::Proc, Access::ReadWrite, "private to the run");
        self.add("/dev/pts", Make::Terminals, Access::ReadWrite, "private to the run");
        for name in ["null", "zero", "full", "random", "urandom", "tty"] {
            let path = Path::new("/dev").join(name);
            self.bind(&path, &path, Access::ReadWrite, WHY);
        }
        for (name, target) in [
            ("ptmx", "pts/ptmx"),
            ("fd", "/proc/self/fd"),
            ("stdin", "fd/0"),
            ("stdout", "fd/1"),
            ("stderr", "fd/2"),
        ] {
            self.add(Path::new("/dev").join(name), Make::Link(target.into()), Access::Read, WHY);
        }
    }

    /// Call it after the grants. Returns the links that lead to what it added.
    pub(super) fn add_baseline(&mut self, policy: &Policy, surroundings: &Surroundings) -> Vec<PathBuf> {
        let mut links = Vec::new();
        for trail in existing(SYSTEM).iter().map(|path| Trail::follow(path)) {
            let rule = trail.end.ancestors().find_map(|above| self.rules.get(above));
            if rule.is_none_or(|rule| rule.access.reads()) && self.backing(&trail.end).is_none() {
                self.bind(&trail.end, &trail.end, Access::Read, WHY);
            }
            links.extend(trail.links);
        }
        for (path, target) in [("/var/run", "/run"), ("/etc/mtab", "/proc/self/mounts")] {
            if self.nearest(path.as_ref()).is_none() {
                self.add(path, Make::Link(target.into()), Access::Read, WHY);
            }
        }
        let account = &surroundings.account;
        let users = fs::read_to_string("/etc/passwd").unwrap_or_default();
        let others = users
            .lines()
            .filter(|line| line.split(':').nth(2) != Some(&account.uid.to_string()))
            .map(|line| format!("{line}\n"));
        let own =
            format!("{}:x:{}:{}::{}:/bin/sh\n", account.name, account.uid, account.gid, self.home.display());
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
            if !self.rules.contains_key(Path::new(path)) {
                self.add(path, Make::Text(text), Access::Read, "written for the run");
            }
        }
        self.add_codex_settings();
        links.extend(self.add_home(policy, surroundings));
        links
    }

    /// A private home, unless the host's own is granted.
    fn add_home(&mut self, policy: &Policy, surroundings: &Surroundings) -> Vec<PathBuf> {
        let Trail { end: home, links } = Trail::follow(&self.home);
        if self.nearest(&home).is_some_and(|(_, node)| node.host.is_some()) {
            return links;
        }
        if policy.filesystem.ephemeral_home {
            self.add(
                home,
                Make::Memory { mode: 0o700 },
                Access::ReadWrite,
                "the private home, wiped after each run",
            );
        } else {
            let uid = surroundings.account.uid;
            let name = if uid == nix::unistd::geteuid().as_raw() {
                policy.name.to_string()
            } else {
                format!("{}@{uid}", policy.name)
            };
            let source = Trail::follow(&surroundings.homes).end.join(name);
            self.private_home = Some(source.clone());
            self.add(
                home,
                Make::Bind { source, writable: true, devices: false },
                Access::ReadWrite,
                "the private home",
            );
        }
        links
    }
}

/// It has no dot, so that it can't stand for a real host in /etc/hosts.
pub fn hostname(policy: &Policy) -> String {
    policy.name.replace(['.', '_'], "-")
}
