//! Turns a policy that 0.1 copied from a preset into one that extends it.

use std::{cell::Cell, collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result, ensure};

use crate::{
    policy::{self, Access, Action, Draft, Folder, MAIN, Policy},
    yaml::{
        Node, Reader,
        edit::{self, Item},
        quote,
    },
};

/// As 0.1 wrote them. They tell what in a copy is the user's own doing.
const COPIED: &[(&str, &str)] =
    embed!["policies/presets-0.1", ".yaml": "strict" "read-only" "standard" "openclaw" "full"];

/// The lists that a preset has items in.
const LISTS: [[&str; 2]; 5] = [
    ["network", "allow"],
    ["filesystem", "allow"],
    ["filesystem", "deny"],
    ["env", "allow"],
    ["env", "deny"],
];

/// The preset that a policy was copied from: the likest, if the policy has kept more than half of its rules.
pub fn origin(policy: &Policy) -> Option<&'static str> {
    let own = policy.extends.is_none().then(|| terms(policy))?;
    let likeness = |(name, text): &(&'static str, &str)| {
        let theirs = terms(load(text)?.as_ref());
        let shared = own.intersection(&theirs).count();
        (2 * shared > theirs.len()).then(|| (own.symmetric_difference(&theirs).count(), *name))
    };
    COPIED.iter().filter_map(likeness).min().map(|(_, name)| name)
}

/// Keeps the user's own rules, and denies what they had removed from the preset.
pub fn to_extends(draft: &mut Draft) -> Result<()> {
    let policy = draft.policy.clone();
    ensure!(policy.extends.is_none(), "{} extends a preset already", policy.file);
    let name = origin(&policy).with_context(|| {
        format!("{} is not a copy of a preset; add `extends: standard` to it by hand", policy.file)
    })?;
    let copied = COPIED.iter().find(|(known, _)| *known == name).map_or("", |(_, text)| text);
    let preset = load(copied).context("the preset is not valid")?;
    draft.rewrite(&policy.file, |text| {
        let text = deny_what_was_removed(without_copied_items(text, copied, &policy)?, &policy, &preset)?;
        let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
        let text = without_orphaned_comments(&text, copied);
        let first = Reader::default().parse(&text)?.entries().next()?.0.start as usize;
        Some(format!("{}extends: {name}{newline}{}", &text[..first], &text[first..]))
    })
}

/// The policy that `to_extends` would give.
pub fn preview(folder: &Folder, sandbox: &str) -> Result<Arc<Policy>> {
    let edited = Cell::new(None);
    let note = |draft: &Draft| edited.set(draft.text().map(|text| (draft.policy.file.to_string(), text)));
    policy::edit(folder, Some(sandbox), false, |draft| to_extends(draft).map(|()| note(draft)))?;
    let folder = Folder { texts: edited.take().into_iter().collect(), ..folder.clone() };
    Ok(folder.load().valid()?.get(Some(sandbox))?.clone())
}

fn without_copied_items(text: &str, copied: &str, policy: &Policy) -> Option<String> {
    let copied = Reader::default().parse(copied)?;
    // The user's own rules outrank a preset's, so an allow that beats one of them, or adds to one, has to stay theirs.
    let has_rival = |item: &Node| {
        let host = item.get("host").and_then(Node::text).and_then(|host| host.parse().ok());
        host.is_some_and(|host| policy.network.rules_for(&host).len() > 1)
    };
    let mut text = text.to_owned();
    for keys in LISTS {
        let list = copied.get(keys[0]).and_then(|section| section.get(keys[1]));
        for item in list.map_or(&[][..], Node::items).iter().filter(|item| !has_rival(item)) {
            text = edit::remove(&text, &keys, |own| is_same(own, item)).unwrap_or(text);
        }
    }
    Some(text)
}

fn deny_what_was_removed(mut text: String, policy: &Policy, preset: &Policy) -> Option<String> {
    let mut add = |keys: &[&str], item: Item| {
        text = edit::append(&text, keys, &[item])?;
        Some(())
    };
    for rule in preset.network.rules.iter().filter(|_| policy.network.default != Action::Allow) {
        if rule.host.exact().is_some_and(|host| policy.network.rules_for(&host).is_empty()) {
            add(
                &["network", &policy.network.default.to_string()],
                Item::Scalar(quote(&format!("{}:443", rule.host))),
            )?;
        }
    }
    for rule in preset.filesystem.rules.iter().filter(|rule| rule.access != Access::Deny) {
        let is_kept = policy.filesystem.rules.iter().any(|own| own.path == rule.path);
        if !is_kept && !rule.is_relative() {
            add(
                &["filesystem", "deny"],
                Item::Fields(vec![("path", quote(&rule.path)), ("optional", "true".into())]),
            )?;
        }
    }
    for rule in preset.env.rules.iter().filter(|rule| rule.action == Action::Allow) {
        if !policy.env.passes(&rule.pattern.to_string()) {
            add(&["env", "deny"], Item::Scalar(quote(&rule.pattern.to_string())))?;
        }
    }
    let grants_folder = |policy: &Policy| policy.filesystem.rules.iter().any(|rule| rule.path == ".");
    if grants_folder(preset) && !grants_folder(policy) {
        let at = Reader::default()
            .parse(&text)?
            .get("filesystem")?
            .entries()
            .next()
            .map(|(key, _)| (key.start, key.column))?;
        text.insert_str(at.0 as usize, &format!("project: none\n{}", " ".repeat(at.1 as usize)));
    }
    Some(text)
}

/// Drops the preset's own comments, which described the rules that have gone, and the gaps that they leave.
fn without_orphaned_comments(text: &str, copied: &str) -> String {
    let is_copied =
        |line: &&str| line.trim().starts_with('#') && copied.lines().any(|theirs| theirs == line.trim_end());
    let mut lines: Vec<_> = text.split_inclusive('\n').filter(|line| !is_copied(line)).collect();
    lines.dedup_by(|next, last| next.trim().is_empty() && last.trim().is_empty());
    lines.concat()
}

fn is_same(own: &Node, copied: &Node) -> bool {
    let fields = |node: &Node| -> BTreeSet<_> {
        let entries =
            node.entries().map(|(key, value)| [key, value].map(|part| part.text().map(String::from)));
        entries.collect()
    };
    own.text() == copied.text() && fields(own) == fields(copied)
}

fn terms(policy: &Policy) -> BTreeSet<String> {
    let hosts = policy.network.rules.iter().map(|rule| rule.terms().to_string());
    let paths = policy.filesystem.rules.iter().map(|rule| format!("{} {}", rule.access, rule.path));
    hosts.chain(paths).chain([format!("default {}", policy.network.default)]).collect()
}

fn load(text: &str) -> Option<Arc<Policy>> {
    let folder =
        Folder { texts: [(MAIN.into(), text.into())].into(), frozen: true, ..Folder::new("/".as_ref()) };
    folder.load().set?.get(None).ok().cloned()
}
