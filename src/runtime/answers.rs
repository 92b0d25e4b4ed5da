//! A person's answer to a question, and the rule that "always" writes.

use anyhow::{Context, Result, bail, ensure};

use super::Runtime;
use crate::{
    audit::{Event, Notice},
    authorize::{About, Question, Scope},
    calls::{Effect, Kind},
    net::{PortSet, Target},
    policy::{Access, Action, Builtin, Change, CommandPattern, Draft, Layer, NewRule, Reach},
    project::trust::ProjectFile,
};

impl Runtime {
    pub fn answer(&self, id: u64, allow: bool, scope: Scope) -> Result<Question> {
        let question = self.question(id)?;
        match scope {
            Scope::Once => {}
            Scope::Run => self.approvals().remember(&question, allow),
            Scope::Project => self.add_project_answer(&question, allow)?,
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
        let addition = Addition::of(question, allow)?;
        self.policies
            .change(Some(&question.sandbox), write, &addition.message(), |draft| addition.add_to(draft))
    }

    fn add_project_answer(&self, question: &Question, allow: bool) -> Result<()> {
        let place =
            self.runs.workload(&question.run)?.info.project.clone().context("the run has no project")?;
        let is_users_ask = question.rule.as_ref().is_some_and(|rule| rule.layer != Layer::Project);
        ensure!(
            !allow || !(is_users_ask || matches!(question.about, About::Command(_))),
            "a project's file can't outrank the rule that asks; answer it for the run, or always"
        );
        let addition = Addition::of(question, allow)?;
        let lock = self.home.lock("edit")?;
        ProjectFile::at(place).edit(&self.policies.folder().load(), |draft| addition.add_to(draft))?;
        drop(lock);
        self.audit
            .notice(Event::notice(Notice::Edit, addition.message()).in_run(&question.run, &question.sandbox));
        self.policies.reload();
        Ok(())
    }
}

/// What an answer adds to a policy file.
enum Addition {
    Rule(Box<NewRule>),
    /// The list of `commands`, and the item.
    Command(&'static str, String),
    Path(String, Access),
}

impl Addition {
    fn of(question: &Question, allow: bool) -> Result<Self> {
        Ok(match &question.about {
            About::Connection(target) => {
                let rule =
                    with_calls(rule_for(question, target, allow), question).filter(NewRule::reads_back);
                Self::Rule(
                    rule.context(
                        "no rule can say just what this question shows; answer it once, or for the run",
                    )?
                    .into(),
                )
            }
            About::Command(held) if !held.is_storable => {
                bail!(
                    "this command is too long for a rule, or holds a key or a line break; answer it once, or for the run"
                )
            }
            About::Command(held) if allow => Self::Command("approved", held.command.clone()),
            About::Command(held) => Self::Command("deny", CommandPattern::literal(&held.words)),
            About::File { file, mode } => Self::Path(file.clone(), if allow { *mode } else { Access::Deny }),
        })
    }

    fn add_to(&self, draft: &mut Draft) -> Result<()> {
        match self {
            Self::Rule(rule) => draft.add_rule(rule),
            Self::Command(list, text) => draft.add_command(list, text),
            Self::Path(path, access) => draft.add_path(path, *access),
        }
    }

    /// For the log, which gets no command's arguments.
    fn message(&self) -> String {
        let what = match self {
            Self::Rule(rule) => rule.to_string(),
            Self::Command(list, _) => format!("added to commands.{list}"),
            Self::Path(path, access) => format!("--path {path} ({access})"),
        };
        format!("{what}, in answer to a question")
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
