//! The `filesystem` section.

use std::path::Path;

use super::{keys, mistakes};
use crate::{
    os::paths::tidy,
    policy::{Access, FileRule, Files, Globs, HomeKind, Layer, Setup},
    yaml::{Node, Reader},
};

/// Adds one file's section to those of the layers beneath it.
pub fn add(reader: &mut Reader, node: &Node, layer: Layer, files: &mut Files) {
    let fields = reader.fields(node, "`filesystem`", keys::FILESYSTEM);
    let defaults = [("deny", false), ("allow", true)];
    layer.set(
        &mut files.show_host,
        fields.get("default").and_then(|node| reader.choice(node, "`default`", &defaults)),
    );
    layer.set(
        &mut files.home,
        fields.get("home").and_then(|node| reader.choice(node, "`home`", &HomeKind::ALL)),
    );
    if fields.has("setup") {
        let parts =
            fields.list("setup").iter().filter_map(|node| reader.choice(node, "`setup`", &Setup::ALL));
        files.setup = parts.filter(|part| layer != Layer::Project || files.setup.contains(part)).collect();
    }

    let mut rules = Vec::new();
    if let Some(node) = fields.get("project") {
        let modes =
            [("rw", Access::ReadWrite), ("r", Access::Read), ("ro", Access::Read), ("none", Access::Deny)];
        let choices = if layer == Layer::Project { &modes[..3] } else { &modes };
        match reader.choice(node, "`project`", choices) {
            Some(Access::Deny) => files.rules.retain(|rule| rule.path != "."),
            access => {
                rules.extend(access.map(|access| FileRule::new(".", access, layer, reader.source(node))))
            }
        }
        files.in_project |= layer != Layer::Project;
    }
    for (key, deny) in [("allow", false), ("deny", true)] {
        rules.extend(fields.list(key).iter().filter_map(|node| rule(reader, node, deny, layer)));
    }
    // A project's rules are weighed against the others by `sandbox::view`, once symlinks have been resolved.
    if layer != Layer::Project {
        let plain = |rule: &FileRule| tidy(Path::new(&rule.path));
        files.rules.retain(|old| rules.iter().all(|new| plain(new) != plain(old)));
    }
    files.rules.extend(rules);
}

fn rule(reader: &mut Reader, node: &Node, deny: bool, layer: Layer) -> Option<FileRule> {
    let nothing = Node::default();
    let short = node.text().is_some();
    let (what, known) =
        if deny { ("a denied path", keys::DENIED_PATH) } else { ("a granted path", keys::PATH) };
    let fields = reader.fields(if short { &nothing } else { node }, what, known);
    let modes = Access::MODES.iter().map(|(name, access)| (*name, (*access, false)));
    let modes: Vec<_> = modes.chain([("overlay", (Access::Read, true))]).collect();
    let mode = fields.get("mode").and_then(|node| reader.choice(node, "`mode`", &modes));
    let (access, overlay) = if deny { (Access::Deny, false) } else { mode.unwrap_or((Access::Read, false)) };
    let (optional, git_ignored) = (reader.flag(fields, "optional"), reader.flag(fields, "git_ignored"));
    let Some(path) = (if short { Some(node) } else { fields.get("path") }) else {
        return reader.error(node, "this rule has no `path`", "add `path: \"~/project\"`");
    };
    let path = reader.with(path, "`path`", "\"~/project\", \"/srv/data\" or \".\"", |text| {
        check_path(text, deny)?;
        // A folder's name may well have a comma in it. Under `path`, with no other path after it, that is taken as meant.
        mistakes::one_path(&if short { text.into() } else { text.replace(", ", ",") })?;
        Ok::<_, String>(text.to_owned())
    })?;
    Some(FileRule {
        overlay,
        optional,
        git_ignored,
        ..FileRule::new(&path, access, layer, reader.source(node))
    })
}

fn check_path(text: &str, deny: bool) -> Result<(), String> {
    if text.is_empty() || text.contains('\0') {
        Err("it is empty, or holds a NUL".into())
    } else if text.contains('$') || (text.starts_with('~') && text != "~" && !text.starts_with("~/")) {
        Err("only a leading `~/` is expanded, not variables or other users' homes".into())
    } else if !FileRule::has_wildcard(text) {
        Ok(())
    } else if deny {
        Globs::default().add(text, &[text], false)
    } else {
        Err("a grant takes no wildcards; a folder covers all that is in it".into())
    }
}
