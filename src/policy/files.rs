//! The `filesystem` section. `sandbox::view` turns it into mounts.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Layer, model::as_text};
use crate::yaml::Source;

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Files {
    /// `default: allow`: the host's files are there, read-only.
    pub show_host: bool,
    pub home: HomeKind,
    /// `project` is set, so relative paths start at the project's root. The grant itself is the rule on `.`.
    pub in_project: bool,
    pub setup: Vec<Setup>,
    pub rules: Vec<FileRule>,
}

/// From the most private to the least.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum HomeKind {
    Ephemeral,
    /// One for each project. Runs that are granted none share the sandbox's.
    #[default]
    Project,
    Persistent,
}

/// A part of the user's set-up that comes along into a run.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Setup {
    Git,
    Signing,
    Registries,
    Programs,
    Shell,
    Agents,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct FileRule {
    /// As written: absolute, under `~`, or relative. Only a deny's may be a glob.
    pub path: String,
    pub access: Access,
    /// `mode: overlay`: the host's files are only read, and the run's changes are kept apart.
    pub overlay: bool,
    /// If the path is missing, a grant is skipped without a note, and a denial does not stop the run.
    pub optional: bool,
    /// The deny covers only files that git ignores, and that were there before the run.
    pub git_ignored: bool,
    pub layer: Layer,
    #[serde(serialize_with = "as_text")]
    pub source: Source,
}

impl HomeKind {
    pub const ALL: [(&str, Self); 3] =
        [("project", Self::Project), ("persistent", Self::Persistent), ("ephemeral", Self::Ephemeral)];
}

impl Setup {
    pub const ALL: [(&str, Self); 6] = [
        ("git", Self::Git),
        ("signing", Self::Signing),
        ("registries", Self::Registries),
        ("programs", Self::Programs),
        ("shell", Self::Shell),
        ("agents", Self::Agents),
    ];
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FileRule {
    pub fn new(path: &str, access: Access, layer: Layer, source: Source) -> Self {
        Self { path: path.into(), access, overlay: false, optional: false, git_ignored: false, layer, source }
    }

    pub fn is_relative(&self) -> bool {
        !self.path.starts_with(['/', '~'])
    }

    /// Whether it is matched against the files that are found, and does not name one path.
    pub fn is_pattern(&self) -> bool {
        self.git_ignored || Self::has_wildcard(&self.path)
    }

    pub fn has_wildcard(path: &str) -> bool {
        path.contains(['*', '?']) || (path.contains('{') && path.contains(','))
    }

    /// As `policy show` names it.
    pub fn mode(&self) -> String {
        if self.overlay { "overlay".into() } else { self.access.to_string() }
    }

    /// What `policy check` and messages call it.
    pub fn label(&self) -> String {
        let list = if self.access == Access::Deny { "deny" } else { "allow" };
        format!("filesystem.{list}={} ({})", self.path, self.source)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    #[serde(rename = "deny")]
    Deny,
    #[serde(rename = "r")]
    Read,
    #[serde(rename = "w")]
    Write,
    #[serde(rename = "rw")]
    ReadWrite,
}

impl Access {
    pub const MODES: [(&str, Self); 4] =
        [("r", Self::Read), ("ro", Self::Read), ("rw", Self::ReadWrite), ("w", Self::Write)];

    pub fn reads(self) -> bool {
        matches!(self, Self::Read | Self::ReadWrite)
    }

    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::ReadWrite)
    }

    /// Two rules on the same path: a deny holds, and grants add up.
    pub fn with(self, other: Self) -> Self {
        match (self, other) {
            (Self::Deny, _) | (_, Self::Deny) => Self::Deny,
            _ if self == other => self,
            _ => Self::ReadWrite,
        }
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Deny => "deny",
            Self::Read => "r",
            Self::Write => "w",
            Self::ReadWrite => "rw",
        })
    }
}
