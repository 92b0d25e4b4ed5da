//! Refuses a container that eBPF alone could not hold. A running one is checked by its processes, and a new one by
//! its `bundle`, against the same checks.

mod bundle;
pub(super) mod sockets;

use std::{
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};

pub use bundle::Bundle;
use oci_spec::runtime::Capability;
use rustix::io::Errno;

use crate::os::{
    cgroup::{self, CgroupPath},
    mounts::{self, Mount},
    paths::entries,
};

/// By bit. Packet sockets, which NET_RAW opens, pass no cgroup hook; the others can undo the hooks or leave.
const DANGEROUS: [(u32, Capability); 8] = [
    (13, Capability::NetRaw),
    (12, Capability::NetAdmin),
    (21, Capability::SysAdmin),
    (39, Capability::Bpf),
    (16, Capability::SysModule),
    (17, Capability::SysRawio),
    (2, Capability::DacReadSearch),
    (22, Capability::SysBoot),
];
/// With these it could take over a process of the host, if it sees any.
const DANGEROUS_NEAR_HOST: [(u32, Capability); 2] = [(19, Capability::SysPtrace), (7, Capability::Setuid)];
const ENGINE_SOCKETS: [&str; 4] = ["docker.sock", "podman.sock", "containerd.sock", "crio.sock"];
/// Where those are, seen from `/`, from `/run` and from their own folders.
const ENGINE_FOLDERS: [&str; 2] = ["run", ""];
const ENGINE_SUBFOLDERS: [&str; 4] = ["", "podman", "containerd", "crio"];

/// The container's cgroup, if it has that and its network to itself.
pub fn own_cgroup(pid: i32, caller: i32) -> Result<CgroupPath> {
    let network = namespace(pid as u32, "net").with_context(|| format!("there is no process {pid}"))?;
    ensure!(
        [caller as u32, 1].iter().all(|host| namespace(*host, "net") != Some(network)),
        "it shares the host's network; start it without `--network host`"
    );
    let place = cgroup_of(pid)?;
    let members = cgroup::members(&place.folder)?;
    let mounts =
        namespace(pid as u32, "mnt").filter(|mounts| namespace(caller as u32, "mnt") != Some(*mounts));
    let is_outsider = |member: &&u32| {
        // A browser gives its children networks of their own, which lead nowhere.
        let theirs = namespace(**member, "net");
        let is_nested = mounts.is_some()
            && namespace(**member, "mnt") == mounts
            && theirs != namespace(caller as u32, "net");
        theirs.is_some_and(|other| other != network) && !is_nested
    };
    if let Some(outsider) = members.iter().find(is_outsider) {
        bail!(
            "it shares the cgroup {} with process {outsider}, which would be confined too",
            place.name.display()
        );
    }
    let pids =
        fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let is_beyond =
        |other: &u32| CgroupPath::name_of(*other).is_some_and(|name| !name.starts_with(&place.name));
    let processes = namespace(pid as u32, "pid").filter(|_| !sees_host_processes(pid as u32));
    for outsider in pids.filter(is_beyond) {
        let shared = if namespace(outsider, "net") == Some(network) {
            "network"
        } else if processes.is_some() && namespace(outsider, "pid") == processes {
            "PID namespace"
        } else {
            continue;
        };
        bail!(
            "it shares its {shared} with process {outsider}, which is outside its cgroup and could relay for it"
        );
    }
    Ok(place)
}

/// A container that runs systemd has its first process one level down.
pub fn cgroup_of(pid: i32) -> Result<CgroupPath> {
    let place = CgroupPath::of(pid, None)?;
    Ok(place
        .parent()
        .filter(|parent| place.name.ends_with("init.scope") && parent.name.parent().is_some())
        .unwrap_or(place))
}

