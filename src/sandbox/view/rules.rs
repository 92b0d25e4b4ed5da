//! Resolves the `filesystem` rules against the host's files, and sets aside those that can't be granted.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::{
    Grant, Surroundings, View,
    baseline::{SECRETS, existing, is_private},
};
use crate::{
    os::paths::{Trail, rebase},
    policy::{Access, FileRule, Policy},
};

/// More mounts than this would slow every start, and run out of descriptors.
const MAX_RULES: usize = 1000;

struct Resolved<'a> {
    rules: Vec<(&'a FileRule, Trail)>,
    hidden: Vec<PathBuf>,
    homes: Vec<PathBuf>,
    folder: &'a Path,
}

enum Skip {
    Quietly,
    Because(&'static str),
}

impl View {
    /// Returns the links on the way to the granted paths.
    pub(super) fn read_rules(
        &mut self,
        policy: &Policy,
        surroundings: &Surroundings,
    ) -> Result<Vec<PathBuf>> {
        ensure!(policy.filesystem.rules.len() <= MAX_RULES, "`filesystem` has more than {MAX_RULES} rules");
        let resolved = Resolved {
            rules: policy
                .filesystem
                .rules
                .iter()
                .map(|rule| (rule, Trail::follow(&self.expand(&rule.path, surroundings))))
                .collect(),
            hidden: surroundings.hidden.iter().map(|path| Trail::follow(path).end).collect(),
            homes: std::env::home_dir()
                .iter()
                .chain([&self.home])
                .map(|home| Trail::follow(home).end)
                .collect(),
            folder: &surroundings.folder,
        };
        let mut links = Vec::new();
        for (rule, trail) in &resolved.rules {
            let list = if rule.access == Access::Deny { "deny" } else { "allow" };
            match resolved.skip(rule, trail) {
                Some(Skip::Quietly) => {}
                Some(Skip::Because(why)) => {
                    self.notes.push(format!("{} ({}) is not granted: {why}", rule.path, rule.source))
                }
                None => {
                    let why = format!("filesystem.{list}={} ({})", rule.path, rule.source);
                    self.rule(
                        &trail.end,
                        Grant {
                            access: rule.access,
                            why,
                            folder: rule.path.ends_with('/'),
                            optional: rule.optional,
                        },
                    );
                    links.extend(trail.links.iter().filter(|_| rule.access != Access::Deny).cloned());
                }
            }
            // A link to what is denied or read-only must not be swapped for a file of the sandbox's own.
            if !rule.access.writes() {
                self.pinned.extend(trail.links.iter().cloned());
            }
            // Nor a file that stands where a folder on the way would, as `.git` does in a linked worktree.
            if rule.access == Access::Read {
                self.frozen
                    .extend(trail.end.ancestors().skip(1).find(|above| above.is_file()).map(Path::to_owned));
            }
        }
        let hidden = &resolved.hidden;
        for path in
            hidden.iter().filter(|path| !hidden.iter().any(|other| other != *path && path.starts_with(other)))
        {
            self.rule(
                path,
                Grant {
                    access: Access::Deny,
                    why: "OpenShell's own files".into(),
                    folder: false,
                    optional: false,
                },
            );
        }
        let shows_a_secret =
            |path: &PathBuf| SECRETS.iter().any(|secret| Path::new(secret).starts_with(path));
        if policy.filesystem.show_host || self.rules.keys().any(shows_a_secret) {
            self.deny_secrets();
        }
        Ok(links)
    }

    /// Only a rule on a secret's own path grants it.
    pub(super) fn deny_secrets(&mut self) {
        for secret in existing(SECRETS) {
            let deny = Grant {
                access: Access::Deny,
                why: "a secret of the host".into(),
                folder: false,
                optional: false,
            };
            self.rules.entry(Trail::follow(&secret).end).or_insert(deny);
        }
    }

