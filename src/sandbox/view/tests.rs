//! Plans for real folders, with no privilege and no mount.

use std::{fs, os::unix::fs::symlink};

use super::*;
use crate::{jailer::protocol::Guard, policy::tests::policy};

/// A project with `src/`, `.env` and `.git/config`, beside a home folder.
struct Scene {
    _folder: tempfile::TempDir,
    context: HostContext,
}

impl Scene {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        ["home/.ssh", "project/src", "project/.git"]
            .iter()
            .for_each(|name| fs::create_dir_all(root.join(name)).unwrap());
        ["project/.env", "project/.git/config"]
            .iter()
            .for_each(|name| fs::write(root.join(name), "").unwrap());
        let context = HostContext {
            agent: None,
            account: Account { home: root.join("home"), ..Account::current().unwrap() },
            home: root.join("home"),
            folder: root.join("project"),
            project: Some(crate::project::Project { root: root.join("project"), linked: None }),
            state: Home { root: root.join("openshell") },
            own_state: Home { root: root.join("openshell") },
            git: Default::default(),
            git_settings: Default::default(),
            hidden: Vec::new(),
            protected: Vec::new(),
            sources: Vec::new(),
        };
        Self { _folder: folder, context }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.context.expand(name).components().collect()
    }

    fn view(&self, filesystem: &str, binds: &[&str]) -> Result<View> {
        let binds: Vec<_> = binds.iter().map(|bind| bind.parse().unwrap()).collect();
        View::new(&policy(&format!("filesystem: {{{filesystem}}}")), &self.context, &binds, "id")
    }
}

const PROJECT: &str = "allow: [{path: ., mode: rw}, {path: .git/config, mode: r}]";

#[test]
fn the_longest_path_wins_and_the_rest_is_private_or_absent() {
    let scene = Scene::new();
    let view = scene.view(&format!("{PROJECT}, deny: [.env]"), &[]).unwrap();
    let access = |name| view.check(&scene.path(name)).access;
    assert_eq!(
        ["src/new", ".git/config", ".env", "/srv"].map(access),
        [Access::ReadWrite, Access::Read, Access::Deny, Access::Deny]
    );
    assert!(!view.check(&scene.path("~/.ssh")).shared);
    assert_eq!(view.start, scene.path("."));
}

#[test]
fn the_folders_above_a_guard_cannot_be_renamed_and_come_before_it() {
    let scene = Scene::new();
    let plan =
        scene.view(PROJECT, &[]).unwrap().plan(&policy("network: {}"), "id", &scene.context.account).unwrap();
    let steps = plan.steps.iter().filter(|step| step.path.starts_with(scene.path(".git")));
    assert_eq!(
        steps.map(|step| step.action.clone()).collect::<Vec<_>>(),
        [Guard::Pin, Guard::ReadOnly].map(|kind| Entry::Guard { kind, held: true })
    );
    assert!(plan.steps.is_sorted_by_key(|step| &step.path) && plan.writable.contains(&scene.path(".")));
}

#[test]
fn a_deny_follows_its_file_into_a_bind() {
    let scene = Scene::new();
    let view = scene.view("deny: [.env]", &[".:/work:rw"]).unwrap();
    assert_eq!(
        ["/work/src", "/work/.env"].map(|path| view.check(path.as_ref()).access),
        [Access::ReadWrite, Access::Deny]
    );
    assert!(scene.view("deny: [.env]", &[".env:/copy"]).is_err());
}

#[test]
fn a_symlink_in_the_project_grants_nothing_outside_it() {
    let scene = Scene::new();
    symlink(scene.path("~/.ssh"), scene.path("cache")).unwrap();
    let view = scene.view("allow: [{path: ., mode: rw}, {path: cache, mode: rw}]", &[]).unwrap();
    assert!(!view.check(&scene.path("~/.ssh")).shared);
    assert!(view.notes[0].contains("a link that a sandbox could have made"), "{:?}", view.notes);
}

#[test]
fn a_deny_that_the_run_could_get_around_is_refused() {
    let scene = Scene::new();
    let error = scene.view(&format!("{PROJECT}, deny: [missing]"), &[]).err().unwrap();
    assert!(error.to_string().contains("the sandbox could create it"));
    assert!(scene.view(&format!("{PROJECT}, deny: [{{path: missing, optional: true}}]"), &[]).is_ok());
}
