//! Whether one change to a subject may stand on the host.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    path::{Path, PathBuf},
};

use super::{
    Scope,
    contents::{Contents, Leaf, Listing, Time, beneath, changed_at},
    harmless::{Judgement, judge},
    ledger::{Entry, Ledger},
    merge::{Rules, Settings, shown_values},
    reconcile::read_accepted,
    subjects::{Kind, Subject},
};
use crate::{
    credentials::secrets::without_userinfo,
    os::paths::{RealPath, rebase},
};

/// What is known of who changed a subject on the host.
pub struct Change<'a> {
    scope: &'a Scope,
    subject: Subject,
    since: Time,
    /// No run can have made any of it.
    all_by_user: bool,
    /// The files that the user changed before runs began.
    older: BTreeSet<PathBuf>,
}

pub struct FileRules<'a>(pub &'a Change<'a>);
pub struct SettingRules<'a>(pub &'a Change<'a>);

impl<'a> Change<'a> {
    pub fn new(scope: &'a Scope, ledger: &Ledger, entry: &Entry, host: &Listing, first_look: bool) -> Self {
        let (subject, since) =
            (entry.subject.clone(), ledger.since(&entry.subject.path.0).unwrap_or(Time::MAX));
        // An old file proves nothing if a run could have prepared it earlier, and has now moved its folder here. A
        // repository that was whole before, and has only been moved, was checked then or is the user's.
        let is_old = |path: &Path| path.symlink_metadata().is_ok_and(|found| changed_at(&found) < since);
        let (path, anchor) = (&subject.path.0, &subject.anchor.0);
        let mut between =
            path.ancestors().skip(1).take_while(|folder| folder != anchor && folder.starts_with(anchor));
        let was_whole = between.all(is_old) && (is_old(anchor) || is_old(&anchor.join(".git")));
        let is_older =
            |changed: Time| changed < since && (was_whole || (first_look && changed > ledger.last_end));
        let older = host
            .entries
            .iter()
            .filter(|(.., changed)| is_older(*changed))
            .map(|(name, ..)| name.clone())
            .collect();
        // The very files that were accepted, in a repository that has been renamed.
        let is_unchanged = |known: &Entry| {
            known.subject.kind == subject.kind
                && known.subject.path.0.file_name() == subject.path.0.file_name()
                && known.fingerprints.is_some_and(|[accepted, _]| accepted == host.fingerprint())
        };
        let all_by_user = entry.sealed.is_some()
            || (entry.fingerprints.is_none() && ledger.entries.values().any(is_unchanged));
        Self { scope, subject, since, all_by_user, older }
    }

    /// Whether the path leads through a symlink that a run may have made.
    pub fn is_diverted(&self, path: &Path) -> bool {
        let is_new =
            |link: &PathBuf| link.symlink_metadata().is_ok_and(|found| changed_at(&found) >= self.since);
        let is_pointer = matches!(self.subject.kind, Kind::Settings | Kind::Pointer);
        is_pointer
            && RealPath::follow(path).links.iter().any(|link| self.scope.is_watched(link) && is_new(link))
    }

    fn is_by_user(&self, name: &Path) -> bool {
        self.all_by_user || self.older.contains(name)
    }

    /// Whether the path is one whose git folders are all watched.
    fn is_watched(&self, path: &Path) -> bool {
        !self.is_diverted(path) && self.scope.is_watched(&RealPath::follow(path).end)
    }

    /// What a relative remote starts from.
    fn work_tree(&self) -> &Path {
        let anchor = &self.subject.anchor.0;
        anchor.parent().filter(|_| anchor.ends_with(".git")).unwrap_or(anchor)
    }
}

impl FileRules<'_> {
    /// Where its symlinks lead, or the git folder that it points to.
    pub fn leads_to(&self, contents: &Contents) -> Vec<PathBuf> {
        let target = |(name, leaf): (&PathBuf, &Leaf)| match leaf {
            Leaf::Link(target) => Some(beneath(&self.0.subject.path.0, name).parent()?.join(target)),
            leaf => self.pointee(leaf),
        };
        contents.iter().filter_map(target).collect()
    }

    fn pointee(&self, leaf: &Leaf) -> Option<PathBuf> {
        let Subject { path, anchor, kind } = &self.0.subject;
        let text = str::from_utf8(leaf.bytes().filter(|_| *kind == Kind::Pointer)?).ok()?;
        let text =
            Some(text.strip_suffix('\n').unwrap_or(text)).filter(|text| !text.contains(char::is_control))?;
        if path.0.ends_with("commondir") {
            // Only as `git worktree add` writes it.
            return (text == "../.." && anchor.0.parent()?.ends_with("worktrees"))
                .then(|| anchor.0.join(text));
        }
        Some(anchor.0.join(text.strip_prefix("gitdir: ")?))
    }

    /// Whether the project's root has the same file at the same place, as a new worktree's checkout does.
    fn has_twin(&self, name: &Path, leaf: &Leaf) -> bool {
        let (Subject { path, anchor, .. }, scope) = (&self.0.subject, self.0.scope);
        let twin = rebase(&path.0, &anchor.0, &scope.root).filter(|twin| *twin != path.0);
        let accepted = twin.and_then(|twin| read_accepted(&scope.store, &twin).ok()).unwrap_or_default();
        leaf.bytes().is_some() && accepted.get(name).and_then(Leaf::bytes) == leaf.bytes()
    }
}

