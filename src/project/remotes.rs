//! The repositories that a project's runs may write to: its remotes, less any that a run has added.
//!
//! A remote that a run adds reaches the host, as a harmless setting. Without this record the next run would trust it.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    path::PathBuf,
};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{
    Project,
    git::{Git, Setting},
    named_git_dir,
};
use crate::{
    calls::github,
    config::Home,
    os::{
        Traced,
        paths::{entries, read_small, write_whole},
        text::short_hash,
    },
};

const MAX_SETTINGS: u64 = 4 << 20;

/// A run's view of them. While it lasts, a new remote counts as a run's doing.
pub struct Remotes<'a> {
    folder: PathBuf,
    settings: PathBuf,
    git: Option<&'a Git>,
    /// The run's file in `folder`, and the lock on it. That of a run which was killed is left behind.
    marker: Option<(PathBuf, File)>,
}

/// URLs as git's settings have them.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    /// Of the settings that were last read.
    hash: String,
    own: BTreeSet<String>,
    added_by_runs: BTreeSet<String>,
}

impl<'a> Remotes<'a> {
    pub fn new(home: &Home, project: &Project, git: Option<&'a Git>) -> Self {
        let git_dir = project.shared().map(Into::into).or_else(|| named_git_dir(&project.root));
        let settings = git_dir.unwrap_or(project.root.join(".git")).join("config");
        Self { folder: project.state(home).join("remotes"), settings, git, marker: None }
    }

    /// Each as `host/owner/name`. `user_settings` has the user's `insteadOf`.
    pub fn list(&mut self, run: Option<&str>, user_settings: &[Setting]) -> Result<Vec<String>> {
        let (record, _lock) = self.refresh()?;
        if let Some(path) = run.map(|run| self.folder.join(format!("{run}.run"))) {
            let marker = File::create(&path)?;
            marker.lock()?;
            self.marker = Some((path, marker));
        }
        let settings = Setting::flattened(user_settings);
        Ok(record.own.iter().filter_map(|url| repository(&rewritten(url, &settings))).collect())
    }

    /// Returns the lock on the record too.
    fn refresh(&self) -> Result<(Record, File)> {
        Home::make_private(&self.folder)?;
        let (lock, file) = (File::open(&self.folder)?, self.folder.join("record.json"));
        lock.lock()?;
        let mut record: Record =
            fs::read(&file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        let markers: Vec<_> =
            entries(&self.folder).filter(|path| path.extension().is_some_and(|end| end == "run")).collect();
        let text = read_small(&self.settings, MAX_SETTINGS).unwrap_or_default();
        let hash = short_hash(text.as_bytes());
        if hash != record.hash {
            let may_have_any = text.to_ascii_lowercase().contains("url");
            let settings =
                self.git.filter(|_| may_have_any).map(|git| git.parse(text.as_bytes())).transpose()?;
            let is_url = |key: &str| {
                key.starts_with("remote.") && (key.ends_with(".url") || key.ends_with(".pushurl"))
            };
            let urls = settings.iter().flatten().filter(|setting| is_url(&setting.key));
            let urls = urls.map(|setting| {
                crate::credentials::secrets::without_userinfo(&setting.value.to_string_lossy())
            });
            let is_own = |url: &String| {
                record.own.contains(url) || (markers.is_empty() && !record.added_by_runs.contains(url))
            };
            let (own, added_by_runs) = urls.partition(is_own);
            record = Record { hash, own, added_by_runs };
            write_whole(&file, &serde_json::to_vec(&record)?, 0o600)?;
        }
        for ended in
            markers.iter().filter(|path| File::open(path).is_ok_and(|marker| marker.try_lock().is_ok()))
        {
            fs::remove_file(ended)?;
        }
        Ok((record, lock))
    }
}

impl Drop for Remotes<'_> {
    fn drop(&mut self) {
        if let Some((path, _marker)) = self.marker.take() {
            self.refresh()
                .and_then(|_lock| Ok(fs::remove_file(path)?))
                .traced("recording the project's remotes");
        }
    }
}

/// As by git's `url.<base>.insteadOf`, of which the longest wins.
fn rewritten(url: &str, settings: &[&Setting]) -> String {
    let rewrites = settings.iter().filter_map(|setting| {
        let base = setting.key.strip_prefix("url.")?.strip_suffix(".insteadof")?;
        Some((base, url.strip_prefix(setting.value.to_str()?)?))
    });
    rewrites.min_by_key(|(_, rest)| rest.len()).map_or(url.into(), |(base, rest)| format!("{base}{rest}"))
}

/// `None` for a remote on this machine.
fn repository(url: &str) -> Option<String> {
    let url = url.to_ascii_lowercase();
    let (authority, path) = match url.split_once("://") {
        Some((_, rest)) => rest.split_once('/')?,
        None => url.split_once(':').filter(|(host, _)| !host.contains('/'))?,
    };
    let host = authority.rsplit('@').next()?.split(':').next().filter(|host| !host.is_empty())?;
    let path = path.trim_matches('/').trim_end_matches(".git");
    Some(format!("{}/{path}", github::forge(host.strip_prefix("www.").unwrap_or(host))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_remote_names_the_same_repository() {
        for url in [
            "https://github.com/Me/App",
            "https://me@www.github.com/me/app.git/",
            "git@github.com:me/app.git",
            "ssh://git@ssh.github.com:443/me/app.git",
        ] {
            assert_eq!(repository(url).as_deref(), Some("github.com/me/app"), "{url}");
        }
        assert_eq!([repository("../a:b"), repository("file:///x/y")], [None, None]);
    }
}