    pub(super) fn expand(&self, text: &str, surroundings: &Surroundings) -> PathBuf {
        rebase(text.as_ref(), "~".as_ref(), &self.home).unwrap_or_else(|| surroundings.folder.join(text))
    }

    pub(super) fn rule(&mut self, path: &Path, grant: Grant) {
        let kept = self.rules.entry(path.into()).or_insert(grant.clone());
        let access = kept.access.with(grant.access);
        if access != kept.access {
            *kept = Grant { access, ..grant };
        }
    }
}

impl Resolved<'_> {
    fn skip(&self, rule: &FileRule, trail: &Trail) -> Option<Skip> {
        let (end, relative) = (&trail.end, is_relative(rule));
        let holds_home = |path: &Path| self.homes.iter().any(|home| home.starts_with(path));
        // Whoever wrote `.` did not have these folders in mind.
        let unmeant = || {
            holds_home(self.folder)
                || holds_home(end)
                || is_private(end)
                || self.is_under(self.folder, |access| access == Access::Deny)
        };
        let can_be_made = rule.access == Access::Read
            && rule.path.ends_with('/')
            && self.in_writable(end)
            && end.parent().is_some_and(Path::is_dir);
        // Through such a link a rule may take rights away, and never add any.
        let otherwise = self.is_diverted(rule, trail).then(|| self.undiverted_access(end));
        let narrows = rule.access == Access::Read && otherwise == Some(Access::ReadWrite);
        Some(match rule.access {
            Access::Deny => return None,
            _ if relative && unmeant() => Skip::Quietly,
            _ if self.hidden.iter().any(|hidden| end.starts_with(hidden)) => {
                Skip::Because("it is OpenShell's own")
            }
            _ if is_private(end) => Skip::Because("it is always private"),
            _ if end.starts_with("/sys") && (rule.access.writes() || end.starts_with("/sys/fs")) => {
                Skip::Because("it controls the kernel")
            }
            _ if otherwise == Some(rule.access) => Skip::Quietly,
            _ if otherwise.is_some() && !narrows => {
                Skip::Because("it leads through a link that a sandbox could have made")
            }
            _ if end.exists() || can_be_made => return None,
            _ if rule.optional => Skip::Quietly,
            _ => Skip::Because("it does not exist"),
        })
    }

    /// Whether a rule's path leads through a link that a sandbox, or a cloned project, could have put there.
    fn is_diverted(&self, rule: &FileRule, trail: &Trail) -> bool {
        trail
            .links
            .iter()
            .any(|link| self.in_writable(link) || (is_relative(rule) && link.starts_with(self.folder)))
    }

    /// What the denials and the grants that no such link diverts make of a path.
    fn undiverted_access(&self, path: &Path) -> Access {
        let at = |above: &Path| {
            self.rules
                .iter()
                .filter(|(rule, trail)| trail.end == above && self.counts(rule))
                .filter(|(rule, trail)| rule.access == Access::Deny || !self.is_diverted(rule, trail))
                .map(|(rule, _)| rule.access)
                .reduce(Access::with)
        };
        path.ancestors().find_map(at).unwrap_or(Access::Deny)
    }

    fn in_writable(&self, path: &Path) -> bool {
        path.parent().is_some_and(|folder| self.is_under(folder, Access::writes))
    }

    fn is_under(&self, path: &Path, wanted: fn(Access) -> bool) -> bool {
        self.rules
            .iter()
            .any(|(rule, trail)| wanted(rule.access) && path.starts_with(&trail.end) && self.counts(rule))
    }

    /// A relative grant means nothing in the home folder or above.
    fn counts(&self, rule: &FileRule) -> bool {
        rule.access == Access::Deny
            || !is_relative(rule)
            || !self.homes.iter().any(|home| home.starts_with(self.folder))
    }
}

fn is_relative(rule: &FileRule) -> bool {
    !rule.path.starts_with(['/', '~'])
}
