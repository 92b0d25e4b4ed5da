//! A person's answer to a question, and the rule that "always" writes.

use anyhow::{Context, Result, ensure};

use super::Runtime;
use crate::{
    authorize::{About, HeldCommand, Question, Scope},
    calls::{Effect, Kind},
    net::{PortSet, Target},
    policy::{Action, Builtin, Change, CommandPattern, Layer, NewRule, Reach},
};

impl Runtime {
    pub fn answer(&self, id: u64, allow: bool, scope: Scope) -> Result<Question> {
        let question = self.question(id)?;
        match scope {
            Scope::Once => {}
            Scope::Run => self.approvals().remember(&question, allow),
            Scope::Always => _ = self.add_answer(&question, allow, true)?,
        }
        self.approvals().answer(id, allow);
        Ok(question)
    }

    /// What an answer with `Scope::Always` would write. The question goes on waiting.
    pub fn preview_answer(&self, id: u64, allow: bool) -> Result<Vec<Change>> {
        self.add_answer(&self.question(id)?, allow, false)
    }

    fn question(&self, id: u64) -> Result<Question> {
        let question = self.approvals().list().into_iter().find(|question| question.id == id);
        question.with_context(|| format!("no question {id} is waiting; it was answered, or its time ran out"))
    }

    fn add_answer(&self, question: &Question, allow: bool, write: bool) -> Result<Vec<Change>> {
        let target = match &question.about {
            About::Connection(target) => target,
            About::Command(held) => return self.add_command_answer(&question.sandbox, held, allow, write),
        };
        let rule = with_calls(rule_for(question, target, allow), question).filter(NewRule::reads_back);
        let rule =
            rule.context("no rule can say just what this question shows; answer it once, or for the run")?;
        self.policies.add_rule(Some(&question.sandbox), &rule, write, "in answer to a question")
    }

    fn add_command_answer(
        &self,
        sandbox: &str,
        held: &HeldCommand,
        allow: bool,
        write: bool,
    ) -> Result<Vec<Change>> {
        ensure!(
            held.is_storable,
            "this command is too long for a rule, or holds a key or a line break; answer it once, or for the run"
        );
        let (list, text) = if allow {
            ("approved", held.command.clone())
        } else {
            ("deny", CommandPattern::literal(&held.words))
        };
        let message = format!("added to commands.{list}, in answer to a question");
        self.policies.change(Some(sandbox), write, &message, |draft| draft.add_command(list, &text))
    }
}

/// No wider than the question, and on the terms of the rule that asked it.
fn rule_for(question: &Question, target: &Target, allow: bool) -> NewRule {
    let action = if allow { Action::Allow } else { Action::Deny };
    let mut rule = NewRule::new(action, target.host.clone().into(), PortSet::single(target.port));
    if let Some(asking) = question.rule.as_ref().filter(|_| allow) {
        rule = NewRule {
            process: asking.programs().into(),
            private: asking.private,
            any_protocol: asking.any_protocol && question.request.is_none(),
            // The ask rule stays, for all that this question did not show.
            approved: asking.host == rule.host
                || asking.host.exact().is_some()
                || asking.layer == Layer::Project,
            ..rule
        };
    }
    if !question.exe.is_empty() {
        rule = rule.for_program(&question.exe);
    }
    if let Some((method, path)) = &question.request {
        rule = rule.for_request(method, path);
        // A request is allowed only if each of its methods is, and is denied if any is.
        rule.methods.retain(|_| allow || question.overrides.is_empty());
        rule.methods.extend(question.overrides.iter().map(|method| method.to_ascii_uppercase()));
        rule.methods.dedup();
    }
    rule
}

/// Limits the rule to the question's calls, and has it lift a guard that asked. `None` if it would then cover more.
fn with_calls(mut rule: NewRule, question: &Question) -> Option<NewRule> {
    for (call, guard) in question.contents.iter().flat_map(|contents| &contents.asking) {
        rule.calls.add_literal(call);
        // A rule on a ref can't tell its deletion from a push, and none can tell one sign-in from another.
        if matches!((&call.kind, call.effect), (Kind::Ref(_), Effect::Delete) | (Kind::SignIn(_), _)) {
            return None;
        }
        let Some(guard) = guard.filter(|_| rule.action == Action::Allow) else { continue };
        // A mutation whose repository is unknown would be allowed in all of them.
        if matches!(call.kind, Kind::Graphql(_)) && call.repository.is_none() {
            return None;
        }
        // Naming a repository lets a run work there. Anything more takes `writes: any`.
        let names_repository = guard == Builtin::OTHER_REPOSITORY && call.is_named();
        rule.writes = rule.writes.or((!names_repository).then_some(Reach::Any));
        rule.approved = true;
    }
    Some(rule)
}
