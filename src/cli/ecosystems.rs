//! The step of `policy add npm` and its like in which the user sees the hosts.

use anyhow::Result;

use super::{Context, confirm, note};
use crate::{
    policy::Ecosystem,
    tools::{registries, services},
};

/// Returns the text of the include, once the user has agreed to it.
pub fn learn(context: &Context, name: &str, ecosystem: Ecosystem, yes: bool) -> Result<String> {
    let text = registries::learn(&context.home, name, ecosystem)?;
    let host = |rule: &crate::policy::NewRule| {
        format!("{}:{}{}", rule.host, rule.ports, if rule.private { " (internal)" } else { "" })
    };
    let mut hosts: Vec<_> = services::rules_in(&text)?.iter().map(host).collect();
    hosts.dedup();
    note(&format!("{name} downloads from {}", hosts.join(", ")));
    confirm(yes, "Allow downloads from there, and no publishing?", "nothing was changed")?;
    Ok(text)
}
