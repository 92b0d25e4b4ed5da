//! Codex runs each command under bubblewrap, which has to mount, and Landlock lets nothing in a run do that.

use std::{ffi::OsStr, path::Path};

use super::View;
use crate::{policy::Access, sandbox::protocol::Make};

/// The lowest layer of its settings: the user's own, and its flags, still win.
const SETTINGS: &str = "/etc/codex/config.toml";
const TEXT: &str = "\
# Written by OpenShell. Codex's own sandbox can't start inside a run, so the run's policy takes its place.
sandbox_mode = \"danger-full-access\"
";

impl View {
    /// Stands back if the host has settings of its own there, or the policy has a word on the path.
    pub(super) fn add_codex_settings(&mut self) {
        let path = Path::new(SETTINGS);
        let ruled = path.ancestors().any(|above| self.rules.contains_key(above));
        if !ruled && self.nearest(path).is_none() && !path.parent().is_some_and(Path::exists) {
            self.add(path, Make::Text(TEXT.into()), Access::Read, "written for the run");
        }
    }

    pub(super) fn mention_codex_settings(&mut self, command: &OsStr) {
        let ours = self.nodes.get(Path::new(SETTINGS)).is_some_and(|node| node.host.is_none());
        if ours && Path::new(command).ends_with("codex") {
            self.notes.push(
                "Codex's own sandbox can't start in a run, so it is off by default; the policy confines it"
                    .into(),
            );
        }
    }
}
