//! The layers of a policy: a preset, then the user's file, then a project's.

use std::fmt;

use serde::Serialize;

/// Built in, so that a later release's reach every policy that extends one.
pub const PRESETS: &[(&str, &str)] =
    embed!["policies/presets", ".yaml": "strict" "read-only" "standard" "openclaw" "full"];

/// In the order in which they are read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    Preset,
    #[default]
    User,
    /// It may add rules and tighten settings, and never outranks an earlier deny or ask.
    Project,
}

impl Layer {
    /// Applies a setting whose smaller values are the stricter ones.
    pub(super) fn set<T: PartialOrd>(self, setting: &mut T, value: Option<T>) {
        if let Some(value) = value.filter(|value| self != Self::Project || value < setting) {
            *setting = value;
        }
    }

    /// The same, for a limit.
    pub(super) fn limit<T: PartialOrd + Copy>(self, limit: &mut Option<T>, value: Option<T>) {
        match limit {
            Some(limit) => self.set(limit, value),
            None => *limit = value,
        }
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The text of a preset.
pub fn preset(name: &str) -> Result<&'static str, String> {
    let names = || PRESETS.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    let found = PRESETS.iter().find(|(known, _)| *known == name);
    found.map(|(_, text)| *text).ok_or_else(|| format!("there is no preset {name:?}; there are {}", names()))
}
