//! What one run can write of a project, and so which subjects concern it.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::{
    contents::{self, Time},
    ledger::{Ledger, Store, slot},
    reconcile::{Outcome, Reconciler},
    subjects::{Anchor, Finder, Kind, Subject},
};
use crate::{
    config::Home,
    os::paths::RealPath,
    project::{
        Project,
        git::{Git, Setting},
    },
};

pub struct Scope {
    pub(super) home: Home,
    pub(super) store: Store,
    pub(super) git: Option<Git>,
    pub(super) user_settings: Vec<Setting>,
    pub(super) run: String,
    pub(super) started: Time,
    /// The project's.
    pub(super) root: PathBuf,
    /// The folders of the project that the run can write.
    pub(super) writable: Vec<PathBuf>,
    /// The subjects that the run covers, or will once they exist.
    pub(super) covered: BTreeSet<PathBuf>,
}

impl Scope {
    pub fn new(
        home: &Home,
        project: &Project,
        run: &str,
        git: Option<Git>,
        user_settings: Vec<Setting>,
        writable: Vec<PathBuf>,
    ) -> Self {
        let (home, store, root) = (home.clone(), Store(project.state(home)), project.root.clone());
        Self {
            home,
            store,
            git,
            user_settings,
            run: run.into(),
            started: contents::now(),
            root,
            writable,
            covered: BTreeSet::new(),
        }
    }

    pub(super) fn is_watched(&self, path: &Path) -> bool {
        self.writable.iter().any(|root| path.starts_with(root))
    }

    pub(super) fn runs_could_write(&self, path: &Path) -> bool {
        RealPath::follow(path).end.starts_with(RealPath::follow(&self.home.root).end)
            || self.home.writable_above(path).is_some()
    }

    /// Those that the run can write.
    pub(super) fn subjects(&self, anchor: &Anchor) -> Vec<Subject> {
        let mut subjects =
            Finder { git: self.git.as_ref(), user_settings: &self.user_settings, store: &self.store }
                .subjects(anchor);
        subjects.retain(|subject| self.is_watched(&subject.path.0));
        subjects
    }

    /// Reconciles the subjects, and those that their accepted symlinks lead to, which are added to the list.
    pub(super) fn reconcile_all(
        &self,
        reconciler: &mut Reconciler,
        ledger: &mut Ledger,
        subjects: &mut Vec<Subject>,
    ) -> Vec<Result<Outcome>> {
        let mut outcomes = Vec::new();
        while let Some(subject) = subjects.get(outcomes.len()).cloned() {
            outcomes.push(reconciler.reconcile(ledger, &subject));
            let entry = ledger
                .entries
                .get(&slot(&subject.path.0))
                .filter(|_| matches!(subject.kind, Kind::Hooks | Kind::Opened));
            let targets = entry.into_iter().flat_map(|entry| &entry.leads_to);
            for target in
                targets.flat_map(|target| Subject::along(&target.0, subject.kind, &subject.anchor.0))
            {
                let overlaps = |known: &Subject| {
                    known.kind != Kind::Pointer
                        && (target.path.0.starts_with(&known.path.0)
                            || known.path.0.starts_with(&target.path.0))
                };
                if self.is_watched(&target.path.0) && !subjects.iter().any(overlaps) {
                    subjects.push(target);
                }
            }
        }
        outcomes
    }
}
