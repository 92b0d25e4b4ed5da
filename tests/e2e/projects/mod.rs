//! A developer's day under the default policy: an ordinary account, dotfiles, and a repository in `~/src/app`.

mod command_record;
mod command_rules;
mod git;
mod hidden;
mod homes;
mod host_executes;
mod layers;
mod runs;
mod setup;
mod signing;
mod undo;

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;

use lab::{Cmd, Lab, PATIENCE, Process};

pub struct Developer {
    lab: Lab,
    pub project: PathBuf,
}

impl Developer {
    pub fn new() -> Self {
        let lab = crate::user_lab(&[]);
        fs::remove_file(lab.home_path("policies/main.yaml")).unwrap();
        lab.write(
            lab.home.join(".gitconfig"),
            "[user]\nname = Dev\nemail = dev@example.com\n[init]\ndefaultBranch = main\n",
        );
        let project = lab.home.join("src/app");
        lab.write(project.join("lib/code"), "first\n");
        let developer = Self { lab, project };
        developer.outside("git init -q && git add . && git commit -qm First").ok();
        developer
    }

    /// A script on the host, in the project.
    pub fn outside(&self, script: &str) -> Cmd {
        self.command("sh -ec").arg(script).dir(&self.project).timeout(PATIENCE * 3)
    }

    /// A script in a run, in the project.
    pub fn inside(&self, script: &str) -> Cmd {
        self.run("sh -ec").arg(script).dir(&self.project).timeout(PATIENCE * 3)
    }

    /// `openshell LINE`, in the project.
    pub fn here(&self, line: &str) -> Cmd {
        self.openshell(line).dir(&self.project)
    }

    /// A run that is under way. It runs each line that it is asked, and answers with the output and the status.
    pub fn shell(&self) -> Process {
        let script = r#"set +e; echo ready; while read -r line; do echo $( (eval "$line") 2>/dev/null; echo " $?"); done"#;
        let mut shell = self.inside(script).spawn();
        shell.expect("ready\n");
        shell
    }

    /// `openshell LINE --json`, in the project.
    pub fn report(&self, line: &str) -> serde_json::Value {
        self.here(line).arg("--json").json()
    }

    /// The newest of `openshell runs`.
    pub fn last_run(&self) -> serde_json::Value {
        self.report("runs").as_array().unwrap().last().cloned().unwrap_or_default()
    }

    /// A file of the project, or nothing if it is missing.
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.project.join(path)).unwrap_or_default()
    }

    pub fn put(&self, path: &str, text: &str) {
        self.write(self.project.join(path), text);
    }
}

impl Deref for Developer {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}
