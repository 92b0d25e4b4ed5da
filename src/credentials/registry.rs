//! `state/providers.json`, which only its owner can read.

use std::{collections::BTreeMap, fmt, fs, io, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{
    Agent, KeyLocation, Profile,
    keys::COMMAND_TIMEOUT,
    placeholder::{Shape, shape_of},
};
use crate::{
    config::{Home, Launcher},
    os::{self, paths::write_whole},
    policy::{Breadth, HostPattern},
};

const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Registry {
    version: u32,
    providers: BTreeMap<String, Entry>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Entry {
    /// Left out for a built-in provider, which then follows later versions of its profile.
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<Profile>,
    supply: Supply,
    /// Where a command's programs are looked for: the user's PATH when it was added. 0.1 stored none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    search_path: Vec<PathBuf>,
    /// That of the key which a command or a variable gave when it was added.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    shape: Option<Shape>,
}

/// Where the gateway gets the key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Supply {
    Stored(Secret),
    Env(String),
    Command(String),
}

/// It has no `Display`, and its `Debug` shows nothing.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret(pub(super) String);

impl Registry {
    pub fn path(home: &Home) -> PathBuf {
        home.state("providers.json")
    }

    pub fn load(home: &Home) -> Result<Self> {
        let path = Self::path(home);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Self::default());
            }
            bytes => bytes.with_context(|| format!("reading {}", path.display()))?,
        };
        // The parser's own message may quote a key.
        match serde_json::from_slice::<Self>(&bytes) {
            Ok(registry) if registry.version == VERSION => Ok(registry),
            Ok(_) => bail!("{} was written by a newer OpenShell", path.display()),
            Err(error) => bail!(
                "{} is damaged at line {}; mend it, or remove it and add the keys again",
                path.display(),
                error.line()
            ),
        }
    }

    /// The hosts of each provider that a policy may name.
    pub fn hosts(&self) -> BTreeMap<String, Vec<(HostPattern, u16)>> {
        let names = Profile::BUILT_IN.into_iter().chain(self.names());
        let of_login = |agent: &Agent| {
            (
                agent.provider.into(),
                agent.hosts.iter().filter_map(|host| Some((host.parse().ok()?, 443))).collect(),
            )
        };
        let of_keys = names.filter_map(|name| Some((name.into(), self.profile(name)?.hosts)));
        Agent::ALL.iter().map(of_login).chain(of_keys).collect()
    }

    pub fn profile(&self, name: &str) -> Option<Profile> {
        self.providers.get(name).and_then(|entry| entry.profile.clone()).or_else(|| Profile::built_in(name))
    }

    pub fn supply(&self, name: &str) -> Option<&Supply> {
        self.providers.get(name).map(|entry| &entry.supply)
    }

    pub fn search_path(&self, name: &str) -> &[PathBuf] {
        self.providers.get(name).map_or(&[], |entry| &entry.search_path)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.providers.keys().map(String::as_str)
    }

    /// Fails unless a profile is complete, and its key would go only to hosts with one owner.
    pub fn check(name: &str, profile: &Profile) -> Result<()> {
        crate::policy::sandbox_name(name).map_err(|why| anyhow::anyhow!("bad provider name: {why}"))?;
        ensure!(Agent::of_provider(name).is_none(), "{name} is a login: see `openshell provider login`");
        let is_registry = profile.places.iter().any(|place| matches!(place, KeyLocation::Registry { .. }));
        ensure!(
            Agent::named(name).is_none() || !profile.hosts.is_empty(),
            "for a subscription, use `openshell provider login {name}`; for an API key, add one of {}",
            Profile::known_names()
        );
        ensure!(
            (is_registry || !profile.variables.is_empty()) && !profile.hosts.is_empty(),
            "{name} needs --env and --host, or --registry, since it is not one of {}",
            Profile::known_names()
        );
        for variable in &profile.variables {
            ensure!(
                !variable.is_empty() && variable.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
                "--env takes a variable's name"
            );
        }
        for (host, port) in &profile.hosts {
            ensure!(
                host.breadth() == Breadth::OneOwner,
                "anyone can get a name under {host}, and would be sent the key"
            );
            ensure!(*port != 80, "a key is sent only over TLS, so not to port 80");
        }
        Ok(())
    }

    /// Returns why its command gives no key now, if it does not. It may well work when the key is needed.
    pub fn add(home: &Home, name: &str, profile: Profile, supply: Supply) -> Result<Option<anyhow::Error>> {
        let (mut search_path, mut key, mut failure) = (Vec::new(), supply.known(&profile), None);
        if let Supply::Command(command) = &supply {
            let launcher = Launcher::from_environment(home);
            let fetched = profile.key_from(&mut launcher.shell(command)?);
            (key, failure) = fetched.map_or_else(|error| (None, Some(error)), |key| (Some(key), None));
            search_path = launcher.search_path().into();
        }
        let shape = key.filter(|_| !matches!(supply, Supply::Stored(_))).map(|key| key.shape(&profile));
        let profile = Some(profile).filter(|profile| Profile::built_in(name).as_ref() != Some(profile));
        Self::update(home, |providers| {
            providers.insert(name.into(), Entry { profile, supply, search_path, shape });
            Ok(())
        })?;
        Ok(failure)
    }

    pub fn remove(home: &Home, name: &str) -> Result<()> {
        Self::update(home, |providers| {
            providers.remove(name).map(drop).with_context(|| format!("there is no provider {name:?}"))
        })
    }

    /// That of a provider's key, as far as it is known without running a command.
    pub fn shape(&self, name: &str, profile: &Profile) -> Shape {
        let of_entry =
            |entry: &Entry| entry.supply.known(profile).map(|key| key.shape(profile)).or(entry.shape.clone());
        self.providers.get(name).and_then(of_entry).unwrap_or(profile.shape.clone())
    }

    fn update(home: &Home, change: impl FnOnce(&mut BTreeMap<String, Entry>) -> Result<()>) -> Result<()> {
        let _lock = home.lock("providers")?;
        let mut registry = Self::load(home)?;
        change(&mut registry.providers)?;
        write_whole(&Self::path(home), &serde_json::to_vec_pretty(&registry)?, 0o600)
            .context("saving the providers")
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self { version: VERSION, providers: BTreeMap::new() }
    }
}

