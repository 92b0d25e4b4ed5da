//! `cargo xtask dist`: a static binary and a .deb, in target/dist.

mod check;
mod deb;

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::packages;
use crate::shell::{self, copy, read};

pub fn run(binary: Option<PathBuf>, check: bool) -> Result<()> {
    packages::provide(&[("binutils", "readelf"), ("dpkg", "dpkg-deb")])?;
    let built = binary.map_or_else(build, Ok)?;
    ensure!(is_static(&built)?, "{} needs a dynamic loader", built.display());
    let printed = read(Command::new(std::path::absolute(&built)?).arg("--version"))?;
    let version = printed.trim().strip_prefix("openshell ").context("that is not openshell")?;

    let folder = shell::workspace().join("target/dist");
    let binary = folder.join(format!("openshell-{version}-{ARCH}-linux"));
    copy(&built, &binary, 0o755)?;
    let package = deb::build(&binary, version, &folder)?;
    println!("{}\n{}", binary.display(), package.display());
    if check { check::all(&package, version) } else { Ok(()) }
}

/// With glibc, which needs no second target and has a faster allocator than musl.
fn build() -> Result<PathBuf> {
    let mut cargo = shell::cargo();
    // With a target named, the flag does not reach procedural macros, which can't be static.
    cargo.args(["build", "--release", "--locked", "--bin=openshell", "--target-dir=target/static"]);
    cargo.arg(format!("--target={ARCH}-unknown-linux-gnu"));
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static");
    let [binary] = shell::build(&mut cargo, ["openshell"])?;
    Ok(binary)
}

fn is_static(binary: &Path) -> Result<bool> {
    Ok(!read(Command::new("readelf").arg("--program-headers").arg(binary))?.contains("INTERP"))
}
