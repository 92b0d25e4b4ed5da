//! Installs the real agents and package managers, with a Node that is new enough for them, outside the repository.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::shell;

/// The versions that docs/agents.md describes.
const PACKAGES: [&str; 5] = [
    "opencode-ai@1.19.6",
    "openclaw@2026.9.6",
    "@anthropic-ai/claude-code@2.1.361",
    "@openai/codex@0.182.0",
    "@google/gemini-cli@0.72.0",
];
const AIDER: &str = "aider-chat==0.86.2";
/// The folder is mounted at another path in a lab, where a virtual environment would not work.
const AIDER_SCRIPT: &str = "#!/usr/bin/python3
import pathlib, sys
sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1] / 'lib/aider'))
from aider.main import main
sys.exit(main())
";
const SDKS: [&str; 4] =
    ["@anthropic-ai/sdk@1.25.0", "openai@6.49.0", "@modelcontextprotocol/sdk@1.32.3", "@slack/bolt@5.2.0"];
/// From conda-forge, beside Node.
const PROGRAMS: [&str; 3] = ["uv", "gh", "deno"];
const TOOLCHAINS: [&str; 3] = ["pnpm@10", "husky@9", "bun@1"];

/// Returns a folder that is laid out like one version of nvm's Node.
pub fn install() -> Result<PathBuf> {
    let prefix = env::home_dir().context("HOME is not set")?.join(".cache/openshell-test-agents");
    if !PROGRAMS.iter().chain(&["node"]).all(|name| prefix.join("bin").join(name).exists()) {
        let mut create = Command::new("micromamba");
        create.args([
            if prefix.exists() { "install" } else { "create" },
            "--yes",
            "--quiet",
            "--channel",
            "conda-forge",
        ]);
        shell::run(create.args(PROGRAMS).args(["nodejs=26", "--prefix"]).arg(&prefix)).with_context(
            || {
                format!(
                    "install micromamba, or unpack Node 26, {} into {}",
                    PROGRAMS.join(", "),
                    prefix.display()
                )
            },
        )?;
    }
    add(&prefix, "installed-toolchains", &TOOLCHAINS)?;
    add(&prefix, "installed", &PACKAGES)?;
    add(&prefix, "installed-sdks", &SDKS)?;
    add_aider(&prefix)?;
    Ok(prefix)
}

/// Installs the packages, unless the stamp file lists them already.
fn add(prefix: &Path, stamp: &str, packages: &[&str]) -> Result<()> {
    let (stamp, wanted) = (prefix.join(stamp), packages.join("\n"));
    if fs::read_to_string(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([prefix.join("bin")].into_iter().chain(env::split_paths(&path)))?;
    let mut npm = Command::new(prefix.join("bin/npm"));
    npm.env("PATH", path).args(["install", "--global", "--no-audit", "--no-fund", "--prefix"]).arg(prefix);
    shell::run(npm.arg("--allow-scripts=bun,openclaw,opencode-ai,@anthropic-ai/claude-code").args(packages))?;
    Ok(fs::write(stamp, wanted)?)
}

fn add_aider(prefix: &Path) -> Result<()> {
    let (mut uv, script) = (Command::new(prefix.join("bin/uv")), prefix.join("bin/aider"));
    uv.args([
        "pip",
        "install",
        "--quiet",
        "--compile-bytecode",
        "--python",
        "/usr/bin/python3",
        AIDER,
        "--target",
    ]);
    shell::run(uv.arg(prefix.join("lib/aider")))?;
    fs::write(&script, AIDER_SCRIPT)?;
    Ok(fs::set_permissions(script, fs::Permissions::from_mode(0o755))?)
}
