//! Has a run's programs trust the sandbox's certificate authority.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use super::{
    environment::{Variables, set},
    view::{MountTree, View},
};
use crate::{
    config::Home,
    credentials::{Trust, nss},
    os::{Traced, exact},
    policy::Policy,
};

const OWN: &str = "/run/openshell/ca.crt";
const BUNDLE: &str = "/run/openshell/ca-bundle.crt";
/// For programs that bring their own certificates and ignore the system's.
const BUNDLE_VARIABLES: [&str; 8] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "DENO_CERT",
];

/// Below, a relative path is in the user's home.
const PLAYWRIGHT: &str = ".cache/ms-playwright";
const HEADLESS_BROWSERS: [&str; 3] = [PLAYWRIGHT, ".cache/puppeteer", "/usr/bin/chromium-headless-shell"];
const FIREFOXES: [&str; 4] =
    ["/usr/lib/firefox-esr", "/usr/lib/firefox", "/usr/lib64/firefox", "/opt/firefox"];
/// What shows that a build is installed, and where it reads its policies.
const CHROMIUM_POLICIES: [(&[&str], &str); 3] = [
    (&["/usr/lib/chromium", "/usr/lib64/chromium-browser", PLAYWRIGHT], "/etc/chromium"),
    (&["/opt/google/chrome"], "/etc/opt/chrome"),
    (&[PLAYWRIGHT, ".cache/puppeteer"], "/etc/opt/chrome_for_testing"),
];

pub fn provide(home: &Home, policy: &Policy, view: &mut View, variables: &mut Variables) -> Result<()> {
    let trust = Trust::prepare(home, &policy.name).context("making the sandbox's certificates")?;
    let tree = &mut view.tree;
    tree.show(OWN.as_ref(), &trust.own);
    tree.show(BUNDLE.as_ref(), &trust.bundle);
    Trust::BUNDLES.iter().for_each(|path| tree.replace(path.as_ref(), &trust.bundle));
    java_stores().for_each(|path| tree.replace(&path, &trust.java));
    BUNDLE_VARIABLES.iter().for_each(|name| set(variables, name, BUNDLE));
    set(variables, "NODE_EXTRA_CA_CERTS", OWN);
    add_browser_policies(tree, &trust, &view.home);
    if is_any_installed(&HEADLESS_BROWSERS, &view.home) {
        add_nss_database(home, view, &trust).traced("preparing the browsers' certificates");
    }
    Ok(())
}

/// A policy holds for every profile, even one that a test makes afresh.
fn add_browser_policies(tree: &mut MountTree, trust: &Trust, home: &Path) {
    for (_, folder) in CHROMIUM_POLICIES.iter().filter(|(installed, _)| is_any_installed(installed, home)) {
        let policy = json!({ "CACertificates": [BASE64_STANDARD.encode(&trust.authority)] });
        tree.add_text_if_free(&Path::new(folder).join("policies/managed/openshell.json"), policy.to_string());
    }
    if is_any_installed(&FIREFOXES, home) {
        // The host's own policy is not in the run, so this takes the place of none.
        let policy = json!({ "policies": { "Certificates": { "Install": [OWN] } } });
        tree.add_text_if_free("/etc/firefox/policies/policies.json".as_ref(), policy.to_string());
    }
}

/// One that a run has had is left alone: `certutil` would load any library that it names.
fn add_nss_database(home: &Home, view: &View, trust: &Trust) -> Result<()> {
    let folder = view.private_home.as_ref().map(|private| private.join(".pki/nssdb"));
    if let Some(folder) = folder.filter(|folder| folder.join("cert9.db").symlink_metadata().is_err())
        && let Some(made) = nss::database(home, &trust.authority)?
    {
        nss::FILES
            .iter()
            .try_for_each(|name| exact::write(&folder.join(name), &fs::read(made.join(name))?, 0o600))?;
    }
    Ok(())
}

fn is_any_installed(folders: &[&str], home: &Path) -> bool {
    folders.iter().any(|folder| home.join(folder).exists())
}

/// The system's, and those of the Java installations that PATH and JAVA_HOME lead to.
fn java_stores() -> impl Iterator<Item = PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let homes = std::env::split_paths(&path)
        .filter_map(|folder| Some(folder.join("java").canonicalize().ok()?.parent()?.parent()?.to_owned()));
    let homes: Vec<_> = homes.chain(std::env::var_os("JAVA_HOME").map(PathBuf::from)).collect();
    let own = homes
        .into_iter()
        .flat_map(|home| ["lib/security/cacerts", "jre/lib/security/cacerts"].map(|store| home.join(store)));
    own.chain(["/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"].map(|store| Path::new(store).into()))
}
