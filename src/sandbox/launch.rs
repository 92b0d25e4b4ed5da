//! `openshell run`, step by step.

use std::{ffi::OsString, os::fd::AsFd, sync::Arc, thread::JoinHandle};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;

use super::{
    Exit, Publish, agent,
    backend::Candidate,
    command::{Command, stop_forwarding_signals},
    detach::Detached,
    environment::Variables,
    inside,
    later_grants::LaterGrants,
    notices::Notices,
    overview,
    prepare::{Prepared, Scratch, prepare},
    project::{self, Neighbours},
    recorder::Order,
    recording::Recording,
    run_socket::RunSocket,
    view::{Bind, HostContext},
};
use crate::{
    api::control::{Listener, QuestionNotice, Registration},
    config::Home,
    credentials::{Agent, Redactor},
    exec,
    history::{Began, Ending, History, Line, Root},
    jailer::{
        handoff::Handoff,
        protocol::{Backend, Built, InitRequest, Job},
    },
    os::{self, Traced, channel::Channel, privilege::Account, text::printable},
    policy::{Folder, Loaded, Policy},
    policy_store::with_providers,
    project::guard::{Report, Watcher},
    workload::{RunInfo, RunKind, Summary},
};

pub struct Options {
    pub id: String,
    pub history: History,
    pub detached: Option<Detached>,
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
    /// It is that of `provider login`.
    pub signs_in: bool,
    /// `--agent`.
    pub agent: Option<String>,
    /// Called for an agent that has no key or login. Returns whether it has been signed in meanwhile.
    pub offer_login: fn(&Agent) -> bool,
}

pub struct Finished {
    pub exit: Exit,
    pub summary: Summary,
}

