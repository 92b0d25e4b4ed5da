//! Changes policy files: checked before they are written, written whole, and never over someone else's save.

use std::{collections::BTreeMap, fs, io, path::Path, sync::Arc};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Serialize;

use super::{Access, Action, Folder, Layer, Loaded, NewRule, Policy, Reach, Rule};
use crate::{
    net::{PortSet, Target},
    os::paths::{tidy, write_whole_if},
    yaml::{
        edit::{self, Item},
        quote,
    },
};

/// One sandbox's files, with changes that are not yet on disk.
pub struct Draft {
    pub policy: Arc<Policy>,
    loaded: Loaded,
    /// `None` removes the file.
    changed: BTreeMap<String, Option<String>>,
    /// What the sandbox's rules must be afterwards, as a check on the changes to the text.
    added: Vec<NewRule>,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub file: String,
    pub line: usize,
    pub removed: Vec<String>,
    pub added: Vec<String>,
}

/// Has `change` edit the files as they are now. Without `write`, only says what would change.
/// The caller holds the edit lock; an editor doesn't take it, so its save makes us start again.
pub fn edit(
    folder: &Folder,
    sandbox: Option<&str>,
    write: bool,
    change: impl Fn(&mut Draft) -> Result<()>,
) -> Result<Vec<Change>> {
    for _ in 0..20 {
        let loaded = folder.load();
        let policy =
            loaded.valid().context("mend the policy first; nothing was changed")?.get(sandbox)?.clone();
        let mut draft = Draft { policy, loaded, changed: BTreeMap::new(), added: Vec::new() };
        change(&mut draft)?;
        draft.check()?;
        let changes = draft.changed.iter();
        let changes = changes
            .flat_map(|(file, new)| Change::between(file, draft.original(file).as_deref(), new.as_deref()))
            .collect();
        if !write || draft.write()? {
            return Ok(changes);
        }
    }
    bail!("the policy files keep changing; nothing was written")
}

impl Draft {
    /// Adds a rule to the sandbox's own file, unless it has it already. An `ask` on the same host gives way.
    pub fn add_rule(&mut self, new: &NewRule) -> Result<()> {
        let policy = self.policy.clone();
        let same_host = || {
            policy
                .network
                .rules
                .iter()
                .filter(|rule| rule.host == new.host && rule.ports.overlaps(&new.ports))
        };
        let own = || same_host().filter(|rule| rule.layer == Layer::User);
        for rule in
            own().filter(|rule| rule.strength() < super::model::Strength::of(new.action, new.approved))
        {
            let old = NewRule::from(&**rule);
            let same_reach = (&old.process, &old.methods, &old.paths, &old.calls)
                == (&new.process, &new.methods, &new.paths, &new.calls);
            if rule.action == Action::Ask && same_reach {
                self.narrow(rule, &new.ports)?;
            } else {
                ensure!(
                    !super::lint::covers(rule, new),
                    "{} at {} would still win; remove or narrow that rule first",
                    rule.label(),
                    rule.source
                );
            }
        }
        let has = |rule: &&Arc<Rule>| {
            let old = NewRule::from(&***rule);
            // A guard stays on its host, so the same rule without it would add nothing.
            let [credentials, writes] = [(old.credentials, new.credentials), (old.writes, new.writes)]
                .map(|(old, new)| if old == Some(Reach::Own) && new.is_none() { None } else { old });
            NewRule { ports: new.ports.clone(), comment: new.comment.clone(), credentials, writes, ..old }
                == *new
        };
        // A preset's rule does not count once the user's own wildcard has outranked it.
        let outranked = new.host.exact().is_none_or(|host| {
            policy
                .network
                .rules_for(&host)
                .iter()
                .any(|rule| rule.layer == Layer::User && rule.action != new.action)
        });
        let mut present = same_host().filter(has).filter(|rule| rule.layer == Layer::User || !outranked);
        if !present.any(|rule| rule.ports.covers(&new.ports)) {
            self.append(&policy.file, new.action, std::slice::from_ref(new))?;
        }
        Ok(())
    }

    /// Adds a rule on a path to the sandbox's own file, unless it has it already.
    pub fn add_path(&mut self, path: &str, access: Access) -> Result<()> {
        let policy = self.policy.clone();
        let own =
            || policy.filesystem.rules.iter().filter(|rule| rule.layer == Layer::User && rule.path == path);
        if own().any(|rule| {
            rule.access.with(access) == rule.access
                && (rule.access == Access::Deny) == (access == Access::Deny)
        }) {
            return Ok(());
        } else if let Some(deny) = own().find(|rule| rule.access == Access::Deny) {
            bail!("{} would still win; remove that rule first", deny.label());
        }
        let (list, mode) = match access {
            Access::Deny => ("deny", None),
            access => ("allow", Some(("mode", access.to_string()))),
        };
        // It is in force in every project, and outlasts its file.
        let fields = [("path", quote(path))].into_iter().chain(mode).chain([("optional", "true".into())]);
        let item = [Item::Fields(fields.collect())];
        self.rewrite(&policy.file, |text| edit::append(text, &["filesystem", list], &item))
    }

