//! The host's own git, as the one reader and writer of git's settings.

use std::{
    cell::RefCell,
    ffi::{OsStr, OsString},
    fs,
    num::NonZero,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Output},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use lru::LruCache;

use crate::{
    config::{Home, Launcher},
    credentials::secrets,
    os::{
        self,
        paths::rebase,
        privilege::{Account, effective_uid},
    },
};

/// Bounds a git that waits on a pipe which a run has put in its way.
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// As in git.
pub const MAX_INCLUDE_DEPTH: usize = 10;

const PARSED_KEPT: NonZero<usize> = NonZero::new(256).unwrap();
/// A longer text is not kept.
const PARSED_SIZE: usize = 64 << 10;

#[derive(Clone)]
pub struct Git {
    program: PathBuf,
    variables: Vec<(OsString, OsString)>,
    account: Account,
    /// What each text has been parsed to, since the same files are looked at again and again.
    parsed: RefCell<LruCache<Vec<u8>, Vec<Setting>>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Setting {
    /// Its section and its name are in lower case.
    pub key: String,
    pub value: OsString,
    /// The file that has it.
    pub origin: PathBuf,
    pub is_system: bool,
    /// For an include, what its file holds, whether or not its condition is met.
    pub included: Vec<Setting>,
}

impl Git {
    /// `None` if it is not installed.
    pub fn find(home: &Home, account: &Account) -> Option<Self> {
        let command = Launcher::from_environment(home).command("git").ok()?;
        let chooses_settings = |name: &OsStr| {
            ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "XDG_CONFIG_HOME", "PATH"]
                .map(OsStr::new)
                .contains(&name)
        };
        let variables = command.get_envs().filter(|(name, _)| chooses_settings(name));
        let variables = variables.filter_map(|(name, value)| Some((name.into(), value?.into()))).collect();
        Some(Self {
            program: command.get_program().into(),
            variables,
            account: account.clone(),
            parsed: RefCell::new(LruCache::new(PARSED_KEPT)),
        })
    }

    /// The settings of the system and of the user, in the order in which git reads them.
    pub fn user_settings(&self) -> Result<Vec<Setting>> {
        let settings = self.list(self.as_user("/".as_ref()).args(["config", "--no-includes"]), &[])?;
        Ok(self.with_includes(settings, MAX_INCLUDE_DEPTH))
    }

    /// Those in force in a work tree, from every file.
    pub fn settings_in(&self, work_tree: &Path) -> Result<Vec<Setting>> {
        let settings = self.list(self.as_user(work_tree).args(["config", "--includes"]), &[])?;
        Ok(settings
            .into_iter()
            .map(|setting| Setting { origin: work_tree.join(&setting.origin), ..setting })
            .collect())
    }

    /// Those of one file's text.
    pub fn parse(&self, text: &[u8]) -> Result<Vec<Setting>> {
        let parse =
            || self.list(self.command("/".as_ref()).args(["config", "--file=-", "--no-includes"]), text);
        if text.len() > PARSED_SIZE {
            parse()
        } else {
            self.parsed.borrow_mut().try_get_or_insert(text.into(), parse).cloned()
        }
    }

    /// The text with other values for some keys. `scratch` is a file that no run can reach.
    pub fn edit(&self, text: &[u8], changes: &[(&String, &[OsString])], scratch: &Path) -> Result<Vec<u8>> {
        fs::write(scratch, text)?;
        let config = |action: &str, words: &[&OsStr]| {
            let mut command = self.command("/".as_ref());
            command.args(["config", "--file"]).arg(scratch).args([action, "--"]).args(words);
            succeed(&mut command, &[]).map(drop)
        };
        for (key, values) in changes {
            if values.is_empty() {
                config("--unset-all", &[key.as_ref()])?;
            }
            for (index, value) in values.iter().enumerate() {
                config(if index == 0 { "--replace-all" } else { "--add" }, &[key.as_ref(), value])?;
            }
        }
        let edited = fs::read(scratch)?;
        fs::remove_file(scratch)?;
        Ok(edited)
    }

    /// What a command prints in a work tree, whatever its status.
    pub fn output(&self, work_tree: &Path, arguments: &[&OsStr], input: &[u8]) -> Result<Output> {
        let mut command = self.as_user(work_tree);
        // A partial clone would fetch what it lacks, by whatever its settings name.
        command.env("GIT_ALLOW_PROTOCOL", "");
        command.args(["-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"]).args(arguments);
        Ok(os::program::output(&mut command, input, TIME_LIMIT)?)
    }

