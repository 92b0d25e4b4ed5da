//! Gives a run its placeholders, and has its programs trust the sandbox's certificate authority.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};

use super::{environment::Variables, view::View};
use crate::{
    config::Home,
    policy::Policy,
    providers::{Registry, Trust},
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

pub fn provide(home: &Home, policy: &Policy, view: &mut View, variables: &mut Variables) -> Result<()> {
    if !policy.network.inspects {
        return Ok(());
    }
    let trust = Trust::prepare(home, &policy.name).context("making the sandbox's certificates")?;
    view.show(OWN.as_ref(), &trust.own);
    view.show(BUNDLE.as_ref(), &trust.bundle);
    Trust::BUNDLES.iter().for_each(|path| view.replace(path.as_ref(), &trust.bundle));
    java_stores().for_each(|path| view.replace(&path, &trust.java));
    let mut set = |name: &str, value: &str| drop(variables.insert(name.into(), value.into()));
    BUNDLE_VARIABLES.iter().for_each(|name| set(name, BUNDLE));
    set("NODE_EXTRA_CA_CERTS", OWN);

    let registry = Registry::load(home)?;
    for name in policy.providers.iter().map(|provider| &provider.name) {
        let profile = registry.profile(name).filter(|_| registry.supply(name).is_some());
        let profile = profile.with_context(|| {
            format!("the provider {name} has no key; give it one with `openshell provider add {name}`")
        })?;
        let placeholder = Registry::placeholder(home, &policy.name, name, &profile)?;
        profile.variables.iter().for_each(|variable| set(variable, &placeholder));
        // git reads no such variable. A header needs no credential helper, which `commands` might forbid.
        if name == "github" {
            set("GIT_CONFIG_COUNT", "1");
            set("GIT_CONFIG_KEY_0", "http.https://github.com/.extraHeader");
            set(
                "GIT_CONFIG_VALUE_0",
                &format!(
                    "Authorization: Basic {}",
                    BASE64_STANDARD.encode(format!("x-access-token:{placeholder}"))
                ),
            );
        }
    }
    Ok(())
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
