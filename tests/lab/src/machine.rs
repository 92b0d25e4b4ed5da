//! A pretend machine: a network namespace, and a mount namespace with its own /etc and /run.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};

use crate::{Cmd, Signal, kill};

/// The namespaces last as long as a clone of this, or a process in them, does.
#[derive(Clone)]
pub struct Machine(Arc<Namespaces>);

struct Namespaces {
    network: File,
    mounts: File,
    folder: PathBuf,
}

impl Machine {
    /// A command as root on this machine, outside any sandbox. The line is split at white space.
    pub fn command(&self, line: &str) -> Cmd {
        Cmd::new(line).on(Some(self.clone())).dir(&self.0.folder)
    }

    /// Calls `work` on a thread of this machine. Sockets that it opens stay on the machine.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on_new_thread(|| {
            unshare(CloneFlags::CLONE_FS).expect("unshare the thread's root");
            setns(&self.0.network, CloneFlags::CLONE_NEWNET).expect("enter the network namespace");
            setns(&self.0.mounts, CloneFlags::CLONE_NEWNS).expect("enter the mount namespace");
            work()
        })
    }

    /// Replaces a file in this machine's own /etc, such as `hosts`.
    pub fn write_etc(&self, name: &str, content: &str) {
        let path = Path::new("/etc").join(name);
        self.enter(|| {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            // A symlink could lead out of the overlay, to the real machine's file.
            if path.is_symlink() {
                fs::remove_file(&path).unwrap();
            }
            fs::write(&path, content).unwrap();
        });
    }

    /// Runs `ip` commands, one a line: `route add local 198.18.0.0/24 dev lo`.
    #[track_caller]
    pub fn ip(&self, commands: &str) {
        self.command("ip -batch -").input(format!("{commands}\n")).ok();
    }

    /// Waits until something listens on the TCP port, without connecting to it.
    #[track_caller]
    pub fn wait_for_port(&self, port: u16) {
        let suffix = format!(":{port:04X}");
        let listens = |line: &str| {
            let fields: Vec<_> = line.split_whitespace().collect();
            fields[1].ends_with(&suffix) && fields[3] == "0A"
        };
        crate::eventually(&format!("port {port} is open"), || {
            let read = |table| fs::read_to_string(format!("/proc/thread-self/net/{table}")).unwrap();
            self.enter(|| read("tcp") + &read("tcp6")).lines().any(listens)
        });
    }

    /// The processes in this machine's network namespace. A run's own are in another.
    pub fn processes(&self) -> Vec<u32> {
        let ours = self.0.network.metadata().unwrap().ino();
        let here = |pid: &u32| fs::metadata(format!("/proc/{pid}/ns/net")).is_ok_and(|ns| ns.ino() == ours);
        let entries = fs::read_dir("/proc").unwrap().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(here).collect()
    }

    pub(crate) fn new(folder: &Path) -> Self {
        on_new_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).expect("make namespaces");
            let none = None::<&str>;
            mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none).expect("make mounts private");
            let mount_new =
                |kind, path, options| mount(Some(kind), path, Some(kind), MsFlags::empty(), Some(options));
            mount_new("tmpfs", "/run", "mode=755").expect("mount /run");
            fs::create_dir_all("/run/lab/etc").unwrap();
            fs::create_dir_all("/run/lab/work").unwrap();
            mount_new("overlay", "/etc", "lowerdir=/etc,upperdir=/run/lab/etc,workdir=/run/lab/work")
                .expect("overlay /etc");
            // Without this, IPv6 is unusable for the first second.
            fs::write("/proc/sys/net/ipv6/conf/default/accept_dad", "0").unwrap();
            let open = |kind| File::open(format!("/proc/thread-self/ns/{kind}")).unwrap();
            Self(Arc::new(Namespaces { network: open("net"), mounts: open("mnt"), folder: folder.into() }))
        })
    }

    pub(crate) fn network_path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.network.as_raw_fd())
    }

    /// Only the lab starts processes in its namespaces, so whatever is left there descends from it.
    pub(crate) fn end_processes(&self) {
        for pid in self.processes() {
            kill(pid, Signal::SIGKILL);
        }
    }
}

fn on_new_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
