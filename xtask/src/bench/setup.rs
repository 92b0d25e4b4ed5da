//! Building our programs, and installing the peers.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use super::peers::NGINX_STREAM;
use crate::packages::{self, Need};
use crate::shell;

const PEERS: &[Need] = &[
    ("nginx", "nginx"),
    ("libnginx-mod-stream", NGINX_STREAM),
    ("haproxy", "haproxy"),
    ("squid", "squid"),
    ("dnsmasq-base", "dnsmasq"),
    ("mitmproxy", "mitmdump"),
    // For sandbox-runtime.
    ("bubblewrap", "bwrap"),
    ("socat", "socat"),
    ("ripgrep", "rg"),
];
const TOOLS: &[Need] = &[
    ("strace", "strace"),
    ("linux-perf", "perf"),
    ("wrk", "wrk"),
    ("curl", "curl"),
    ("openssl", "openssl"),
    ("gcc", "cc"),
];
const SANDBOX_RUNTIME: &str = "@anthropic-ai/sandbox-runtime@0.0.84";
const NONO: &str = "nono-cli@0.81.0";

pub struct Programs {
    pub openshell: PathBuf,
    pub load: PathBuf,
    /// The prefix that holds nono, and sandbox-runtime with its Node.
    pub npm: PathBuf,
}

impl Programs {
    /// A peer that can't be installed stops nothing: its column says that it failed.
    pub fn prepare(openshell: Option<PathBuf>) -> Result<Self> {
        let npm = env::home_dir().context("HOME is not set")?.join(".cache/openshell-bench");
        packages::provide(packages::LAB)?;
        for installed in
            [packages::provide(&[PEERS, TOOLS].concat()), install_sandbox_runtime(&npm), install_nono(&npm)]
        {
            if let Err(error) = installed {
                eprintln!("warning: {error:#}");
            }
        }
        let openshell = openshell.map_or_else(|| build("openshell"), Ok)?;
        let openshell = openshell.canonicalize().context("cannot find the binary")?;
        Ok(Self { openshell, load: build("load")?, npm })
    }

    pub fn versions(&self) -> String {
        let format = "${Package} ${source:Upstream-Version}, ";
        let peers = ["nginx", "haproxy", "squid", "dnsmasq-base", "mitmproxy", "bubblewrap"];
        let debian = Command::new("dpkg-query").args(["-Wf", format]).args(peers).output();
        let debian = debian.map(|output| output.stdout).unwrap_or_default();
        format!("Peers: {}{SANDBOX_RUNTIME}, {NONO}.", String::from_utf8_lossy(&debian))
    }
}

fn build(package: &str) -> Result<PathBuf> {
    shell::run(shell::cargo().args(["build", "--release", "--package", package]))?;
    let ours = env::current_exe()?;
    Ok(ours.parent().and_then(Path::parent).context("no target folder")?.join("release").join(package))
}

/// It does nothing if that version is there.
fn install_nono(prefix: &Path) -> Result<()> {
    shell::run(shell::cargo().args(["install", "--quiet", NONO, "--root"]).arg(prefix))
}

fn install_sandbox_runtime(prefix: &Path) -> Result<()> {
    let stamp = prefix.join("installed");
    if fs::read_to_string(&stamp).is_ok_and(|installed| installed == SANDBOX_RUNTIME) {
        return Ok(());
    }
    // Debian's Node is too old for it.
    if !prefix.join("bin/node").exists() {
        let mut create = Command::new("micromamba");
        create.args(["create", "--yes", "--quiet", "--channel", "conda-forge", "nodejs=26", "--prefix"]);
        shell::run(create.arg(prefix).stdout(std::io::stderr()))
            .with_context(|| format!("install micromamba, or unpack Node 26 into {}", prefix.display()))?;
    }
    let mut npm = Command::new(prefix.join("bin/npm"));
    npm.env("PATH", format!("{}:{}", prefix.join("bin").display(), lab::PATH)).stdout(std::io::stderr());
    npm.args(["install", "--global", "--no-audit", "--no-fund", SANDBOX_RUNTIME, "--prefix"]);
    shell::run(npm.arg(prefix))?;
    Ok(fs::write(stamp, SANDBOX_RUNTIME)?)
}
