//! The one store of what is wrong with the gateway, which `status` and the health endpoint show.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// How long a passing fault is shown after it last happened.
const SHOWN_FOR: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Connections,
    Ebpf,
    Keys,
    Log,
    Policy,
    Resolver,
    Webhook,
}

/// Each part, with why it is degraded if it is.
pub type Health = BTreeMap<Part, Option<String>>;

#[derive(Default)]
pub struct Faults {
    lasting: Mutex<BTreeMap<Part, String>>,
    /// Each with the time until which it is shown.
    passing: Mutex<BTreeMap<Part, (Instant, String)>>,
}

impl Faults {
    /// Records a fault that lasts until it is set to `None`.
    pub fn set(&self, part: Part, why: Option<String>) {
        match why {
            Some(why) => self.lasting.lock().insert(part, why),
            None => self.lasting.lock().remove(&part),
        };
    }

    /// Records a transient fault, which is shown for `SHOWN_FOR`.
    pub fn note(&self, part: Part, why: String) {
        self.note_for(part, SHOWN_FOR, why);
    }

    pub fn note_for(&self, part: Part, time: Duration, why: String) {
        tracing::debug!("{part}: {why}");
        self.passing.lock().insert(part, (Instant::now() + time, why));
    }

    /// Forgets a passing fault early, because the part has worked since.
    pub fn clear(&self, part: Part) {
        self.passing.lock().remove(&part);
    }

    pub fn get(&self, part: Part) -> Option<String> {
        let passing = self.passing.lock().get(&part).filter(|(until, _)| *until > Instant::now()).cloned();
        self.lasting.lock().get(&part).cloned().or(passing.map(|(_, why)| why))
    }

    pub fn health(&self) -> Health {
        use Part::*;
        [Connections, Ebpf, Keys, Log, Policy, Resolver, Webhook].map(|part| (part, self.get(part))).into()
    }
}

impl std::fmt::Display for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::Connections => "connections",
            Self::Ebpf => "ebpf",
            Self::Keys => "keys",
            Self::Log => "log",
            Self::Policy => "policy",
            Self::Resolver => "resolver",
            Self::Webhook => "webhook",
        })
    }
}
