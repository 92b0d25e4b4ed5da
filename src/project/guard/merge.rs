//! The three-way merge of a subject's versions: file by file, or for git's settings key by key.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    path::Path,
};

use anyhow::{Result, ensure};

use super::contents::{Contents, Leaf};
use crate::project::git::{self, Git};

/// Each changed key takes a run of git. A file with more is treated as a whole.
const MAX_CHANGED_KEYS: usize = 200;

/// The values of each key, in order.
pub type Settings = BTreeMap<String, Vec<OsString>>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Versions<T> {
    pub host: T,
    pub accepted: T,
    pub copy: T,
}

/// What a merge needs to know of one file or key. A value of `None` is one that is absent.
pub trait Rules<K, V> {
    /// Whether a change that has appeared on the host may stay.
    fn may_stay(&self, key: &K, value: Option<&V>) -> bool;
    /// Whether a change to the copy may go on to the host.
    fn may_pass(&self, key: &K, value: Option<&V>) -> bool;
    /// Whether an accepted value has become dangerous without changing.
    fn is_revoked(&self, key: &K, value: &V) -> bool;
    /// An accepted value as runs see it.
    fn shown(&self, key: &K, value: &V) -> Option<V>;
}

impl<K: Ord + Clone, V: PartialEq + Clone> Versions<BTreeMap<K, V>> {
    /// Afterwards the host has the accepted version, and all that differs from that in the copy is held.
    pub fn merged(&self, rules: &impl Rules<K, V>) -> Self {
        let mut merged = Self { host: BTreeMap::new(), accepted: BTreeMap::new(), copy: BTreeMap::new() };
        for key in self.keys() {
            let [host, accepted, copy] =
                [&self.host, &self.accepted, &self.copy].map(|version| version.get(key).cloned());
            let shown = |value: &Option<V>| rules.shown(key, value.as_ref()?);
            let copy_is_unchanged = copy == shown(&accepted);
            let (accepted, copy) = if host != accepted {
                match (rules.may_stay(key, host.as_ref()), copy_is_unchanged) {
                    (true, true) => (host.clone(), shown(&host)),
                    (true, false) => (host, copy),
                    (false, _) => (accepted, host),
                }
            } else if host.as_ref().is_some_and(|value| rules.is_revoked(key, value)) {
                (None, host)
            } else if !copy_is_unchanged && shown(&accepted) == accepted && rules.may_pass(key, copy.as_ref())
            {
                (copy.clone(), copy)
            } else {
                (accepted, copy)
            };
            merged.accepted.extend(accepted.map(|value| (key.clone(), value)));
            merged.copy.extend(copy.map(|value| (key.clone(), value)));
        }
        Self { host: merged.accepted.clone(), ..merged }
    }

    pub fn held(&self, shown: impl Fn(&K, &V) -> Option<V>) -> impl Iterator<Item = &K> {
        self.keys().into_iter().filter(move |key| {
            let (accepted, copy) = (self.accepted.get(key), self.copy.get(key));
            copy != accepted && copy != accepted.and_then(|value| shown(key, value)).as_ref()
        })
    }

    fn keys(&self) -> BTreeSet<&K> {
        self.host.keys().chain(self.accepted.keys()).chain(self.copy.keys()).collect()
    }
}

impl Versions<Contents> {
    /// `None` unless each version is absent, or is a file that git can read.
    pub fn settings(&self, git: &Git) -> Option<Versions<Settings>> {
        let accepted = parse(git, &self.accepted)?;
        let other = |version: &Contents| {
            if *version == self.accepted { Some(accepted.clone()) } else { parse(git, version) }
        };
        Some(Versions { host: other(&self.host)?, copy: other(&self.copy)?, accepted })
    }
}

/// The settings as runs see them.
pub fn shown(settings: &Settings) -> Settings {
    settings.iter().filter_map(|(key, values)| Some((key.clone(), shown_values(key, values)?))).collect()
}

