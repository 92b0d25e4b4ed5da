//! `cargo xtask fuzz`: each target of fuzz/ for a while, starting from its seeds and the project's own sample files.

use std::fs;

use anyhow::{Result, ensure};

use crate::shell;

/// Each target, with its dictionary and the folders that it starts from.
const TARGETS: [(&str, &str, &[&str]); 16] = [
    ("agents", "files", &["policies/agents", "fuzz/seeds/agents"]),
    ("calls", "wire", &["fuzz/seeds/calls"]),
    ("dns", "wire", &["fuzz/seeds/dns"]),
    ("edit", "files", &["policies/presets", "tests/e2e/fixtures"]),
    ("history", "files", &["fuzz/seeds/history"]),
    ("http", "wire", &["fuzz/seeds/http"]),
    ("import", "files", &["tests/e2e/fixtures"]),
    ("keys", "wire", &["fuzz/seeds/keys"]),
    ("log", "files", &["fuzz/seeds/log"]),
    ("names", "wire", &["fuzz/seeds/names"]),
    ("opening", "wire", &["fuzz/seeds/opening"]),
    ("policy", "files", &["policies/presets", "policies/services", "tests/e2e/fixtures"]),
    ("project", "files", &["fuzz/seeds/project"]),
    ("request", "wire", &["fuzz/seeds/request"]),
    ("state", "files", &["fuzz/seeds/state"]),
    ("system", "files", &["fuzz/seeds/system"]),
];

/// The readers hold no unsafe code, so no sanitizer is needed, and stable Rust will do.
/// `--release` leaves the debug assertions to fuzz/Cargo.toml.
const BUILD: [&str; 4] = ["--sanitizer=none", "--release", "--codegen-units=16", "--no-trace-compares"];

pub fn run(only: &[String], seconds: u32) -> Result<()> {
    let names = TARGETS.map(|(name, ..)| name);
    ensure!(only.iter().all(|wanted| names.contains(&&**wanted)), "the targets are {}", names.join(", "));
    if !shell::cargo().args(["fuzz", "--version"]).output()?.status.success() {
        shell::run(shell::cargo().args(["install", "--locked", "cargo-fuzz"]))?;
    }
    // Some targets write a file for each input, which is far quicker in memory.
    let scratch = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir())?;
    for (target, words, seeds) in TARGETS {
        if !only.is_empty() && !only.iter().any(|wanted| wanted == target) {
            continue;
        }
        let corpus = shell::workspace().join("fuzz/corpus").join(target);
        fs::create_dir_all(&corpus)?;
        let mut fuzz = shell::cargo();
        fuzz.env("TMPDIR", scratch.path())
            .args(["fuzz", "run"])
            .args(BUILD)
            .arg(target)
            .arg(corpus)
            .args(seeds);
        fuzz.args(["--", "-max_len=4096", "-timeout=10", "-verbosity=0", "-print_final_stats=1"]);
        shell::run(
            fuzz.arg(format!("-max_total_time={seconds}")).arg(format!("-dict=fuzz/words/{words}.dict")),
        )?;
    }
    Ok(())
}
