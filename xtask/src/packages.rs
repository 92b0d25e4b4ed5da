//! Installing the Debian packages that a task needs.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{as_root, run};

/// A package, and a file that shows it is there: an absolute path, or a program on the lab's PATH.
pub type Need = (&'static str, &'static str);

/// What every lab needs.
pub const LAB: &[Need] = &[("iproute2", "ip"), ("sudo", "sudo"), ("python3", "python3")];

/// Installs its arguments. While policy-rc.d exits 101, no package starts its daemon.
const INSTALL: &str = r#"
    set -e
    if [ ! -e /usr/sbin/policy-rc.d ]; then
        trap 'rm -f /usr/sbin/policy-rc.d' EXIT
        trap 'exit 1' HUP INT TERM
        printf '#!/bin/sh\nexit 101\n' > /usr/sbin/policy-rc.d
        chmod +x /usr/sbin/policy-rc.d
    fi
    export DEBIAN_FRONTEND=noninteractive
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "$@"
"#;

/// Installs the packages whose files are missing. A program that came from elsewhere will do.
pub fn provide(needs: &[Need]) -> Result<()> {
    install(&missing(needs))?;
    ensure!(missing(needs).is_empty(), "still missing after the install: {}", missing(needs).join(" "));
    Ok(())
}

/// Installs those of the packages that are not installed.
pub fn install(packages: &[&str]) -> Result<()> {
    let wanted: Vec<_> = packages.iter().copied().filter(|package| !is_installed(package)).collect();
    if wanted.is_empty() {
        return Ok(());
    }
    let list = wanted.join(" ");
    ensure!(is_present("apt-get"), "install your system's equivalents of these Debian packages: {list}");
    eprintln!("installing {list}");
    run(as_root("sh").args(["-c", INSTALL, "install"]).args(wanted)).context("cannot install packages")
}

fn is_installed(package: &str) -> bool {
    let status = Command::new("dpkg-query").args(["-Wf", "${db:Status-Status}", package]).output();
    status.is_ok_and(|status| status.stdout == b"installed")
}

fn missing(needs: &[Need]) -> Vec<&'static str> {
    needs.iter().filter(|(_, file)| !is_present(file)).map(|(package, _)| *package).collect()
}

fn is_present(file: &str) -> bool {
    lab::PATH.split(':').any(|folder| Path::new(folder).join(file).exists())
}
