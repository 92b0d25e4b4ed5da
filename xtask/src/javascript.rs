//! `cargo xtask check-js`: lints, types and formatting for the JavaScript.

use std::fs;
use std::process::Command;

use anyhow::Result;

use crate::{packages, shell};

pub fn check() -> Result<()> {
    install()?;
    shell::run(npm().args(["run", "--silent", "check"]))
}

/// Installs what package-lock.json lists, unless that was done since it last changed.
pub fn install() -> Result<()> {
    packages::provide(&[("nodejs", "node"), ("npm", "npm")])?;
    let changed = |file| fs::metadata(shell::workspace().join(file)).and_then(|file| file.modified()).ok();
    if changed("node_modules/.package-lock.json") >= changed("package-lock.json") {
        return Ok(());
    }
    shell::run(npm().args(["ci", "--ignore-scripts", "--no-audit", "--no-fund"]))
}

fn npm() -> Command {
    let mut npm = Command::new("npm");
    npm.current_dir(shell::workspace());
    npm
}
