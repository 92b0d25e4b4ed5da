//! The gateway's side of supervising a run's commands. Process 1 reports each one (`jailer/init/supervisor.rs`); here it is
//! decided and recorded, on a thread for each run.

mod record;

use std::{
    collections::{HashMap, VecDeque},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use record::CommandLog;
pub use record::Executed;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::{
    audit::{Event, Payload},
    authorize::{
        Authorizer,
        command::{self, CommandRefusal, CommandRequest, Objection},
    },
    credentials::Redactor,
    jailer::protocol::{Execution, Instruction, Observation},
    os::text::shell_line,
    os::{Traced, channel::Channel, paths::RealPath},
    policy::{Action, Builtin, Invocation, Outcome, Policy, Rate},
    workload::Workload,
};

/// How many missed files of one run are logged.
const MAX_FILES: usize = 1000;
/// What these hold is never the host's.
const NOT_OFFERED: [&str; 5] = ["/proc", "/sys", "/dev", "/run", "/tmp"];

/// What `run` tells the gateway, along with a channel to process 1.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Setup {
    /// The file for the record, unless none is kept.
    pub record: Option<PathBuf>,
    pub redactor: Redactor,
    /// The host's paths that the run can write, and so may make a file in after looking for it.
    pub writable: Vec<PathBuf>,
}

pub struct Commands {
    shared: Arc<Shared>,
    reader: Mutex<Option<JoinHandle<()>>>,
}

struct Shared {
    workload: Arc<Workload>,
    authorizer: Arc<Authorizer>,
    setup: Setup,
    init: Channel,
    /// Held while a message is written to process 1.
    sending: Mutex<()>,
    log: Mutex<CommandLog>,
    is_supervised: AtomicBool,
    /// The commands that wait for a person. Dropping an entry withdraws its question.
    held: Mutex<HashMap<u64, oneshot::Sender<()>>>,
    /// When the latest commands were let run, oldest first.
    started: Mutex<VecDeque<Instant>>,
}

impl Commands {
    /// `was_interrupted` says that another gateway served the run before.
    pub fn serve(
        workload: Arc<Workload>,
        authorizer: Arc<Authorizer>,
        (setup, init): (Setup, Channel),
        was_interrupted: bool,
    ) -> std::io::Result<Self> {
        init.0.set_write_timeout(Some(Duration::from_secs(10)))?;
        let mut log = CommandLog::open(setup.record.as_deref());
        if was_interrupted {
            log.add(&Executed::missing(
                "the gateway was replaced, and may have lost the last commands".into(),
            ));
        }
        let (log, is_supervised, (sending, held, started)) = (log.into(), true.into(), Default::default());
        let shared = Arc::new(Shared {
            workload,
            authorizer,
            setup,
            init,
            sending,
            log,
            is_supervised,
            held,
            started,
        });
        let served = shared.clone();
        let reader = std::thread::Builder::new().name("commands".into()).spawn(move || served.read_all())?;
        Ok(Self { shared, reader: Mutex::new(Some(reader)) })
    }

    /// When this returns, no command starts without being checked by the policy's rules.
    pub fn set_policy(&self, policy: &Policy) {
        let rules = &policy.command_rules;
        let programs = rules.rules.iter().map(|rule| rule.pattern.program.clone());
        let programs = programs.collect::<std::collections::BTreeSet<_>>().into_iter().collect();
        // A run whose sandbox has been removed keeps the last rules' hold, and is refused.
        if policy.is_defined {
            self.shared.instruct(&Instruction::Rules((!rules.is_empty()).then_some(programs)));
        }
    }

    pub fn is_supervised(&self) -> bool {
        self.shared.is_supervised.load(Relaxed)
    }

    /// Records what process 1 has sent, and takes no more.
    pub fn finish(&self) {
        self.shared.init.0.shutdown(std::net::Shutdown::Read).traced("closing the way from process 1");
        self.reader.lock().take().map(JoinHandle::join);
    }
}

impl Drop for Commands {
    /// The run has ended, so its questions are withdrawn. A gateway that exits leaves them for the next.
    fn drop(&mut self) {
        self.shared.init.0.shutdown(std::net::Shutdown::Both).traced("closing the way to process 1");
        self.shared.held.lock().clear();
    }
}

