//! Brings one subject's versions into line, on disk.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{
    Scope,
    contents::{self, Contents, Listing, Time},
    ledger::{Entry, Inode, Ledger, Store, StoredPath, slot},
    merge::{self, Versions},
    rules::{Change, FileRules, SettingRules},
    subjects::{Kind, Subject},
};
use crate::os::{
    Traced,
    exact::{self, Pinned},
    paths::entries,
    text::random_hex,
};

/// File times are as coarse as the kernel's tick, so a younger file could change again with no sign of it.
const SETTLED: Time = 20_000_000;

/// Past so many versions of one subject, each takes the place of the last.
const MAX_TAKEN: usize = 100;

pub struct Reconciler<'a> {
    pub scope: &'a Scope,
    /// Whether this is the first look at the subject since runs began, at which older changes are the user's.
    pub first_look: bool,
    /// Called with each file and folder before it is read.
    pub visit: &'a mut dyn FnMut(&Path),
    /// Has the run cover each subject that has a copy and a mount point.
    pub remount: &'a dyn Fn(),
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    InLine,
    /// A change had reached the host, and was moved to the copy. If it got past a cover, it is also kept at this path.
    TookBack(Option<PathBuf>),
    /// It could not be read or kept, and was renamed to this.
    SetAside(PathBuf),
    /// It can't be read or kept, and no run has changed it.
    Unmanageable,
}

