//! Questions that hold connections until a person answers.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{
    net::Target,
    policy::{Builtin, Rule},
};

/// Waiting at once, for each run.
const MAX_QUESTIONS: usize = 32;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Question {
    pub id: u64,
    #[serde(flatten, with = "host_and_port")]
    pub target: Target,
    /// Method and path, where requests are inspected.
    pub request: Option<(String, String)>,
    pub sandbox: String,
    pub run: String,
    pub trigger: String,
    pub exe: String,
    pub expires: Timestamp,
    /// How many connections it holds.
    pub waiting: usize,
    /// The rule that asks, unless it is the default.
    #[serde(skip)]
    pub rule: Option<std::sync::Arc<Rule>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// The connections that are waiting now
    Once,
    /// Until the run ends
    Run,
    /// Write the rule
    Always,
}

/// By id, each with the sender of its answer.
type Pending = BTreeMap<u64, (Question, watch::Sender<Option<bool>>)>;

#[derive(Default)]
pub struct Approvals {
    pending: Mutex<Pending>,
    last_id: AtomicU64,
}

/// One connection's place at a question.
pub struct Ticket {
    /// Set for the connection that raised the question.
    pub raised: Option<Question>,
    answer: watch::Receiver<Option<bool>>,
    expires: Timestamp,
}

impl Approvals {
    /// Ids start at `first`, so that one from before a restart answers nothing after it.
    pub fn new(first: u64) -> Self {
        Self { last_id: first.into(), ..Self::default() }
    }

    /// Joins the question that is like this one, or raises it.
    pub fn ask(&self, mut question: Question) -> Result<Ticket, Builtin> {
        let mut pending = self.live();
        let of_run = || pending.values().filter(|(other, _)| other.run == question.run);
        if let Some((same, answer)) =
            of_run().find(|(other, _)| other.target == question.target && other.request == question.request)
        {
            return Ok(Ticket { raised: None, answer: answer.subscribe(), expires: same.expires });
        } else if of_run().count() >= MAX_QUESTIONS {
            return Err(Builtin::QUEUE_FULL);
        }
        question.id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let (sender, answer) = watch::channel(None);
        pending.insert(question.id, (question.clone(), sender));
        Ok(Ticket { expires: question.expires, raised: Some(question), answer })
    }

    pub fn list(&self) -> Vec<Question> {
        self.live()
            .values()
            .map(|(question, answer)| Question { waiting: answer.receiver_count(), ..question.clone() })
            .collect()
    }

    pub fn answer(&self, id: u64, allow: bool) {
        if let Some((_, answer)) = self.live().remove(&id) {
            answer.send_replace(Some(allow));
        }
    }

    /// A question ends when its time is up, or when it holds nothing.
    fn live(&self) -> parking_lot::MutexGuard<'_, Pending> {
        let (mut pending, now) = (self.pending.lock(), Timestamp::now());
        pending.retain(|_, (question, answer)| question.expires > now && !answer.is_closed());
        pending
    }
}

impl Ticket {
    pub async fn wait(&mut self) -> Result<(), Builtin> {
        let left = Duration::try_from(self.expires.duration_since(Timestamp::now())).unwrap_or_default();
        match tokio::time::timeout(left, self.answer.wait_for(Option::is_some)).await {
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
