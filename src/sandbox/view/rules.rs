//! Resolves the `filesystem` rules against the host's files, and sets aside those that can't be granted.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use super::{
    HostContext,
    baseline::{HOME_SECRETS, SECRETS, existing, is_private},
};
use crate::{
    os::paths::RealPath,
    policy::{Access, FileRule, Layer, Policy},
};

/// More mounts than this would slow every start, and run out of descriptors.
const MAX_RULES: usize = 1000;

#[derive(Default)]
pub struct HostRules {
    /// The policy's rules and our own, by resolved path on the host.
    pub(super) by_path: BTreeMap<PathBuf, Grant>,
    /// The symlinks on the way to the granted paths.
    pub(super) links: Vec<PathBuf>,
    /// Symlinks that the run must not be able to replace.
    pub(super) pinned: Vec<PathBuf>,
    /// Files that the run must not be able to change.
    pub(super) frozen: Vec<PathBuf>,
}

#[derive(Debug, Clone)]
pub(super) struct Grant {
    pub(super) access: Access,
    pub(super) why: String,
    /// It was written with a final `/`, so it may be created to hold its place.
    pub(super) folder: bool,
    /// If the denied path is missing, the run starts anyway, with no placeholder there.
    pub(super) optional: bool,
    pub(super) overlay: bool,
    /// `None` for a rule of our own.
    pub(super) layer: Option<Layer>,
}

struct Resolved<'a> {
    rules: Vec<(&'a FileRule, RealPath)>,
    hidden: Vec<PathBuf>,
    homes: Vec<PathBuf>,
    folder: &'a Path,
    /// The project's, or else the same.
    root: &'a Path,
    context: &'a HostContext,
}

enum Skip {
    Quietly,
    Because(&'static str),
}

impl Grant {
    pub(super) fn new(access: Access, why: String) -> Self {
        Self { access, why, folder: false, optional: false, overlay: false, layer: None }
    }
}

impl HostRules {
    /// Adds to `notes` why a rule grants nothing.
    pub fn resolve(policy: &Policy, context: &HostContext, notes: &mut Vec<String>) -> Result<Self> {
        ensure!(policy.filesystem.rules.len() <= MAX_RULES, "`filesystem` has more than {MAX_RULES} rules");
        let above_grants = super::patterns::denies_above_grants(policy, context)?;
        let resolved = Resolved {
            rules: policy
                .filesystem
                .rules
                .iter()
                .filter(|rule| !rule.is_pattern())
                .chain(&above_grants)
                .map(|rule| {
                    (
                        rule,
                        RealPath::follow(
                            &context.expand_from(&rule.path, context.base(rule, &policy.filesystem)),
                        ),
                    )
                })
                .collect(),
            hidden: context.hidden.iter().map(|path| RealPath::follow(path).end).collect(),
            homes: std::env::home_dir()
                .iter()
                .chain([&context.home])
                .map(|home| RealPath::follow(home).end)
                .collect(),
            folder: &context.folder,
            root: context.project.as_ref().map_or(&context.folder, |project| &project.root),
            context,
        };
        let mut rules = Self::default();
        for (rule, real_path) in &resolved.rules {
            match resolved.skip(rule, real_path) {
                Some(Skip::Quietly) => {}
                Some(Skip::Because(why)) => {
                    notes.push(format!("{} ({}) is not granted: {why}", rule.path, rule.source))
                }
                None => {
                    rules.add(
                        &real_path.end,
                        Grant {
                            access: rule.access,
                            why: rule.label(),
                            overlay: rule.overlay,
                            layer: Some(rule.layer),
                            folder: rule.path.ends_with('/'),
                            optional: rule.optional,
                        },
                    );
                    rules
                        .links
                        .extend(real_path.links.iter().filter(|_| rule.access != Access::Deny).cloned());
                }
            }
            // A link to what is denied or read-only must not be swapped for a file of the sandbox's own.
            if !rule.access.writes() {
                rules.pinned.extend(real_path.links.iter().cloned());
            }
            // Nor a file that stands where a folder on the way would, as `.git` does in a linked worktree.
            if rule.access == Access::Read {
                rules.frozen.extend(
                    real_path.end.ancestors().skip(1).find(|above| above.is_file()).map(Path::to_owned),
                );
            }
        }
        if let Some(shared) = context.project.as_ref().and_then(|project| project.shared())
            && let Some(grant) =
                rules.by_path.get(resolved.root).filter(|_| policy.filesystem.in_project).cloned()
            && rules.nearest(shared).is_none_or(|rule| rule.access != Access::Deny)
        {
            rules.add(shared, grant);
        }
        let hidden = &resolved.hidden;
        for path in
            hidden.iter().filter(|path| !hidden.iter().any(|other| other != *path && path.starts_with(other)))
        {
            rules.add(path, Grant::new(Access::Deny, "OpenShell's own files".into()));
        }
        let shows_a_secret =
            |path: &PathBuf| SECRETS.iter().any(|secret| Path::new(secret).starts_with(path));
        if policy.filesystem.show_host || rules.by_path.keys().any(shows_a_secret) {
            rules.deny_secrets();
        }
        if policy.filesystem.show_host {
            rules.add("/".as_ref(), Grant::new(Access::Read, "filesystem.default=allow".into()));
        }
        rules.deny_home_secrets(&RealPath::follow(&context.home).end);
        Ok(rules)
    }

    /// The rule with the longest path that covers this one.
    pub(super) fn nearest(&self, path: &Path) -> Option<&Grant> {
        path.ancestors().find_map(|above| self.by_path.get(above))
    }

