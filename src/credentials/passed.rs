//! Keys that the user has handed to a run as they are. They count as the user's own, and only their hashes are kept.

use std::{
    collections::HashSet,
    ffi::OsString,
    fs::{self, File},
    io::{self, Write},
    os::unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    path::{Path, PathBuf},
};

use super::Profile;
use crate::config::Home;

const NAME: &str = "own-keys";
/// Agents read these, besides the variables of the built-in providers.
const OTHER_VARIABLES: [&str; 3] = ["ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "GOOGLE_API_KEY"];

pub struct Hashes(HashSet<blake3::Hash>);

impl Hashes {
    pub(super) fn read(path: &Path) -> Option<Self> {
        let text = fs::read_to_string(path).ok()?;
        Some(Self(text.lines().filter_map(|line| line.parse().ok()).collect()))
    }

    pub(super) fn contains(&self, key: &str) -> bool {
        self.0.contains(&blake3::hash(key.as_bytes()))
    }
}

/// For one run, and for as long as that lasts.
pub fn of_run(home: &Home, run: &str) -> PathBuf {
    home.run_folder(run).join(NAME)
}

/// For every run.
pub fn of_user(home: &Home) -> PathBuf {
    home.state(NAME)
}

/// The vendors' keys that the user has exported. One may reach a run in another way, and stay in its private home, as by
/// `printenv OPENAI_API_KEY | openshell run -- codex login --with-api-key`.
pub fn exported() -> impl Iterator<Item = OsString> {
    let profiles = Profile::BUILT_IN.into_iter().filter_map(Profile::built_in);
    profiles
        .flat_map(|profile| profile.variables)
        .chain(OTHER_VARIABLES.map(String::from))
        .filter_map(std::env::var_os)
}

pub fn add(file: &Path, keys: impl Iterator<Item = OsString>) -> io::Result<()> {
    let mut new: HashSet<_> = keys.map(|key| blake3::hash(key.as_bytes().trim_ascii())).collect();
    if let Some(Hashes(known)) = (!new.is_empty()).then(|| Hashes::read(file)).flatten() {
        new.retain(|hash| !known.contains(hash));
    }
    if new.is_empty() {
        return Ok(());
    }
    file.parent().map_or(Ok(()), Home::make_private)?;
    let lines: String = new.iter().map(|hash| format!("{hash}\n")).collect();
    File::options().create(true).append(true).mode(0o600).open(file)?.write_all(lines.as_bytes())
}