    /// Lets runs sign in to a server with the user's ssh-agent.
    pub fn add_ssh(&mut self, server: &Target) -> Result<()> {
        if self.policy.ssh.contains(server) {
            return Ok(());
        }
        let item = [Item::Scalar(quote(&server.to_string()))];
        self.rewrite(&self.policy.file.clone(), |text| edit::append(text, &["ssh"], &item))
    }

    /// Adds an item to `commands.deny` or `commands.approved`.
    pub fn add_command(&mut self, list: &str, text: &str) -> Result<()> {
        let (policy, item) = (self.policy.clone(), [Item::Scalar(quote(text))]);
        self.rewrite(&policy.file, |text| edit::append(text, &["commands", list], &item))?;
        let after = self.load();
        let has_list = after.valid()?.get(Some(&policy.name))?.commands.is_some();
        ensure!(
            has_list == policy.commands.is_some(),
            "write `allow: []` in the empty `commands` section first"
        );
        Ok(())
    }

    /// The sandbox's own file, with the changes so far.
    pub fn text(&self) -> Option<String> {
        self.changed.get(&*self.policy.file).cloned().unwrap_or_else(|| self.original(&self.policy.file))
    }

    /// For an allow with conditions, one with none on the same host and some of its ports.
    pub fn wider_allow(&self, new: &NewRule) -> Option<Arc<Rule>> {
        let unconditional = [&new.process, &new.methods, &new.paths].iter().all(|list| list.is_empty())
            && new.calls.is_empty();
        let widens = new.credentials.or(new.writes).is_some() || !new.calls.repos.is_empty();
        let wider = |rule: &&Arc<Rule>| {
            rule.action == Action::Allow
                && rule.provider.is_none()
                && rule.host == new.host
                && rule.ports.overlaps(&new.ports)
                && rule.process.is_none()
                && !rule.filters_requests()
        };
        self.policy
            .network
            .rules
            .iter()
            .find(wider)
            .filter(|_| new.action == Action::Allow && !unconditional && !widens)
            .cloned()
    }

    /// Adds rules to a list of the sandbox's own file or of an include.
    pub fn append(&mut self, file: &str, action: Action, rules: &[NewRule]) -> Result<()> {
        let (key, items) = (action.to_string(), rules.iter().map(NewRule::item).collect::<Vec<_>>());
        let keys = self.keys(file, &key);
        self.added.extend_from_slice(rules);
        self.rewrite(file, |text| {
            edit::append(text, &keys, &items).or_else(|| {
                (action == Action::Allow && keys.len() == 1).then(|| edit::append(text, &[], &items))?
            })
        })
    }

    /// Lists an include. A file that does not exist is made with `text`.
    pub fn include(&mut self, file: &str, text: &str) -> Result<()> {
        if self.original(file).is_none() {
            self.changed.insert(file.into(), Some(text.into()));
        }
        if self.lists(file) {
            return Ok(());
        }
        self.rewrite(&self.policy.file.clone(), |own| {
            edit::append(own, &["network", "include"], &[Item::Scalar(file.into())])
        })
    }

    pub fn lists(&self, file: &str) -> bool {
        self.policy.network.lists(file)
    }

    /// Stops listing an include. The file goes too if it still has `text`, and no other sandbox lists it.
    pub fn exclude(&mut self, file: &str, text: Option<&str>) -> Result<()> {
        ensure!(self.lists(file), "{} does not list {file}", self.policy.file);
        let names_it = |item: &crate::yaml::Node| {
            item.text().is_some_and(|listed| tidy(listed.trim().as_ref()) == Path::new(file))
        };
        let without = |own: &str| edit::remove(own, &["network", "include"], names_it);
        self.rewrite(&self.policy.file.clone(), |own| {
            std::iter::successors(Some(own.into()), |own: &String| without(own)).last()
        })?;
        let after = self.load();
        let listed = |policy: &Arc<Policy>| policy.network.lists(file);
        ensure!(
            !after.set.is_some_and(|set| set.get(Some(&self.policy.name)).is_ok_and(listed)),
            "another include lists {file}, or a list that is shared does; remove it there by hand"
        );
        if self.original(file).as_deref() == text && self.shared_with(file).is_none() {
            self.changed.insert(file.into(), None);
        }
        Ok(())
    }

    /// Another sandbox that lists this include.
    fn shared_with(&self, file: &str) -> Option<&str> {
        let mut others =
            self.loaded.set.as_ref()?.sandboxes.values().filter(|other| other.name != self.policy.name);
        others.find(|other| other.network.lists(file)).map(|other| &*other.name)
    }