impl Reconciler<'_> {
    pub fn reconcile(&mut self, ledger: &mut Ledger, subject: &Subject) -> Result<Outcome> {
        let (path, name) = (&subject.path.0, slot(&subject.path.0));
        let host = list(path, subject, self.visit)?;
        let mut entry = match ledger.entries.get(&name) {
            Some(entry) => Entry { subject: subject.clone(), ..entry.clone() },
            None if host.top().is_none() => return Ok(Outcome::InLine),
            None => Entry::new(subject),
        };
        entry.covered |= !entry.has_copy && self.scope.covered.contains(path);
        let is_sealed = entry.sealed.is_some() && entry.sealed == host.top().map(Inode::of);
        if !is_sealed {
            entry.sealed = None;
        }
        let result = self.bring_into_line(ledger, &mut entry, &host);
        let (store, since) = (&self.scope.store, ledger.since(path).unwrap_or(Time::MAX));
        let outcome = match result {
            Ok(outcome) => outcome,
            Err(error) if is_sealed || host.last_change() < since => {
                tracing::debug!("{}: {error:#}", path.display());
                entry.held_by = entry.held_by.or(entry.has_copy.then(|| self.scope.run.clone()));
                Outcome::Unmanageable
            }
            Err(error) => Outcome::SetAside(
                set_aside(store, subject).with_context(|| format!("{}: {error:#}", path.display()))?,
            ),
        };
        ledger.entries.insert(name, entry);
        Ok(outcome)
    }

    fn bring_into_line(&mut self, ledger: &mut Ledger, entry: &mut Entry, host: &Listing) -> Result<Outcome> {
        let (store, subject) = (&self.scope.store, entry.subject.clone());
        let (path, copy_path) = (&subject.path.0, store.copy(entry));
        if entry.has_copy {
            (self.visit)(copy_path.parent().unwrap_or(&copy_path));
        }
        let copy = list(&copy_path, &subject, self.visit)?;
        let fingerprints = [host.fingerprint(), copy.fingerprint()];
        let change = Change::new(self.scope, ledger, entry, host, self.first_look);
        if entry.fingerprints == Some(fingerprints)
            && !entry.leads_to.iter().any(|path| change.is_diverted(&path.0))
        {
            return Ok(Outcome::InLine);
        }

        let before = read(store, entry, host, &copy)?;
        let Merged { after, is_held, leads_to } = self.merge(&change, entry, &before);
        let took_back = after.host != before.host && before.host != before.accepted;
        let mut locks = Vec::new();
        for (file, old, new) in [(path, &before.host, &after.host), (&copy_path, &before.copy, &after.copy)] {
            if subject.kind == Kind::Settings && entry.has_copy && old != new && !took_back {
                // Whoever is changing it causes another event, and so another pass.
                let Some(lock) = GitLock::take(file, old, &subject) else { return Ok(Outcome::InLine) };
                locks.push(lock);
            }
        }
        let mut on_host = before.host.clone();
        let kept = (took_back && entry.covered && !before.accepted.is_empty())
            .then(|| keep_taken(store, path, &on_host))
            .transpose()?;
        if entry.has_copy || is_held {
            let old = if entry.has_copy { &before.copy } else { &Contents::new() };
            contents::write(&copy_path, old, &after.copy, entry.covered)?;
            entry.has_copy = true;
        }
        if took_back && entry.covered && subject.kind != Kind::Settings {
            // The run gets its copy before the host's version is emptied, and what it wrote meanwhile follows.
            prepare_cover(ledger, store, entry)?;
            (self.remount)();
            on_host =
                without_empty_files(list(path, &subject, &mut |_| {})?.read()?, &before.accepted, &subject);
            let late = on_host.iter().filter(|(name, leaf)| before.host.get(*name) != Some(leaf));
            contents::write(
                &copy_path,
                &Contents::new(),
                &late.map(|(name, leaf)| (name.clone(), leaf.clone())).collect(),
                true,
            )?;
        }
        contents::write(path, &on_host, &after.host, entry.covered)?;
        drop(locks);
        contents::write(&store.accepted(path), &before.accepted, &after.accepted, false)?;
        if took_back && entry.covered && after.accepted.is_empty() {
            ledger.mount_points.insert(subject.path.clone());
        }

        let is_settled = host.last_change().max(copy.last_change()) + SETTLED < contents::now();
        entry.fingerprints =
            (is_settled && after.host == before.host && after.copy == before.copy).then_some(fingerprints);
        entry.leads_to = leads_to.into_iter().map(StoredPath).collect();
        let is_news = took_back || entry.held_by.is_none() || copy.last_change() >= self.scope.started;
        if !is_held || is_news {
            entry.held_by = is_held.then(|| self.scope.run.clone());
        }
        Ok(if took_back { Outcome::TookBack(kept) } else { Outcome::InLine })
    }

    fn merge(&self, change: &Change, entry: &Entry, before: &Versions<Contents>) -> Merged {
        if entry.subject.kind == Kind::Settings
            && !before.host.is_empty()
            && let Some(merged) = self.merge_settings(change, entry, before)
        {
            return merged;
        }
        let rules = FileRules(change);
        let after = before.merged(&rules);
        let is_held = after.held(|_, leaf| Some(leaf.clone())).next().is_some();
        Merged { leads_to: rules.leads_to(&after.accepted), after, is_held }
    }

    /// `None` if the file has to be judged as a whole.
    fn merge_settings(&self, change: &Change, entry: &Entry, files: &Versions<Contents>) -> Option<Merged> {
        let (git, scratch) = (self.scope.git.as_ref()?, self.scope.store.0.join("scratch"));
        let mut before = files.settings(git)?;
        let written_copy = before.copy.clone();
        if !entry.has_copy {
            before.copy = merge::shown(&before.accepted);
        }
        let rules = SettingRules(change);
        let after = before.merged(&rules);
        let host =
            match after.host != before.host && after.host == before.accepted && !files.accepted.is_empty() {
                true => files.accepted.clone(),
                false => merge::edited(git, &files.host, &before.host, &after.host, &scratch).ok()?,
            };
        let is_held = after.held(|key, values| merge::shown_values(key, values)).next().is_some();
        let copy = match entry.has_copy {
            true if after.copy == written_copy => files.copy.clone(),
            false if !is_held => host.clone(),
            _ => merge::for_runs(git, &files.host, &before.host, &after.copy, &scratch).ok()?,
        };
        let leads_to = rules.leads_to(&after.accepted);
        Some(Merged { after: Versions { accepted: host.clone(), host, copy }, is_held, leads_to })
    }
}

struct Merged {
    after: Versions<Contents>,
    is_held: bool,
    leads_to: Vec<PathBuf>,
}