    /// Only a rule on a secret's own path grants it.
    pub(super) fn deny_secrets(&mut self) {
        for secret in existing(SECRETS) {
            let deny = Grant::new(Access::Deny, "a secret of the host".into());
            self.by_path.entry(RealPath::follow(&secret).end).or_insert(deny);
        }
    }

    /// Hides the user's keys and logins from a grant of the whole home, or of a folder in it that many programs share.
    fn deny_home_secrets(&mut self, home: &Path) {
        let shared =
            [".config", ".local/share", ".cache", ".cargo", ".m2", ".gradle"].map(|name| home.join(name));
        let is_wide = |granted: &Path| shared.iter().any(|folder| folder.starts_with(granted));
        if !self.by_path.iter().any(|(path, grant)| grant.access != Access::Deny && is_wide(path)) {
            return;
        }
        for secret in HOME_SECRETS.iter().map(|name| RealPath::follow(&home.join(name)).end) {
            let nearest = secret.ancestors().find_map(|above| Some((above, self.by_path.get(above)?)));
            if nearest.is_some_and(|(granted, grant)| grant.access != Access::Deny && is_wide(granted)) {
                self.by_path.insert(
                    secret,
                    Grant { optional: true, ..Grant::new(Access::Deny, "a secret of yours".into()) },
                );
            }
        }
    }

    /// Of two rules on one path a deny holds and grants add up, unless the later one's layer overrides the other's.
    fn add(&mut self, path: &Path, grant: Grant) {
        let kept = self.by_path.entry(path.into()).or_insert(grant.clone());
        let overrides = kept.layer == Some(Layer::Preset) && grant.layer == Some(Layer::User);
        let tightens = grant.layer == Some(Layer::Project)
            && kept.layer != grant.layer
            && kept.access != Access::Deny
            && !grant.access.writes();
        let access = if overrides || tightens { grant.access } else { kept.access.with(grant.access) };
        if access != kept.access || overrides {
            *kept = Grant { access, ..grant };
        }
    }
}

impl Resolved<'_> {
    fn skip(&self, rule: &FileRule, real_path: &RealPath) -> Option<Skip> {
        let (end, relative) = (&real_path.end, rule.is_relative());
        let holds_home = |path: &Path| self.homes.iter().any(|home| home.starts_with(path));
        // Whether a relative grant, such as `.`, would expose a home, private or denied folder by accident.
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
        let otherwise = self.is_diverted(rule, real_path).then(|| self.undiverted_access(end));
        let narrows = rule.access == Access::Read && otherwise == Some(Access::ReadWrite);
        Some(match rule.access {
            Access::Deny => return None,
            _ if relative && unmeant() => Skip::Quietly,
            _ if self.is_tightened(rule, end) => Skip::Quietly,
            _ if self.outranks_user(rule, end) => {
                Skip::Because("a project can't open what your own policy denies or keeps read-only")
            }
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

    /// Whether a later layer denies a folder above this grant, or makes the project around it read-only.
    fn is_tightened(&self, rule: &FileRule, path: &Path) -> bool {
        self.rules
            .iter()
            .filter(|(later, above)| later.layer > rule.layer && path.starts_with(&above.end))
            .any(|(later, _)| {
                later.access == Access::Deny
                    || (later.path == "."
                        && !later.access.writes()
                        && rule.access.writes()
                        && self.counts(later))
            })
    }

    fn outranks_user(&self, rule: &FileRule, path: &Path) -> bool {
        let earlier = self.rules.iter().filter(|(earlier, above)| {
            rule.layer == Layer::Project
                && earlier.layer != Layer::Project
                && path.starts_with(&above.end)
                && self.counts(earlier)
        });
        let nearest = earlier.max_by_key(|(earlier, above)| {
            (above.end.as_os_str().len(), earlier.layer, earlier.access == Access::Deny)
        });
        nearest.is_some_and(|(earlier, _)| {
            earlier.access.with(rule.access) != earlier.access || earlier.access == Access::Deny
        })
    }

    /// Whether a rule's path leads through a link that a sandbox, or a cloned project, could have put there.
    fn is_diverted(&self, rule: &FileRule, real_path: &RealPath) -> bool {
        real_path.links.iter().any(|link| {
            self.in_writable(link)
                || (rule.is_relative() && link.starts_with(self.root))
                || link.parent().is_some_and(|folder| self.context.runs_could_write(folder))
        })
    }

    /// The access to `path`, leaving out grants that lead through a symlink that a sandbox could have made.
    fn undiverted_access(&self, path: &Path) -> Access {
        let at = |above: &Path| {
            self.rules
                .iter()
                .filter(|(rule, real_path)| real_path.end == above && self.counts(rule))
                .filter(|(rule, real_path)| rule.access == Access::Deny || !self.is_diverted(rule, real_path))
                .map(|(rule, _)| rule.access)
                .reduce(Access::with)
        };
        path.ancestors().find_map(at).unwrap_or(Access::Deny)
    }

    fn in_writable(&self, path: &Path) -> bool {
        path.parent().is_some_and(|folder| self.is_under(folder, Access::writes))
    }

    fn is_under(&self, path: &Path, wanted: fn(Access) -> bool) -> bool {
        self.rules.iter().any(|(rule, real_path)| {
            wanted(rule.access) && path.starts_with(&real_path.end) && self.counts(rule)
        })
    }

    /// A relative grant means nothing in the home folder or above.
    fn counts(&self, rule: &FileRule) -> bool {
        rule.access == Access::Deny
            || !rule.is_relative()
            || !self.homes.iter().any(|home| home.starts_with(self.folder))
    }
}
