//! The `filesystem` section. `sandbox::view` turns it into mounts.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::model::as_text;
use crate::yaml::Source;

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Files {
    /// `default: allow`: the host's files are there, read-only.
    pub show_host: bool,
    pub ephemeral_home: bool,
    pub rules: Vec<FileRule>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct FileRule {
    /// As written: absolute, under `~`, or relative to the folder that `run` starts in.
    pub path: String,
    pub access: Access,
    /// If the path is missing, a grant is skipped without a note, and a denial does not stop the run.
    pub optional: bool,
    #[serde(serialize_with = "as_text")]
    pub source: Source,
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
