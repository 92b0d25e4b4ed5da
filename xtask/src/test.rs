//! `cargo xtask test`: every test, including those that need root.

use anyhow::Result;

use crate::packages::{self, Need};
use crate::shell;

const NEEDS: &[Need] = &[
    ("bind9-dnsutils", "dig"),
    ("ca-certificates", "update-ca-certificates"),
    ("chromium", "chromium"),
    ("curl", "curl"),
    ("default-jdk-headless", "javac"),
    ("dropbear-bin", "dropbear"),
    ("git", "git"),
    ("mariadb-client-core", "mariadb"),
    ("mariadb-server-core", "mariadbd"),
    ("musl-tools", "musl-gcc"),
    ("nodejs", "node"),
    ("openssh-client", "ssh"),
    ("postgresql", "pg_createcluster"),
    ("postgresql-client", "psql"),
];

pub fn run(filters: &[String]) -> Result<()> {
    packages::provide(&[packages::LAB, NEEDS].concat())?;
    let mut cargo = shell::cargo();
    cargo.args(["test", "--workspace", "--no-fail-fast"]);
    if !shell::is_root() {
        // The build stays the user's own; only the test binaries run as root.
        cargo.args(["--config", "target.'cfg(unix)'.runner = 'sudo'"]);
    }
    cargo.args(["--", "--include-ignored"]).args(filters);
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        // Much of a lab test is waiting.
        cargo.arg(format!("--test-threads={}", 2 * std::thread::available_parallelism()?.get()));
    }
    shell::run(&mut cargo)
}
