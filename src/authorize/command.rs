//! Decides a command, asks a person if the policy says so, and records a refusal.

use super::{About, Approvals, HeldCommand, Question};
use crate::{
    audit::{CommandRuling, Event, Payload, Ruling},
    net::Protocol,
    os::text::{clipped, is_unsafe, printable},
    policy::{Action, Builtin, CommandRule, Invocation, Outcome, Rate},
    workload::{Denial, Workload},
};

/// How many characters of a command a question shows.
const SHOWN: usize = 4000;

/// A command that waits to be executed.
pub struct CommandRequest {
    pub invocation: Invocation,
    /// The real path of its program.
    pub exe: String,
    /// The name of the program that starts it.
    pub caller: String,
    pub folder: String,
    pub has_keys: bool,
    /// As the record has it.
    pub redacted: String,
}

/// Why a command may not run.
pub enum Objection<'a> {
    Rule(&'a CommandRule),
    Rate(Rate),
    Builtin(Builtin),
}

/// A refusal that has been logged.
pub struct CommandRefusal {
    pub rule: String,
    /// For the command's standard error.
    pub line: String,
}

/// Waits until a person, the clock, a reload or `withdrawn` settles a command that a rule asks about. `raised` is given
/// the number of a new question.
pub async fn ask(
    approvals: &Approvals,
    workload: &Workload,
    request: &CommandRequest,
    withdrawn: impl Future,
    raised: impl Fn(u64),
) -> Result<(), CommandRefusal> {
    let (mut reloads, mut withdrawn) = (workload.policy.subscribe(), std::pin::pin!(withdrawn));
    let (mut answer, mut ticket) = (None, None);
    loop {
        let policy = reloads.borrow_and_update().clone();
        let Some(rule) = policy.command_rules.decide(&request.invocation) else { return Ok(()) };
        if rule.action == Action::Deny || workload.info.is_unattended {
            return Err(refuse(workload, request, Objection::Rule(rule)));
        }
        let question = question(workload, request, rule);
        match (answer.or_else(|| approvals.standing_answer(&question)), &mut ticket) {
            (Some(Ok(())), _) => {
                log(
                    workload,
                    request,
                    Ruling { outcome: Outcome::Allow, ..ruling(&Objection::Builtin(Builtin::APPROVED)) },
                );
                return Ok(());
            }
            (Some(Err(builtin)), _) => return Err(refuse(workload, request, Objection::Builtin(builtin))),
            (None, None) => match approvals.join(question, policy.network.ask_timeout) {
                Ok(joined) => {
                    if let Some(Question { id, .. }) = ticket.insert(joined).raised {
                        let hint = format!("openshell approvals allow {id}");
                        log(
                            workload,
                            request,
                            Ruling { outcome: Outcome::Ask, hint, ..ruling(&Objection::Rule(rule)) },
                        );
                        raised(id);
                    }
                }
                Err(builtin) => answer = Some(Err(builtin)),
            },
            (None, Some(ticket)) => tokio::select! {
                given = ticket.wait() => answer = Some(given),
                _ = reloads.changed() => {}
                _ = &mut withdrawn => answer = Some(Err(Builtin::WITHDRAWN)),
            },
        }
    }
}

pub fn refuse(workload: &Workload, request: &CommandRequest, objection: Objection) -> CommandRefusal {
    let ruling = ruling(&objection);
    let (why, hint): (String, String) = match objection {
        Objection::Rule(rule) => {
            (rule.source.to_string(), format!("remove or narrow the rule at {}", rule.source))
        }
        Objection::Rate(_) => {
            ("the run has started too many programs".into(), "wait, or raise `rate` under `commands`".into())
        }
        Objection::Builtin(builtin) => (builtin.explanation.into(), builtin.explanation.into()),
    };
    let (rule, destination) = (ruling.rule.clone(), format!("command {}", name(request)));
    let line = format!("denied the {destination} in sandbox {}: {rule} ({why})", workload.info.sandbox);
    let denial =
        || Denial { destination: destination.clone(), rule: rule.clone(), hint: hint.clone(), count: 1 };
    workload.tally.lock().add_denial((Err(format!("{destination} {rule}")), 0, Protocol::Raw), denial);
    log(workload, request, Ruling { hint, ..ruling });
    CommandRefusal { rule, line: printable(&line).into() }
}

fn ruling(objection: &Objection) -> Ruling {
    let (rule, source) = match objection {
        Objection::Rule(rule) => (rule.label(), rule.source.to_string()),
        Objection::Rate(rate) => (rate.label(), String::new()),
        Objection::Builtin(builtin) => (builtin.label.into(), String::new()),
    };
    Ruling { outcome: Outcome::Deny, rule, source, hint: String::new() }
}

/// Its arguments may hold secrets, so the log gets only its name.
fn log(workload: &Workload, request: &CommandRequest, ruling: Ruling) {
    let key = (&workload.info.id, &request.exe, ruling.rule.clone(), ruling.hint.clone());
    workload.audit.throttled(key, || {
        let (message, trigger) = (format!("command {}", name(request)), request.caller.clone());
        let command = CommandRuling { message, trigger, exe: clipped(request.exe.as_bytes(), 512), ruling };
        Event::new(Payload::Command(command)).in_run(&workload.info.id, &workload.info.sandbox)
    });
}

fn name(request: &CommandRequest) -> String {
    request
        .invocation
        .words
        .first()
        .map_or(format!("of {}", request.caller), |name| clipped(name.as_bytes(), 64))
}

fn question(workload: &Workload, request: &CommandRequest, rule: &CommandRule) -> Question {
    let (words, line) = (request.invocation.words.clone(), request.invocation.to_string());
    let hidden = line.chars().count().saturating_sub(SHOWN);
    let held = HeldCommand {
        command: if hidden == 0 {
            line
        } else {
            format!("{}… and {hidden} more characters", clipped(line.as_bytes(), SHOWN))
        },
        folder: request.folder.clone(),
        pattern: rule.pattern.to_string(),
        is_storable: hidden == 0 && !request.has_keys && !words.iter().any(|word| word.contains(is_unsafe)),
        words,
        redacted: request.redacted.clone(),
    };
    Question::new(About::Command(held), &workload.info, request.caller.clone(), request.exe.clone())
}
