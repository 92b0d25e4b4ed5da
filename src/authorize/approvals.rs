//! Questions that hold connections and commands until a person answers.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{broadcast, watch},
    time::{Instant, timeout_at},
};

use crate::{
    calls::Call,
    credentials::Redactor,
    net::Target,
    policy::{Access, Builtin, Rule},
    workload::RunInfo,
};

/// Waiting at once, for each run.
const MAX_QUESTIONS: usize = 32;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Question {
    pub id: u64,
    #[serde(flatten)]
    pub about: About,
    /// Method and path, where requests are inspected.
    pub request: Option<(String, String)>,
    /// The methods that the request asks the server to use in place of its own.
    #[serde(default)]
    pub overrides: Vec<String>,
    /// The tools, GraphQL fields or refs that it is about, with their arguments.
    #[serde(default)]
    pub calls: Vec<String>,
    /// Why a guard asks. It is empty where a rule does.
    #[serde(default)]
    pub why: String,
    /// For an `openshell request`: why, in the program's own words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub sandbox: String,
    pub run: String,
    pub trigger: String,
    /// Empty if the program can't be identified.
    pub exe: String,
    pub expires: Timestamp,
    /// How many connections or commands it holds.
    pub waiting: usize,
    /// The rule that asks, unless it is the default.
    #[serde(skip)]
    pub rule: Option<Arc<Rule>>,
    #[serde(skip)]
    pub contents: Option<Arc<Contents>>,
}

