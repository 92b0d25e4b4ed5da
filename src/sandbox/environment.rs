//! The variables that a command starts with.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::Path,
};

use crate::{
    credentials::secrets,
    policy::{Action, Layer, Policy},
};

pub type Variables = BTreeMap<OsString, OsString>;

/// Where `execvp` looks when there is no PATH.
pub const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// Those of ours that the policy passes. A terminal is no use without TERM, so that passes unless it is denied.
pub fn passed(policy: &Policy, home: &Path, user: &str) -> Variables {
    let terminal = std::io::IsTerminal::is_terminal(&std::io::stdout());
    let passes = |name: &str| match policy.env.decide(name) {
        Some(rule) => rule.action == Action::Allow,
        None => terminal && name == "TERM",
    };
    let mut variables: Variables =
        std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(passes)).collect();
    // A preset passes registries' URLs, which may have a password in them that the user never chose to pass.
    for (name, value) in &mut variables {
        if name
            .to_str()
            .and_then(|name| policy.env.decide(name))
            .is_some_and(|rule| rule.layer == Layer::Preset)
            && let Some(text) = value.to_str()
        {
            *value = secrets::without_userinfo(text).into();
        }
    }
    if passes("HOME") {
        variables.insert("HOME".into(), home.into());
    }
    for name in ["USER", "LOGNAME"] {
        variables.entry(name.into()).and_modify(|value| *value = user.into());
    }
    variables
}

pub fn set(variables: &mut Variables, name: &str, value: &str) {
    variables.insert(name.into(), value.into());
}

/// Gives git a setting that outranks all of its files.
pub fn set_git(variables: &mut Variables, key: &str, value: &str) {
    let count = variables.get(OsStr::new("GIT_CONFIG_COUNT")).and_then(|count| count.to_str()?.parse().ok());
    let index: u16 = count.unwrap_or(0);
    variables.insert("GIT_CONFIG_COUNT".into(), (u32::from(index) + 1).to_string().into());
    variables.insert(format!("GIT_CONFIG_KEY_{index}").into(), key.into());
    variables.insert(format!("GIT_CONFIG_VALUE_{index}").into(), value.into());
}