/// `backend` is settled once the policy has been found fit, so that nobody types a password in vain.
pub fn run(home: &Home, source: &Folder, options: Options, backend: Candidate) -> Result<Finished> {
    let (mut loaded, id) = (source.load(), options.id.clone());
    let (own_home, _scratch) = (options.other_home.as_ref().unwrap_or(home), Scratch(home.run_folder(&id)));
    let profiles =
        agent::profiles(own_home).context("an agent's profile has errors, so nothing was started")?;
    let mut context = HostContext::new(home, options.other_home.as_ref(), &loaded, &options.account)?;
    context.agent = agent::choose(&profiles, options.agent.as_deref(), &options.command[0])?
        .filter(|_| !options.signs_in);
    let policy = valid_policy(&loaded, options.sandbox.as_deref())?;
    if agent::lacks_login(&context, policy, &options.variables, &options.command)
        .is_some_and(options.offer_login)
    {
        loaded = with_providers(own_home, source.clone()).load();
    }
    let Prepared {
        policy,
        project_file,
        mut view,
        variables,
        plan,
        session,
        signer,
        ssh_agent,
        agent,
        exported_keys,
        inside,
    } = prepare(home, &loaded, &context, &options, &profiles)?;
    let mut remotes = context.remotes();
    let listed = remotes.as_mut().map(|remotes| remotes.list(Some(&id), context.git_settings_if_read()));
    let mut notes = Vec::new();
    let mut tell = |new: Vec<String>| notes.extend(new.into_iter().inspect(|note| say(note)));
    tell(std::mem::take(&mut view.notes).into_iter().filter(|_| !options.signs_in).collect());
    // A script's output stays its own, unless the script starts an agent.
    if !options.signs_in && (context.agent.is_some() || std::io::IsTerminal::is_terminal(&std::io::stderr()))
    {
        tell(overview::lines(&view, &policy, options.audit, own_home));
    }
    let listeners = options.publish.iter().map(Publish::bind).collect::<Result<Vec<_>>>()?;

    let jailer = Arc::new(backend.settle(&policy.limits)?);
    check_programs_are_visible(&policy, jailer.backend)?;
    let redactor = Redactor::new(home, std::env::vars_os().chain(options.variables.clone()));
    let roots = view
        .writable_grants(&session.as_ref().map(|session| session.mount_points.clone()).unwrap_or_default());
    // The first snapshot is taken while the jailer builds the run.
    let recording =
        Recording::begin(&options.history, &beginning(&options, &context, &policy, roots, &redactor))
            .inspect_err(|error| {
                tell(vec![format!("this run has no record, and can't be undone: {error:#}")])
            })
            .ok();
    let keeps_commands = recording.is_some() && options.history.settings.records_commands;
    let setup = plan.supervision.as_ref().map(|_| exec::Setup {
        record: keeps_commands.then(|| options.history.commands_file(&id)),
        redactor,
        writable: view.writable_on_host().map(Into::into).collect(),
    });
    let (built, mut descriptors) =
        jailer.order::<Built>(Job::Run(plan.into())).context("the sandbox can't be set up")?;
    let handoff = Handoff::from_descriptors(jailer.backend, descriptors.split_off(1))?;
    let inbox = Channel::from(descriptors.remove(0));
    tell(overlay_note(&built).into_iter().collect());
    tell(recording.iter().flat_map(|recording| recording.wait(|| ())).collect());
    let neighbours = Neighbours::list(&view, &context);
    let (late_matches, init) = (std::mem::take(&mut view.late_matches), os::open_process(built.init as i32)?);
    let watcher =
        session.map(|session| Watcher::start(session, init.try_clone()?, late_matches)).transpose()?;
    if let Some(recording) = &recording {
        let writers = [&init].into_iter().chain(watcher.iter().map(|(_, process)| process));
        recording.order(&Order::Started, &writers.map(AsFd::as_fd).collect::<Vec<_>>());
    }

    let name =
        std::path::Path::new(&options.command[0]).file_name().unwrap_or_default().display().to_string();
    let mut command =
        Command::new(own_home, options.command, variables.clone().into_iter().collect(), view.start.clone())?;
    let info = RunInfo {
        id: id.clone(),
        kind: RunKind::Command,
        sandbox: policy.name.clone(),
        command: name,
        audit: options.audit,
        started: Timestamp::now(),
        capture: jailer.backend,
        mount_namespace: built.mount_namespace,
        cgroup: built.cgroup,
        cgroup_folder: built.cgroup_folder,
        init: built.init,
        search: Vec::new(),
        project: project_file.map(|file| file.place),
        remotes: listed.and_then(|listed| listed.traced("reading the project's remotes")).unwrap_or_default(),
        signs_in: options.signs_in,
        is_unattended: options.other_home.is_some(),
        agent,
        exported_keys,
        fixed: policy.fixed(),
        launcher: std::process::id(),
    };
    let supervision = setup.zip(Some(Channel(inbox.0.try_clone()?)));
    let grants = LaterGrants {
        run: id.clone(),
        home: home.clone(),
        other_home: options.other_home.clone(),
        folder: source.clone(),
        sandbox: policy.name.clone(),
        account: options.account,
        binds: options.binds,
        agent: context.agent.clone(),
        mounted: Default::default(),
    };
    let run = Arc::new(RunSocket::new(jailer, inbox, variables, view, recording, grants));
    inside::serve(inside, run.clone());
    let watcher =
        watcher.map(|(watcher, _)| project::serve_watcher(watcher, run.clone(), home.clone())).transpose()?;
    signer.into_iter().for_each(|(signer, listener)| signer.serve(listener));
    ssh_agent.into_iter().for_each(|(agent, listener)| agent.serve(listener));
    let listener = AtTheTerminal { run: run.clone(), notices: command.notices.clone() };
    let fingerprint = loaded.folder.fingerprint();
    let registration = Registration::open(
        home,
        &options.gateway_arguments,
        info,
        fingerprint,
        handoff,
        supervision,
        listener,
    )
    .inspect_err(|_| {
        run.record(&Line::Ended(Ending { time: Timestamp::now(), how: "failed".into(), denials: None }))
    })?;
    drop(loaded);

    let exit = (|| {
        // Only now, when the gateway would remove it if we were killed.
        let owner_requests =
            Channel::listen(&home.run_file(&id, "sock")).context("making the run's socket")?;
        options
            .publish
            .into_iter()
            .zip(listeners)
            .try_for_each(|(publish, listener)| run.publish(publish, listener))?;
        let (channel, theirs) = Channel::pair()?;
        run.inbox
            .send(&InitRequest::Command, &command.streams().chain([theirs.as_fd()]).collect::<Vec<_>>())?;
        drop(theirs);
        let run = run.clone();
        std::thread::Builder::new().spawn(move || run.serve(owner_requests))?;
        command.run(&channel, || options.detached.into_iter().for_each(|detached| detached.started(&notes)))
    })();
    let (exit, summary, report) = wind_down(&run, exit, watcher, &registration);
    drop(remotes);
    command.flush();
    let held = report.as_ref().and_then(|_| project::held_note(&context, own_home));
    let notes = report.into_iter().flat_map(|report| report.notes);
    notes.chain(held).chain(neighbours.and_then(|neighbours| neighbours.note())).for_each(|note| say(&note));
    if let Some(recording) = &run.recording {
        recording.add(&Line::Ended(ending(&run, &exit, &summary)));
        // The recorder goes on alone if the user will not wait.
        recording.wait(stop_forwarding_signals).iter().for_each(|note| say(note));
    }
    Ok(Finished { exit: exit?, summary })
}

