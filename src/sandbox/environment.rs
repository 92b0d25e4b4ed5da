//! The variables that a command starts with.

use std::{collections::BTreeMap, ffi::OsString, path::Path};

use crate::policy::{Action, Policy};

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
    if passes("HOME") {
        variables.insert("HOME".into(), home.into());
    }
    for name in ["USER", "LOGNAME"] {
        variables.entry(name.into()).and_modify(|value| *value = user.into());
    }
    variables
}
