//! Refuses a container that eBPF alone could not hold.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use anyhow::{Context, Result, bail, ensure};

use crate::os::cgroup::{self, Place};

/// By bit. Packet sockets, which NET_RAW opens, pass no cgroup hook; the others can undo the hooks or leave.
const DANGEROUS: [(u32, &str); 9] = [
    (13, "NET_RAW"),
    (12, "NET_ADMIN"),
    (21, "SYS_ADMIN"),
    (39, "BPF"),
    (16, "SYS_MODULE"),
    (17, "SYS_RAWIO"),
    (2, "DAC_READ_SEARCH"),
    (22, "SYS_BOOT"),
    (19, "SYS_PTRACE"),
];
const ENGINE_SOCKETS: [&str; 4] = ["docker.sock", "podman.sock", "containerd.sock", "crio.sock"];

/// The container's cgroup, if it has that and its network to itself.
pub fn own_cgroup(pid: i32, caller: i32) -> Result<Place> {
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
        namespace(**member, "net").is_some_and(|other| other != network)
            && (mounts.is_none() || namespace(**member, "mnt") != mounts)
    };
    if let Some(outsider) = members.iter().find(is_outsider) {
        bail!(
            "it shares the cgroup {} with process {outsider}, which would be confined too",
            place.name.display()
        );
    }
    let pids =
        fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let is_beyond = |other: &u32| Place::name_of(*other).is_some_and(|name| !name.starts_with(&place.name));
    if let Some(outsider) = pids.filter(|other| namespace(*other, "net") == Some(network)).find(is_beyond) {
        bail!(
            "it shares its network with process {outsider}, which is outside its cgroup and could relay for it"
        );
    }
    Ok(place)
}

/// A container that runs systemd has its first process one level down.
pub fn cgroup_of(pid: i32) -> Result<Place> {
    let place = Place::of(pid, None)?;
    Ok(place
        .parent()
        .filter(|parent| place.name.ends_with("init.scope") && parent.name.parent().is_some())
        .unwrap_or(place))
}

/// Looks at each of its processes as it is now.
pub fn check_processes(place: &Place) -> Result<()> {
    let parent_owner = place
        .parent()
        .and_then(|parent| fs::metadata(parent.folder.join("cgroup.procs")).ok())
        .map(|file| file.uid());
    for pid in cgroup::members(&place.folder)? {
        let read = |name: &str| {
            fs::read(format!("/proc/{pid}/{name}"))
                .ok()
                .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        let Some((status, mounts)) = read("status").zip(read("mountinfo")) else { continue };
        let field =
            |name: &str| status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
        let mask = |name| field(name).and_then(|hex| u64::from_str_radix(hex, 16).ok()).unwrap_or(u64::MAX);
        // A set-user-ID program, or a command that the engine adds, can have any of the bounding set.
        let is_bare = field("NoNewPrivs:") == Some("1") && sees_host_processes(pid);
        let held = mask("CapPrm:") | if is_bare { 0 } else { mask("CapBnd:") };
        check_capabilities(|bit, _| held & 1 << bit != 0, sees_host_processes(pid))?;
        for line in mounts.lines() {
            let fields: Vec<_> = line.split(' ').collect();
            let [_, _, _, root, point, options, ..] = fields[..] else { continue };
            check_mount(root.as_ref())?;
            let reaches_out = line.contains(" - cgroup2 ")
                && options.starts_with("rw")
                && !Path::new(root).starts_with(&place.name);
            let may_write =
                field("Uid:").and_then(|uid| uid.parse().ok()) == parent_owner || held & 1 << 1 != 0;
            ensure!(
                !(reaches_out && may_write),
                "it can write the cgroup tree at {point}, and so leave its cgroup"
            );
        }
    }
    Ok(())
}

/// `has` is asked by bit and by name.
pub fn check_capabilities(has: impl Fn(u32, &str) -> bool, sees_host_processes: bool) -> Result<()> {
    let held = DANGEROUS
        .iter()
        .filter(|(bit, name)| has(*bit, name) && (*name != "SYS_PTRACE" || sees_host_processes));
    let flags: Vec<_> = held.map(|(_, name)| format!("--cap-drop {name}")).collect();
    ensure!(
        flags.is_empty(),
        "it has capabilities that would let it round the policy; start it with `{}`, and not `--privileged`",
        flags.join(" ")
    );
    Ok(())
}

pub fn check_mount(source: &Path) -> Result<()> {
    ensure!(
        !ENGINE_SOCKETS.iter().any(|name| source.ends_with(name)),
        "it has {} mounted, and could start a container of its own",
        source.display()
    );
    Ok(())
}

pub fn sees_host_processes(pid: u32) -> bool {
    namespace(pid, "pid") == namespace(std::process::id(), "pid")
}

fn namespace(pid: u32, kind: &str) -> Option<u64> {
    fs::metadata(format!("/proc/{pid}/ns/{kind}")).ok().map(|namespace| namespace.ino())
}
