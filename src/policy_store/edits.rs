//! Rules that a person adds through the gateway.

use anyhow::Result;

use super::PolicyStore;
use crate::{
    audit::{Event, Notice},
    policy::{Change, NewRule, edit},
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
        let _lock = self.home.lock("edit")?;
        let changes = edit(&self.folder(), sandbox, write, |draft| draft.add_rule(rule))?;
        if write && !changes.is_empty() {
            self.audit.notice(
                Event::notice(Notice::Edit, format!("{rule}, {by}")).in_run("", sandbox.unwrap_or_default()),
            );
            self.reload();
        }
        Ok(changes)
    }
}
