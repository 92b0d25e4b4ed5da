//! Real Docker and real Podman on the lab's host, with storage and a cgroup parent of their own.

use std::fs;
use std::os::unix::fs::symlink;

use nix::mount::{MsFlags, mount};

use crate::{Cgroup, Cmd, Lab, PATIENCE, Process, eventually};

/// Its one image, `my-agent`, is a few links into the host's /usr, which each container mounts.
pub struct Engine<'a> {
    pub name: &'static str,
    lab: &'a Lab,
    // Dropped before the cgroup, so that it restarts no container there.
    _daemon: Option<Process>,
    cgroup: Cgroup,
}

impl<'a> Engine<'a> {
    /// `settings` is the text of daemon.json.
    pub fn docker(lab: &'a Lab, settings: &str) -> Self {
        let cgroup = prepare(lab, "docker");
        lab.host.write_etc("docker/daemon.json", settings);
        let options = "--storage-driver vfs --exec-opt native.cgroupdriver=cgroupfs --log-level error";
        let daemon = lab.host.command(&format!("dockerd {options} --cgroup-parent {}", cgroup.name)).spawn();
        eventually("Docker listens", || lab.host.enter(|| fs::exists("/run/docker.sock").unwrap()));
        Self { name: "docker", lab, cgroup, _daemon: Some(daemon) }.with_image()
    }

    /// Its hooks are in the host's /etc/containers/oci/hooks.d.
    pub fn podman(lab: &'a Lab) -> Self {
        let cgroup = prepare(lab, "podman");
        let settings = r#"
            [containers]
            default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
            [engine]
            runtime = "runc"
            cgroup_manager = "cgroupfs"
            events_logger = "none"
            hooks_dir = ["/etc/containers/oci/hooks.d"]"#;
        let storage = "[storage]\ndriver = 'vfs'\nrunroot = '/run/storage'\ngraphroot = '/var/lib/storage'";
        lab.host.write_etc("containers/containers.conf", settings);
        lab.host.write_etc("containers/storage.conf", storage);
        lab.host.enter(|| fs::create_dir_all("/etc/containers/oci/hooks.d").unwrap());
        Self { name: "podman", lab, cgroup, _daemon: None }.with_image()
    }

    /// `docker LINE` or `podman LINE`, as root. Engines are slow on a busy machine.
    pub fn command(&self, line: &str) -> Cmd {
        self.lab.command(&format!("{} {line}", self.name)).uid(0).timeout(3 * PATIENCE)
    }

    /// Python, with probe.py in scope, as the first process of a new container.
    pub fn python(&self, options: &str, code: &str) -> Cmd {
        let (parent, work) = (&self.cgroup.name, self.lab.work.display());
        let mounts = format!("-v /usr:/usr:ro -v {work}:/work:ro -w /work");
        self.command(&format!("run --pull never --cgroup-parent {parent} {mounts} {options} my-agent"))
            .flags("/usr/bin/python3 -uBc")
            .arg(format!("from probe import *\n{code}"))
    }

    /// As [`Install::agent`](crate::Install::agent), in a new container.
    #[track_caller]
    pub fn agent(&self, name: &str, options: &str) -> Process {
        let mut agent = self.python(&format!("-i --name {name} {options}"), "obey()").spawn();
        agent.expect("ready\n");
        agent
    }

    /// What Python prints when the engine adds it to a container.
    #[track_caller]
    pub fn exec(&self, container: &str, code: &str) -> String {
        let python = self.command(&format!("exec {container} /usr/bin/python3 -Bc"));
        python.arg(format!("from probe import *\n{code}")).ok()
    }

    fn with_image(self) -> Self {
        let root = self.lab.root().join("image");
        fs::create_dir_all(root.join("etc")).unwrap();
        for name in ["bin", "lib", "lib64"] {
            symlink(format!("usr/{name}"), root.join(name)).unwrap();
        }
        self.lab.host.command("tar -cf image.tar -C image .").ok();
        self.command("import").arg(self.lab.root().join("image.tar")).arg("my-agent").ok();
        self
    }
}

/// Covers each folder in which an engine would leave files, and puts Debian's client first on the PATH.
fn prepare(lab: &Lab, name: &str) -> Cgroup {
    lab.host.enter(|| {
        for folder in ["/var/lib", "/var/cache", "/dev/shm", "/opt"] {
            mount(Some("tmpfs"), folder, Some("tmpfs"), MsFlags::empty(), None::<&str>).expect(folder);
        }
    });
    symlink(format!("/usr/bin/{name}"), lab.root().join("bin").join(name)).unwrap();
    if name != "docker" {
        // `attach` asks Docker first. This one finds no daemon in the lab's /run.
        symlink("/usr/bin/docker", lab.root().join("bin/docker")).unwrap();
    }
    Cgroup::new(lab, name)
}
