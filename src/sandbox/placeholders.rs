//! Gives a run the placeholders of its providers' keys.

use std::ffi::OsStr;

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};

use super::environment::{Variables, set, set_git};
use crate::{
    config::Home,
    credentials::{Agent, Placeholder, Registry, aws, passed, secrets},
    policy::{Action, Policy, Probe, Reason},
};

/// The providers of `exported` get theirs from `agent::provide_keys`.
pub fn provide(home: &Home, policy: &Policy, exported: &[String], variables: &mut Variables) -> Result<()> {
    let registry = if policy.providers.is_empty() { Registry::default() } else { Registry::load(home)? };
    for name in policy
        .providers
        .iter()
        .map(|provider| &provider.name)
        .filter(|name| Agent::of_provider(name).is_none() && !exported.contains(name))
    {
        let (profile, supply) = registry.profile(name).zip(registry.supply(name)).with_context(|| {
            format!("the provider {name} has no key; give it one with `openshell provider add {name}`")
        })?;
        let placeholder =
            Placeholder::new(home, &policy.name, name, &profile)?.text(&registry.shape(name, &profile));
        // The policy may pass a variable of another name that holds the same key.
        for value in variables.values_mut() {
            if let Some(hidden) = supply.hide(&profile, &value.to_string_lossy(), &placeholder) {
                *value = hidden.into();
            }
        }
        profile.variables.iter().for_each(|variable| set(variables, variable, &placeholder));
        profile.settings.iter().for_each(|(variable, value)| set(variables, variable, value));
        if profile.signs() {
            let [_, secret, session_token] = aws::VARIABLES;
            set(variables, secret, &placeholder.repeat(2));
            variables.remove(OsStr::new(session_token));
        } else if name == "github" {
            sign_git_in(policy, variables, &placeholder);
        }
    }
    Ok(())
}

/// Has the gateway take for the user's own each key that the run is given as it is: by `--env`, which is `given`, or by
/// its policy.
pub fn vouch(home: &Home, run: &str, variables: &Variables, given: &Variables) -> Result<()> {
    let is_key = |name: &OsStr| {
        let name = name.to_string_lossy();
        secrets::is_secret_name(&name) || name == aws::VARIABLES[0] || name.ends_with("_PAT")
    };
    let by_policy = variables
        .iter()
        .filter(|(name, value)| is_key(name) && std::env::var_os(name).as_ref() == Some(value));
    let keys = by_policy.chain(given).map(|(_, value)| value.clone());
    passed::add(&passed::of_run(home, run), keys)
        .and_then(|()| passed::add(&passed::of_user(home), passed::exported()))
        .context("recording which keys are yours")
}

/// git reads no token from a variable. A header needs no credential helper, which `commands` might forbid.
fn sign_git_in(policy: &Policy, variables: &mut Variables, placeholder: &str) {
    let pair = BASE64_STANDARD.encode(format!("x-access-token:{placeholder}"));
    set_git(variables, "http.https://github.com/.extraHeader", &format!("Authorization: Basic {pair}"));
    // The token is of no use to an SSH remote, so that is reached over HTTPS, unless the policy opens SSH.
    let over_ssh =
        "github.com:22".parse().map(|server| policy.network.probe(&Probe::new(server), false).reason);
    if !matches!(over_ssh, Ok(Reason::Rule(rule)) if rule.action != Action::Deny) {
        for start in ["git@github.com:", "ssh://git@github.com/"] {
            set_git(variables, "url.https://github.com/.insteadOf", start);
        }
    }
}