    /// A value that is a path, which is taken from `folder` if it is relative.
    pub fn path(&self, value: &OsStr, folder: &Path) -> PathBuf {
        rebase(value.as_ref(), "~".as_ref(), &self.account.home).unwrap_or_else(|| folder.join(value))
    }

    /// The file that an include names.
    pub fn included_file(&self, setting: &Setting) -> Option<PathBuf> {
        let is_include = setting.key == "include.path"
            || (setting.key.starts_with("includeif.") && setting.key.ends_with(".path"));
        Some(self.path(&setting.value, setting.origin.parent().filter(|_| is_include)?))
    }

    fn with_includes(&self, mut settings: Vec<Setting>, depth: usize) -> Vec<Setting> {
        for setting in settings.iter_mut().filter(|_| depth > 0) {
            if let Some(file) = self.included_file(setting).filter(|file| file.is_file()) {
                let listed = self.list(
                    self.as_user("/".as_ref()).args(["config", "--no-includes", "--file"]).arg(file),
                    &[],
                );
                setting.included = self.with_includes(
                    os::Traced::traced(listed, "reading an include").unwrap_or_default(),
                    depth - 1,
                );
            }
        }
        settings
    }

    fn list(&self, command: &mut Command, input: &[u8]) -> Result<Vec<Setting>> {
        read_listing(&succeed(command.args(["--list", "--null", "--show-scope", "--show-origin"]), input)?)
    }

    fn command(&self, folder: &Path) -> Command {
        let mut command = Command::new(&self.program);
        command
            .current_dir(folder)
            .env_clear()
            .envs(self.variables.iter().cloned())
            .env("HOME", &self.account.home);
        command
    }

    fn as_user(&self, folder: &Path) -> Command {
        let mut command = self.command(folder);
        if self.account.uid != effective_uid() {
            command.uid(self.account.uid).gid(self.account.gid).env_remove("XDG_CONFIG_HOME");
        }
        command
    }
}

impl Setting {
    /// These settings, each followed by all that it includes.
    pub fn flattened(settings: &[Self]) -> Vec<&Self> {
        settings
            .iter()
            .flat_map(|setting| [vec![setting], Self::flattened(&setting.included)].concat())
            .collect()
    }
}

/// The value as a run may see it. `None` if it must not see the setting at all.
pub fn without_secret(key: &str, value: &OsStr) -> Option<OsString> {
    let (text, name) = (value.to_string_lossy(), key.rsplit('.').next().unwrap_or_default());
    let is_secret = key.starts_with("credential.")
        || ["extraheader", "cookiefile"].contains(&name)
        || (secrets::is_secret_name(name) && !key.starts_with("alias."))
        || secrets::without_userinfo(key) != key;
    let clean = secrets::without_userinfo(&text);
    (!is_secret && !secrets::has_token(&clean))
        .then(|| if clean == text { value.into() } else { clean.into() })
}

/// One setting, with its own section header, in the syntax of git's files.
pub fn setting_text(key: &str, value: &OsStr) -> String {
    let escape = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    let (start, name) = key.rsplit_once('.').unwrap_or((key, ""));
    let header = start
        .split_once('.')
        .map_or(start.into(), |(section, rest)| format!("{section} \"{}\"", escape(rest)));
    format!("[{header}]\n\t{name} = \"{}\"\n", escape(&value.to_string_lossy()))
}

/// What `git config --list --null --show-scope --show-origin` printed.
pub fn read_listing(listing: &[u8]) -> Result<Vec<Setting>> {
    let fields: Vec<_> = listing.split(|byte| *byte == 0).collect();
    let setting = |[scope, origin, entry]: &[&[u8]; 3]| {
        let mut parts = entry.splitn(2, |byte| *byte == b'\n');
        Ok(Setting {
            key: str::from_utf8(parts.next().unwrap_or_default()).context("a key is not UTF-8")?.into(),
            // A key with no `=` means true.
            value: OsStr::from_bytes(parts.next().unwrap_or(b"true")).into(),
            origin: OsStr::from_bytes(origin.strip_prefix(b"file:").unwrap_or_default()).into(),
            is_system: *scope == b"system",
            included: Vec::new(),
        })
    };
    fields.as_chunks().0.iter().map(setting).collect()
}

fn succeed(command: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    let output = os::program::output(command, input, TIME_LIMIT).context("running git")?;
    ensure!(output.status.success(), "git says: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(output.stdout)
}
