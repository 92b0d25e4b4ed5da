//! What the processes of a run say to each other.

use std::{ffi::OsString, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::os::privilege::Account;

/// How a run's traffic is captured, and so who builds it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    /// By programs on its cgroup, which root loads.
    #[default]
    Ebpf,
    /// By nftables in its network namespace, which its user sets up in a user namespace.
    Rootless,
}

impl std::fmt::Display for Backend {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The first message to the jailer. With `trace`, it comes with the descriptor that traces are written to.
#[derive(Debug, Serialize, Deserialize)]
pub struct Order {
    pub job: Job,
    pub trace: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Job {
    /// Answered with `Built`; the descriptors are a channel to process 1, then a `Handoff`.
    Run(Box<Plan>),
    /// Answered with `Built` and a `Handoff`.
    Attach(Attachment),
    /// A cgroup's folder. Answered with whether it was attached.
    Detach(PathBuf),
    /// Cgroups to remove, if they are ours and unused.
    Sweep(Vec<PathBuf>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Attachment {
    pub pid: i32,
    /// The OpenShell home, which it must not have mounted.
    pub home: PathBuf,
    pub stage: Stage,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Stage {
    /// Its program has not started. An OCI runtime is making it from the bundle in this folder.
    Created { bundle: PathBuf },
    /// It may answer datagrams on these ports.
    Running { udp_ports: Vec<u16> },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    pub id: String,
    pub hostname: String,
    /// Who runs the command. Only root may name anyone but itself.
    pub account: Account,
    pub limits: Limits,
    /// In order, each after those above it in the tree.
    pub steps: Vec<Step>,
    /// What Landlock lets be written.
    pub writable: Vec<PathBuf>,
    /// Host sockets that were granted by their exact paths.
    pub sockets: Vec<PathBuf>,
    /// The only files that may be executed, if there is a list.
    pub executables: Option<Vec<PathBuf>>,
    /// Whether `RunRequest::Mask` may come.
    pub masks_later: bool,
    /// `None` if process 1 is not to look at what is executed.
    pub supervision: Option<Supervision>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Supervision {
    /// Whether there are rules at the start. The gateway says so from then on.
    pub has_rules: bool,
    /// Whether to report the files that are looked for and not found.
    pub reports_files: bool,
    /// The run's PATH, on which the programs that rules name are found.
    pub search_path: Vec<PathBuf>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// Bytes.
    pub memory: Option<u64>,
    pub processes: Option<u32>,
    /// Cores.
    pub cpu: Option<f64>,
    /// Bytes, for each of the folders that are kept in memory.
    pub tmp: Option<u64>,
}

impl Limits {
    pub fn need_cgroup(&self) -> bool {
        self.memory.is_some() || self.processes.is_some() || self.cpu.is_some()
    }
}

/// Holds the write-only grants, and is the one folder that Landlock does not let be read.
pub const UNREADABLE: &str = "/.openshell";

/// One thing in the run's file tree. No path has a symbolic link before its last part.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step {
    pub path: PathBuf,
    pub action: Entry,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    Bind {
        source: PathBuf,
        writable: bool,
        devices: bool,
    },
    /// An empty folder in memory.
    Memory {
        mode: u32,
    },
    /// A folder that holds only the steps beneath it, and can't be written.
    Sealed,
    /// A host folder whose changes go to `upper`. Where overlayfs can't do that, it is read-only.
    Overlay {
        lower: PathBuf,
        upper: PathBuf,
        work: PathBuf,
    },
    Link(PathBuf),
    Text(String),
    Proc,
    Terminals,
    /// A mount over a host path. It is made again if the host replaces the path, and if the path is
    /// `held`, the run ends when it is gone, because the sandbox could otherwise create it.
    Guard {
        kind: Guard,
        held: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Guard {
    /// Can't be renamed or removed.
    Pin,
    ReadOnly,
    /// Read-only, and may be executed although all around it may not.
    Program,
    Mask,
    /// Shows what is at `source` inside, whenever both exist. The folders in `except` stay the host's.
    Cover {
        source: PathBuf,
        except: Vec<PathBuf>,
    },
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Built {
    pub init: u32,
    /// The inode number of a run's.
    pub mount_namespace: u64,
    /// Empty for a rootless run with no limits.
    pub cgroup: String,
    pub cgroup_folder: PathBuf,
    /// The overlays that are read-only, each with the reason.
    pub failed_overlays: Vec<(PathBuf, String)>,
    /// A container's resolv.conf.
    pub resolver: String,
}

/// To the jailer of a run that is under way. Closing the channel ends the run.
#[derive(Debug, Serialize, Deserialize)]
pub enum RunRequest {
    /// Answered with a new TCP socket of the run's network namespace.
    Socket {
        v6: bool,
    },
    /// Answered once every guard that can be placed is in place.
    Remount,
    /// The same, with a mask on one more path inside.
    Mask(PathBuf),
    /// With a mount, to put at this path inside. `is_sealed` says that it is in a read-only folder of ours.
    Attach {
        path: PathBuf,
        is_sealed: bool,
    },
    Link {
        path: PathBuf,
        target: PathBuf,
        is_sealed: bool,
    },
}

/// To process 1, each with a channel as its last descriptor.
#[derive(Debug, Serialize, Deserialize)]
pub enum InitRequest {
    /// A `Spawn` will come on it. With the first come the standard streams that Landlock is to allow.
    Command,
    /// It leads to the gateway, in place of any earlier one.
    Gateway,
}

/// From process 1 to the gateway.
#[derive(Debug, Serialize, Deserialize)]
pub enum Observation {
    /// With a number, the command is held until that is answered.
    Executing(Execution, Option<u64>),
    /// A held command has been killed.
    Withdrawn(u64),
    /// A path that is not in the run's file tree, and the name of the program that looked for it.
    NotFound(String, String),
    /// Why commands can't be seen at all.
    Unsupervised(String),
    /// So many observations were dropped, since the gateway did not take them.
    Dropped(u64),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Execution {
    /// Both as the run numbers them.
    pub pid: u32,
    pub parent: u32,
    /// The name of the program that executes it.
    pub caller: String,
    /// The path that was given. It is empty if the caller does not let itself be read.
    pub called: String,
    /// That of the file which it leads to.
    pub real: String,
    /// The rules' other names for that file.
    pub aliases: Vec<String>,
    /// Without the first, which is only a name.
    pub arguments: Vec<String>,
    pub folder: String,
}

/// From the gateway to process 1.
#[derive(Debug, Serialize, Deserialize)]
pub enum Instruction {
    /// The programs that the rules name. With `None` there are no rules, and no command is held.
    Rules(Option<Vec<String>>),
    /// A line for the standard error of a held command.
    Tell(u64, String),
    Answer(u64, bool),
}

/// To process 1, with the descriptors of standard input, output and error.
#[derive(Debug, Serialize, Deserialize)]
pub struct Spawn {
    pub arguments: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    pub folder: PathBuf,
    /// Which of the three are to be a new terminal in place of the descriptor.
    pub terminal: [bool; 3],
    pub umask: u32,
    pub ignored_signals: Vec<i32>,
    /// Soft limits, by resource number.
    pub limits: Vec<(usize, Option<u64>)>,
}

/// To the process that watches over a command.
#[derive(Debug, Serialize, Deserialize)]
pub enum CommandControl {
    /// The terminal is set up.
    Start,
    Signal {
        number: i32,
        group: bool,
    },
}

/// From it.
#[derive(Debug, Serialize, Deserialize)]
pub enum CommandStatus {
    /// With the terminal's master side, if one was asked for.
    Ready,
    Stopped,
    Exited(i32),
    Killed(i32),
}

/// Those that sudo may change, and that programs commonly depend on.
pub const RESOURCES: [rustix::process::Resource; 7] = {
    use rustix::process::Resource::*;
    [Nofile, Core, Stack, Fsize, Cpu, As, Nproc]
};
