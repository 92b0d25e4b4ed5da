//! `openshell run`, step by step.

use std::{
    ffi::OsString,
    os::fd::AsFd,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anyhow::{Context, Result, anyhow, ensure};

use super::{
    Exit, Publish,
    backend::Candidate,
    command::Command,
    environment::Variables,
    prepare::{Prepared, Scratch, prepare},
    project::{self, Neighbours},
    run_socket::RunSocket,
    view::{Bind, HostContext},
};
use crate::{
    api::control::Registration,
    config::Home,
    jailer::{
        handoff::Handoff,
        protocol::{Backend, Built, Job},
    },
    os::{Traced, channel::Channel, privilege::Account, text::printable},
    policy::{Folder, Loaded, Policy},
    project::guard::Watcher,
    workload::{RunInfo, RunKind, Summary},
};

pub struct Options {
    pub sandbox: Option<String>,
    pub audit: bool,
    pub publish: Vec<Publish>,
    pub binds: Vec<Bind>,
    pub variables: Variables,
    pub account: Account,
    pub command: Vec<OsString>,
    /// For the gateway's `serve`, if one has to be started.
    pub gateway_arguments: Vec<String>,
    /// The user's home, when the run has a throwaway one.
    pub other_home: Option<Home>,
}

pub struct Finished {
    pub exit: Exit,
    pub summary: Summary,
}

/// `backend` is settled once the policy has been found fit, so that nobody types a password in vain.
pub fn run(home: &Home, source: &Folder, options: Options, backend: Candidate) -> Result<Finished> {
    let loaded = source.load();
    let id = crate::jailer::run_id::new();
    let _scratch = Scratch(home.run_folder(&id));
    let context = HostContext::new(home, options.other_home.as_ref(), &loaded, &options.account)?;
    let Prepared { policy, project_file, mut view, variables, plan, session, signer, agent } =
        prepare(home, &loaded, &context, &options, &id)?;
    view.notes.iter().for_each(|note| say(note));
    let listeners = options.publish.iter().map(Publish::bind).collect::<Result<Vec<_>>>()?;

    let jailer = Arc::new(backend.settle(&policy.limits)?);
    check_programs_are_visible(&policy, jailer.backend)?;
    let (built, mut descriptors) =
        jailer.order::<Built>(Job::Run(plan.into())).context("the sandbox can't be set up")?;
    let handoff = Handoff::from_descriptors(jailer.backend, descriptors.split_off(1))?;
    let inbox = Channel::from(descriptors.remove(0));
    if let Some((path, why)) = built.failed_overlays.first() {
        say(&format!(
            "{} and its like are read-only, since overlayfs does not work here: {why}",
            path.display()
        ));
    }
    let neighbours = Neighbours::list(&view, &context);
    let late_matches = std::mem::take(&mut view.late_matches);
    let watcher = session.map(|session| Watcher::start(session, built.init, late_matches)).transpose()?;

    let name =
        std::path::Path::new(&options.command[0]).file_name().unwrap_or_default().display().to_string();
    let mut command =
        Command::new(options.command, variables.clone().into_iter().collect(), view.start.clone())?;
    let info = RunInfo {
        id: id.clone(),
        kind: RunKind::Command,
        sandbox: policy.name.clone(),
        command: name,
        audit: options.audit,
        started: jiff::Timestamp::now(),
        capture: jailer.backend,
        mount_namespace: built.mount_namespace,
        cgroup: built.cgroup,
        cgroup_folder: built.cgroup_folder,
        init: built.init,
        search: Vec::new(),
        project: project_file.map(|file| file.place),
    };
    let run_socket =
        Arc::new(RunSocket { jailer: jailer.clone(), inbox, variables, view, runtime: OnceLock::new() });
    let watcher = watcher
        .map(|watcher| project::serve_watcher(watcher, run_socket.clone(), home.clone()))
        .transpose()?;
    signer.into_iter().for_each(|(signer, listener)| signer.serve(listener));
    agent.into_iter().for_each(|(agent, listener)| agent.serve(listener));
    let cut_off = Arc::new(AtomicBool::new(false));
    let stop = {
        let (run_socket, cut_off) = (run_socket.clone(), cut_off.clone());
        move || {
            cut_off.store(true, Relaxed);
            run_socket.inbox.0.shutdown(std::net::Shutdown::Both).traced("ending the run");
            false
        }
    };
    let registration = Registration::open(
        home,
        &options.gateway_arguments,
        info,
        loaded.folder.fingerprint(),
        handoff,
        stop,
    )?;
    drop(loaded);

    let exit = (|| {
        // Only now, when the gateway would remove it if we were killed.
        let owner_requests =
            Channel::listen(&home.run_file(&id, "sock")).context("making the run's socket")?;
        options
            .publish
            .into_iter()
            .zip(listeners)
            .try_for_each(|(publish, listener)| run_socket.publish(publish, listener))?;
        let (channel, theirs) = Channel::pair()?;
        run_socket.inbox.send(&(), &command.streams().chain([theirs.as_fd()]).collect::<Vec<_>>())?;
        drop(theirs);
        let run_socket = run_socket.clone();
        std::thread::Builder::new().spawn(move || run_socket.serve(owner_requests))?;
        command.run(&channel)
    })();
    let exit = jailer.finish().context("the run was ended").and(exit);
    let report = watcher.map(|watcher| watcher.join().unwrap_or_default());
    let exit = report
        .as_ref()
        .and_then(|report| report.ended.clone())
        .map_or(exit, |why| Err(anyhow!("the run was ended: {why}")));
    let waiting = announce_long_wait();
    let summary = registration.finish(match &exit {
        Ok(Exit::Status(status)) => format!("exited with status {status}"),
        Ok(Exit::Signal(signal)) => format!("was ended by signal {signal}"),
        Err(error) => format!("failed: {error:#}"),
    });
    drop(waiting);
    command.flush();
    let held = report
        .as_ref()
        .and_then(|_| project::held_note(&context, options.other_home.as_ref().unwrap_or(home)));
    let notes = report.into_iter().flat_map(|report| report.notes);
    notes.chain(held).chain(neighbours.and_then(|neighbours| neighbours.note())).for_each(|note| say(&note));
    ensure!(!cut_off.load(Relaxed), "the run was ended by `openshell stop --force`");
    Ok(Finished { exit: exit?, summary })
}

fn say(note: &str) {
    std::io::Write::write_all(&mut std::io::stderr(), format!("openshell: {}\n", printable(note)).as_bytes())
        .traced("printing a note");
}

/// Unless the result is dropped within a second, says why `run` has not returned, and lets a signal end it.
fn announce_long_wait() -> std::sync::mpsc::Sender<()> {
    let (waiting, ended) = std::sync::mpsc::channel();
    let announce = move || {
        if ended.recv_timeout(std::time::Duration::from_secs(1))
            == Err(std::sync::mpsc::RecvTimeoutError::Timeout)
        {
            eprintln!(
                "openshell: still delivering what the run wrote; after Ctrl-C the gateway goes on alone"
            );
            super::command::stop_forwarding_signals();
            // The signals are unblocked for this thread only, so it has to stay.
            ended.recv().ok();
        }
    };
    std::thread::Builder::new().spawn(announce).traced("starting a thread");
    waiting
}

pub fn valid_policy<'l>(loaded: &'l Loaded, sandbox: Option<&str>) -> Result<&'l Arc<Policy>> {
    loaded.valid().context("the policy has errors, so nothing was started")?.get(sandbox)
}

pub fn check_programs_are_visible(policy: &Policy, backend: Backend) -> Result<()> {
    let are_visible = backend == Backend::Rootless || crate::capture::Identifier::sees_real_pids();
    ensure!(
        are_visible || !policy.network.names_programs,
        "with eBPF, rules with `process` can't be enforced inside a PID namespace, where the kernel's pids mean nothing"
    );
    Ok(())
}
