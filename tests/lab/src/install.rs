//! One user's `openshell`: the binary, a scratch home and a work folder.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::command::PATH;
use crate::{Cmd, Machine, Process, USER, USER_ID};

/// By itself it needs no root and has no namespaces, which suits commands that only read files.
pub struct Install {
    /// `$HOME`. The OpenShell home is its `.openShell`.
    pub home: PathBuf,
    /// Where commands start.
    pub work: PathBuf,
    root: TempDir,
    uid: Option<u32>,
    machine: Option<Machine>,
}

impl Install {
    pub fn new(binary: impl AsRef<Path>) -> Self {
        Self::owned_by(binary.as_ref(), None)
    }

    /// A command outside any sandbox, as the owner, in the work folder. The line is split at white space.
    pub fn command(&self, line: &str) -> Cmd {
        let command = Cmd::new(line)
            .on(self.machine.clone())
            .dir(&self.work)
            .env("PATH", format!("{}:{PATH}", self.root().join("bin").display()))
            .env("HOME", &self.home)
            .env("OPENSHELL_HOME", self.home.join(".openShell"));
        match self.uid {
            Some(id) => command.uid(id),
            None => command,
        }
    }

    /// `openshell LINE`.
    pub fn openshell(&self, line: &str) -> Cmd {
        self.command(&format!("openshell {line}"))
    }

    /// `openshell run -- LINE`.
    pub fn run(&self, line: &str) -> Cmd {
        self.openshell(&format!("run -- {line}"))
    }

    /// A shell script in a run.
    pub fn sh(&self, script: &str) -> Cmd {
        self.run("sh -c").arg(script)
    }

    /// Python in a run, with all of fixtures/probe.py and the lab's addresses in scope.
    pub fn python(&self, code: &str) -> Cmd {
        self.run("python3 -uBc").arg(Self::python_source(code))
    }

    /// The argument for `python3 -uBc` in the work folder, inside a run or outside.
    pub fn python_source(code: &str) -> String {
        format!("from probe import *\n{}", dedent(code))
    }

    /// A run that is under way and answers each line, a Python expression, with its value or its error.
    #[track_caller]
    pub fn agent(&self) -> Process {
        let mut agent = self.python("obey()").spawn();
        agent.expect("ready\n");
        agent
    }

    /// Writes a policy that allows these: `HOST`, or `HOST:PORT` for names and IPv4 addresses.
    pub fn allow(&self, targets: &[&str]) {
        let rule = |target: &&str| match target.split_once(':') {
            Some((host, port)) => format!("\n  - {{host: \"{host}\", ports: [{port}]}}"),
            None => format!("\n  - {{host: \"{target}\"}}"),
        };
        let rules: String = targets.iter().map(rule).collect();
        self.network(&format!("allow:{}", if rules.is_empty() { " []" } else { &rules }));
    }

    /// Writes a policy with this as the body of its `network` section.
    pub fn network(&self, body: &str) {
        self.write_home("policies/main.yaml", Self::policy_text("lab", body));
    }

    /// A whole policy that grants the work folder. The body of `network` starts on its line 5.
    pub fn policy_text(sandbox: &str, network: &str) -> String {
        let body: String = dedent(network).lines().map(|line| format!("  {line}\n")).collect();
        let filesystem = "filesystem: {allow: [{path: \".\", mode: rw}]}";
        format!("version: \"1\"\nsandbox: {sandbox}\n{filesystem}\nnetwork:\n{body}")
    }

    /// Writes the whole of main.yaml, less its common indentation.
    pub fn policy(&self, text: &str) {
        self.write_home("policies/main.yaml", dedent(text));
    }

    /// Puts the policy files in force now.
    #[track_caller]
    pub fn reload(&self) {
        self.openshell("policy reload").ok();
    }

    #[track_caller]
    pub fn gateway_pid(&self) -> u32 {
        let status = self.openshell("status --json").json();
        status["pid"].as_u64().unwrap_or_else(|| panic!("no pid in {status}")).try_into().unwrap()
    }

    /// Writes a file in the work folder (or at an absolute path), by rename, as the owner's.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.work.join(path);
        self.make_folder(path.parent().unwrap());
        let draft = self.root().join("draft");
        fs::write(&draft, content).unwrap();
        chown(&draft, self.uid, self.uid).unwrap();
        fs::rename(&draft, &path).unwrap();
        path
    }

    /// Writes a file in the OpenShell home, such as `config.yaml`, which in a lab also gets this pass's back end.
    pub fn write_home(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let capture = match path == "config.yaml" && self.machine.is_some() {
            true if crate::is_rootless() => "capture: rootless\n",
            true => "capture: ebpf\n",
            false => "",
        };
        self.write(self.home_path(path), [content.as_ref(), capture.as_bytes()].concat())
    }

    /// A path in the OpenShell home.
    pub fn home_path(&self, path: &str) -> PathBuf {
        self.home.join(".openShell").join(path)
    }

    /// Makes a folder and its parents, as the owner's.
    pub fn make_folder(&self, path: &Path) {
        if !path.exists() {
            self.make_folder(path.parent().unwrap());
            fs::create_dir(path).unwrap();
            chown(path, self.uid, self.uid).unwrap();
        }
    }

    /// The folder that holds everything, and is removed on drop.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub(crate) fn owned_by(binary: &Path, uid: Option<u32>) -> Self {
        // A run has a /tmp of its own, so its work folder can't be there.
        let root = tempfile::Builder::new().prefix("openshell-lab-").tempdir_in("/var/tmp").unwrap();
        fs::set_permissions(&root, fs::Permissions::from_mode(0o755)).unwrap();
        for folder in ["bin", "work", "root", USER] {
            fs::create_dir(root.path().join(folder)).unwrap();
        }
        let (work, placed) = (root.path().join("work"), root.path().join("bin/openshell"));
        if uid.is_some() {
            chown(root.path().join(USER), Some(USER_ID), Some(USER_ID)).unwrap();
            chown(&work, uid, uid).unwrap();
        }
        // The build folder may be closed to other users. A copy is made by another process, since a
        // descriptor open for writing here would leak into parallel forks and make the file "busy".
        if fs::hard_link(binary, &placed).is_err() {
            Cmd::new("cp").arg(binary).arg(&placed).ok();
        }
        let home = root.path().join(if uid == Some(USER_ID) { USER } else { "root" });
        let install = Self { home, work, root, uid, machine: None };
        install.write("probe.py", probe_module());
        install.allow(&[]);
        install
    }

    pub(crate) fn move_to(&mut self, machine: Machine) {
        self.machine = Some(machine);
    }
}

fn probe_module() -> String {
    macro_rules! assignments {
        ($($name:ident)*) => { [$(format!("{} = {:?}\n", stringify!($name), crate::address::$name)),*].concat() };
    }
    let addresses = assignments!(HOST HOST_V6 WEB WEB_V6 OTHER OTHER_V6 DNS OTHER_DNS PRIVATE DEAD DEAD_V6);
    format!("{}\n{addresses}", include_str!("../fixtures/probe.py"))
}

/// Drops leading blank lines, and the first line's indentation from every line.
fn dedent(text: &str) -> String {
    let text = text.trim_start_matches('\n').trim_end();
    let margin = &text[..text.len() - text.trim_start().len()];
    text.lines().map(|line| format!("{}\n", line.strip_prefix(margin).unwrap_or(line))).collect()
}
