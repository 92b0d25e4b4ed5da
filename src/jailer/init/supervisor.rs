//! Process 1's watch over what the run executes. It reports each command, and holds it while the gateway decides.
//!
//! It is done here because process 1 is every command's ancestor, which Yama demands of whoever reads their memory, and
//! sees the files as they do. It holds no capability.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    os::fd::AsFd,
    path::PathBuf,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rustix::{
    event::{PollFd, PollFlags},
    process::{DumpableBehavior, set_dumpable_behavior},
};

use super::{
    inspect::{self, Seen},
    outbox::Outbox,
};
use crate::{
    jailer::protocol::{Execution, Instruction, Observation, Supervision},
    os::{
        Traced,
        channel::Channel,
        notify::{Call, Listener, Notification},
    },
};

/// How often held commands are checked for having been killed.
const HELD_POLL: Duration = Duration::from_millis(200);
const MAX_NOT_FOUND: usize = 100_000;
const REFUSALS_KEPT: usize = 16;

pub struct Supervisor {
    settings: Supervision,
    /// The programs that rules name. `None` while there are no rules.
    named: Option<Vec<String>>,
    /// One for each command that was started from outside. They come over `enrolled`.
    listeners: Vec<Rc<Listener>>,
    enrolled: Channel,
    pub enrolment: Enrolment,
    outbox: Outbox,
    held: BTreeMap<u64, Held>,
    last_number: u64,
    /// A shell that is refused goes on along PATH, and finds the same program again.
    refused: VecDeque<Execution>,
    not_found: HashSet<PathBuf>,
    /// Why a command could not be supervised, for each gateway to hear.
    failure: Option<String>,
}

/// What a new command needs, to put itself under the supervisor.
pub struct Enrolment {
    pub channel: Channel,
    is_required: bool,
    reports_files: bool,
}

struct Held {
    listener: Rc<Listener>,
    call: Call,
    execution: Execution,
    since: Instant,
}

impl Enrolment {
    /// The last step before the command is executed. It fails only if there are rules, which could not be enforced.
    pub fn enrol(&self) -> Result<()> {
        let install = || {
            let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
            ensure!(!matches!(scope.trim(), "2" | "3"), "kernel.yama.ptrace_scope is above 1");
            Listener::install(self.reports_files)
                .context("seccomp notification is missing, or is in use by a container or by WSL")
        };
        match install() {
            Ok(listener) => self.channel.answer(Ok(()), &[listener.as_fd()])?,
            Err(error) if self.is_required => {
                return Err(error.context("the rules under `commands` can't be enforced here"));
            }
            Err(error) => {
                // A short command could end the run before the gateway is told why it has no record. So this waits
                // for the supervisor to close the pipe, which it does once it has passed the reason on.
                let (mut closed, held_open) = std::io::pipe()?;
                self.channel.answer::<()>(Err(error), &[held_open.as_fd()])?;
                drop(held_open);
                std::io::copy(&mut closed, &mut std::io::sink())?;
            }
        }
        // Once the supervisor can read this process, so can the run's others, and they must find no descriptor of ours.
        crate::os::raw::close_others(&[]);
        Ok(set_dumpable_behavior(DumpableBehavior::Dumpable)?)
    }
}

impl Supervisor {
    pub fn new(settings: Supervision) -> std::io::Result<Self> {
        let (enrolled, channel) = Channel::pair()?;
        Ok(Self {
            named: settings.has_rules.then(Vec::new),
            enrolment: Enrolment {
                channel,
                is_required: settings.has_rules,
                reports_files: settings.reports_files,
            },
            settings,
            listeners: Vec::new(),
            enrolled,
            outbox: Outbox::default(),
            held: BTreeMap::new(),
            last_number: 0,
            refused: VecDeque::new(),
            not_found: HashSet::new(),
            failure: None,
        })
    }

    /// A new gateway is asked about all that the last one left unanswered.
    pub fn connect(&mut self, gateway: Channel) {
        self.outbox.connect(gateway);
        let failure = self.failure.clone().map(Observation::Unsupervised);
        let held = self
            .held
            .iter()
            .map(|(number, held)| Observation::Executing(held.execution.clone(), Some(*number)));
        failure.into_iter().chain(held).for_each(|observation| _ = self.outbox.push(&observation));
    }

    /// What to wait for, and for how long at most. `attend` takes the results in the same order.
    pub fn interests(&self) -> (Vec<PollFd<'_>>, Option<Duration>) {
        let room = if self.outbox.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        let gateway = self.outbox.gateway.iter().map(|gateway| PollFd::new(gateway, PollFlags::IN | room));
        let listeners = self.listeners.iter().map(|listener| PollFd::new(&**listener, PollFlags::IN));
        let all = gateway.chain([PollFd::new(&self.enrolled, PollFlags::IN)]).chain(listeners);
        (all.collect(), (!self.held.is_empty()).then_some(HELD_POLL))
    }