    /// Takes ports away from a rule.
    pub(super) fn narrow(&mut self, rule: &Rule, ports: &PortSet) -> Result<()> {
        let (file, key) = (&rule.source.file, rule.action.to_string());
        if let Some(other) = self.shared_with(file) {
            bail!(
                "{} at {} would have to change, and the sandbox `{other}` lists that file too; change it by hand",
                rule.label(),
                rule.source
            );
        }
        let (keys, old) = (self.keys(file, &key), NewRule::from(rule));
        let is_it = |item: &crate::yaml::Node| {
            super::parse::rule::parse(&mut crate::yaml::Reader::default(), item, rule.action)
                .is_some_and(|found| NewRule::from(&found) == old)
        };
        self.rewrite(file, |text| edit::remove(text, &keys, is_it))?;
        let rest = NewRule { ports: rule.ports.without(ports), ..old };
        if rest.ports.ranges().is_empty() { Ok(()) } else { self.append(file, rule.action, &[rest]) }
    }

    fn keys<'k>(&self, file: &str, list: &'k str) -> Vec<&'k str> {
        if *self.policy.file == *file { vec!["network", list] } else { vec![list] }
    }

    /// A file as it is on disk.
    pub fn original(&self, file: &str) -> Option<String> {
        self.loaded
            .folder
            .texts
            .get(file)
            .cloned()
            .or_else(|| fs::read_to_string(self.loaded.folder.path.join(file)).ok())
    }

    pub fn rewrite(&mut self, file: &str, change: impl FnOnce(&str) -> Option<String>) -> Result<()> {
        let text = self.changed.get(file).cloned().unwrap_or_else(|| self.original(file));
        let changed = text.and_then(|text| change(&text)).ok_or_else(|| anyhow!("that list of {file} is shared or nested in a way that can't be edited safely; change it by hand"))?;
        self.changed.insert(file.into(), Some(changed));
        Ok(())
    }

    /// The policies as they would be.
    fn load(&self) -> Loaded {
        let mut folder = Folder { frozen: false, ..self.loaded.folder.clone() };
        folder
            .texts
            .extend(self.changed.iter().filter_map(|(file, text)| Some((file.clone(), text.clone()?))));
        folder.load()
    }

    fn check(&self) -> Result<()> {
        if self.changed.is_empty() {
            return Ok(());
        }
        let after = self.load();
        let policy = after
            .valid()
            .context("the change would make the policy invalid, so nothing was written")?
            .get(Some(&self.policy.name))?;
        let hosts: std::collections::HashSet<_> = self.added.iter().map(|rule| &rule.host).collect();
        let found: std::collections::HashSet<_> = policy
            .network
            .rules
            .iter()
            .filter(|rule| hosts.contains(&rule.host))
            .map(|rule| NewRule::from(&**rule))
            .collect();
        ensure!(
            self.added.iter().all(|rule| found.contains(rule)),
            "the edit did not come out as meant, so nothing was written"
        );
        Ok(())
    }

    /// False if a file has changed since it was read. Includes come before the file that lists them, and removals last.
    fn write(&self) -> Result<bool> {
        let mut changes: Vec<_> = self.changed.iter().collect();
        changes.sort_by_key(|(file, text)| (text.is_none(), **file == *self.policy.file));
        for (file, text) in changes {
            let (path, original) = (self.loaded.folder.path.join(file), self.loaded.folder.texts.get(file));
            let unchanged = || {
                original.is_none_or(|original| {
                    Folder::new(&self.loaded.folder.path).read(file).is_ok_and(|now| now == *original)
                })
            };
            let written = match text {
                Some(text) => path
                    .parent()
                    .map_or(Ok(()), fs::create_dir_all)
                    .and_then(|()| write_whole_if(&path, text.as_bytes(), 0o644, unchanged)),
                None => fs::remove_file(&path),
            };
            match written {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(false),
                written => written.with_context(|| format!("writing {}", path.display()))?,
            }
        }
        Ok(true)
    }
}

impl Change {
    /// One for each run of lines that differ.
    fn between(file: &str, old: Option<&str>, new: Option<&str>) -> Vec<Self> {
        let [old, new] = [old, new].map(|text| text.unwrap_or_default().lines().collect::<Vec<_>>());
        let owned = |lines: &[&str]| lines.iter().map(|line| line.to_string()).collect();
        let operations = similar::capture_diff_slices(similar::Algorithm::Myers, &old, &new);
        let hunks = operations.iter().filter(|operation| operation.tag() != similar::DiffTag::Equal);
        let mut changes: Vec<_> = hunks
            .map(|hunk| Self {
                file: file.into(),
                line: hunk.new_range().start + 1,
                removed: owned(&old[hunk.old_range()]),
                added: owned(&new[hunk.new_range()]),
            })
            .collect();
        // An empty file that is made or removed is a change too.
        if changes.is_empty() {
            changes.push(Self { file: file.into(), line: 1, removed: Vec::new(), added: Vec::new() });
        }
        changes
    }
}
