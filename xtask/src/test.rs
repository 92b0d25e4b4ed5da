//! `cargo xtask test`: every test, including those that need root.

use anyhow::Result;

use crate::packages::{self, Need};
use crate::{javascript, shell};

const NEEDS: &[Need] = &[
    ("bind9-dnsutils", "dig"),
    ("ca-certificates", "update-ca-certificates"),
    ("caddy", "caddy"),
    ("chromium", "chromium"),
    ("containernetworking-plugins", "/usr/lib/cni/bridge"),
    ("curl", "curl"),
    ("default-jdk-headless", "javac"),
    ("docker-compose", "/usr/bin/docker-compose"),
    ("docker.io", "/usr/sbin/dockerd"),
    ("dropbear-bin", "dropbear"),
    ("firefox-esr", "firefox-esr"),
    ("gh", "gh"),
    ("git", "git"),
    ("git-lfs", "git-lfs"),
    ("gnupg", "gpg-agent"),
    ("golang-go", "go"),
    ("iptables", "iptables"),
    ("libnss3-tools", "certutil"),
    ("make", "make"),
    ("mariadb-client-core", "mariadb"),
    ("mariadb-server-core", "mariadbd"),
    ("maven", "mvn"),
    ("memcached", "memcached"),
    ("musl-tools", "musl-gcc"),
    ("nginx-light", "nginx"),
    ("nghttp2-client", "h2load"),
    ("nodejs", "node"),
    ("ntfs-3g", "lowntfs-3g"),
    ("openssh-client", "ssh"),
    ("openssl", "openssl"),
    ("podman", "/usr/bin/podman"),
    ("postgresql", "pg_createcluster"),
    ("postgresql-client", "psql"),
    ("redis-server", "redis-server"),
    ("rsyslog", "rsyslogd"),
    ("runc", "runc"),
    ("python3-boto3", "/usr/lib/python3/dist-packages/boto3"),
    ("python3-h2", "/usr/lib/python3/dist-packages/h2"),
    ("python3-httpx", "/usr/lib/python3/dist-packages/httpx"),
    ("python3-pip", "/usr/lib/python3/dist-packages/pip"),
    ("python3-requests", "/usr/lib/python3/dist-packages/requests"),
    ("squid", "squid"),
];

/// Left out of the second pass, in which every run is rootless. Containers always have eBPF.
pub const EBPF_ONLY: &[&str] = &["attaching::", "containers::", "with_ebpf"];

pub fn run(filters: &[String], agents: bool) -> Result<()> {
    packages::provide(&[packages::LAB, NEEDS].concat())?;
    javascript::install()?;
    if agents {
        // Read when the tests are compiled, since sudo would not pass it on.
        return shell::run(
            suite(&["--test", "agents"], filters)?.env("OPENSHELL_AGENTS", crate::agents::install()?),
        );
    }
    let with_ebpf = shell::run(&mut suite(&["--workspace"], filters)?);
    let mut again = suite(&["--workspace", "--test", "e2e"], filters)?;
    again.env("LAB_ROOTLESS", "1").args(EBPF_ONLY.iter().flat_map(|name| ["--skip", name]));
    with_ebpf.and(shell::run(&mut again))
}

fn suite(targets: &[&str], filters: &[String]) -> Result<std::process::Command> {
    let mut cargo = shell::cargo();
    as_root(cargo.args(["test", "--no-fail-fast"]).args(targets), filters);
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        // Much of a lab test is waiting.
        cargo.arg(format!("--test-threads={}", 2 * std::thread::available_parallelism()?.get()));
    }
    Ok(cargo)
}

/// One at a time, on an optimised build, with what each measured.
pub fn endurance(filters: &[String]) -> Result<()> {
    packages::provide(packages::LAB)?;
    let mut cargo = shell::cargo();
    as_root(cargo.args(["test", "--release", "--test", "endurance"]), filters);
    shell::run(cargo.args(["--test-threads=1", "--nocapture"]))
}

/// Ends cargo's own arguments.
fn as_root(cargo: &mut std::process::Command, filters: &[String]) {
    if !shell::is_root() {
        // The build stays the user's own; only the test binaries run as root.
        cargo.args(["--config", "target.'cfg(unix)'.runner = 'sudo --preserve-env=LAB_ROOTLESS'"]);
    }
    cargo.args(["--", "--include-ignored"]).args(filters);
}
