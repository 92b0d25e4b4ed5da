//! Changes that a person makes through the gateway: new rules, and answers to questions.

use anyhow::{Context, Result};

use super::Runtime;
use crate::{
    approvals::{Question, Scope},
    audit::{Event, Kind},
    net::PortSet,
    policy::{Action, Change, NewRule, Probe, edit},
};

impl Runtime {
    /// With `write`, the rule is in force when this returns. `by` says in the log where it came from.
    pub fn add_rule(
        &self,
        sandbox: Option<&str>,
        rule: &NewRule,
        write: bool,
        by: &str,
    ) -> Result<Vec<Change>> {
        let _lock = self.services.home.lock("edit")?;
        let changes = edit(&self.folder(), sandbox, write, |draft| draft.add_rule(rule))?;
        if write && !changes.is_empty() {
            let event = Event::notice(Kind::Edit, format!("{rule}, {by}"));
            self.services.audit.notice(Event { sandbox: sandbox.unwrap_or_default().into(), ..event });
            self.reload();
        }
        Ok(changes)
    }

    pub fn answer(&self, id: u64, allow: bool, scope: Scope) -> Result<Question> {
        let question = self.question(id)?;
        match scope {
            Scope::Once => {}
            Scope::Run => {
                let sessions = self.sessions().into_iter().filter(|session| session.info.id == question.run);
                sessions.for_each(|session| {
                    session.remember_answer(question.target.clone(), question.request.clone(), allow)
                });
            }
            Scope::Always => _ = self.add_answer(&question, allow, true)?,
        }
        self.services.approvals.answer(id, allow);
        Ok(question)
    }

    /// What an answer with `Scope::Always` would write. The question goes on waiting.
    pub fn preview_answer(&self, id: u64, allow: bool) -> Result<Vec<Change>> {
        self.add_answer(&self.question(id)?, allow, false)
    }

    fn question(&self, id: u64) -> Result<Question> {
        let question = self.services.approvals.list().into_iter().find(|question| question.id == id);
        question.with_context(|| format!("no question {id} is waiting; it was answered, or its time ran out"))
    }

    fn add_answer(&self, question: &Question, allow: bool, write: bool) -> Result<Vec<Change>> {
        let rule = self.rule_for(question, allow)?;
        self.add_rule(Some(&question.sandbox), &rule, write, "in answer to a question")
    }

    /// No wider than the question, and on the terms of the rule that asked it.
    fn rule_for(&self, question: &Question, allow: bool) -> Result<NewRule> {
        let action = if allow { Action::Allow } else { Action::Deny };
        let mut rule =
            NewRule::new(action, question.target.host.clone().into(), PortSet::single(question.target.port));
        let set = self.in_force().set.clone();
        if let Some(asking) = question.rule.as_ref().filter(|_| allow) {
            let asking = NewRule::from(&**asking);
            rule = NewRule {
                process: asking.process,
                inspect: asking.inspect,
                private: asking.private,
                any_protocol: asking.any_protocol,
                ..rule
            };
        }
        let whole = Probe {
            target: question.target.clone(),
            process: Some(question.exe.clone()),
            method: None,
            path: None,
        };
        let filtered = set.get(Some(&question.sandbox))?.network.probe(&whole, false).filtered;
        Ok(match question.request.as_ref().filter(|_| filtered) {
            Some((method, path)) => rule.for_request(method, path),
            None => rule,
        })
    }
}
