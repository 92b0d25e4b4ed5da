//! Gives a run the files of the user's subscription logins, which hold only placeholders.

use std::{path::Path, time::SystemTime};

use anyhow::{Context, Result};

use super::Files;
use crate::{
    config::Home,
    credentials::{Agent, logins::Login},
    os::exact::{self, Pinned},
    policy::Policy,
    sandbox::view::View,
};

/// Where the policy grants the host's own copy of a file, that is left as it is.
pub fn provide(home: &Home, view: &mut View, policy: &Policy) -> Result<()> {
    let files = &mut Files { view };
    for agent in policy.providers.iter().filter_map(|provider| Agent::of_provider(&provider.name)) {
        let login = Login::load(home, agent).with_context(|| {
            format!("{} has no login; sign in with `openshell provider login {}`", agent.provider, agent.name)
        })?;
        for (name, text) in &login.files {
            let (path, is_tokens) = (files.view.home.join(name), name == agent.token_file);
            match files.in_private_home(&path) {
                Some(file) => {
                    if let Err(error) = seed(&file, text, is_tokens.then_some(login.system_time())) {
                        files.view.notes.push(format!(
                            "{} is not signed in: can't write {}: {error}",
                            agent.name,
                            file.display()
                        ));
                    }
                }
                None if files.view.check(&path).shared || files.view.has_rule_on(&path) => {}
                None => files.show(&path, text.clone()),
            }
        }
    }
    Ok(())
}

/// A file that is there stays, unless it is older than `replaces`. It is then kept beside the new one.
fn seed(file: &Path, text: &str, replaces: Option<SystemTime>) -> std::io::Result<()> {
    if let Some(found) = Pinned::find(file)?.filter(|found| found.metadata.len() > 0) {
        if replaces.is_none_or(|time| found.metadata.modified().is_ok_and(|changed| changed >= time)) {
            return Ok(());
        }
        exact::rename(file, file.with_added_extension("old").file_name().unwrap_or_default())?;
    }
    exact::write(file, text.as_bytes(), 0o600)
}
