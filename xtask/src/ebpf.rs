//! Builds the kernel programs into the object that the crate embeds, the same bytes on every machine.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::shell::{read, run, workspace};

/// Another compiler would give other bytes.
const RUST: &str = "1.100.1";
const LINKER: &str = "0.13.0";
const OBJECT: &str = "src/jailer/ebpf/programs.o";

/// Writes the object or, with `check`, lints the programs and fails if the committed object differs.
pub fn build(check: bool) -> Result<()> {
    let root = workspace();
    ensure!(read(Command::new("rustc").arg("-V"))?.contains(RUST), "the kernel programs need Rust {RUST}");
    let sysroot = PathBuf::from(read(Command::new("rustc").arg("--print=sysroot"))?.trim());
    let path = format!("{}:{}", install_linker(&sysroot)?.display(), env::var("PATH")?);
    let library = sysroot.join("lib/rustlib/src/rust/library");
    if !library.exists() {
        run(Command::new("rustup").args(["component", "add", "rust-src"]))?;
    }

    let mut flags = vec!["-Clink-arg=--btf".to_owned(), "-Ctarget-cpu=v3".to_owned()];
    let cargo_home =
        env::var_os("CARGO_HOME").map(PathBuf::from).or(env::home_dir().map(|home| home.join(".cargo")));
    let registries = fs::read_dir(cargo_home.context("no cargo home")?.join("registry/src"))?;
    for folder in registries.flatten().map(|entry| entry.path()).chain([library, root.to_owned()]) {
        flags.push(format!("--remap-path-prefix={}=/build", folder.display()));
    }
    let cargo = |verb: &str| {
        let mut command = Command::new("cargo");
        command
            .current_dir(root.join("ebpf"))
            .args([verb, "--release", "--locked", "--target=bpfel-unknown-none", "-Zbuild-std=core"])
            .env("PATH", &path)
            .env("RUSTC_BOOTSTRAP", "1")
            .env("CARGO_TARGET_DIR", root.join("ebpf/target"))
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        command
    };
    run(&mut cargo("build"))?;

    let linked = root.join("ebpf/target/bpfel-unknown-none/release/openshell-ebpf");
    let stripped = linked.with_extension("o");
    let host_library = read(Command::new("rustc").arg("--print=target-libdir"))?;
    run(Command::new(Path::new(host_library.trim()).with_file_name("bin/rust-objcopy"))
        .arg("--strip-debug")
        .args([&linked, &stripped]))?;
    let object = fs::read(stripped)?;
    if !check {
        return Ok(fs::write(root.join(OBJECT), object)?);
    }
    run(Command::new("cargo").current_dir(root.join("ebpf")).args(["fmt", "--check"]))?;
    run(cargo("clippy").args(["--", "-Dwarnings"]))?;
    ensure!(fs::read(root.join(OBJECT))? == object, "{OBJECT} is stale: run `cargo xtask build-ebpf`");
    Ok(())
}

/// The linker has to read the compiler's bitcode, so it is built against the compiler's own LLVM. Returns its folder.
fn install_linker(sysroot: &Path) -> Result<PathBuf> {
    let home = env::home_dir().context("no home folder")?;
    let prefix = home.join(format!(".cache/openshell-build/bpf-linker-{LINKER}-rust-{RUST}"));
    if !prefix.join("bin/bpf-linker").exists() {
        let is_llvm = |file: &fs::DirEntry| file.file_name().as_encoded_bytes().starts_with(b"libLLVM.so.");
        let llvm =
            fs::read_dir(sysroot.join("lib"))?.flatten().find(is_llvm).context("rustc has no libLLVM")?;
        // It is linked by the plain name, and loaded by the full one.
        fs::create_dir_all(prefix.join("lib"))?;
        for name in ["libLLVM.so".into(), llvm.file_name()] {
            run(Command::new("ln").arg("-sf").args([llvm.path(), prefix.join("lib").join(name)]))?;
        }
        let install = ["install", "bpf-linker", "--locked", "--version", LINKER, "--root"];
        run(Command::new("cargo").env("LLVM_PREFIX", &prefix).args(install).arg(&prefix))?;
    }
    Ok(prefix.join("bin"))
}
