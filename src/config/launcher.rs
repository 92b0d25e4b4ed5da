//! Starts programs on the host so that no run has a say in what is executed.
//!
//! The user's PATH and environment often lead into a project (`.venv/bin`, `PYTHONPATH`), which a run can write.

use std::{
    env,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};

use super::Home;
use crate::os::paths::{is_program, rebase, shebang};

const SYSTEM_FOLDERS: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/// Where package managers install programs that no project owns.
const INSTALL_FOLDERS: [&str; 8] = [
    "~/.local/bin",
    "~/bin",
    "~/go/bin",
    "~/.cargo/bin",
    "~/.nix-profile/bin",
    "/run/current-system/sw/bin",
    "/home/linuxbrew/.linuxbrew/bin",
    "/snap/bin",
];

/// The starts of the names of variables that make a loader, a shell or an interpreter run more code.
const CODE_VARIABLES: [&str; 12] = [
    "LD_",
    "GCONV_PATH",
    "BASH_ENV",
    "BASH_FUNC_",
    "ZDOTDIR",
    "PYTHON",
    "NODE_OPTIONS",
    "NODE_PATH",
    "PERL",
    "RUBY",
    "JAVA_TOOL_OPTIONS",
    "CLASSPATH",
];

pub struct Launcher<'h> {
    home: &'h Home,
    /// Absolute folders, none of which a run has been able to write.
    search_path: Vec<PathBuf>,
}

impl<'h> Launcher<'h> {
    /// Searches this process's PATH, less the folders that belong to a project.
    pub fn from_environment(home: &'h Home) -> Self {
        let user_home = env::home_dir().unwrap_or_default();
        let project = env::current_dir().ok().filter(|folder| !user_home.starts_with(folder));
        let belongs_to_project = |folder: &Path| {
            project.as_ref().is_some_and(|project| folder.starts_with(project))
                || folder.ends_with("node_modules/.bin")
                || folder.with_file_name("pyvenv.cfg").exists()
        };
        let path = env::var_os("PATH").unwrap_or_default();
        Self::new(home, env::split_paths(&path).filter(|folder| !belongs_to_project(folder)))
    }

    /// Searches only the usual places for installed programs.
    pub fn from_usual_folders(home: &'h Home) -> Self {
        Self::new(home, SYSTEM_FOLDERS.iter().chain(&INSTALL_FOLDERS).map(|folder| expand_home(folder)))
    }

    /// Searches `folders` and then the system's, less those that a run has been able to write.
    pub fn new(home: &'h Home, folders: impl IntoIterator<Item = PathBuf>) -> Self {
        let mut search_path = Vec::new();
        for folder in folders.into_iter().chain(SYSTEM_FOLDERS.map(PathBuf::from)) {
            if folder.is_absolute()
                && !search_path.contains(&folder)
                && home.writable_above(&folder).is_none()
            {
                search_path.push(folder);
            }
        }
        Self { home, search_path }
    }

    pub fn search_path(&self) -> &[PathBuf] {
        &self.search_path
    }

    /// The absolute path of a program, given by name or by path.
    pub fn find(&self, program: &Path) -> Result<PathBuf> {
        let found = self.search(program).with_context(|| {
            format!("{} is not installed, or only in a folder that a run can write", program.display())
        })?;
        self.vet(&found)?;
        Ok(found)
    }

    /// A command that starts in `/`, without the variables that could lead it to a run's files.
    pub fn command(&self, program: &str) -> Result<Command> {
        let mut command = Command::new(self.find(program.as_ref())?);
        let harmless = |(name, value): &(OsString, OsString)| {
            let loads_code = CODE_VARIABLES.iter().any(|start| name.to_string_lossy().starts_with(start));
            !loads_code && !self.names_writable_path(value)
        };
        command
            .current_dir("/")
            .env_clear()
            .envs(env::vars_os().filter(harmless))
            .envs(env::home_dir().map(|home| ("HOME", home)))
            .env("PATH", env::join_paths(&self.search_path)?);
        Ok(command)
    }

