//! Reads a folder's files into a `PolicySet`, finding every problem in one pass.

mod agent;
mod files;
mod layers;
mod mistakes;
mod network;
mod providers;
pub(super) mod rule;
mod sections;

use std::{collections::BTreeMap, path::PathBuf, rc::Rc, sync::Arc};

use super::{Folder, Layer, Loaded, PolicySet, folder::Unreadable};
use crate::os::text::shell_word;
use crate::yaml::{Fields, Problem, Reader, Severity, Source, nearest};

pub use layers::ProjectLayer;
pub use rule::program_path;

/// The keys of each kind of mapping.
pub mod keys {
    pub const POLICY: &[&str] = &[
        "version",
        "sandbox",
        "extends",
        "network",
        "filesystem",
        "env",
        "commands",
        "limits",
        "providers",
        "ssh",
        "tests",
    ];
    pub const NETWORK: &[&str] = &["default", "mode", "ask_timeout", "include", "allow", "deny", "ask"];
    pub const INCLUDE: &[&str] = &["version", "include", "allow", "deny", "ask"];
    pub const RULE: &[&str] = &[
        "host",
        "ports",
        "port",
        "comment",
        "process",
        "private",
        "protocol",
        "inspect",
        "methods",
        "paths",
        "approved",
        "tools",
        "graphql",
        "repos",
        "refs",
        "credentials",
        "writes",
    ];
    pub const PROVIDER: &[&str] = &["name", "optional", "enabled"];
    pub const FILESYSTEM: &[&str] = &["default", "project", "home", "setup", "allow", "deny"];
    pub const PATH: &[&str] = &["path", "mode", "optional", "comment"];
    pub const DENIED_PATH: &[&str] = &["path", "optional", "git_ignored", "comment"];
    pub const ENV: &[&str] = &["allow", "deny"];
    pub const COMMANDS: &[&str] = &["allow", "deny", "ask", "approved", "rate"];
    pub const LIMITS: &[&str] = &["memory", "processes", "cpu", "tmp"];
    pub const TESTS: &[&str] = &["allow", "deny", "ask"];
    pub const TEST: &[&str] = &[
        "host", "port", "process", "method", "path", "tool", "graphql", "repo", "ref", "command", "comment",
    ];
}

struct Loader<'f> {
    folder: &'f Folder,
    reader: Reader,
    /// That of the file that is being read.
    layer: Layer,
    texts: BTreeMap<String, Rc<str>>,
    wanted: Vec<PathBuf>,
    busy: bool,
}

pub(super) fn load(folder: &Folder) -> Loaded {
    let mut loader = Loader::new(folder);
    let set = loader.sandboxes();
    let Loader { reader: Reader { mut problems, .. }, texts, wanted, busy, .. } = loader;
    let tests = problems.first_error().is_none().then(|| {
        let failed = set.sandboxes.values().map(|policy| super::lint::check(policy, &mut problems)).sum();
        (set.sandboxes.values().map(|policy| policy.tests.len()).sum(), failed)
    });
    problems.finish(|name| texts.get(name).map(|text| &**text));
    let texts = texts.into_iter().map(|(name, text)| (name, text.to_string())).collect();
    let folder = Folder {
        texts,
        path: folder.path.clone(),
        main: folder.main.clone(),
        alone: folder.alone,
        frozen: true,
        providers: folder.providers.clone(),
        with_keys: folder.with_keys.clone(),
    };
    Loaded {
        set: problems.first_error().is_none().then(|| Arc::new(set)),
        problems,
        folder,
        wanted,
        busy,
        tests,
    }
}

impl<'f> Loader<'f> {
    fn new(folder: &'f Folder) -> Self {
        let (reader, layer, texts, wanted) = Default::default();
        Self { folder, reader, layer, texts, wanted, busy: false }
    }

