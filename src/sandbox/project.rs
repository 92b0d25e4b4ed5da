//! A run's dealings with its project: serving the watcher, and telling the user what it has left.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
    thread::JoinHandle,
};

use anyhow::{Context, Result, bail};

use super::{
    run_socket::RunSocket,
    view::{HostContext, View},
};
use crate::{
    api::control::{Client, Request},
    config::Home,
    jailer::protocol::RunRequest,
    os::{
        Traced,
        channel::Channel,
        paths::entries,
        text::{shell_word, some_paths},
    },
    policy::Policy,
    policy_store::Reloaded,
    project::{
        Project,
        guard::{HeldChanges, Notice, Report},
        trust::{self, ProjectFile},
    },
};

/// Does what the watcher asks, until it reports. If it fails or dies, the run is ended.
pub fn serve_watcher(watcher: Channel, run: Arc<RunSocket>, home: Home) -> Result<JoinHandle<Report>> {
    let serve = move || {
        converse(&watcher, &run, &home).unwrap_or_else(|error| {
            run.inbox.0.shutdown(std::net::Shutdown::Both).traced("ending the run");
            Report { ended: Some(format!("{error:#}")), ..Report::default() }
        })
    };
    Ok(std::thread::Builder::new().spawn(serve)?)
}

fn converse(watcher: &Channel, run: &RunSocket, home: &Home) -> Result<Report> {
    loop {
        match watcher.receive().context("the project's watcher has gone")?.0 {
            Notice::Remount => {
                run.jailer.guard(&RunRequest::Remount).traced("placing a cover");
                watcher.send(&(), &[]).traced("answering the watcher");
            }
            Notice::Mask(path) => {
                for place in run.view.tree.places(path.as_ref()) {
                    match run.jailer.guard(&RunRequest::Mask(place)) {
                        // An error of the channel means that the run has ended anyway.
                        Err(error) if !error.is::<std::io::Error>() => {
                            bail!("can't hide {}: {error:#}", path.display())
                        }
                        _ => {}
                    }
                }
            }
            Notice::Reload => {
                _ = Client::connect(home)
                    .and_then(|gateway| gateway.ask::<Reloaded>(&Request::Reload))
                    .traced("reloading")
            }
            Notice::Done(report) => return Ok(report),
        }
    }
}

/// What is held back from the host, if anything is.
pub fn held_note(context: &HostContext, home: &Home) -> Option<String> {
    let project = context.project.as_ref()?;
    let held = HeldChanges::new(home, project, None).subjects().traced("reading what is held")?;
    let names = some_paths(held.iter().map(|path| path.strip_prefix(&project.root).unwrap_or(path)))?;
    Some(format!("held back, since the host would execute from them: {names} → openshell accept"))
}

/// For a repository inside a project that has rules of its own. A run may have made it to be rid of them.
pub fn enclosing_note(project: &Project, home: &Home) -> Option<String> {
    let outer = project
        .enclosing()
        .filter(|outer| outer.identity() != project.identity() && outer.root.join(trust::FILE).exists());
    let file = outer.map(|outer| ProjectFile::read(home, &outer)).find(|file| file.trusted.is_some())?;
    Some(format!(
        "{} does not apply here, since {} is a project of its own",
        file.path.display(),
        project.root.display()
    ))
}

/// For a project that 0.1 gave the shared home, on its first run with one of its own.
pub fn new_home_note(view: &View, policy: &Policy) -> Option<String> {
    let private =
        view.private.as_ref().filter(|private| view.private_home.is_some() && !private.home.exists())?;
    let shared = private
        .shared_home
        .as_ref()
        .filter(|shared| policy.extends.is_none() && entries(shared).next().is_some())?;
    Some(format!(
        "this project now has a home of its own; `home: persistent` under `filesystem` gives the shared one in {}",
        shared.display()
    ))
}

/// What lies beside a project that is directly in the home. That is the private home, which can't be sealed.
pub struct Neighbours {
    home: PathBuf,
    real_home: PathBuf,
    before: BTreeSet<PathBuf>,
}

impl Neighbours {
    /// Call it once the run's mount points exist.
    pub fn list(view: &View, context: &HostContext) -> Option<Self> {
        let is_in_home = context.project.as_ref()?.root.parent() == view.home.canonicalize().ok().as_deref();
        let home = view.private_home.clone().filter(|_| is_in_home)?;
        Some(Self { before: entries(&home).collect(), home, real_home: view.home.clone() })
    }

    /// A grant to a live run leaves an empty copy of its path.
    fn is_mount_point(&self, path: &Path) -> bool {
        let real = crate::os::paths::rebase(path, &self.home, &self.real_home)
            .and_then(|real| real.symlink_metadata().ok());
        real.zip(path.symlink_metadata().ok()).is_some_and(|(real, own)| match own.is_dir() {
            true => entries(path).all(|inner| self.is_mount_point(&inner)),
            false => own.len() == 0 || (own.is_symlink() && real.is_symlink()),
        })
    }

    pub fn note(&self) -> Option<String> {
        let new =
            entries(&self.home).filter(|path| !self.before.contains(path) && !self.is_mount_point(path));
        let new: Vec<_> = new
            .filter_map(|path| path.file_name().map(PathBuf::from))
            .filter(|name| !name.to_string_lossy().starts_with('.'))
            .collect();
        let (names, home) = (some_paths(new.iter().map(PathBuf::as_path))?, self.home.to_string_lossy());
        Some(format!(
            "written beside the project, in the run's own home and not in yours: {names}; see {}",
            shell_word(&home)
        ))
    }
}