    /// A shell that runs `script`. Fails if the script names a program or a file that a run could have written.
    pub fn shell(&self, script: &str) -> Result<Command> {
        for word in words(script).map(expand_home) {
            match self.search(&word) {
                Some(program) => self.vet(&program)?,
                None if word.is_absolute() => self.vet_path(&word)?,
                None => {}
            }
        }
        let mut shell = self.command("/bin/sh")?;
        shell.args(["-c", script]);
        Ok(shell)
    }

    /// Whether a variable's value has a path in it that a run has been able to write.
    pub fn names_writable_path(&self, value: &OsStr) -> bool {
        let value = value.to_string_lossy();
        // A path with a space in it is found by the first split, and one among other words by the second.
        let mut paths = value.split(':').chain(words(&value)).filter(|word| word.starts_with('/'));
        paths.any(|path| self.home.writable_above(path.as_ref()).is_some())
    }

    fn search(&self, program: &Path) -> Option<PathBuf> {
        // Joining an absolute path gives that path.
        self.search_path.iter().map(|folder| folder.join(program)).find(|path| is_program(path))
    }

    /// Checks a program, and its interpreter if it is a script.
    fn vet(&self, program: &Path) -> Result<()> {
        let interpreters = shebang(program).into_iter().filter_map(|name| self.search(&name));
        [program.to_owned()].into_iter().chain(interpreters).try_for_each(|path| self.vet_path(&path))
    }

    fn vet_path(&self, path: &Path) -> Result<()> {
        let Some(writable) = self.home.writable_above(path) else { return Ok(()) };
        bail!(
            "{} is not used, since a run has been able to write {}; keep it somewhere else",
            path.display(),
            writable.display()
        )
    }
}

/// Splits at everything that can end a path in a shell command or in a variable.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let quoted = text.split(['"', '\'']).skip(1).step_by(2);
    let bare = text.split(|c: char| c.is_whitespace() || "\"'`;|&<>()=:,".contains(c));
    bare.chain(quoted).filter(|word| !word.is_empty())
}

fn expand_home(word: &str) -> PathBuf {
    let home = env::home_dir().unwrap_or_default();
    let expanded =
        ["~", "$HOME", "${HOME}"].iter().find_map(|start| rebase(word.as_ref(), start.as_ref(), &home));
    expanded.unwrap_or(word.into())
}

#[cfg(test)]
mod tests {
    use std::{
        fs,
        os::unix::fs::{PermissionsExt, symlink},
    };

    use super::*;

    #[test]
    fn nothing_is_taken_from_a_folder_that_a_run_could_write() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let (home, project, tools) =
            (Home { root: root.join("home") }, root.join("my project"), root.join("bin"));
        let install = |path: PathBuf, text: &str| {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, text).unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        };
        install(project.join("bin/vault"), "");
        install(tools.join("vault"), "");
        install(tools.join("script"), &format!("#!{}/linked\n", tools.display()));
        symlink(project.join("bin/vault"), tools.join("linked")).unwrap();
        home.record_writable(&project).unwrap();

        let launcher = Launcher::new(&home, [project.join("bin"), ".".into(), tools.clone()]);
        assert_eq!(launcher.find("vault".as_ref()).unwrap(), tools.join("vault"));
        assert!(launcher.shell("vault show key | head -1").is_ok());
        for script in ["linked", "true && script", &format!("sh '{}/key.sh'", project.display())] {
            let error = launcher.shell(script).unwrap_err().to_string();
            assert!(error.contains("a run has been able to write"), "{script}: {error}");
        }
        assert!(launcher.names_writable_path(format!("/usr/lib:{}/lib", project.display()).as_ref()));
        assert!(!launcher.names_writable_path("/usr/lib:relative".as_ref()));
    }
}
