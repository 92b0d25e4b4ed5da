//! Turns another sandbox's policy into ours, and says wherever the two differ.

mod calls;
mod claude;
mod draft;
mod endpoint;
mod globs;
mod input;
mod nvidia;
mod precedence;
mod srt;

use std::{fmt, path::Path};

use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;

use self::{draft::Draft, input::Input};
use crate::{os::paths::read_small, policy::sandbox_name, yaml::Source};

const MAX_FILE: u64 = 8 << 20;

#[derive(Debug, Serialize)]
pub struct Imported {
    /// `nvidia-openshell`, `sandbox-runtime` or `claude-code`.
    pub format: &'static str,
    /// The text of a whole policy file.
    pub policy: String,
    pub notes: Vec<Note>,
}

/// One way in which the result differs from the original.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Note {
    pub effect: Effect,
    #[serde(flatten)]
    pub source: Source,
    pub message: String,
}

/// In the order of printing: what needs a decision comes last, next to the prompt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    /// The same access, written another way.
    Changed,
    Narrower,
    Wider,
}

pub fn import(file: &Path, sandbox: &str) -> Result<Imported> {
    sandbox_name(sandbox).map_err(|why| anyhow!("bad sandbox name: {why}"))?;
    let name = file.display().to_string();
    let text = read_small(file, MAX_FILE).with_context(|| format!("can't read {name}"))?;
    let mut input = Input::new(&name);
    let Some(root) = input.reader.parse(&text) else { return Err(input.problems(&text).into()) };
    let mut draft = Draft::default();
    let (format, title) = if nvidia::recognises(&root) {
        nvidia::read(&mut input, &root, &mut draft);
        ("nvidia-openshell", "an NVIDIA OpenShell or NemoClaw policy")
    } else if srt::recognises(&root) {
        srt::read(&mut input, &root, &mut draft);
        ("sandbox-runtime", "Anthropic sandbox-runtime settings")
    } else if claude::recognises(&root) {
        claude::read(&mut input, &root, &mut draft);
        ("claude-code", "Claude Code's settings")
    } else {
        bail!(
            "{name} is neither an NVIDIA OpenShell or NemoClaw policy (with `network_policies` or \
             `filesystem_policy`) nor sandbox-runtime settings (with `network.allowedDomains`), \
             nor Claude Code's (with `sandbox` or `permissions`)"
        );
    };
    if input.reader.problems.first_error().is_some() {
        return Err(input.problems(&text).into());
    }
    precedence::let_denials_win(&mut input, &mut draft.rules);
    precedence::fence_wildcards(&mut input, &mut draft.rules);
    let policy = draft.render(title, sandbox);
    draft::load(&policy).context("the imported policy would not be valid")?;
    let mut notes = input.notes;
    notes.sort();
    notes.dedup();
    Ok(Imported { format, policy, notes })
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let effect = match self.effect {
            Effect::Changed => "changed",
            Effect::Narrower => "narrower",
            Effect::Wider => "WIDER",
        };
        write!(f, "{effect}: {}: {}", self.source, self.message)
    }
}