impl Shared {
    fn read_all(self: Arc<Self>) {
        let mut files = 0;
        while let Ok((observation, _)) = self.init.receive() {
            match observation {
                Observation::Executing(execution, number) => self.decide(execution, number),
                Observation::Withdrawn(number) => _ = self.held.lock().remove(&number),
                Observation::NotFound(path, trigger) => {
                    if files < MAX_FILES && self.is_hosts_file(path.as_ref()) {
                        files += 1;
                        let info = &self.workload.info;
                        self.workload.audit.notice(
                            Event::new(Payload::File { path, trigger }).in_run(&info.id, &info.sandbox),
                        );
                    }
                }
                Observation::Unsupervised(why) => {
                    self.is_supervised.store(false, Relaxed);
                    self.log
                        .lock()
                        .add(&Executed::missing(format!("commands can't be recorded here: {why}")));
                }
                Observation::Dropped(count) => {
                    self.log.lock().add(&Executed::missing(format!(
                        "{count} commands, while the gateway did not answer"
                    )));
                }
            }
        }
    }

    fn is_hosts_file(&self, path: &Path) -> bool {
        let is_private = |end: &Path| {
            NOT_OFFERED
                .iter()
                .map(Path::new)
                .chain(self.setup.writable.iter().map(PathBuf::as_path))
                .any(|top| end.starts_with(top))
        };
        path.is_absolute() && path.exists() && !is_private(&RealPath::follow(path).end)
    }

    /// With no `number`, the command has gone on already.
    fn decide(self: &Arc<Self>, execution: Execution, number: Option<u64>) {
        let arguments = self.setup.redactor.words(&execution.arguments);
        let (has_keys, executed) = (arguments != execution.arguments, Executed::new(&execution, arguments));
        let Some(number) = number.filter(|number| !self.held.lock().contains_key(number)) else {
            return self.log.lock().add(&executed);
        };
        let paths =
            [&execution.called, &execution.real].into_iter().chain(&execution.aliases).map(String::as_str);
        let request = CommandRequest {
            invocation: Invocation::new(paths.filter(|path| !path.is_empty()), &execution.arguments),
            redacted: shell_line(&executed.command),
            exe: executed.exe.clone(),
            caller: execution.caller,
            folder: execution.folder,
            has_keys,
        };
        let policy = self.workload.policy();
        let rules = &policy.command_rules;
        let objection = match rules.decide(&request.invocation) {
            _ if !policy.is_defined => Some(Objection::Builtin(Builtin::GONE)),
            _ if execution.called.is_empty() && !rules.rules.is_empty() => {
                Some(Objection::Builtin(Builtin::UNREADABLE))
            }
            Some(rule) if rule.action == Action::Deny => Some(Objection::Rule(rule)),
            _ if let Some(rate) = self.count_against(&rules.rates) => Some(Objection::Rate(rate)),
            Some(_) => return self.ask(number, request, executed),
            None => None,
        };
        self.conclude(
            number,
            executed,
            objection.map(|objection| command::refuse(&self.workload, &request, objection)),
        );
    }

    /// The rate that one more command would pass. Otherwise the command is counted.
    fn count_against(&self, rates: &[Rate]) -> Option<Rate> {
        let mut started = self.started.lock();
        let is_reached = |rate: &&Rate| {
            started.iter().nth_back(rate.count - 1).is_some_and(|time| time.elapsed() < rate.period)
        };
        let reached = rates.iter().find(is_reached).copied();
        started.extend(reached.is_none().then(Instant::now));
        let excess = started.len().saturating_sub(rates.iter().map(|rate| rate.count).max().unwrap_or(0));
        started.drain(..excess);
        reached
    }

    fn ask(self: &Arc<Self>, number: u64, request: CommandRequest, executed: Executed) {
        let (shared, (holding, withdrawn)) = (self.clone(), oneshot::channel());
        self.held.lock().insert(number, holding);
        self.workload.workers.listener().spawn(async move {
            let raised = |id| {
                let line = format!("this command waits for its owner's answer, outside the sandbox: openshell approvals allow {id}");
                shared.instruct(&Instruction::Tell(number, line));
            };
            let answer = command::ask(&shared.authorizer.approvals, &shared.workload, &request, withdrawn, raised).await;
            shared.held.lock().remove(&number);
            let executed = Executed { rule: Builtin::APPROVED.label.into(), ..executed };
            crate::os::unblock(move || shared.conclude(number, executed, answer.err())).await;
        });
    }

    fn conclude(&self, number: u64, mut executed: Executed, refusal: Option<CommandRefusal>) {
        let is_allowed = refusal.is_none();
        if let Some(CommandRefusal { rule, line }) = refusal {
            (executed.decision, executed.rule) = (Some(Outcome::Deny), rule);
            self.instruct(&Instruction::Tell(number, line));
        }
        self.log.lock().add(&executed);
        self.instruct(&Instruction::Answer(number, is_allowed));
    }

    fn instruct(&self, instruction: &Instruction) {
        let _sending = self.sending.lock();
        self.init.send(instruction, &[]).traced("instructing process 1");
    }
}
