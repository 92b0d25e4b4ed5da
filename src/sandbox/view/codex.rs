//! Codex runs each command under bubblewrap, which has to mount, and Landlock lets nothing in a run do that.

use std::{ffi::OsStr, path::Path};

use super::{HostRules, MountTree};
use crate::{jailer::protocol::Entry, policy::Access};

/// The lowest layer of its settings: the user's own, and its flags, still win.
const SETTINGS: &str = "/etc/codex/config.toml";
const TEXT: &str = "\
# Written by OpenShell. Codex's own sandbox can't start inside a run, so the run's policy takes its place.
sandbox_mode = \"danger-full-access\"
";

/// Adds Codex's settings file, unless the host has its own or the policy has a rule on the path.
pub fn add_settings(tree: &mut MountTree, rules: &HostRules) {
    let path = Path::new(SETTINGS);
    if rules.nearest(path).is_none()
        && tree.nearest(path).is_none()
        && !path.parent().is_some_and(Path::exists)
    {
        tree.add(path, Entry::Text(TEXT.into()), Access::Read, "written for the run");
    }
}

/// What to tell a user who starts Codex with our settings.
pub fn note(tree: &MountTree, command: &OsStr) -> Option<String> {
    let ours = tree.nodes.get(Path::new(SETTINGS)).is_some_and(|node| node.host.is_none());
    (ours && Path::new(command).ends_with("codex")).then(|| {
        "Codex's own sandbox can't start in a run, so it is off by default; the policy confines it".into()
    })
}
