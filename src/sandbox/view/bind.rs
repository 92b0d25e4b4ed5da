//! `run --bind`, which obeys the deny rules.

use std::str::FromStr;

use anyhow::{Result, bail, ensure};

use super::{
    HostContext, MountTree,
    baseline::is_private,
    grants,
    rules::{Grant, HostRules},
};
use crate::{jailer::protocol::UNREADABLE, os::paths::RealPath, policy::Access};

/// `HOST[:INSIDE][:MODE]`
#[derive(Debug, Clone)]
pub struct Bind {
    source: String,
    inside: Option<String>,
    access: Access,
}

impl Bind {
    pub(super) fn add(
        &self,
        tree: &mut MountTree,
        rules: &mut HostRules,
        context: &HostContext,
    ) -> Result<()> {
        let source = RealPath::follow(&context.expand(&self.source)).end;
        let (flag, shown) = (format!("--bind {}", self.source), source.display());
        rules.deny_secrets();
        if let Some(rule) = rules.nearest(&source).filter(|rule| rule.access == Access::Deny) {
            bail!("{flag} is refused: {shown} is denied by {}", rule.why);
        }
        let shareable = source.parent().is_some() && !source.starts_with("/sys") && !is_private(&source);
        ensure!(shareable, "{flag} is refused: {shown} is never shared with a run");
        ensure!(source.exists(), "{flag}: {shown} does not exist");
        let inside =
            self.inside.as_ref().map_or(source.clone(), |inside| tree.follow(&context.expand(inside)).end);
        let replaceable =
            inside.parent().is_some() && !inside.starts_with(UNREADABLE) && !inside.starts_with("/proc");
        ensure!(replaceable, "{flag} can't replace {}", inside.display());
        grants::add(tree, &source, &inside, &Grant::new(self.access, flag))
    }
}

impl FromStr for Bind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mode =
            |word: &str| Access::MODES.iter().find(|(name, _)| *name == word).map(|(_, access)| *access);
        let (source, inside, access) = match text.split(':').collect::<Vec<_>>()[..] {
            [source] => (source, None, Some(Access::Read)),
            [source, word] if mode(word).is_some() => (source, None, mode(word)),
            [source, inside] => (source, Some(inside), Some(Access::Read)),
            [source, inside, word] => (source, Some(inside), mode(word)),
            _ => (text, None, None),
        };
        let access = access
            .filter(|_| !source.is_empty() && inside.is_none_or(|inside| inside.starts_with(['/', '~'])));
        let access = access
            .ok_or("write it as HOST:INSIDE:MODE, with a full path for INSIDE, and r, rw or w for MODE")?;
        Ok(Self { source: source.into(), inside: inside.map(String::from), access })
    }
}
