//! Holds a connection while a person decides.

use std::sync::Arc;

use jiff::Timestamp;

use super::{connection::Connection, judge::Intent};
use crate::{
    approvals::Question,
    policy::{Builtin, Decision, Outcome, Policy, Reason},
};

impl Connection {
    /// Holds the connection until a person, the clock or a reload settles it. The question is about one request
    /// where those are `inspected`, and else about the destination.
    pub async fn ask(&self, intent: &Intent, inspected: bool) -> (Arc<Policy>, Decision) {
        let session = &self.session;
        let mut reloads = session.policy.subscribe();
        let request = intent
            .request
            .as_ref()
            .filter(|_| inspected)
            .map(|(method, path)| (method.clone(), path.sent.clone()));
        let mut answer = match session.answers.lock().get(&(intent.target.clone(), request.clone())) {
            Some(allowed) => Some(if *allowed { Ok(()) } else { Err(Builtin::DECLINED) }),
            None => (self.approved.lock().as_ref() == Some(&intent.target)).then_some(Ok(())),
        };
        let mut ticket = None;
        loop {
            let policy = reloads.borrow_and_update().clone();
            let decision = self.decide(&policy, intent);
            match (answer, &mut ticket) {
                _ if decision.outcome != Outcome::Ask => return (policy, decision),
                (Some(Ok(())), _) => {
                    *self.approved.lock() = (!decision.inspect).then(|| intent.target.clone());
                    return (
                        policy,
                        Decision {
                            outcome: Outcome::Allow,
                            reason: Reason::Builtin(Builtin::APPROVED),
                            ..decision
                        },
                    );
                }
                (Some(Err(builtin)), _) => return (policy, Decision::denied(Reason::Builtin(builtin))),
                (None, None) => {
                    let question = Question {
                        id: 0,
                        target: intent.target.clone(),
                        request: request.clone(),
                        sandbox: session.info.sandbox.to_string(),
                        run: session.info.id.clone(),
                        trigger: self.process.trigger.clone(),
                        exe: self.process.exe.clone(),
                        expires: Timestamp::now() + policy.network.ask_timeout,
                        waiting: 1,
                        rule: if let Reason::Rule(rule) = &decision.reason {
                            Some(rule.clone())
                        } else {
                            None
                        },
                    };
                    match session.services.approvals.ask(question) {
                        Ok(joined) => ticket.insert(joined).raised.iter().for_each(|question| {
                            session.announce(&self.process, intent, &decision, question)
                        }),
                        Err(builtin) => answer = Some(Err(builtin)),
                    }
                }
                (None, Some(ticket)) => tokio::select! {
                    given = ticket.wait() => answer = Some(given),
                    _ = reloads.changed() => {}
                },
            }
        }
    }
}
