//! Lays out the Debian package, and packs it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;

use crate::shell::{self, copy, read, run, workspace, write};

pub const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/openshell"),
    ("fish", "usr/share/fish/vendor_completions.d/openshell.fish"),
    ("zsh", "usr/share/zsh/vendor-completions/_openshell"),
];

/// Files of the repository, and where they go.
const FILES: [(&str, &str); 4] = [
    ("packaging/apparmor/openshell", "usr/share/openshell/apparmor-profile"),
    ("LICENSE", "usr/share/doc/openshell/copyright"),
    ("README.md", "usr/share/doc/openshell/README.md"),
    ("packaging/Caddyfile", "usr/share/openshell/Caddyfile"),
];
const FOLDERS: [(&str, &str); 2] =
    [("docs", "usr/share/doc/openshell/docs"), ("packaging/systemd", "usr/lib/systemd/system")];

/// Writes the package into `folder`, and returns its path.
pub fn build(binary: &Path, version: &str, folder: &Path) -> Result<PathBuf> {
    let scratch = tempfile::tempdir()?;
    let root = &scratch.path().join("root");
    copy(binary, &root.join("usr/bin/openshell"), 0o755)?;
    symlink("openshell", root.join("usr/bin/openShell"))?;
    for (from, to) in FILES {
        copy(&workspace().join(from), &root.join(to), 0o644)?;
    }
    for (from, to) in FOLDERS {
        fs::create_dir_all(root.join(to))?;
        run(Command::new("cp").arg("-RT").arg(workspace().join(from)).arg(root.join(to)))?;
    }
    for (shell, to) in COMPLETIONS {
        write(&root.join(to), read(Command::new(binary).args(["completions", shell]))?, 0o644)?;
    }
    manual(&root.join("usr/share/man/man1"))?;
    fs::create_dir_all(root.join("etc/openshell"))?;

    // In Debian's order of versions, only "~" puts a pre-release before its release.
    let version = version.replacen('-', "~", 1);
    let architecture = read(Command::new("dpkg").arg("--print-architecture"))?.trim().to_owned();
    describe(root, &version, &architecture)?;
    run(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(root))?;
    let package = folder.join(format!("openshell_{version}_{architecture}.deb"));
    let mut pack = Command::new("dpkg-deb");
    run(pack.args(["--root-owner-group", "-Zxz", "--build"]).args([root, &package]).stdout(Stdio::null()))?;
    Ok(package)
}

fn manual(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    run(shell::cargo().args(["run", "--quiet", "--locked", "--example=manual", "--"]).arg(folder))?;
    run(Command::new("gzip").arg("-9nr").arg(folder))?;
    Ok(symlink("openshell.1.gz", folder.join("openShell.1.gz"))?)
}

/// Adds the control files.
fn describe(root: &Path, version: &str, architecture: &str) -> Result<()> {
    let (source, control) = (workspace().join("packaging/debian"), root.join("DEBIAN"));
    let size = read(Command::new("du").args(["-sk", "--apparent-size", "."]).current_dir(root))?;
    let fields = fs::read_to_string(source.join("control"))?
        .replace("@VERSION@", version)
        .replace("@ARCHITECTURE@", architecture)
        .replace("@SIZE@", size.trim_end_matches(['\t', '.', '\n']));
    write(&control.join("control"), fields, 0o644)?;
    let mut find = Command::new("find");
    find.args(["usr", "-type", "f", "-exec", "md5sum", "{}", "+"]).current_dir(root);
    write(&control.join("md5sums"), read(&mut find)?, 0o644)?;
    ["postinst", "prerm", "postrm"]
        .iter()
        .try_for_each(|name| copy(&source.join(name), &control.join(name), 0o755))
}
