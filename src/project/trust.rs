//! A project's `.openshell.yaml`, which counts only while it has the text that the user trusted.

use std::{cell::Cell, io, os::unix::fs::MetadataExt, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, ensure};

use super::Project;
use crate::{
    config::Home,
    os::{
        exact::{self, Pinned},
        paths::write_whole,
    },
    policy::{self, Change, Draft, Folder, Loaded, Policy, ProjectLayer},
    workload::ProjectPlace,
    yaml::Problems,
};

pub const FILE: &str = ".openshell.yaml";
const NEW_FILE: &str =
    "# This project's rules for OpenShell. Each user accepts them with `openshell trust`.\n";
const MAX_SIZE: u64 = 1 << 20;

pub struct ProjectFile {
    pub path: PathBuf,
    /// As it is on disk. `None` if there is no such file.
    pub text: Result<Option<String>>,
    pub trusted: Option<String>,
    pub place: ProjectPlace,
}

impl ProjectFile {
    pub fn read(home: &Home, project: &Project) -> Self {
        Self::at(ProjectPlace {
            root: project.root.clone(),
            trusted: project.state(home).join("trusted.yaml"),
        })
    }

    pub fn at(place: ProjectPlace) -> Self {
        let path = place.root.join(FILE);
        let text = read(&path).with_context(|| format!("reading {}", path.display()));
        Self { text, trusted: std::fs::read_to_string(&place.trusted).ok(), path, place }
    }

    pub fn is_trusted(&self) -> bool {
        self.text.as_ref().is_ok_and(|text| *text == self.trusted)
    }

    /// What is in force. Once the file has changed or gone, its last trusted text keeps only its restrictions.
    pub fn layer(&self) -> Option<ProjectLayer> {
        Some(ProjectLayer { only_restrictions: !self.is_trusted(), ..self.layer_of(self.trusted.as_ref()?) })
    }

    pub fn layer_of(&self, text: &str) -> ProjectLayer {
        ProjectLayer {
            file: self.path.display().to_string().into(),
            text: text.into(),
            only_restrictions: false,
        }
    }

    /// `policy`, which was loaded from `folder`, with the layer that is in force.
    pub fn apply(&self, policy: &Arc<Policy>, folder: &Folder) -> Result<Arc<Policy>, Problems> {
        self.layer().map_or(Ok(policy.clone()), |layer| policy.with_project(&layer, folder).map(Arc::new))
    }

    /// The same, for a run that is under way. If the layer no longer fits the policy, only its restrictions hold.
    pub fn apply_or_restrict(&self, policy: &Arc<Policy>, folder: &Folder) -> Arc<Policy> {
        let restricted =
            || policy.with_project(&ProjectLayer { only_restrictions: true, ..self.layer()? }, folder).ok();
        self.apply(policy, folder).unwrap_or_else(|_| Arc::new(restricted().unwrap_or_default()))
    }

    /// What to tell the user, unless all is as they trusted it.
    pub fn note(&self) -> Option<String> {
        let path = self.path.display();
        Some(match (&self.text, &self.trusted) {
            _ if self.is_trusted() => return None,
            (Err(error), _) => format!("{error:#}; it is not used"),
            (Ok(None), _) => format!("{path} has gone; what it denied stays denied until `openshell trust`"),
            (Ok(Some(_)), None) => format!("{path} is not used until you accept it with `openshell trust`"),
            (Ok(Some(_)), Some(_)) => {
                format!("{path} has changed, and grants nothing until `openshell trust`")
            }
        })
    }

    /// Edits a file that is trusted or absent, and trusts the result. `base` is the user's own policy.
    pub fn edit(self, base: &Loaded, change: impl Fn(&mut Draft) -> Result<()>) -> Result<Vec<Change>> {
        ensure!(self.is_trusted(), "{}; nothing was changed", self.note().unwrap_or_default());
        let old = self.trusted.clone().unwrap_or(NEW_FILE.into());
        let texts = [(FILE.into(), old)].into();
        let folder = Folder { texts, ..Folder::of_file(&self.path)?.with_providers_of(&base.folder) };
        let new = Cell::new(None);
        let changes =
            policy::edit(&folder, None, false, |draft| change(draft).map(|()| new.set(draft.text())))?;
        if let Some(text) = new.take().filter(|_| !changes.is_empty()) {
            base.valid()?
                .get(None)?
                .with_project(&self.layer_of(&text), &base.folder)
                .context("nothing was changed")?;
            match Pinned::find(&self.path)?.filter(|found| found.metadata.is_file()) {
                // In place, so that it stays read-only for a run that is under way.
                Some(found) => found.overwrite(text.as_bytes(), found.metadata.mode() & 0o777)?,
                None => exact::write(&self.path, text.as_bytes(), 0o644)?,
            }
            self.trust(Some(&text))?;
        }
        Ok(changes)
    }

    /// `None` trusts that there is no file.
    pub fn trust(&self, text: Option<&str>) -> io::Result<()> {
        match text {
            Some(text) => {
                self.place.trusted.parent().map_or(Ok(()), Home::make_private)?;
                write_whole(&self.place.trusted, text.as_bytes(), 0o600)
            }
            None => exact::remove(&self.place.trusted),
        }
    }
}

fn read(path: &std::path::Path) -> Result<Option<String>> {
    let Some(file) = Pinned::find(path)? else { return Ok(None) };
    ensure!(file.metadata.is_file(), "it is a symlink, or not a regular file");
    let bytes = file.read(MAX_SIZE).context("it may have at most 1 MiB")?;
    Ok(Some(String::from_utf8(bytes).context("save it as UTF-8")?))
}
