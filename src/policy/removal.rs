//! `policy remove`: the reverse of each edit. It takes out only what the user's own files have.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::{Access, Action, CommandPattern, Draft, Layer, NewRule, Rule, command_words};
use crate::{
    net::{PortSet, Target},
    yaml::{Node, edit},
};

impl Draft {
    /// Removes the rule on `wanted`'s host that has its conditions, whichever list that is in. One with other conditions
    /// will do if it is the only one, and `wanted` has none. With `has_port`, the rule's other ports stay.
    pub fn remove_rule(&mut self, wanted: &NewRule, has_port: bool) -> Result<()> {
        let (policy, ports) =
            (self.policy.clone(), if has_port { wanted.ports.clone() } else { PortSet::all() });
        let on_host = || {
            policy.network.rules.iter().filter(|rule| rule.host == wanted.host && rule.ports.overlaps(&ports))
        };
        let is_ssh = |rule: &Rule| {
            policy.ssh.iter().any(|server| {
                rule.ports == PortSet::single(server.port) && rule.host == server.host.clone().into()
            })
        };
        let own: Vec<_> = on_host()
            .filter(|rule| rule.layer == Layer::User && rule.provider.is_none() && !is_ssh(rule))
            .collect();
        let conditions = |rule: &NewRule| {
            (rule.process.clone(), rule.methods.clone(), rule.paths.clone(), rule.calls.clone())
        };
        let same: Vec<_> =
            own.iter().copied().filter(|rule| conditions(&rule.terms()) == conditions(wanted)).collect();
        let found = if same.is_empty() && conditions(wanted) == Default::default() { &own } else { &same };
        let list = |rules: &[&Arc<Rule>]| {
            rules.iter().map(|rule| format!("\n  {} ({})", rule.terms(), rule.source)).collect::<String>()
        };
        let denies: Vec<_> = same.iter().filter(|rule| rule.action == Action::Deny).collect();
        match (&found[..], on_host().next()) {
            ([rule], _) => self.narrow(rule, &ports),
            // Of an allow and a deny, it is the deny that decides.
            _ if let [deny] = denies[..] => self.narrow(deny, &ports),
            ([], _) if !own.is_empty() => {
                bail!("no rule on {} has those conditions; there are:{}", wanted.host, list(&own))
            }
            ([], Some(rule)) if is_ssh(rule) => bail!("{} is open for SSH; add --ssh", wanted.host),
            ([], Some(rule)) => bail!(
                "{} comes from {}; `openshell policy deny {}` outranks it",
                rule.label(),
                rule.source,
                wanted.host
            ),
            ([], None) => {
                bail!(
                    "{} has no rule on {}, and lists no service of that name; for a project's rule, add --project",
                    policy.file,
                    wanted.host
                )
            }
            (several, _) => bail!(
                "several rules match; give the port and the flags of one, or edit the file:{}",
                list(several)
            ),
        }
    }

    /// Removes each rule that has this comment.
    pub fn remove_commented(&mut self, comment: &str) -> Result<()> {
        let policy = self.policy.clone();
        let found: Vec<_> =
            policy.network.rules.iter().filter(|rule| rule.comment.as_deref() == Some(comment)).collect();
        ensure!(!found.is_empty(), "{} has no rule for {comment}", policy.file);
        found.into_iter().try_for_each(|rule| self.narrow(rule, &PortSet::all()))
    }

    /// With a mode, only the grant in that mode.
    pub fn remove_path(&mut self, path: &str, mode: Option<Access>) -> Result<()> {
        let names_it = |item: &Node| {
            let written = item.get("mode").and_then(Node::text).unwrap_or("r");
            if mode.is_some_and(|mode| !Access::MODES.contains(&(written, mode))) {
                return false;
            }
            let text = item.get("path").unwrap_or(item).text();
            text.is_some_and(|text| text.trim().trim_end_matches('/') == path.trim_end_matches('/'))
        };
        self.remove_items(
            &[&["filesystem", "allow"], &["filesystem", "deny"]],
            &format!("rule on {path}"),
            names_it,
        )
    }

    pub fn remove_ssh(&mut self, server: &Target) -> Result<()> {
        let names_it = |item: &Node| {
            item.text().is_some_and(|text| Target::parse(text.trim(), 22).is_ok_and(|own| own == *server))
        };
        self.remove_items(&[&["ssh"]], &format!("SSH server {server}"), names_it)
    }

    pub fn remove_command(&mut self, line: &str) -> Result<()> {
        let words = command_words(line).map_err(anyhow::Error::msg)?;
        let literal = CommandPattern::literal(&words);
        let names_it = |item: &Node| {
            item.text()
                .is_some_and(|text| text == literal || command_words(text).is_ok_and(|own| own == words))
        };
        self.remove_items(
            &[&["commands", "approved"], &["commands", "deny"], &["commands", "ask"]],
            "such command",
            names_it,
        )
    }

    /// From the first of these lists of the sandbox's own file that has any.
    fn remove_items(&mut self, lists: &[&[&str]], what: &str, matches: impl Fn(&Node) -> bool) -> Result<()> {
        let (file, text) = (self.policy.file.clone(), self.text().unwrap_or_default());
        let without_all = |keys: &&[&str]| {
            let without = |text: &String| edit::remove(text, keys, &matches);
            std::iter::successors(without(&text), without).last()
        };
        let Some(changed) = lists.iter().find_map(without_all) else { bail!("{file} has no {what}") };
        self.rewrite(&file, |_| Some(changed))
    }
}
