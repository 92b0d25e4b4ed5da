//! Puts a cleaned copy of a settings file where a run's programs look for it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::{
    os::{
        Traced,
        exact::{self, Pinned},
        paths::{RealPath, rebase},
        text::short_hash,
    },
    sandbox::view::View,
};

const WHY: &str = "a copy of yours, without its secrets";

pub struct Files<'v> {
    pub view: &'v mut View,
}

impl Files<'_> {
    /// `text` is `None` if the user has no such file. A rule on the path takes precedence.
    pub fn provide(&mut self, path: &Path, text: Option<String>) {
        let path = self.resolved(path);
        match (self.in_private_home(&path), self.record(&path)) {
            _ if text.is_some() && self.view.has_rule_on(&path) => {}
            (Some(file), Some(record)) => _ = seed(&file, &record, text).traced("copying a settings file"),
            _ => text.into_iter().for_each(|text| self.show(&path, text)),
        }
    }

    /// Where the text that was last copied to a path is kept.
    pub fn record(&self, path: &Path) -> Option<PathBuf> {
        let name = short_hash(self.resolved(path).as_os_str().as_encoded_bytes());
        Some(self.view.private.as_ref()?.beside.join("copied").join(name))
    }

    /// Where on the host a path inside is kept, if that is in the private home.
    pub fn in_private_home(&self, path: &Path) -> Option<PathBuf> {
        let (path, home) = (self.resolved(path), RealPath::follow(&self.view.home).end);
        let file = rebase(&path, &home, self.view.private_home.as_ref()?)?;
        (self.view.tree.backing(&path).as_ref() == Some(&file)).then_some(file)
    }

    /// Read-only.
    pub fn show(&mut self, path: &Path, text: String) {
        let place = self.view.tree.follow(&self.resolved(path)).end;
        self.view.tree.show_text(&place, text, WHY);
    }

    /// The home may be reached through a symlink.
    fn resolved(&self, path: &Path) -> PathBuf {
        rebase(path, &self.view.home, &RealPath::follow(&self.view.home).end).unwrap_or(path.into())
    }
}

/// The run may change its copy, and that lasts until the user changes the original. `record` has what was last copied.
fn seed(file: &Path, record: &Path, text: Option<String>) -> Result<()> {
    let last = fs::read_to_string(record).ok();
    if last.is_none() && text.is_none() {
        return Ok(());
    }
    let found = Pinned::find(file)?.filter(|found| found.metadata.len() > 0);
    if last == text && found.is_some() {
        return Ok(());
    }
    if let Some(found) = found {
        let now = found.metadata.is_file().then(|| found.read(super::MAX_SIZE).ok()).flatten();
        match &last {
            // It was written in a run, before there was anything to copy, and may hold a login.
            None if now.is_some() => return Ok(()),
            Some(last) if now.as_deref() == Some(last.as_bytes()) => {}
            _ => exact::rename(file, file.with_added_extension("old").file_name().unwrap_or_default())?,
        }
    }
    for path in [file, record] {
        match &text {
            Some(text) => exact::write(path, text.as_bytes(), 0o644)?,
            None => exact::remove(path)?,
        }
    }
    Ok(())
}
