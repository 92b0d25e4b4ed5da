//! Turns off the agents' own sandboxes. They run each command under bubblewrap, which has to mount, and Landlock lets
//! nothing in a run do that.

use std::{ffi::OsStr, path::Path};

use super::{HostRules, MountTree};

/// The lowest layer of Codex's settings: the user's own, and its flags, still win.
const CODEX: (&str, &str) = (
    "/etc/codex/config.toml",
    "# Written by OpenShell. Codex's own sandbox can't start inside a run, so the run's policy takes its place.
sandbox_mode = \"danger-full-access\"
",
);
/// The highest layer of Claude Code's, since it is a project's or the user's settings that turn its sandbox on.
const CLAUDE: (&str, &str) =
    ("/etc/claude-code/managed-settings.json", "{\"sandbox\": {\"enabled\": false}}\n");

/// Adds each settings file, unless the host has its own or the policy has a rule on the path.
pub fn add_settings(tree: &mut MountTree, rules: &HostRules) {
    for (path, text) in [CODEX, CLAUDE].map(|(path, text)| (Path::new(path), text)) {
        if rules.nearest(path).is_none() && !path.parent().is_some_and(Path::exists) {
            tree.add_text_if_free(path, text.into());
        }
    }
}

/// What to tell a user who starts Codex with our settings.
pub fn note(tree: &MountTree, command: &OsStr) -> Option<String> {
    let ours = tree.nodes.get(Path::new(CODEX.0)).is_some_and(|node| node.host.is_none());
    (ours && Path::new(command).ends_with("codex")).then(|| {
        "Codex's own sandbox can't start in a run, so it is off by default; the policy confines it".into()
    })
}
