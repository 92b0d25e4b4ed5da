//! Gives a run its placeholders, and has its programs trust the sandbox's certificate authority.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    environment::{Variables, set_git},
    view::MountTree,
};
use crate::{
    config::Home,
    credentials::{Registry, Trust},
    policy::Policy,
};

const OWN: &str = "/run/openshell/ca.crt";
const BUNDLE: &str = "/run/openshell/ca-bundle.crt";
/// For programs that bring their own certificates and ignore the system's.
const BUNDLE_VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
];

pub fn provide(home: &Home, policy: &Policy, tree: &mut MountTree, variables: &mut Variables) -> Result<()> {
    if !policy.network.inspects {
        return Ok(());
    }
    let trust = Trust::prepare(home, &policy.name).context("making the sandbox's certificates")?;
    tree.show(OWN.as_ref(), &trust.own);
    tree.show(BUNDLE.as_ref(), &trust.bundle);
    Trust::BUNDLES.iter().for_each(|path| tree.replace(path.as_ref(), &trust.bundle));
    java_stores().for_each(|path| tree.replace(&path, &trust.java));
    BUNDLE_VARIABLES.iter().for_each(|name| set(variables, name, BUNDLE));
    set(variables, "NODE_EXTRA_CA_CERTS", OWN);

    let registry = if policy.providers.is_empty() { Registry::default() } else { Registry::load(home)? };
    for name in policy.providers.iter().map(|provider| &provider.name) {
        let (profile, supply) = registry.profile(name).zip(registry.supply(name)).with_context(|| {
            format!("the provider {name} has no key; give it one with `openshell provider add {name}`")
        })?;
        let placeholder = Registry::placeholder(home, &policy.name, name, &profile)?;
        // The policy may pass a variable of another name that holds the same key.
        for value in variables.values_mut() {
            if let Some(hidden) = supply.hide(&value.to_string_lossy(), &placeholder) {
                *value = hidden.into();
            }
        }
        profile.variables.iter().for_each(|variable| set(variables, variable, &placeholder));
        if name == "github" {
            sign_git_in(variables, &placeholder);
        }
    }
    Ok(())
}

fn set(variables: &mut Variables, name: &str, value: &str) {
    variables.insert(name.into(), value.into());
}

/// git reads no token from a variable. A header needs no credential helper, which `commands` might forbid.
fn sign_git_in(variables: &mut Variables, placeholder: &str) {
    let pair = BASE64_STANDARD.encode(format!("x-access-token:{placeholder}"));
    set_git(variables, "http.https://github.com/.extraHeader", &format!("Authorization: Basic {pair}"));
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
