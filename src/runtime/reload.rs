//! Swaps the policy whole, or not at all.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Runtime;
use crate::{
    audit::{Event, Kind, Part},
    config::Home,
    credentials::Registry,
    os::{paths::write_whole, text::counted},
    policy::{Folder, Loaded, Policy, PolicySet},
    yaml::Problems,
};

const LAST_GOOD: &str = "last-good-policy.json";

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
    pub wanted: Vec<PathBuf>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Reloaded {
    pub ok: bool,
    pub problems: Problems,
    /// What happened, in a line.
    pub message: String,
}

/// The texts of the policy that was last in force.
pub fn last_good(home: &Home) -> Option<Folder> {
    serde_json::from_slice(&std::fs::read(home.state(LAST_GOOD)).ok()?).ok()
}

/// Tells a policy folder which providers there are. A damaged registry must not stop a reload, so the
/// providers then stay as they were when a policy was last put in force.
pub fn with_providers(home: &Home, folder: Folder) -> Folder {
    let providers = match Registry::load(home) {
        Ok(registry) => registry.hosts(),
        Err(_) => last_good(home).map_or_else(|| Registry::default().hosts(), |saved| saved.providers),
    };
    Folder { providers, ..folder }
}

impl Runtime {
    /// Reads the files again, even if they seem unchanged.
    pub fn reload(&self) -> Reloaded {
        let _changing = self.changing.lock();
        self.apply(self.folder().load())
    }

    pub(super) fn first_load(&self) -> Result<()> {
        let loaded = self.folder().load();
        if loaded.set.is_none() {
            // What was saved from one `--policy` file must not stand in for another, or for the home's.
            let file = |folder: &Folder| folder.alone.then(|| folder.path.join(&folder.main));
            let saved = last_good(&self.home)
                .filter(|saved| file(saved) == file(&self.source))
                .map(|folder| folder.load())
                .filter(|saved| saved.set.is_some());
            self.apply(saved.context(loaded.problems.clone())?);
        }
        self.apply(loaded);
        Ok(())
    }

    /// The caller holds `changing`.
    pub(super) fn apply(&self, loaded: Loaded) -> Reloaded {
        let (old, Loaded { set, problems, folder, wanted, .. }) = (self.in_force(), loaded);
        let failure = problems.first_error().filter(|_| set.is_none());
        self.audit.faults.set(Part::Policy, failure.map(|problem| problem.summary()));
        let Some(set) = set else {
            let message = "the policy was not reloaded; the last good one stays in force".to_owned();
            *self.in_force.lock() =
                Arc::new(InForce { failure: Some(problems.clone()), wanted, ..(*old).clone() });
            if let Some(first) = problems.first_error().filter(|_| old.failure.as_ref() != Some(&problems)) {
                let event = Event::notice(Kind::Reload, &message);
                self.audit.notice(Event {
                    error: first.summary(),
                    source: first.source.to_string(),
                    ..event
                });
            }
            return Reloaded { ok: false, problems, message };
        };
        let (fingerprint, folder) = (folder.fingerprint(), Arc::new(folder));
        *self.in_force.lock() = Arc::new(InForce {
            set: set.clone(),
            folder: folder.clone(),
            fingerprint,
            since: Timestamp::now(),
            failure: None,
            wanted,
        });

        let mut notes = vec![format!("{} in force", counted(set.rule_count(), "network rule"))];
        if let Err(error) = self.place_proxy() {
            self.audit
                .faults
                .note(Part::Connections, format!("can't move the proxy port to {}: {error}", set.default));
        }
        let mut closed = 0;
        for run in self.served() {
            let workload = &run.workload;
            let (before, after) =
                (workload.policy(), set.sandboxes.get(&workload.info.sandbox).cloned().unwrap_or_default());
            let waiting = waits_for_next_run(&before, &after).filter(|_| workload.info.init != 0);
            notes.extend(
                waiting
                    .map(|parts| format!("changes to {parts} apply only to the next run of {}", before.name))
                    .filter(|note| !notes.contains(note)),
            );
            match run.set_policy(&after) {
                Ok(count) => closed += count,
                Err(error) => self
                    .audit
                    .faults
                    .note(Part::Ebpf, format!("can't update run {}: {error}", workload.info.id)),
            }
        }
        notes.extend((closed > 0).then(|| format!("{} closed", counted(closed, "connection"))));
        let message = notes.join("; ");
        if fingerprint != old.fingerprint {
            self.save(&folder);
        }
        self.audit.notice(Event::notice(Kind::Reload, &message));
        Reloaded { ok: true, problems, message }
    }

    fn save(&self, folder: &Folder) {
        let path = self.home.state(LAST_GOOD);
        if let Err(error) =
            serde_json::to_vec(folder).map_err(Into::into).and_then(|bytes| write_whole(&path, &bytes, 0o600))
        {
            // An older policy must not come back after a restart.
            let _ = std::fs::remove_file(&path);
            self.audit.faults.note(Part::Log, format!("can't save the policy in force: {error}"));
        }
    }
}

/// The changed parts that are fixed when a run starts.
fn waits_for_next_run(before: &Policy, after: &Policy) -> Option<String> {
    // Line numbers move without the meaning changing.
    let parts = |policy: &Policy| {
        let names =
            |list: &[crate::policy::Listed]| list.iter().map(|item| item.name.clone()).collect::<Vec<_>>();
        let files = &policy.filesystem;
        let paths: Vec<_> = files.rules.iter().map(|rule| (&rule.path, rule.access)).collect();
        [
            ("filesystem", format!("{:?}", (files.show_host, files.ephemeral_home, paths))),
            (
                "env",
                format!(
                    "{:?}",
                    policy
                        .env
                        .rules
                        .iter()
                        .map(|rule| (rule.action, &rule.pattern.written))
                        .collect::<Vec<_>>()
                ),
            ),
            ("commands", format!("{:?}", policy.commands.as_deref().map(names))),
            ("limits", format!("{:?}", policy.limits)),
            ("providers", format!("{:?}", names(&policy.providers))),
        ]
    };
    let changed = parts(before)
        .into_iter()
        .zip(parts(after))
        .filter(|(old, new)| old != new)
        .map(|((name, _), _)| name);
    let trust = (after.network.inspects && !before.network.inspects).then_some("the trusted certificates");
    Some(changed.chain(trust).collect::<Vec<_>>().join(", "))
        .filter(|parts| !parts.is_empty() && after.is_defined())
}
