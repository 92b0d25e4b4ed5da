//! The gateway's access to the keys. A change to the registry applies to the next request.

use std::{
    collections::HashMap,
    path::PathBuf,
    process::Stdio,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tokio::io::AsyncReadExt;

use super::{
    Placeholder, Profile, Registry, Secret, Supply, file_cache::FileCache, logins::Session, passed::Hashes,
};
use crate::{
    config::{Home, Launcher},
    os::{self, paths::Stamp},
};

/// How long a command's answer is used, and how long its failure is.
const REMEMBER: [Duration; 2] = [Duration::from_secs(300), Duration::from_secs(5)];
pub(super) const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Keys {
    pub home: Home,
    /// Held through each refresh of a login, so that those which wait take no thread.
    pub refreshing: tokio::sync::Mutex<()>,
    pub(super) sessions: FileCache<Session>,
    pub(super) passed: FileCache<Hashes>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// The registry's.
    stamp: Option<Stamp>,
    /// By sandbox and provider.
    keys: HashMap<(Arc<str>, String), Option<Arc<Key>>>,
}

pub(super) struct Key {
    pub name: String,
    pub profile: Profile,
    pub placeholder: Placeholder,
    supply: Option<Supply>,
    search_path: Vec<PathBuf>,
    /// Locked while the command runs, so that many requests start it once.
    fetched: tokio::sync::Mutex<Option<(Instant, Result<Secret, String>)>>,
}

impl Keys {
    pub fn new(home: Home) -> Self {
        let (refreshing, known) = Default::default();
        Self { home, refreshing, sessions: FileCache::new(), passed: FileCache::new(), known }
    }

    /// Waits a while for a refresh of a login that is under way, whose new tokens would otherwise be lost. None starts
    /// while the result is held.
    pub fn finish_refreshing(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        let pause = || std::thread::sleep(Duration::from_millis(10));
        (0..500).find_map(|_| self.refreshing.try_lock().inspect_err(|_| pause()).ok())
    }

    /// `None` for a login, and for a provider that is no longer known.
    pub(super) async fn key(&self, sandbox: &Arc<str>, name: &str) -> Result<Option<Arc<Key>>> {
        let (stamp, id) = (Stamp::of(Registry::path(&self.home)), (sandbox.clone(), name.to_owned()));
        if let Some(key) = self.known.lock().as_of(stamp).get(&id) {
            return Ok(key.clone());
        }
        let (home, (sandbox, name)) = (self.home.clone(), id.clone());
        let key = os::unblock(move || Key::load(&home, &sandbox, &name)).await?;
        Ok(self.known.lock().as_of(stamp).entry(id).or_insert(key.map(Arc::new)).clone())
    }
}

impl Known {
    /// Forgets all if the registry has changed.
    fn as_of(&mut self, stamp: Option<Stamp>) -> &mut HashMap<(Arc<str>, String), Option<Arc<Key>>> {
        if self.stamp != stamp {
            *self = Self { stamp, keys: HashMap::new() };
        }
        &mut self.keys
    }
}

impl Key {
    fn load(home: &Home, sandbox: &str, name: &str) -> Result<Option<Self>> {
        let registry = Registry::load(home)?;
        let Some(profile) = registry.profile(name) else { return Ok(None) };
        Ok(Some(Self {
            name: name.into(),
            placeholder: Placeholder::new(home, sandbox, name, &profile)?,
            profile,
            supply: registry.supply(name).cloned(),
            search_path: registry.search_path(name).into(),
            fetched: tokio::sync::Mutex::default(),
        }))
    }

    /// Whether this is the real key, as a container has it.
    pub fn is(&self, value: &str) -> bool {
        let known = self.supply.as_ref().and_then(|supply| supply.known(&self.profile));
        known.is_some_and(|key| key.0.as_bytes().ct_eq(value.as_bytes()).into())
    }

    pub async fn secret(&self, home: &Home) -> Result<Secret> {
        self.fetch(home).await.with_context(|| format!("the key of {} is not to be had", self.name))
    }

    async fn fetch(&self, home: &Home) -> Result<Secret> {
        match self.supply.as_ref().context("it was removed; `openshell provider add` puts it back")? {
            // The file may have been edited by hand.
            Supply::Stored(secret) => Secret::new(&secret.0),
            Supply::Env(name) => self.profile.key_in_environment(name),
            Supply::Command(command) => {
                let mut fetched = self.fetched.lock().await;
                let result = match fetched
                    .take()
                    .filter(|(at, result)| at.elapsed() < REMEMBER[usize::from(result.is_err())])
                {
                    Some(fresh) => fresh,
                    None => {
                        let result = tokio::time::timeout(COMMAND_TIMEOUT, self.run(home, command))
                            .await
                            .context("its command took too long");
                        (Instant::now(), result.flatten().map_err(|error| format!("{error:#}")))
                    }
                };
                fetched.insert(result).1.clone().map_err(anyhow::Error::msg)
            }
        }
    }

    /// What a command says besides the key could hold that too, and is dropped.
    async fn run(&self, home: &Home, command: &str) -> Result<Secret> {
        let (home, search_path, command) = (home.clone(), self.search_path.clone(), command.to_owned());
        let vetted = os::unblock(move || match search_path.is_empty() {
            true => Launcher::from_usual_folders(&home).shell(&command),
            false => Launcher::new(&home, search_path).shell(&command),
        });
        let mut shell = tokio::process::Command::from(vetted.await?);
        shell.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
        let (mut child, mut output) = (shell.spawn()?, String::new());
        child.stdout.take().context("no pipe")?.take(1 << 16).read_to_string(&mut output).await?;
        let status = child.wait().await?;
        ensure!(
            status.code() != Some(127),
            "its command was not found outside the folders that a run can write; `provider add` it again"
        );
        ensure!(status.success(), "its command failed ({status})");
        self.profile.key_in_output(&output)
    }
}
