//! The changes that are held back from the host: listing them, and releasing or discarding them.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{
    contents::{self, Contents, Leaf, beneath},
    ledger::{Entry, Store, slot},
    merge::{self, Settings, Versions},
    reconcile::{keep_taken, list, read},
    subjects::Kind,
};
use crate::{
    config::Home,
    os::paths::remove_tree,
    project::{Project, git::Git},
};

/// One file's change.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Held {
    pub path: PathBuf,
    pub run: String,
    /// For a file of git's settings, these have only the settings that differ.
    pub old: Option<Leaf>,
    pub new: Option<Leaf>,
    /// Why it can't be shown.
    pub problem: Option<String>,
    subject: PathBuf,
}

pub struct HeldChanges {
    store: Store,
    git: Option<Git>,
}

impl HeldChanges {
    pub fn new(home: &Home, project: &Project, git: Option<Git>) -> Self {
        Self { store: Store(project.state(home)), git }
    }

    /// The subjects in which anything is held, in repositories that still exist. It reads only the ledger.
    pub fn subjects(&self) -> Result<Vec<PathBuf>> {
        let mut paths: Vec<_> = self
            .entries()?
            .into_iter()
            .filter(|entry| entry.subject.anchor.0.exists())
            .map(|entry| entry.subject.path.0)
            .collect();
        paths.sort();
        Ok(paths)
    }

    pub fn list(&self) -> Result<Vec<Held>> {
        let mut all = Vec::new();
        for entry in self.entries()? {
            match self.versions(&entry) {
                Ok(versions) => all.extend(self.held_in(&entry, &versions)),
                Err(error) => all.push(Held {
                    path: entry.subject.path.0.clone(),
                    run: entry.held_by.clone().unwrap_or_default(),
                    problem: Some(format!(
                        "{error:#}; it can only be discarded, or taken by hand from {}",
                        self.store.copy(&entry).display()
                    )),
                    subject: entry.subject.path.0,
                    ..Held::default()
                }),
            }
        }
        all.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(all)
    }

    /// Puts a change on the host, or without `release` removes it from the copy. It fails if a run has changed it again.
    /// Returns where the version that this replaces is kept, if there was one.
    pub fn settle(&self, held: &Held, release: bool) -> Result<Option<PathBuf>> {
        self.store.update(|ledger| {
            let is_in_use = ledger.since(&held.subject).is_some();
            let entry = ledger.entries.get_mut(&slot(&held.subject)).context("it is no longer held")?;
            if held.problem.is_some() {
                ensure!(!release, "{} can only be discarded", held.path.display());
                remove_tree(self.store.copy(entry).parent().context("it has no folder")?)?;
                (entry.has_copy, entry.held_by, entry.fingerprints) = (false, None, None);
                return Ok(None);
            }
            let before = self.versions(entry)?;
            ensure!(
                self.held_in(entry, &before).contains(held),
                "{} has changed since it was shown",
                held.path.display()
            );
            let after = self.settled(entry, &before, held.path.strip_prefix(&held.subject)?, release)?;
            let mut replaced = if release { before.host.clone() } else { before.copy.clone() };
            replaced.retain(|name, _| beneath(&held.subject, name) == held.path);
            let kept = (!replaced.is_empty())
                .then(|| keep_taken(&self.store, &held.subject, &replaced))
                .transpose()?;
            contents::write(&self.store.accepted(&held.subject), &before.accepted, &after.accepted, false)?;
            contents::write(&held.subject, &before.host, &after.host, entry.covered && is_in_use)?;
            contents::write(&self.store.copy(entry), &before.copy, &after.copy, entry.covered)?;
            entry.fingerprints = None;
            if self.held_in(entry, &after).is_empty() {
                entry.held_by = None;
            }
            Ok(kept)
        })
    }

    fn settled(
        &self,
        entry: &Entry,
        before: &Versions<Contents>,
        name: &Path,
        release: bool,
    ) -> Result<Versions<Contents>> {
        let mut after = before.clone();
        if let Some((git, settings)) = self.settings(entry, before) {
            let (scratch, mut host) = (self.store.0.join("scratch"), settings.host.clone());
            if !release {
                after.copy = merge::edited(
                    git,
                    &before.copy,
                    &settings.copy,
                    &merge::shown(&settings.accepted),
                    &scratch,
                )?;
                return Ok(after);
            }
            let mut accepted = settings.accepted.clone();
            for key in held_keys(&settings) {
                [&mut host, &mut accepted]
                    .into_iter()
                    .for_each(|version| put(version, key.clone(), settings.copy.get(key)));
            }
            after.host = merge::edited(git, &before.host, &settings.host, &host, &scratch)?;
            after.accepted = merge::edited(git, &before.accepted, &settings.accepted, &accepted, &scratch)?;
        } else if release {
            [&mut after.host, &mut after.accepted]
                .into_iter()
                .for_each(|version| put(version, name.into(), before.copy.get(name)));
        } else {
            put(&mut after.copy, name.into(), before.accepted.get(name));
        }
        Ok(after)
    }

    fn held_in(&self, entry: &Entry, versions: &Versions<Contents>) -> Vec<Held> {
        let subject = &entry.subject.path.0;
        let held = |name: &Path, old, new| Held {
            path: beneath(subject, name),
            run: entry.held_by.clone().unwrap_or_default(),
            old,
            new,
            problem: None,
            subject: subject.clone(),
        };
        let Some((_, settings)) = self.settings(entry, versions) else {
            let names = versions.held(|_, leaf| Some(leaf.clone()));
            return names
                .map(|name| held(name, versions.host.get(name).cloned(), versions.copy.get(name).cloned()))
                .collect();
        };
        let keys = held_keys(&settings);
        let lines = |version: &Settings| {
            let line = |key: &String, value: &OsString| {
                format!("{key} = {}\n", value.to_string_lossy().replace('\n', "\\n"))
            };
            let lines = keys
                .iter()
                .flat_map(|key| version.get(*key).into_iter().flatten().map(|value| line(key, value)));
            Some(Leaf::File { bytes: lines.collect::<String>().into(), mode: 0o644 })
        };
        Vec::from_iter(
            (!keys.is_empty()).then(|| held("".as_ref(), lines(&settings.host), lines(&settings.copy))),
        )
    }

    fn settings(&self, entry: &Entry, versions: &Versions<Contents>) -> Option<(&Git, Versions<Settings>)> {
        let git = self.git.as_ref().filter(|_| entry.subject.kind == Kind::Settings)?;
        Some((git, versions.settings(git)?))
    }

    fn versions(&self, entry: &Entry) -> Result<Versions<Contents>> {
        let path = &entry.subject.path.0;
        let [host, copy] =
            [path, &self.store.copy(entry)].map(|path| list(path, &entry.subject, &mut |_| {}));
        read(&self.store, entry, &host?, &copy?)
            .with_context(|| format!("reading what is held of {}", path.display()))
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        if !self.store.0.exists() {
            return Ok(Vec::new());
        }
        self.store.update(|ledger| {
            Ok(ledger.entries.values().filter(|entry| entry.held_by.is_some()).cloned().collect())
        })
    }
}

fn held_keys(settings: &Versions<Settings>) -> Vec<&String> {
    settings.held(|key, values| merge::shown_values(key, values)).collect()
}

fn put<K: Ord, V: Clone>(version: &mut std::collections::BTreeMap<K, V>, key: K, value: Option<&V>) {
    match value {
        Some(value) => version.insert(key, value.clone()),
        None => version.remove(&key),
    };
}