/// A setting's values, less its secrets.
pub fn shown_values(key: &str, values: &[OsString]) -> Option<Vec<OsString>> {
    let shown: Vec<_> = values.iter().filter_map(|value| git::without_secret(key, value)).collect();
    (!shown.is_empty()).then_some(shown)
}

pub fn parse(git: &Git, file: &Contents) -> Option<Settings> {
    let mut settings = Settings::new();
    if !file.is_empty() {
        for setting in git.parse(file.get(Path::new(""))?.bytes()?).ok()? {
            settings.entry(setting.key).or_default().push(setting.value);
        }
    }
    Some(settings)
}

/// The same as `edited`, less the lines that are comments, where old tokens are often left.
pub fn for_runs(
    git: &Git,
    file: &Contents,
    old: &Settings,
    new: &Settings,
    scratch: &Path,
) -> Result<Contents> {
    let mut file = file.clone();
    if let Some(Leaf::File { bytes, .. }) = file.get_mut(Path::new("")) {
        let mut continues = false;
        let is_setting = |line: &&[u8]| {
            let is_comment = !continues && matches!(line.trim_ascii_start(), [b'#' | b';', ..]);
            continues = !is_comment && line.trim_ascii_end().ends_with(b"\\");
            !is_comment
        };
        *bytes = bytes.split_inclusive(|byte| *byte == b'\n').filter(is_setting).collect::<Vec<_>>().concat();
    }
    edited(git, &file, old, new, scratch)
}

/// The file, which has the settings `old`, edited to have `new`. Its comments and its layout stay.
pub fn edited(
    git: &Git,
    file: &Contents,
    old: &Settings,
    new: &Settings,
    scratch: &Path,
) -> Result<Contents> {
    let keys: BTreeSet<_> =
        old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key)).collect();
    if keys.is_empty() {
        return Ok(file.clone());
    }
    let changes: Vec<_> =
        keys.into_iter().map(|key| (key, new.get(key).map_or(&[][..], Vec::as_slice))).collect();
    let count: usize = changes.iter().map(|(_, values)| values.len().max(1)).sum();
    ensure!(count <= MAX_CHANGED_KEYS, "more than {MAX_CHANGED_KEYS} settings have changed");
    let (bytes, mode) = match file.get(Path::new("")) {
        Some(Leaf::File { bytes, mode }) => (&bytes[..], *mode),
        _ => (&[][..], 0o644),
    };
    let edited =
        Contents::from([("".into(), Leaf::File { bytes: git.edit(bytes, &changes, scratch)?, mode })]);
    ensure!(parse(git, &edited).as_ref() == Some(new), "git did not write the settings as meant");
    Ok(edited)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Even values are harmless.
    struct Parity;

    impl Rules<u8, u8> for Parity {
        fn may_stay(&self, _: &u8, value: Option<&u8>) -> bool {
            value.is_none_or(|value| value % 2 == 0)
        }
        fn may_pass(&self, key: &u8, value: Option<&u8>) -> bool {
            self.may_stay(key, value)
        }
        fn is_revoked(&self, _: &u8, _: &u8) -> bool {
            false
        }
        fn shown(&self, _: &u8, value: &u8) -> Option<u8> {
            Some(*value)
        }
    }

    #[test]
    fn no_new_harmful_value_reaches_the_host_and_none_that_is_taken_back_is_lost() {
        let mut random = fastrand::Rng::with_seed(15);
        for _ in 0..2000 {
            let mut version = || {
                (0..3)
                    .filter_map(|key| Some((key, random.u8(..5).checked_sub(1)?)))
                    .collect::<BTreeMap<_, _>>()
            };
            let before = Versions { host: version(), accepted: version(), copy: version() };
            let after = before.merged(&Parity);
            for (key, value) in after.host.iter().filter(|(_, value)| *value % 2 == 1) {
                assert_eq!(before.accepted.get(key), Some(value), "{before:?}");
            }
            for (key, value) in
                before.host.iter().filter(|(key, value)| before.accepted.get(key) != Some(value))
            {
                assert!(
                    [&after.host, &after.copy].iter().any(|kept| kept.get(key) == Some(value)),
                    "{before:?}"
                );
            }
        }
    }
}