/// git's own lock on a file of settings, so that neither we nor git undo the other's change.
struct GitLock(PathBuf);

impl GitLock {
    /// `None` if git has it, or has changed the file since it was read as `expected`.
    fn take(file: &Path, expected: &Contents, subject: &Subject) -> Option<Self> {
        let path = file.with_added_extension("lock");
        let lock = exact::create_new(&path).ok().map(|()| Self(path))?;
        let now = list(file, subject, &mut |_| {}).and_then(|listing| listing.read()).ok()?;
        (without_empty_files(now, expected, subject) == *expected).then_some(lock)
    }
}

impl Drop for GitLock {
    fn drop(&mut self) {
        exact::remove(&self.0).traced("removing git's lock file");
    }
}

pub fn list(path: &Path, subject: &Subject, visit: &mut dyn FnMut(&Path)) -> std::io::Result<Listing> {
    Listing::of(path, |name, metadata| subject.includes(name, metadata), visit)
}

pub fn read_accepted(store: &Store, path: &Path) -> std::io::Result<Contents> {
    Listing::of(&store.accepted(path), |_, _| true, &mut |_| {})?.read()
}

pub fn read(store: &Store, entry: &Entry, host: &Listing, copy: &Listing) -> Result<Versions<Contents>> {
    let accepted = read_accepted(store, &entry.subject.path.0)?;
    let clean = |listing: &Listing| {
        listing.read().map(|contents| without_empty_files(contents, &accepted, &entry.subject))
    };
    Ok(Versions {
        host: clean(host)?,
        copy: if entry.has_copy { clean(copy)? } else { accepted.clone() },
        accepted,
    })
}

/// A new file with nothing in it yet executes nothing, and may be a mount point of ours.
fn without_empty_files(mut contents: Contents, accepted: &Contents, subject: &Subject) -> Contents {
    contents.retain(|name, leaf| {
        leaf.bytes() != Some(&[]) || accepted.contains_key(name) || subject.kind == Kind::Pointer
    });
    contents
}

/// Makes sure that a subject's copy and its mount point both exist, if either does.
pub fn prepare_cover(ledger: &mut Ledger, store: &Store, entry: &Entry) -> Result<()> {
    let (path, copy) = (&entry.subject.path.0, store.copy(entry));
    let Some(is_folder) = Pinned::find(path)?.or(Pinned::find(&copy)?).map(|found| found.metadata.is_dir())
    else {
        return Ok(());
    };
    let inner: Vec<_> = entry.subject.ordinary_folders().filter(|_| is_folder).collect();
    for root in [&copy, path] {
        for place in [root.clone()].into_iter().chain(inner.iter().map(|name| root.join(name))) {
            if Pinned::find(&place)?.is_some() {
                continue;
            } else if root == path {
                let missing = place.ancestors().take_while(|above| above.symlink_metadata().is_err());
                ledger.mount_points.extend(missing.map(|above| StoredPath(above.into())));
            }
            if is_folder { exact::make_folder(&place).map(drop) } else { exact::write(&place, &[], 0o644) }?;
        }
    }
    Ok(())
}

/// Keeps a version that is about to be replaced, and may be the user's own. Returns where.
pub fn keep_taken(store: &Store, path: &Path, contents: &Contents) -> Result<PathBuf> {
    let folder = store.taken(path);
    let number = entries(&folder).count().min(MAX_TAKEN) + 1;
    let place = folder.join(number.to_string()).join(path.file_name().unwrap_or_default());
    contents::write(&place, &Contents::new(), contents, false)?;
    Ok(place)
}

/// The last resort: the host's version gets a name that nothing executes, and the accepted one is put back.
fn set_aside(store: &Store, subject: &Subject) -> Result<PathBuf> {
    let path = &subject.path.0;
    let aside = path.with_added_extension(format!("held-{}", random_hex(3)));
    exact::rename(path, aside.file_name().unwrap_or_default())?;
    contents::write(path, &Contents::new(), &read_accepted(store, path)?, false)?;
    Ok(aside)
}
