//! `attach` and `detach`: a container that exists, under a sandbox's network policy.

pub mod oci;

use std::{
    fs,
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::PathBuf,
    process::Stdio,
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::{
    api::control::Registration,
    config::{Home, Launcher},
    jailer::{
        Jailer,
        handoff::Handoff,
        protocol::{Attachment, Backend, Built, Job, Stage},
        root::vetting,
    },
    os::{
        self, Traced,
        channel::Channel,
        paths::{entries, write_whole},
        raw,
    },
    policy::Policy,
    workload::{RunInfo, RunKind},
};

pub struct Container {
    /// What to call it.
    pub name: String,
    pid: i32,
    stage: Stage,
}

/// Kept on disk, since the programs outlive our processes.
#[derive(Debug, Serialize, Deserialize)]
pub struct Attached {
    pub run: String,
    pub name: String,
    pub sandbox: String,
    pub cgroup: PathBuf,
    /// A container that is restarted has a new cgroup of the same name, with no programs.
    cgroup_id: u64,
}

impl Container {
    pub fn of_process(pid: i32) -> Self {
        Self { name: format!("pid {pid}"), pid, stage: Stage::Running { udp_ports: Vec::new() } }
    }

    /// Lets it answer datagrams on these ports too.
    pub fn publishing(mut self, more: &[u16]) -> Self {
        if let Stage::Running { udp_ports } = &mut self.stage {
            udp_ports.extend(more);
            udp_ports.sort_unstable();
            udp_ports.dedup();
        }
        self
    }

    /// Asks Docker, and then Podman.
    pub fn find(home: &Home, name: &str) -> Result<Self> {
        let launcher = Launcher::from_environment(home);
        let ask = |engine: &str, words: &[&str]| {
            let output = launcher
                .command(engine)?
                .args(words)
                .args(["--", name])
                .stdin(Stdio::null())
                .output()
                .with_context(|| engine.to_owned())?;
            ensure!(output.status.success(), "{engine}: {}", String::from_utf8_lossy(&output.stderr).trim());
            Ok(String::from_utf8(output.stdout)?)
        };
        let mut complaints = String::new();
        for engine in ["docker", "podman"] {
            match ask(engine, &["container", "inspect", "--format", "{{.State.Pid}}"]) {
                Ok(pid) => {
                    let container = Self { name: name.into(), ..Self::of_process(pid.trim().parse()?) };
                    ensure!(container.pid > 0, "the container {name} is not running");
                    let ports = ask(engine, &["port"])?;
                    let ports: Vec<_> =
                        ports.lines().filter_map(|line| line.split_once("/udp")?.0.parse().ok()).collect();
                    return Ok(container.publishing(&ports));
                }
                Err(error) => complaints += &format!("\n  {error:#}"),
            }
        }
        bail!("no container {name} was found:{complaints}")
    }
}

impl Attached {
    pub fn all(home: &Home) -> Vec<Self> {
        let records =
            entries(&home.runs()).filter(|path| path.extension().is_some_and(|end| end == "attached"));
        records.filter_map(|path| serde_json::from_slice(&fs::read(path).ok()?).ok()).collect()
    }

    /// Whether the cgroup that has our programs is still there.
    pub fn holds(&self) -> bool {
        fs::metadata(&self.cgroup).is_ok_and(|folder| folder.ino() == self.cgroup_id)
    }

    /// Has its background process, if that still lives, leave the gateway and exit.
    fn forget(&self, home: &Home) {
        if let Ok(holder) = Channel::connect(&home.run_file(&self.run, "sock")) {
            holder.ask::<()>(&(), &[]).traced("ending an attachment's process");
        }
        home.remove_run_files(&self.run);
        fs::remove_file(home.run_file(&self.run, "attached")).traced("removing the record of an attachment");
    }
}

/// Returns once the policy holds. A process in the background keeps the descriptors until the container ends.
pub fn attach(
    home: &Home,
    policy: &Policy,
    fingerprint: u64,
    container: Container,
    audit: bool,
    jailer: Jailer,
) -> Result<Attached> {
    let Container { name, pid, stage } = container;
    let (built, descriptors) = jailer
        .order::<Built>(Job::Attach(Attachment { pid, home: home.root.clone(), stage }))
        .with_context(|| format!("{name} can't be attached"))?;
    Attached::all(home)
        .iter()
        .filter(|old| old.cgroup == built.cgroup_folder)
        .for_each(|old| old.forget(home));
    let record = Attached {
        run: crate::jailer::run_id::new(),
        name,
        sandbox: policy.name.to_string(),
        cgroup: built.cgroup_folder.clone(),
        cgroup_id: fs::metadata(&built.cgroup_folder).context("it has ended")?.ino(),
    };
    write_whole(&home.run_file(&record.run, "attached"), &serde_json::to_vec(&record)?, 0o600)?;
    let info = RunInfo {
        id: record.run.clone(),
        kind: RunKind::Container,
        sandbox: policy.name.clone(),
        command: record.name.clone(),
        audit,
        started: jiff::Timestamp::now(),
        capture: Backend::Ebpf,
        mount_namespace: 0,
        cgroup: built.cgroup,
        cgroup_folder: built.cgroup_folder,
        init: 0,
        project: None,
        search: crate::dns::ResolvConf::parse(built.resolver.as_bytes()).search.unwrap_or_default(),
        ..RunInfo::default()
    };
    let (handoff, (ours, theirs)) = (Handoff::from_descriptors(info.capture, descriptors)?, Channel::pair()?);
    raw::fork(|| {
        let opened = os::leave_terminal().map_err(Into::into).and_then(|()| {
            let listener = Channel::listen(&home.run_file(&record.run, "sock"))?;
            Ok((listener, Registration::open(home, &[], info, fingerprint, handoff, None, ())?))
        });
        match opened {
            Ok((listener, registration)) => i32::from(
                theirs
                    .answer(Ok(()), &[])
                    .and_then(|()| hold(home, &record, &jailer, &listener, &registration))
                    .is_err(),
            ),
            Err(error) => i32::from(theirs.answer::<()>(Err(error), &[]).is_ok()),
        }
    })?;
    drop(theirs);
    let closed = "the container is closed to the network until `openshell detach`, or another attach";
    ours.receive::<Result<(), String>>()?.0.map_err(anyhow::Error::msg).context(closed)?;
    Ok(record)
}

/// With no container named, the only one that is attached. Returns its name.
pub fn detach(
    home: &Home,
    container: Option<Container>,
    jailer: impl FnOnce() -> Result<Jailer>,
) -> Result<String> {
    let mut records = Attached::all(home);
    let (name, cgroup) = match container {
        Some(container) => (container.name, vetting::cgroup_of(container.pid)?.folder),
        None => match &records.iter().filter(|record| record.holds()).collect::<Vec<_>>()[..] {
            [] => bail!("nothing is attached"),
            [only] => (only.name.clone(), only.cgroup.clone()),
            several => bail!(
                "say which: {}",
                several.iter().map(|record| record.name.as_str()).collect::<Vec<_>>().join(", ")
            ),
        },
    };
    records.retain(|record| record.cgroup == cgroup);
    let (released, _) = jailer()?.order::<bool>(Job::Detach(cgroup))?;
    records.iter().for_each(|record| record.forget(home));
    ensure!(released, "{name} is not attached");
    Ok(name)
}

/// Waits for the container's end, or for `detach`.
fn hold(
    home: &Home,
    record: &Attached,
    jailer: &Jailer,
    listener: &std::os::unix::net::UnixListener,
    registration: &Registration,
) -> std::io::Result<()> {
    let gone = jailer.watch()?;
    let asker = loop {
        if let [true, _] = os::wait_readable([Some(gone.as_fd()), Some(listener.as_fd())])? {
            break None;
        }
        // A connection that says nothing only asks whether we are alive.
        let asker = Channel(listener.accept()?.0);
        if asker.receive::<()>().is_ok() {
            break Some(asker);
        }
    };
    registration.finish(if asker.is_some() { "was detached" } else { "ended" }.into());
    if !record.holds() || os::cgroup::members(&record.cgroup).unwrap_or_default().is_empty() {
        fs::remove_file(home.run_file(&record.run, "attached"))
            .traced("removing the record of an attachment");
    }
    asker.map_or(Ok(()), |asker| asker.answer(Ok(()), &[]))
}
