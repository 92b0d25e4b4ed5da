//! `cargo xtask fuzz`: each target of fuzz/ for a while, starting from the project's own sample files.

use std::{fs, process::Command};

use anyhow::Result;

use crate::shell;

const SAMPLES: [(&str, &[&str]); 7] = [
    ("policy", &["policies/presets", "policies/services", "tests/e2e/fixtures"]),
    ("edit", &["policies/presets", "tests/e2e/fixtures"]),
    ("import", &["tests/e2e/fixtures"]),
    ("opening", &[]),
    ("names", &[]),
    ("request", &[]),
    ("log", &[]),
];

pub fn run(only: &[String], seconds: u32) -> Result<()> {
    if !shell::cargo().args(["fuzz", "--version"]).output()?.status.success() {
        shell::run(shell::cargo().args(["install", "--locked", "cargo-fuzz"]))?;
    }
    for (target, samples) in
        SAMPLES.iter().filter(|(name, _)| only.is_empty() || only.iter().any(|wanted| wanted == name))
    {
        let corpus = shell::workspace().join("fuzz/corpus").join(target);
        fs::create_dir_all(&corpus)?;
        let mut fuzz: Command = shell::cargo();
        // The readers hold no unsafe code, so no sanitizer is needed, and stable Rust will do.
        fuzz.args(["fuzz", "run", "--sanitizer=none", "--codegen-units=16", "--no-trace-compares", target])
            .arg(corpus)
            .args(*samples);
        let dictionary = shell::workspace().join("fuzz/words.dict");
        fuzz.args(["--", "-max_len=4096", "-timeout=10", "-verbosity=0", "-print_final_stats=1"]);
        shell::run(
            fuzz.arg(format!("-max_total_time={seconds}")).arg(format!("-dict={}", dictionary.display())),
        )?;
    }
    Ok(())
}
