//! Rules that a person adds through the gateway.

use anyhow::Result;

use super::PolicyStore;
use crate::{
    audit::{Event, Notice},
    policy::{Change, Draft, NewRule, edit},
};

impl PolicyStore {
    /// With `write`, the rule is in force when this returns. `by` says in the log where it came from.
    pub fn add_rule(
        &self,
        sandbox: Option<&str>,
        rule: &NewRule,
        write: bool,
        by: &str,
    ) -> Result<Vec<Change>> {
        self.change(sandbox, write, &format!("{rule}, {by}"), |draft| draft.add_rule(rule))
    }

    /// The same, for any change. `message` is for the log.
    pub fn change(
        &self,
        sandbox: Option<&str>,
        write: bool,
        message: &str,
        change: impl Fn(&mut Draft) -> Result<()>,
    ) -> Result<Vec<Change>> {
        let _lock = self.home.lock("edit")?;
        let changes = edit(&self.folder(), sandbox, write, change)?;
        if write && !changes.is_empty() {
            self.audit.notice(Event::notice(Notice::Edit, message).in_run("", sandbox.unwrap_or_default()));
            self.reload();
        }
        Ok(changes)
    }
}