/// Looks at each of its processes as it is now.
pub fn check_processes(place: &CgroupPath, home: &Path) -> Result<()> {
    let parent_owner = place
        .parent()
        .and_then(|parent| fs::metadata(parent.folder.join("cgroup.procs")).ok())
        .map(|file| file.uid());
    for pid in cgroup::members(&place.folder)? {
        let read = |name: &str| match fs::read(format!("/proc/{pid}/{name}")) {
            // It has exited. A zombie's mountinfo gives EINVAL.
            Err(error)
                if matches!(
                    Errno::from_io_error(&error),
                    Some(Errno::NOENT | Errno::SRCH | Errno::INVAL)
                ) =>
            {
                Ok(None)
            }
            bytes => {
                bytes.map(Some).with_context(|| format!("its process {pid} can't be checked: reading {name}"))
            }
        };
        // A process lives on after its first thread has exited, and only its other threads then have mounts.
        let threads = entries(format!("/proc/{pid}/task").as_ref());
        let threads = threads.filter_map(|thread| Some(thread.file_name()?.to_str()?.to_owned()));
        let mut living = None;
        for thread in threads {
            living = read(&format!("task/{thread}/status"))?
                .zip(read(&format!("task/{thread}/mountinfo"))?)
                .zip(thread.parse().ok());
            if living.is_some() {
                break;
            }
        }
        let Some(((status, table), pid)): Option<(_, u32)> = living else { continue };
        let status = String::from_utf8_lossy(&status);
        let field =
            |name: &str| status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
        let mask = |name| field(name).and_then(|hex| u64::from_str_radix(hex, 16).ok()).unwrap_or(u64::MAX);
        // With the host's own root it has every socket in sight, and file permissions decide.
        let view = Path::new("/proc").join(pid.to_string()).join("root");
        let has_own_root = identity(&view) != identity("/".as_ref());
        if has_own_root {
            check_sight(pid)?;
        }
        // A set-user-ID program, or a command that the engine adds, can have any of the bounding set.
        let is_bare = field("NoNewPrivs:") == Some("1") && sees_host_processes(pid);
        let held = mask("CapPrm:") | if is_bare { 0 } else { mask("CapBnd:") };
        check_capabilities(|bit, _| held & 1 << bit != 0, sees_host_processes(pid))?;
        for Mount { root, point, writable, kind, .. } in mounts::parse(&table) {
            if has_own_root {
                check_mount(&root, &view.join(point.strip_prefix("/").unwrap_or(&point)), home)?;
            }
            let reaches_out = kind == "cgroup2" && writable && !root.starts_with(&place.name);
            let may_write =
                field("Uid:").and_then(|uid| uid.parse().ok()) == parent_owner || held & 1 << 1 != 0;
            ensure!(
                !(reaches_out && may_write),
                "it can write the cgroup tree at {}, and so leave its cgroup",
                point.display()
            );
        }
    }
    Ok(())
}

/// A process can enter, through /proc, the root of any that it sees and that has its user.
fn check_sight(pid: u32) -> Result<()> {
    ensure!(
        !sees_host_processes(pid),
        "it sees the host's processes, and could act through one; start it without `--pid host`"
    );
    Ok(())
}

/// `has` is asked by bit and by name.
fn check_capabilities(has: impl Fn(u32, Capability) -> bool, sees_host_processes: bool) -> Result<()> {
    let near_host = DANGEROUS_NEAR_HOST.iter().filter(|_| sees_host_processes);
    let held = DANGEROUS.iter().chain(near_host).filter(|(bit, name)| has(*bit, *name));
    let flags: Vec<_> = held.map(|(_, name)| format!("--cap-drop {name}")).collect();
    ensure!(
        flags.is_empty(),
        "it has capabilities that would let it bypass the policy; start it with `{}`, and not `--privileged`",
        flags.join(" ")
    );
    Ok(())
}

/// `source` is what was mounted, and `content` a path at which we can look into it.
fn check_mount(source: &Path, content: &Path, home: &Path) -> Result<()> {
    let folders = ENGINE_FOLDERS.iter().flat_map(|top| ENGINE_SUBFOLDERS.map(|sub| Path::new(top).join(sub)));
    let within = folders.flat_map(|folder| ENGINE_SOCKETS.map(|name| folder.join(name))).find(|path| {
        let found = fs::symlink_metadata(content.join(path)).is_ok_and(|found| found.file_type().is_socket());
        // A link on the way, such as /var/run, would be followed from our root and not from its own.
        found && path.ancestors().all(|step| step.as_os_str().is_empty() || !content.join(step).is_symlink())
    });
    let itself = ENGINE_SOCKETS.iter().any(|name| source.ends_with(name)).then(|| source.to_owned());
    if let Some(socket) = itself.or(within.map(|path| source.join(path))) {
        bail!("it has {} mounted, and could start a container of its own", socket.display());
    }
    let (mounted, guarded) = (identity(content), ["policies", "state"].map(|name| home.join(name)));
    let guarded: Vec<_> = guarded.iter().filter_map(|folder| folder.canonicalize().ok()).collect();
    ensure!(
        mounted.is_none()
            || guarded.iter().flat_map(|path| path.ancestors()).all(|up| identity(up) != mounted),
        "it has {} mounted, and so the OpenShell home, where it could change its own policy",
        source.display()
    );
    Ok(())
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|found| (found.dev(), found.ino()))
}

fn sees_host_processes(pid: u32) -> bool {
    namespace(pid, "pid") == namespace(std::process::id(), "pid")
}

fn namespace(pid: u32, kind: &str) -> Option<u64> {
    fs::metadata(format!("/proc/{pid}/ns/{kind}")).ok().map(|namespace| namespace.ino())
}
