//! A database of NSS that trusts one authority. Builds of Chromium that read no policy file go by this alone.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};

use crate::{
    config::{Home, Launcher},
    os::{fingerprint, paths::remove_tree, program, text::random_hex},
};

/// Those that it has, less `pkcs11.txt`, which names the folder and which NSS writes again.
pub const FILES: [&str; 2] = ["key4.db", "cert9.db"];

/// The folder in the OpenShell home's cache that has it. `None` if NSS's `certutil` is not installed.
pub fn database(home: &Home, authority: &[u8]) -> Result<Option<PathBuf>> {
    let folder = home.cache().join(format!("trust-{:016x}.nssdb", fingerprint(authority)));
    if folder.exists() {
        return Ok(Some(folder));
    }
    let (launcher, unfinished) = (Launcher::from_environment(home), folder.with_extension(random_hex(6)));
    for (action, input) in [("-N --empty-password", &[][..]), ("-A -n OpenShell -t C,,", authority)] {
        let Ok(mut certutil) = launcher.command("certutil") else { return Ok(None) };
        Home::make_private(&unfinished)?;
        certutil.args(action.split(' ')).arg("-d").arg(format!("sql:{}", unfinished.display()));
        let output = program::output(&mut certutil, input, Duration::from_secs(10))?;
        ensure!(output.status.success(), "certutil says: {}", String::from_utf8_lossy(&output.stderr).trim());
    }
    // Another run may have made it meanwhile.
    fs::rename(&unfinished, &folder).or_else(|_| remove_tree(&unfinished))?;
    Ok(Some(folder))
}
