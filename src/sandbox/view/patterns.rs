//! Masks the files that the denies' patterns match.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::{HostContext, HostRules, MountTree};
use crate::{
    jailer::protocol::{Entry, Guard},
    os::{paths::RealPath, text::shell_word},
    policy::{Access, FileRule, Layer, Policy},
    project::hidden::{self, LateMatches, Pattern, Remembered},
};

/// How many hidden files a note names.
const NAMED: usize = 3;

/// Returns what the project's watcher needs, to mask the matches that turn up later.
pub fn add_masks(
    tree: &mut MountTree,
    rules: &HostRules,
    policy: &Policy,
    context: &HostContext,
    notes: &mut Vec<String>,
) -> Result<LateMatches> {
    let with_pattern = policy.filesystem.rules.iter().filter(|rule| rule.is_pattern());
    let patterns =
        with_pattern.map(|rule| Pattern::new(rule, context.base(rule, &policy.filesystem), &context.home));
    let patterns: Vec<_> = patterns.collect::<Result<_>>()?;
    let (if_ignored, always): (Vec<_>, Vec<_>) =
        patterns.iter().partition(|pattern| pattern.rule.git_ignored);

    let mut found = Vec::new();
    for folder in outermost_shared_folders(tree).iter().filter(|_| !always.is_empty()) {
        found.extend(hidden::search(&always, folder, usize::MAX)?);
    }
    let mut remembered = Remembered::default();
    let project = context.project.as_ref().filter(|_| !if_ignored.is_empty());
    if let Some(project) = project.filter(|_| tree.find_folder(&context.folder).is_some()) {
        remembered = Remembered::load(&context.own_state, project);
        let is_watched = tree.places(&project.root).iter().any(|place| tree.is_writable(place));
        found.extend(remembered.find(
            &if_ignored,
            &project.root,
            &context.folder,
            is_watched,
            context.git(),
        )?);
    }

    // A rule of the user's on the very path outranks a preset's pattern.
    let is_granted = |path: &Path| {
        rules
            .by_path
            .get(path)
            .is_some_and(|grant| grant.access != Access::Deny && grant.layer == Some(Layer::User))
            && patterns.iter().all(|pattern| pattern.rule.layer == Layer::Preset || !pattern.matches(path))
    };
    let mut settled: BTreeSet<_> = rules.by_path.keys().filter(|path| is_granted(path)).cloned().collect();
    let mut ignored = Vec::new();
    for path in found.into_iter().filter(|path| settled.insert(path.clone())) {
        let matching = always
            .iter()
            .find(|pattern| pattern.matches(&path))
            .or(if_ignored.iter().find(|pattern| pattern.fits_name(&path)));
        let Some(Pattern { rule, .. }) = matching else { continue };
        let places = tree.places(&RealPath::follow(&path).end);
        places
            .iter()
            .for_each(|place| tree.guard_loosely(place, Guard::Mask, !rule.git_ignored, &rule.label()));
        ignored.extend((rule.git_ignored && !places.is_empty()).then_some(path));
    }
    notes.extend(note(&ignored, tree.is_writable(&context.folder), policy, context));
    Ok(LateMatches::new(patterns, settled, remembered))
}

/// A plain deny for each granted path, or folder above one, that a pattern matches. It is weighed like any other.
pub fn denies_above_grants(policy: &Policy, context: &HostContext) -> Result<Vec<FileRule>> {
    let (files, mut denies) = (&policy.filesystem, Vec::new());
    for rule in files.rules.iter().filter(|rule| rule.is_pattern() && !rule.git_ignored) {
        let pattern = Pattern::new(rule, context.base(rule, files), &context.home)?;
        for grant in files.rules.iter().filter(|grant| grant.access != Access::Deny) {
            let granted = RealPath::follow(&context.expand_from(&grant.path, context.base(grant, files))).end;
            let matches = granted.ancestors().filter(|above| pattern.matches(above));
            denies.extend(matches.map(|path| FileRule {
                path: path.display().to_string(),
                optional: true,
                ..rule.clone()
            }));
        }
    }
    Ok(denies)
}

/// Those that the policy grants, less the ones that lie in another.
fn outermost_shared_folders(tree: &MountTree) -> Vec<PathBuf> {
    let mounts =
        tree.nodes.values().filter(|node| matches!(node.entry, Entry::Bind { .. } | Entry::Overlay { .. }));
    let mut folders = Vec::from_iter(mounts.filter_map(|node| node.host.clone()).collect::<BTreeSet<_>>());
    folders.dedup_by(|next, kept| next.starts_with(kept));
    folders
}

fn note(hidden: &[PathBuf], is_writable: bool, policy: &Policy, context: &HostContext) -> Option<String> {
    let short = |path: &PathBuf| path.strip_prefix(&context.folder).unwrap_or(path).display().to_string();
    let names: Vec<_> = hidden.iter().take(NAMED).map(short).collect();
    let more =
        if hidden.len() > NAMED { format!(" and {} more", hidden.len() - NAMED) } else { String::new() };
    let mode = if is_writable { " --mode rw" } else { "" };
    let command =
        format!("openshell policy allow --path {}{mode}{}", shell_word(names.first()?), policy.flags);
    Some(format!("hidden, since git ignores it and it may hold keys: {}{more} → {command}", names.join(", ")))
}
