//! Where everything is kept.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::os::{paths::write_whole, text::random_hex};

#[derive(Debug, Clone)]
pub struct Home {
    pub root: PathBuf,
}

impl Home {
    /// `$OPENSHELL_HOME`, else `~/.openShell`.
    pub fn locate() -> Result<Self> {
        let root = match std::env::var_os("OPENSHELL_HOME").filter(|root| !root.is_empty()) {
            Some(root) => root.into(),
            None => {
                std::env::home_dir().context("neither OPENSHELL_HOME nor HOME is set")?.join(".openShell")
            }
        };
        Ok(Self { root: std::path::absolute(root)? })
    }

    /// Whose it is, or will be.
    pub fn owner(&self) -> u32 {
        self.root
            .ancestors()
            .find_map(|folder| fs::metadata(folder).ok())
            .map_or(0, |metadata| metadata.uid())
    }

    /// Makes the folders that are missing.
    pub fn create(&self) -> Result<()> {
        for folder in [self.policies(), self.logs(), self.runs()] {
            Self::make_private(&folder).with_context(|| format!("creating {}", folder.display()))?;
        }
        let state = fs::metadata(self.state(""))?;
        let ours = state.uid() == crate::os::privilege::effective_uid() && state.mode() & 0o022 == 0;
        ensure!(
            ours,
            "{} holds keys, so it must belong to you, and be writable by you alone",
            self.state("").display()
        );
        Ok(())
    }

    pub fn make_private(folder: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)
    }

    pub fn policies(&self) -> PathBuf {
        self.root.join("policies")
    }

    pub fn logs(&self) -> PathBuf {
        self.root.join("logs")
    }

    pub fn config(&self) -> PathBuf {
        self.root.join("config.yaml")
    }

    pub fn state(&self, name: &str) -> PathBuf {
        self.root.join("state").join(name)
    }

    pub fn socket(&self) -> PathBuf {
        self.state("gateway.sock")
    }

    pub fn cache(&self) -> PathBuf {
        self.state("cache")
    }

    pub fn runs(&self) -> PathBuf {
        self.state("runs")
    }

    /// A file that lasts as long as a run.
    pub fn run_file(&self, run: &str, extension: &str) -> PathBuf {
        self.runs().join(format!("{run}.{extension}"))
    }

    /// For what is made for one run's file tree.
    pub fn run_folder(&self, run: &str) -> PathBuf {
        crate::os::paths::RealPath::follow(&self.run_file(run, "files")).end
    }

    pub fn remove_run_files(&self, run: &str) {
        drop(crate::os::paths::remove_tree(&self.run_folder(run)));
        ["names", "sock"].iter().for_each(|extension| drop(fs::remove_file(self.run_file(run, extension))));
    }

    /// The file behind a lock, not yet locked.
    pub fn lock_file(&self, name: &str) -> io::Result<File> {
        File::options().create(true).append(true).mode(0o600).open(self.state(&format!("{name}.lock")))
    }

    /// Waits for a lock, which lasts until the file is dropped.
    pub fn lock(&self, name: &str) -> io::Result<File> {
        self.lock_file(name).and_then(|file| file.lock().map(|()| file))
    }

    /// A private file's text. On first use it is written with what `make` returns.
    pub fn keep(&self, name: &str, make: impl FnOnce() -> Result<String>) -> Result<String> {
        let path = self.state(name);
        if !path.exists() {
            let _lock = self.lock("keys")?;
            if !path.exists() {
                Self::make_private(path.parent().unwrap_or(&self.root))?;
                write_whole(&path, make()?.as_bytes(), 0o600)
                    .with_context(|| format!("writing {}", path.display()))?;
            }
        }
        let text = fs::read_to_string(&path).with_context(|| format!("reading {}", path.display()))?;
        ensure!(!text.trim().is_empty(), "{} is empty; remove it to get a new one", path.display());
        Ok(text.trim().to_owned())
    }

    /// A file for runs to see, made when it is missing. Its name must tell its content from any other.
    pub fn cached(&self, name: &str, mode: u32, make: impl FnOnce() -> Result<Vec<u8>>) -> Result<PathBuf> {
        let path = self.cache().join(name);
        if !path.exists() {
            Self::make_private(&self.cache())?;
            write_whole(&path, &make()?, mode)?;
            // Whatever the umask, since the run may be another user's.
            fs::set_permissions(&path, Permissions::from_mode(mode))?;
        }
        Ok(path)
    }

    /// It starts with its kind, as in `admin-…`, so that a page can refuse one that it must not hold.
    pub fn token(&self, name: &str) -> Result<String> {
        self.keep(name, || Ok(format!("{}{}", name.trim_end_matches("token"), random_hex(24))))
    }
}