/// What was found in a request that has been examined.
#[derive(Debug)]
pub struct Contents {
    /// The calls that ask, each with the guard that does, unless it is a rule.
    pub asking: Vec<(Call, Option<Builtin>)>,
    /// Of its body, where the question does not show all that its calls do.
    pub digest: Option<[u8; 32]>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum About {
    Connection(#[serde(with = "host_and_port")] Target),
    Command(HeldCommand),
    /// `file` is as a policy would write it.
    File {
        file: String,
        mode: Access,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HeldCommand {
    /// As a shell would take it, and perhaps cut short.
    pub command: String,
    pub folder: String,
    /// Of the rule that asks.
    pub pattern: String,
    #[serde(skip)]
    pub words: Vec<String>,
    /// Without its keys.
    #[serde(skip)]
    pub redacted: String,
    /// Whether it may be written to a policy: it is shown whole, and holds no key.
    #[serde(skip)]
    pub is_storable: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// The connections that are waiting now
    Once,
    /// Until the run ends
    Run,
    /// Write the rule to the project's file
    Project,
    /// Write the rule
    Always,
}

pub struct Approvals {
    /// By id.
    pending: Mutex<BTreeMap<u64, Pending>>,
    /// What a person allowed or denied for the rest of a run.
    standing: Mutex<HashMap<Topic, bool>>,
    last_id: AtomicU64,
    raised: broadcast::Sender<Question>,
}

/// One connection's place at a question.
pub struct Ticket {
    /// Set for the connection that raised the question.
    pub raised: Option<Question>,
    answer: watch::Receiver<Option<bool>>,
    deadline: Instant,
}

struct Pending {
    question: Question,
    answer: watch::Sender<Option<bool>>,
    deadline: Instant,
}

/// All that a question shows. An answer reaches only the requests that agree in every part of it.
#[derive(PartialEq, Eq, Hash)]
struct Topic {
    run: String,
    about: About,
    request: Option<(String, String)>,
    overrides: Vec<String>,
    calls: Vec<String>,
    /// Stands for the calls, where they are not shown whole.
    digest: Option<[u8; 32]>,
    trigger: String,
    exe: String,
}

impl Question {
    /// One with no details, which `Approvals::join` gives its id and its end.
    pub fn new(about: About, info: &RunInfo, trigger: String, exe: String) -> Self {
        let (request, overrides, calls, why, reason, rule, contents) = Default::default();
        let (sandbox, run, expires) = (info.sandbox.to_string(), info.id.clone(), Timestamp::now());
        Self {
            id: 0,
            about,
            request,
            overrides,
            calls,
            why,
            reason,
            sandbox,
            run,
            trigger,
            exe,
            expires,
            waiting: 1,
            rule,
            contents,
        }
    }

    /// Such as `POST as DELETE /repos/a`, where the question is about one HTTP request.
    pub fn request_line(&self) -> Option<String> {
        let overrides: String = self.overrides.iter().map(|method| format!(" as {method}")).collect();
        self.request.as_ref().map(|(method, path)| format!("{method}{overrides} {path}"))
    }

    /// In a few words, without a call's or a command's arguments.
    pub fn subject(&self) -> String {
        let calls = self.contents.iter().flat_map(|contents| &contents.asking);
        let call = calls.map(|(call, _)| call).find(|call| call.is_named()).map(ToString::to_string);
        match call.or(self.request_line()) {
            _ if matches!(self.about, About::Command(_)) => "a command".into(),
            Some(detail) => format!("{} ({})", self.about, detail.chars().take(200).collect::<String>()),
            None => self.about.to_string(),
        }
    }

    /// For whoever may only view, which the agent may be.
    pub fn without_keys(mut self) -> Self {
        if let About::Command(held) = &mut self.about {
            held.command = std::mem::take(&mut held.redacted);
        }
        self.reason = self.reason.map(|reason| Redactor::default().line(&reason));
        Self { calls: Redactor::default().words(&self.calls), ..self }
    }

    fn topic(&self) -> Topic {
        let Self { run, about, request, overrides, calls, trigger, exe, contents, .. } = self.clone();
        Topic {
            run,
            about,
            request,
            overrides,
            calls,
            digest: contents.and_then(|contents| contents.digest),
            trigger,
            exe,
        }
    }
}

impl std::fmt::Display for About {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Connection(target) => target.fmt(f),
            Self::Command(held) => f.write_str(&held.command),
            Self::File { file, mode } => write!(f, "{file} ({mode})"),
        }
    }
}

impl Approvals {
    /// Ids start at `first`, so that one from before a restart answers nothing after it.
    pub fn new(first: u64) -> Self {
        let raised = broadcast::Sender::new(MAX_QUESTIONS);
        Self { pending: Mutex::default(), standing: Mutex::default(), last_id: first.into(), raised }
    }

    /// Each new question, as it is raised.
    pub fn subscribe(&self) -> broadcast::Receiver<Question> {
        self.raised.subscribe()
    }

    pub fn list(&self) -> Vec<Question> {
        let counted = |pending: &Pending| Question {
            waiting: pending.answer.receiver_count(),
            ..pending.question.clone()
        };
        self.live().values().map(counted).collect()
    }

    pub fn answer(&self, id: u64, allow: bool) {
        if let Some(pending) = self.live().remove(&id) {
            pending.answer.send_replace(Some(allow));
        }
    }

    /// Gives the same answer whenever this run asks the same again.
    pub fn remember(&self, question: &Question, allow: bool) {
        self.standing.lock().insert(question.topic(), allow);
    }

    pub fn forget_run(&self, run: &str) {
        self.standing.lock().retain(|topic, _| topic.run != run);
    }

    pub fn standing_answer(&self, question: &Question) -> Option<Result<(), Builtin>> {
        self.standing.lock().get(&question.topic()).map(|allow| allow.then_some(()).ok_or(Builtin::DECLINED))
    }

    /// Joins the question that is the same as this one, or raises it.
    pub fn join(&self, mut question: Question, timeout: Duration) -> Result<Ticket, Builtin> {
        let (mut all, topic) = (self.live(), question.topic());
        let of_run = || all.values().filter(|pending| pending.question.run == question.run);
        // Two calls of a tool do its work twice, so each is its own question.
        if let Some(same) =
            of_run().find(|pending| topic.calls.is_empty() && pending.question.topic() == topic)
        {
            return Ok(Ticket { raised: None, answer: same.answer.subscribe(), deadline: same.deadline });
        } else if of_run().count() >= MAX_QUESTIONS {
            return Err(Builtin::QUEUE_FULL);
        }
        question.id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        question.expires = Timestamp::now() + timeout;
        let ((sender, answer), deadline) = (watch::channel(None), Instant::now() + timeout);
        all.insert(question.id, Pending { question: question.clone(), answer: sender, deadline });
        // This fails only where nobody listens, as when there is no webhook.
        self.raised.send(question.clone()).ok();
        Ok(Ticket { raised: Some(question), answer, deadline })
    }

    /// A question ends when its time is up, or when it holds nothing.
    fn live(&self) -> MutexGuard<'_, BTreeMap<u64, Pending>> {
        let (mut all, now) = (self.pending.lock(), Instant::now());
        all.retain(|_, pending| pending.deadline > now && !pending.answer.is_closed());
        all
    }
}

impl Ticket {
    pub async fn wait(&mut self) -> Result<(), Builtin> {
        match timeout_at(self.deadline, self.answer.wait_for(Option::is_some)).await {
            Ok(Ok(answer)) if *answer == Some(true) => Ok(()),
            Ok(Ok(_)) => Err(Builtin::DECLINED),
            _ => Err(Builtin::UNANSWERED),
        }
    }
}

mod host_and_port {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::net::{Host, Target};

    #[derive(Serialize, Deserialize)]
    struct Fields {
        host: Host,
        port: u16,
    }

    pub fn serialize<S: Serializer>(target: &Target, serializer: S) -> Result<S::Ok, S::Error> {
        Fields { host: target.host.clone(), port: target.port }.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Target, D::Error> {
        Fields::deserialize(deserializer).map(|Fields { host, port }| Target { host, port })
    }
}