    fn sandboxes(&mut self) -> PolicySet {
        let mut set = PolicySet::default();
        let main = &self.folder.main;
        let (others, includes) = if !self.folder.alone {
            (self.folder.list(""), self.folder.list("includes"))
        } else {
            Default::default()
        };
        let mut loose = includes;
        for name in std::iter::once(main).chain(others.iter().filter(|name| *name != main)) {
            let whole_file = Source { file: name.as_str().into(), line: 0 };
            let Some(text) = self.read(name, &whole_file) else { continue };
            self.reader.file = whole_file.file;
            let Some(root) = self.reader.parse(&text) else { continue };
            if name != main && root.get("sandbox").is_none() {
                loose.push(name.clone());
                continue;
            }
            let mut policy = self.policy(&root);
            self.note_unlisted_providers(&mut policy);
            if self.folder.alone {
                policy.flags =
                    format!(" --policy {}", shell_word(&self.folder.path.join(name).to_string_lossy()));
            } else if name != main {
                policy.flags = format!(" --sandbox {}", policy.name);
            }
            if name == main {
                set.default = policy.name.clone();
            }
            if let Some(earlier) = set.sandboxes.get(&policy.name) {
                let message = format!("{} also defines the sandbox `{}`", earlier.file, policy.name);
                self.reader.error::<()>(
                    root.get("sandbox").unwrap_or(&root),
                    message,
                    "give this one another name",
                );
            } else {
                set.sandboxes.insert(policy.name.clone(), Arc::new(policy));
            }
        }
        let listed: std::collections::HashSet<_> =
            set.sandboxes.values().flat_map(|p| &p.network.includes).map(|n| &**n).collect();
        // A file that did not parse may list any of them.
        let sure = self.reader.problems.first_error().is_none();
        for name in loose.iter().filter(|name| sure && !listed.contains(name.as_str())) {
            let source = Source { file: name.as_str().into(), line: 0 };
            let fix = format!("to use it, list `{name}` under network.include");
            self.reader.problems.push(Problem::new(
                Severity::Warning,
                source,
                format!("nothing lists {name}, so it has no effect"),
                fix,
            ));
        }
        set
    }

    fn version(&mut self, fields: Fields) {
        if let Some(node) =
            fields.get("version").filter(|node| !matches!(node.text().map(str::trim), Some("1" | "1.0")))
        {
            self.reader.error::<()>(
                node,
                "this OpenShell reads policies of version 1",
                "write `version: \"1\"`, or upgrade",
            );
        }
    }

    /// A file that can't be read is reported at `asked_at`.
    fn read(&mut self, name: &str, asked_at: &Source) -> Option<Rc<str>> {
        if let Some(text) = self.texts.get(name) {
            return Some(text.clone());
        }
        self.wanted.push(self.folder.path.join(name));
        let (why, mut fix) = match self.folder.read(name) {
            Ok(text) => return Some(self.texts.entry(name.into()).or_insert(text.into()).clone()),
            Err(Unreadable::Because(why, fix)) => (why, fix.to_owned()),
            Err(Unreadable::Busy) => {
                self.busy = true;
                (
                    "a program still has it open for writing".into(),
                    "let that program finish, or end it".into(),
                )
            }
        };
        let includes = self.folder.list("includes");
        let beside = format!("includes/{name}");
        let meant = nearest(name, includes.iter().map(String::as_str))
            .or(includes.contains(&beside).then_some(&beside));
        let other_ending =
            std::path::Path::new(name).with_extension(if name.ends_with(".yml") { "yaml" } else { "yml" });
        if self.folder.path.join(&other_ending).exists() && !self.folder.path.join(name).exists() {
            fix = format!("there is a {}; rename it to {name}", other_ending.display());
        } else if let Some(meant) = meant.filter(|_| !self.folder.path.join(name).exists()) {
            fix = format!("did you mean `{meant}`?");
        }
        self.reader.problems.push(Problem::new(
            Severity::Error,
            asked_at.clone(),
            format!("can't read {name}: {why}"),
            fix,
        ));
        None
    }
}

/// It names a folder and the run's host, so it is kept plain.
pub fn sandbox_name(text: &str) -> Result<Arc<str>, &'static str> {
    let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let valid = plain && text.len() <= 63 && text.starts_with(|c: char| c.is_ascii_alphanumeric());
    valid
        .then(|| text.into())
        .ok_or("it takes up to 63 letters, digits, `-`, `_` and `.`, starting with a letter or digit")
}
