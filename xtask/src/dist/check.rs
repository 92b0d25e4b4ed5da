//! Shows that each way of installing gives an `openshell` that does the main job, outside the checkout.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::deb::COMPLETIONS;
use crate::packages;
use crate::shell::{self, as_root, read, run, workspace};

/// The main job, and the user lookups that a static binary could get wrong.
const TESTS: [&str; 2] = ["guide::", "users::"];

pub fn all(package: &Path, version: &str) -> Result<()> {
    packages::provide(&[packages::LAB, &[("curl", "curl"), ("systemd", "systemd-analyze")]].concat())?;
    let [tests] = shell::build(shell::cargo().args(["test", "--no-run", "--test=e2e"]), ["e2e"])?;
    let scratch = tempfile::tempdir()?;
    let scratch = scratch.path();
    let prove = |what: &str, prefix: &str| -> Result<()> {
        let bin = scratch.join(prefix).join("bin");
        let printed = read(Command::new(bin.join("openShell")).arg("--version"))?;
        ensure!(printed.trim() == format!("openshell {version}"), "{what}: openShell says {printed}");
        let mut lab = as_root("env");
        lab.arg(format!("OPENSHELL_BINARY={}", bin.join("openshell").display())).arg(&tests);
        run(lab.args(["--include-ignored", "--quiet"]).args(TESTS).current_dir(scratch))?;
        println!("{what} does the main job");
        Ok(())
    };

    run(Command::new("dpkg-deb").arg("--extract").arg(package).arg(scratch.join("deb")))?;
    contents(&scratch.join("deb"))?;
    prove("the .deb", "deb/usr")?;

    let mut pack = shell::cargo();
    pack.args(["package", "--quiet", "--locked", "--no-verify", "--allow-dirty", "--package=openshell"]);
    run(pack.arg("--target-dir").arg(scratch))?;
    let name = format!("openshell-{version}");
    run(Command::new("tar").args(["-xf", &format!("package/{name}.crate")]).current_dir(scratch))?;
    run(install(scratch, "crate")?.args(["--path", &name]))?;
    prove("the packaged crate", "crate")?;

    run(install(scratch, "git")?.args(["--git", &format!("file://{}", workspace().display()), "openshell"]))?;
    prove("the last commit, by cargo install --git,", "git")
}

/// What the package holds besides the program.
fn contents(root: &Path) -> Result<()> {
    let others = [
        "usr/share/openshell/apparmor-profile",
        "usr/share/openshell/Caddyfile",
        "usr/share/man/man1/openshell-policy-check.1.gz",
    ];
    for file in COMPLETIONS.map(|(_, file)| file).iter().chain(&others) {
        ensure!(root.join(file).metadata().is_ok_and(|file| file.len() > 0), "the .deb lacks {file}");
    }
    let mut verify = Command::new("systemd-analyze");
    verify.args(["verify", "--man=no", "--recursive-errors=no"]).arg(format!("--root={}", root.display()));
    run(verify.args(["openshell-gateway@someone.service", "openshell-agent@someone.service"]))
}

/// `cargo install` on stable Rust, with no eBPF linker in reach. Optimising would prove nothing more.
fn install(scratch: &Path, root: &str) -> Result<Command> {
    let path = env::var_os("PATH").unwrap_or_default();
    // This one comes first, and fails the build that calls it.
    shell::write(&scratch.join("traps/bpf-linker"), "#!/bin/sh\nexit 1\n", 0o755)?;
    let path = env::join_paths([scratch.join("traps")].into_iter().chain(env::split_paths(&path)))?;
    let mut cargo = shell::cargo();
    cargo.current_dir(scratch).env("PATH", path).env_remove("RUSTC_BOOTSTRAP").env("CARGO_INCREMENTAL", "0");
    cargo.args(["install", "--quiet", "--locked", "--debug", "--root", root]);
    cargo.arg("--target-dir").arg(workspace().join("target/install"));
    Ok(cargo)
}
