//! Builds the kernel programs into the object that the crate embeds, the same bytes on every machine.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::shell::{read, run, workspace};

/// Another compiler would give other bytes.
const RUST: &str = "1.95.0";
const LINKER: &str = "0.13.0";
const LLVM: &str = "/usr/lib/llvm-22/bin";
const OBJECT: &str = "src/jailer/ebpf/programs.o";

/// Writes the object or, with `check`, lints the programs and fails if the committed object differs.
pub fn build(check: bool) -> Result<()> {
    let root = workspace();
    ensure!(read(Command::new("rustc").arg("-V"))?.contains(RUST), "the kernel programs need Rust {RUST}");
    let tools = env::home_dir().context("no home folder")?.join(".cache/openshell-build");
    let path = format!("{}/bin:{LLVM}:{}", tools.display(), env::var("PATH")?);
    install_linker(&tools, &path)?;
    let library = install_library(&tools)?;

    let mut flags = vec!["-Clink-arg=--btf".to_owned(), "-Ctarget-cpu=v3".to_owned()];
    let cargo_home =
        env::var_os("CARGO_HOME").map(PathBuf::from).or(env::home_dir().map(|home| home.join(".cargo")));
    let registries = fs::read_dir(cargo_home.context("no cargo home")?.join("registry/src"))?;
    for folder in registries.flatten().map(|entry| entry.path()).chain([library.clone(), root.to_owned()]) {
        flags.push(format!("--remap-path-prefix={}=/build", folder.display()));
    }
    let cargo = |verb: &str| {
        let mut command = Command::new("cargo");
        command
            .current_dir(root.join("ebpf"))
            .args([verb, "--release", "--locked", "--target=bpfel-unknown-none", "-Zbuild-std=core"])
            .env("PATH", &path)
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", &library)
            .env("CARGO_TARGET_DIR", root.join("ebpf/target"))
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        command
    };
    run(&mut cargo("build"))?;

    let linked = root.join("ebpf/target/bpfel-unknown-none/release/openshell-ebpf");
    let stripped = linked.with_extension("o");
    run(Command::new(format!("{LLVM}/llvm-objcopy")).arg("--strip-debug").args([&linked, &stripped]))?;
    let object = fs::read(stripped)?;
    if !check {
        return Ok(fs::write(root.join(OBJECT), object)?);
    }
    run(Command::new("cargo").current_dir(root.join("ebpf")).args(["fmt", "--check"]))?;
    run(cargo("clippy").args(["--", "-Dwarnings"]))?;
    ensure!(fs::read(root.join(OBJECT))? == object, "{OBJECT} is stale: run `cargo xtask build-ebpf`");
    Ok(())
}

fn install_linker(tools: &Path, path: &str) -> Result<()> {
    crate::packages::install(&["llvm-22-dev", "libpolly-22-dev"])?;
    if !tools.join("bin/bpf-linker").exists() {
        let features = ["--no-default-features", "--features=llvm-22"];
        let install = ["install", "bpf-linker", "--locked", "--version", LINKER, "--root"];
        run(Command::new("cargo").env("PATH", path).args(install).arg(tools).args(features))?;
    }
    Ok(())
}

/// Finds the standard library's source, from rustup or else from conda-forge.
fn install_library(tools: &Path) -> Result<PathBuf> {
    let sysroot = PathBuf::from(read(Command::new("rustc").arg("--print=sysroot"))?.trim());
    let conda = tools.join("rust-src");
    let find = || {
        [&sysroot, &conda]
            .into_iter()
            .map(|prefix| prefix.join("lib/rustlib/src/rust/library"))
            .find(|p| p.exists())
    };
    if find().is_none() && run(Command::new("rustup").args(["component", "add", "rust-src"])).is_err() {
        let create = ["create", "-y", "-q", "--no-deps", "-c", "conda-forge", "-p"];
        run(Command::new("micromamba").args(create).arg(&conda).arg(format!("rust-src={RUST}")))?;
    }
    find().context("rust-src is not installed")
}