struct AtTheTerminal {
    run: Arc<RunSocket>,
    notices: Arc<Notices>,
}

impl Listener for AtTheTerminal {
    fn outlives_stop(&self) -> bool {
        self.run.end("openshell stop --force");
        false
    }

    fn question(&self, notice: &QuestionNotice) {
        self.notices.question(notice, self.run.grants.own_home());
    }
}

/// Ends what is left of the run, and waits for the watcher and the gateway.
fn wind_down(
    run: &RunSocket,
    exit: Result<Exit>,
    watcher: Option<JoinHandle<Report>>,
    registration: &Registration,
) -> (Result<Exit>, Summary, Option<Report>) {
    let exit = run.jailer.finish().context("the run was ended").and(exit);
    let report = watcher.map(|watcher| watcher.join().unwrap_or_default());
    run.recording.iter().for_each(|recording| recording.order(&Order::Finish, &[]));
    let exit = match (run.ended_by.get(), report.as_ref().and_then(|report| report.ended.as_ref())) {
        (Some(by), _) => Err(anyhow!("the run was ended by `{by}`")),
        (_, Some(why)) => Err(anyhow!("the run was ended: {why}")),
        _ => exit,
    };
    let _waiting = announce_long_wait();
    let summary = registration.finish(match &exit {
        Ok(Exit::Status(status)) => format!("exited with status {status}"),
        Ok(Exit::Signal(signal)) => format!("was ended by signal {signal}"),
        Err(error) => format!("failed: {error:#}"),
    });
    (exit, summary, report)
}

fn beginning(
    options: &Options,
    context: &HostContext,
    policy: &Policy,
    roots: Vec<Root>,
    redactor: &Redactor,
) -> Began {
    let words: Vec<_> = options.command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    Began {
        id: options.id.clone(),
        time: Timestamp::now(),
        sandbox: policy.name.to_string(),
        project: context.project.as_ref().map(|project| project.root.clone()),
        command: redactor.words(&words),
        roots,
        undoes: None,
    }
}

fn ending(run: &RunSocket, exit: &Result<Exit>, summary: &Summary) -> Ending {
    let how = match exit {
        Ok(Exit::Status(status)) => format!("exit {status}"),
        Ok(Exit::Signal(signal)) => format!("signal {signal}"),
        Err(_) if run.ended_by.get().is_some() => "killed".into(),
        Err(_) => "failed".into(),
    };
    Ending { time: Timestamp::now(), how, denials: (!summary.partial).then(|| summary.denied()) }
}

fn overlay_note(built: &Built) -> Option<String> {
    let (path, why) = built.failed_overlays.first()?;
    Some(format!("{} and its like are read-only, since overlayfs does not work here: {why}", path.display()))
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
            stop_forwarding_signals();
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