impl Rules<PathBuf, Leaf> for FileRules<'_> {
    fn may_stay(&self, name: &PathBuf, leaf: Option<&Leaf>) -> bool {
        self.0.is_by_user(name)
            || leaf.is_none_or(|leaf| self.may_pass(name, Some(leaf)) || self.has_twin(name, leaf))
    }

    fn may_pass(&self, _: &PathBuf, leaf: Option<&Leaf>) -> bool {
        leaf.and_then(|leaf| self.pointee(leaf)).is_some_and(|git_dir| self.0.is_watched(&git_dir))
    }

    fn is_revoked(&self, _: &PathBuf, leaf: &Leaf) -> bool {
        self.pointee(leaf).is_some_and(|git_dir| self.0.is_diverted(&git_dir))
    }

    fn shown(&self, _: &PathBuf, leaf: &Leaf) -> Option<Leaf> {
        Some(leaf.clone())
    }
}

impl SettingRules<'_> {
    pub fn leads_to(&self, settings: &Settings) -> Vec<PathBuf> {
        let paths = settings
            .iter()
            .flat_map(|(key, values)| values.iter().filter_map(|value| self.path_in(key, value)));
        paths.collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn path_in(&self, key: &str, value: &OsString) -> Option<PathBuf> {
        match judge(key, value.to_str()?) {
            Judgement::Remote(path) => Some(self.0.work_tree().join(path)),
            Judgement::WorkTree(path) => Some(self.0.subject.anchor.0.join(path)),
            _ => None,
        }
    }

    fn is_harmless(&self, key: &str, value: &OsString) -> bool {
        let (change, path) = (self.0, self.path_in(key, value));
        match (judge(key, &value.to_string_lossy()), path) {
            (Judgement::Harmless, _) => true,
            (Judgement::Bare, _) => !change.subject.anchor.0.ends_with(".git"),
            (Judgement::Remote(_), Some(path)) => {
                change.is_watched(&path)
                    || !(change.is_diverted(&path) || change.scope.runs_could_write(&path))
            }
            // Only a submodule's, whose work tree is watched like any other.
            (Judgement::WorkTree(_), Some(path)) => {
                change.subject.anchor.0.iter().any(|part| part == "modules")
                    && change.is_watched(&path)
                    && path.join(".git").is_file()
            }
            _ => false,
        }
    }
}

impl Rules<String, Vec<OsString>> for SettingRules<'_> {
    fn may_stay(&self, key: &String, values: Option<&Vec<OsString>>) -> bool {
        // A secret that was taken back would land in the copy, which runs can read.
        let is_secret = ["extraheader", "token", "password", "pass", "smtppass"]
            .iter()
            .any(|name| key.ends_with(&format!(".{name}")));
        let is_plain_secret = is_secret && !key.starts_with("alias.") && !key.starts_with("pager.");
        let rewritten = key.strip_prefix("url.").and_then(|rest| rest.strip_suffix(".insteadof"));
        let is_login = rewritten.is_some_and(|url| {
            without_userinfo(url) != url && judge("remote.x.url", url) == Judgement::Harmless
        });
        self.0.is_by_user("".as_ref())
            || is_login
            || is_plain_secret
            || values.is_none()
            || self.may_pass(key, values)
    }

    fn may_pass(&self, key: &String, values: Option<&Vec<OsString>>) -> bool {
        match values {
            Some(values) => values.iter().all(|value| self.is_harmless(key, value)),
            // Removing a setting such as `core.hooksPath` changes what runs, too.
            None => ["", "true", "none"].iter().any(|value| judge(key, value) != Judgement::MayExecute),
        }
    }

    fn is_revoked(&self, key: &String, values: &Vec<OsString>) -> bool {
        values.iter().filter_map(|value| self.path_in(key, value)).any(|path| self.0.is_diverted(&path))
    }

    fn shown(&self, key: &String, values: &Vec<OsString>) -> Option<Vec<OsString>> {
        shown_values(key, values)
    }
}