impl Supply {
    pub(super) fn known(&self, profile: &Profile) -> Option<Secret> {
        match self {
            Self::Stored(secret) => Some(secret.clone()),
            Self::Env(name) => profile.key_in_environment(name).ok(),
            Self::Command(_) => None,
        }
    }

    /// The text with the placeholder for the key, if it holds the key and that is known without running a command.
    pub fn hide(&self, profile: &Profile, text: &str, placeholder: &str) -> Option<String> {
        let key = self.known(profile)?;
        // A short key would be found in other words.
        let held = key
            .parts(profile)
            .filter(|part| text.trim() == *part || (part.len() >= 8 && text.contains(part)));
        held.fold(None, |hidden: Option<String>, part| {
            Some(hidden.as_deref().unwrap_or(text).replace(part, placeholder))
        })
    }
}

impl Secret {
    /// Takes off the white space that pasting and `echo` add.
    pub fn new(text: &str) -> Result<Self> {
        let key = text.trim_start_matches('\u{feff}').trim();
        ensure!(!key.is_empty(), "the key is empty");
        ensure!(key.len() <= 8192, "the key is longer than 8,192 bytes");
        ensure!(
            key.bytes().all(|byte| byte.is_ascii_graphic()),
            "the key must be one word of ASCII, with no label or second line"
        );
        ensure!(!key.starts_with(['"', '\'']), "the key is in quotes; give it without them");
        Ok(Self(key.into()))
    }

    /// An AWS key is several words.
    pub(super) fn parts(&self, profile: &Profile) -> impl Iterator<Item = &str> {
        self.0.splitn(if profile.signs() { 3 } else { 1 }, ':')
    }

    pub fn shape(&self, profile: &Profile) -> Shape {
        if profile.signs() { profile.shape.clone() } else { shape_of(&self.0, &profile.shape) }
    }

    /// As `new`, for a key that a person has pasted.
    pub fn pasted(text: &str) -> Result<Self> {
        let key = Self::new(text)?;
        ensure!(
            !is_assignment(&key.0),
            "the key starts with a variable's name and `=`; give only what follows"
        );
        Ok(key)
    }
}

/// Whether the text is `NAME=value`, as copied from a `.env` file. In base64, `=` comes only at the end.
fn is_assignment(text: &str) -> bool {
    text.trim_end_matches('=').split_once('=').is_some_and(|(name, _)| {
        let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let names_a_key = ["key", "token", "secret"].iter().any(|end| name.to_lowercase().ends_with(end));
        is_word && (names_a_key || !name.contains(|c: char| c.is_ascii_lowercase()))
    })
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

impl Profile {
    /// What the command says besides could hold the key, so it is in no error.
    fn key_from(&self, command: &mut std::process::Command) -> Result<Secret> {
        let output = os::program::output(command, &[], COMMAND_TIMEOUT)?;
        ensure!(output.status.code() != Some(127), "its program was not found");
        ensure!(output.status.success(), "it failed ({})", output.status);
        self.key_in_output(str::from_utf8(&output.stdout)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_version_1_opens_and_a_damaged_one_is_not_quoted() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home { root: folder.path().into() };
        home.create().unwrap();
        let text = r#"{"version": 1, "providers": {"openai": {"supply": {"stored": "sk-1"}}, "mine": {"supply": {"command": "pass x"},
            "profile": {"variables": ["K"], "hosts": [["a.example", 443]], "places": [{"header": "k"}, "basic"], "shape": ["k-", 9]}}}}"#;
        fs::write(Registry::path(&home), text).unwrap();
        let registry = Registry::load(&home).unwrap();
        assert_eq!(registry.supply("openai"), Some(&Supply::Stored(Secret("sk-1".into()))));
        assert!(registry.profile("mine").unwrap().serves(&"a.example".parse().unwrap()));
        fs::write(Registry::path(&home), text.replace(r#"{"stored": "sk-1"}"#, r#""sk-1""#)).unwrap();
        assert!(!format!("{:#}", Registry::load(&home).unwrap_err()).contains("sk-1"));
    }
}
