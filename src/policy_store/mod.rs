//! Where the policy comes from, and which one is in force. A new policy takes over whole, or not at all.

mod edits;
mod watch;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
pub use watch::watch;

use crate::{
    audit::{Audit, Event, Notice, Part, Payload},
    config::Home,
    credentials::{Agent, Registry, logins::Login},
    os::{Traced, paths::write_whole, text::counted},
    policy::{Folder, Loaded, PolicySet},
    yaml::Problems,
};

const LAST_GOOD: &str = "last-good-policy.json";

pub struct PolicyStore {
    home: Home,
    source: Folder,
    audit: Arc<Audit>,
    in_force: Mutex<Arc<InForce>>,
    /// Held through a reload, and through the start of a run, so that no run misses a policy.
    changing: Mutex<()>,
    enforce: Box<Enforce>,
}

/// Puts new policies in force for what is running. Returns remarks for the log.
type Enforce = dyn Fn(&PolicySet, &Folder) -> Vec<String> + Send + Sync;

#[derive(Default, Clone)]
pub struct InForce {
    pub set: Arc<PolicySet>,
    /// The texts that it was made from.
    pub folder: Arc<Folder>,
    pub fingerprint: u64,
    pub since: Timestamp,
    /// What is wrong with the files on disk, if they are not what is in force.
    pub failure: Option<Problems>,
    /// The files that the last attempt looked for.
    wanted: Vec<PathBuf>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Reloaded {
    pub ok: bool,
    pub problems: Problems,
    /// What happened, in a line.
    pub message: String,
}

/// While it lives, the policy in force changes only through it.
pub struct Hold<'a> {
    store: &'a PolicyStore,
    _changing: MutexGuard<'a, ()>,
}

impl PolicyStore {
    /// If the files have errors, it starts with the policy that was last in force.
    pub fn open(home: Home, source: Folder, audit: Arc<Audit>, enforce: Box<Enforce>) -> Result<Arc<Self>> {
        let store = Arc::new(Self {
            home,
            source,
            audit,
            in_force: Mutex::default(),
            changing: Mutex::default(),
            enforce,
        });
        let loaded = store.folder().load();
        if loaded.set.is_none() {
            // What was saved from one `--policy` file must not stand in for another, or for the home's.
            let saved =
                last_good(&store.home).filter(|saved| single_file(saved) == single_file(&store.source));
            let saved = saved.map(|folder| folder.load()).filter(|saved| saved.set.is_some());
            store.hold().apply(saved.context(loaded.problems.clone())?);
        }
        store.hold().apply(loaded);
        Ok(store)
    }

    pub fn in_force(&self) -> Arc<InForce> {
        self.in_force.lock().clone()
    }

    /// The policy folder as it is on disk now.
    pub fn folder(&self) -> Folder {
        with_providers(&self.home, self.source.clone())
    }

    /// The file that `--policy` named, if the policy is not the home's.
    pub fn single_file(&self) -> Option<PathBuf> {
        single_file(&self.source)
    }

    pub fn hold(&self) -> Hold<'_> {
        Hold { store: self, _changing: self.changing.lock() }
    }

    /// Reads the files again, even if they seem unchanged.
    pub fn reload(&self) -> Reloaded {
        self.hold().reload()
    }

    fn save(&self, folder: &Folder) {
        let path = self.home.state(LAST_GOOD);
        let bytes = serde_json::to_vec(folder).map_err(Into::into);
        if let Err(error) = bytes.and_then(|bytes| write_whole(&path, &bytes, 0o600)) {
            // An older policy must not come back after a restart.
            std::fs::remove_file(&path).traced("removing the saved policy");
            self.audit.faults.note(Part::Log, format!("can't save the policy in force: {error}"));
        }
    }
}

impl Hold<'_> {
    pub fn reload(&self) -> Reloaded {
        self.apply(self.store.folder().load())
    }

    fn apply(&self, Loaded { set, problems, folder, wanted, .. }: Loaded) -> Reloaded {
        let Some(set) = set else { return self.reject(problems, wanted) };
        let (store, fingerprint, folder) = (self.store, folder.fingerprint(), Arc::new(folder));
        let new = InForce {
            set: set.clone(),
            folder: folder.clone(),
            fingerprint,
            since: Timestamp::now(),
            failure: None,
            wanted,
        };
        let old = std::mem::replace(&mut *store.in_force.lock(), Arc::new(new));
        store.audit.faults.set(Part::Policy, None);
        let rules = format!("{} in force", counted(set.rule_count(), "network rule"));
        let message = [vec![rules], (store.enforce)(&set, &folder)].concat().join("; ");
        if fingerprint != old.fingerprint {
            store.save(&folder);
        }
        store.audit.notice(Event::notice(Notice::Reload, &message));
        Reloaded { ok: true, problems, message }
    }

    fn reject(&self, problems: Problems, wanted: Vec<PathBuf>) -> Reloaded {
        let (store, old) = (self.store, self.store.in_force());
        let message = "the policy was not reloaded; the last good one stays in force".to_owned();
        *store.in_force.lock() =
            Arc::new(InForce { failure: Some(problems.clone()), wanted, ..(*old).clone() });
        if let Some(first) = problems.first_error().filter(|_| old.failure.as_ref() != Some(&problems)) {
            let (error, source) = (first.summary(), first.source.to_string());
            store.audit.faults.set(Part::Policy, Some(error.clone()));
            store.audit.notice(Event::new(Payload::ReloadFailed { message: message.clone(), error, source }));
        }
        Reloaded { ok: false, problems, message }
    }
}

/// The texts of the policy that was last in force.
pub fn last_good(home: &Home) -> Option<Folder> {
    serde_json::from_slice(&std::fs::read(home.state(LAST_GOOD)).ok()?).traced("reading the saved policy")
}

/// Tells a policy folder which providers there are. A damaged registry must not stop a reload, so the
/// providers then stay as they were when a policy was last put in force.
pub fn with_providers(home: &Home, folder: Folder) -> Folder {
    let registry = match Registry::load(home) {
        Ok(registry) => registry,
        Err(_) if let Some(saved) = last_good(home) => return folder.with_providers_of(&saved),
        Err(_) => Registry::default(),
    };
    let logins =
        Agent::ALL.iter().filter(|agent| Login::path(home, agent).exists()).map(|agent| agent.provider);
    let with_keys = registry.names().chain(logins).map(String::from).collect();
    Folder { providers: registry.hosts(), with_keys, ..folder }
}

fn single_file(folder: &Folder) -> Option<PathBuf> {
    folder.alone.then(|| folder.path.join(&folder.main))
}