    pub fn attend(&mut self, events: &[PollFlags]) {
        let (from_gateway, events) = events.split_at(self.outbox.gateway.iter().len());
        // All that the gateway has said comes first, so that no command is judged by rules that have been replaced.
        if from_gateway.iter().any(|event| !event.is_empty()) {
            self.outbox.flush();
            while let Some(gateway) =
                self.outbox.gateway.as_ref().filter(|gateway| crate::os::is_readable(gateway))
            {
                match gateway.receive() {
                    Ok((instruction, _)) => self.obey(instruction),
                    Err(_) => self.outbox.gateway = None,
                }
            }
        }
        for (listener, event) in std::mem::take(&mut self.listeners).into_iter().zip(&events[1..]) {
            if event.contains(PollFlags::IN)
                && let Ok(notification) = listener.receive()
            {
                match notification {
                    Notification::Call(call) => self.examine(&listener, call),
                    Notification::ChildHandler { id, pid, action } => {
                        inspect::spare_shell(pid, action).traced("changing a shell's handler");
                        listener.answer(id, true);
                    }
                }
            }
            // It hangs up when the last of its processes has gone.
            self.listeners.extend((!event.contains(PollFlags::HUP)).then_some(listener));
        }
        if !events[0].is_empty()
            && let Ok((enrolled, descriptors)) = self.enrolled.receive::<Result<(), String>>()
        {
            match enrolled {
                Ok(()) => {
                    self.listeners.extend(descriptors.into_iter().map(|listener| Rc::new(listener.into())))
                }
                Err(why) => {
                    _ = self.outbox.push(&Observation::Unsupervised(self.failure.insert(why).clone()))
                }
            }
        }
        // Only a signal that kills ends the wait by itself. One that has a handler, as Ctrl-C has in dash, would not.
        let is_over = |_: &u64, held: &mut Held| {
            !held.listener.is_waiting(held.call.id)
                || (held.since.elapsed() > HELD_POLL && inspect::is_interrupted(held.call.pid))
        };
        for (number, held) in self.held.extract_if(.., is_over).collect::<Vec<_>>() {
            self.outbox.push(&Observation::Withdrawn(number));
            self.refuse(held);
        }
    }

    fn obey(&mut self, instruction: Instruction) {
        match instruction {
            Instruction::Rules(named) => {
                self.enrolment.is_required = named.is_some();
                self.named = named;
                self.refused.clear();
            }
            Instruction::Tell(number, line) => {
                let held = self.held.get(&number).filter(|held| held.listener.is_waiting(held.call.id));
                held.map(|held| {
                    inspect::tell(held.call.pid, &line).traced("writing to a command's standard error")
                });
            }
            Instruction::Answer(number, allow) => match self.held.remove(&number) {
                Some(held) if allow => held.listener.answer(held.call.id, true),
                held => held.into_iter().for_each(|held| self.refuse(held)),
            },
        }
    }

    fn refuse(&mut self, Held { listener, call, execution, .. }: Held) {
        listener.answer(call.id, false);
        self.refused.push_front(execution);
        self.refused.truncate(REFUSALS_KEPT);
    }

    fn examine(&mut self, listener: &Rc<Listener>, call: Call) {
        let allow = match inspect::inspect(&call, self.named.as_deref(), &self.settings.search_path) {
            Seen::Execution(execution) if self.named.is_none() => {
                self.outbox.push(&Observation::Executing(execution, None));
                true
            }
            Seen::Execution(execution)
                if self.refused.iter().any(|refused| is_next_on_path(refused, &execution)) =>
            {
                false
            }
            Seen::Execution(execution) => {
                self.last_number += 1;
                if self.outbox.push(&Observation::Executing(execution.clone(), Some(self.last_number))) {
                    self.held.insert(
                        self.last_number,
                        Held { listener: listener.clone(), call, execution, since: Instant::now() },
                    );
                    return;
                }
                false
            }
            Seen::NotFound(path) => {
                if self.settings.reports_files
                    && self.not_found.len() < MAX_NOT_FOUND
                    && self.not_found.insert(path.clone())
                {
                    self.outbox.push(&Observation::NotFound(
                        path.to_string_lossy().into(),
                        inspect::caller(call.pid).caller,
                    ));
                }
                true
            }
            Seen::Nothing => true,
        };
        listener.answer(call.id, allow);
    }
}

/// Whether the same process tries the same command in another folder.
fn is_next_on_path(refused: &Execution, next: &Execution) -> bool {
    let [name, next_name] = [refused, next].map(|execution| execution.called.rsplit('/').next());
    (refused.pid, &refused.arguments, name) == (next.pid, &next.arguments, next_name)
        && refused.called != next.called
}
