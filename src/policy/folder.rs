//! Where policy files come from: a folder on disk, or the texts that were read from one.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::Read,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::{HostPattern, PolicySet, parse};
use crate::yaml::Problems;

pub const MAIN: &str = "main.yaml";
const MAX_FILE: u64 = 32 << 20;

#[derive(Debug, Clone, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct Folder {
    pub path: PathBuf,
    /// The file of the default sandbox.
    pub main: String,
    /// Only `main` is loaded, and none of the folder's other sandboxes.
    #[serde(default)]
    pub alone: bool,
    /// Used in place of what is on disk. After loading, every file that was read.
    pub texts: BTreeMap<String, String>,
    /// Read nothing from disk. One that was saved or sent is always so.
    #[serde(skip, default = "always")]
    pub frozen: bool,
    /// The hosts of each provider that a policy may name.
    pub providers: BTreeMap<String, Vec<(HostPattern, u16)>>,
    /// Those of them that the user has given a key or a login.
    #[serde(default)]
    pub with_keys: BTreeSet<String>,
}

#[derive(Debug)]
pub struct Loaded {
    /// `None` if any problem is an error.
    pub set: Option<Arc<PolicySet>>,
    pub problems: Problems,
    /// With the texts that were read.
    pub folder: Folder,
    /// Every file that was asked for, found or not.
    pub wanted: Vec<PathBuf>,
    /// A writer still has one of the files open.
    pub busy: bool,
    /// How many expectations there are, and how many failed. `None` if errors kept them from being tried.
    pub tests: Option<(usize, usize)>,
}

pub(super) enum Unreadable {
    Busy,
    Because(String, &'static str),
}

impl Folder {
    pub fn new(path: &Path) -> Self {
        Self { path: path.into(), main: MAIN.into(), ..Self::default() }
    }

    /// One file, with its includes.
    pub fn of_file(file: &Path) -> std::io::Result<Self> {
        let file = std::path::absolute(file)?;
        let main = file.file_name().unwrap_or_default().to_string_lossy().into();
        Ok(Self { main, alone: true, ..Self::new(file.parent().unwrap_or(&file)) })
    }

    /// The same files, for a user who has the providers of another folder.
    pub fn with_providers_of(self, other: &Self) -> Self {
        Self { providers: other.providers.clone(), with_keys: other.with_keys.clone(), ..self }
    }

    /// Waits a moment for a writer that is in the middle of a save.
    pub fn load(&self) -> Loaded {
        let deadline = Instant::now() + Duration::from_millis(300);
        loop {
            let loaded = self.load_now();
            if !loaded.busy || Instant::now() > deadline {
                return loaded;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn load_now(&self) -> Loaded {
        parse::load(self)
    }

    /// Tells apart what two loads read.
    pub fn fingerprint(&self) -> u64 {
        crate::os::fingerprint((&self.main, &self.texts, &self.providers, &self.with_keys))
    }

    /// The YAML files directly in a subfolder, by their names within the folder.
    pub fn list(&self, subfolder: &str) -> Vec<String> {
        let on_disk =
            fs::read_dir(self.path.join(subfolder)).into_iter().flatten().flatten().filter(|_| !self.frozen);
        let mut names: Vec<_> = on_disk
            .filter_map(|entry| entry.file_name().into_string().ok())
            .filter(|name| !name.starts_with('.') && (name.ends_with(".yaml") || name.ends_with(".yml")))
            .map(|name| Path::new(subfolder).join(name).display().to_string())
            .chain(
                self.texts
                    .keys()
                    .filter(|name| Path::new(name).parent() == Some(Path::new(subfolder)))
                    .cloned(),
            )
            .collect();
        names.sort();
        names.dedup();
        names
    }

    pub(super) fn read(&self, name: &str) -> Result<String, Unreadable> {
        let because = |why: &dyn ToString, fix| Unreadable::Because(why.to_string(), fix);
        if let Some(text) = self.texts.get(name) {
            return Ok(text.clone());
        } else if self.frozen {
            return Err(because(&"it was not saved", "reload the policy"));
        }
        let open = File::options()
            .read(true)
            .custom_flags(rustix::fs::OFlags::NONBLOCK.bits() as i32)
            .open(self.path.join(name));
        let mut file = open.map_err(|error| because(&error, "create it, or correct its name"))?;
        let metadata = file.metadata().map_err(|error| because(&error, "check the disk"))?;
        if !metadata.is_file() {
            return Err(because(&"it is not a regular file", "name a YAML file"));
        } else if metadata.len() > MAX_FILE {
            return Err(because(&"it is larger than 32 MiB", "use wildcards in place of long lists"));
        } else if crate::os::raw::is_open_for_writing(&file) {
            return Err(Unreadable::Busy);
        }
        let mut text = String::new();
        file.read_to_string(&mut text).map_err(|error| because(&error, "save it as UTF-8"))?;
        if text.is_empty() {
            return Err(because(
                &"it is empty, as after a save that failed",
                "restore it; for no rules, write `# none`",
            ));
        }
        Ok(text)
    }
}

impl Loaded {
    pub fn valid(&self) -> Result<&Arc<PolicySet>, Problems> {
        self.set.as_ref().ok_or_else(|| self.problems.clone())
    }
}

fn always() -> bool {
    true
}
