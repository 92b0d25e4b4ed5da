//! `approvals`.

use anyhow::Result;

use super::{Context, args::Approvals, table};
use crate::{
    api::control::{Client, Request},
    authorize::{About, Question, Scope},
    os::text::printable,
};

pub fn dispatch(context: &Context, command: Approvals) -> Result<u8> {
    let (allow, answer) = match command {
        Approvals::List => return list(context),
        Approvals::Watch => return super::watch::watch(context),
        Approvals::Allow(answer) => (true, answer),
        Approvals::Deny(answer) => (false, answer),
    };
    let question: Question = Client::connect(&context.home)?.ask(&Request::Answer {
        id: answer.id,
        allow,
        scope: answer.scope(),
    })?;
    context.print(&question, || {
        let lines = question.request_line().into_iter().chain(question.calls.iter().cloned());
        let lines: String = lines.map(|line| format!("\n    {}", printable(&line))).collect();
        outcome(&question, allow, answer.scope()) + &lines
    })
}

/// What an answer has done, in a line.
pub(super) fn outcome(question: &Question, allow: bool, scope: Scope) -> String {
    let lasts = match scope {
        // A request holds no connection, so its answer is for those that follow.
        Scope::Once if !(allow && question.reason.is_some()) => "this once",
        Scope::Once | Scope::Run => "for the rest of the run",
        Scope::Project => "by a new rule in the project's .openshell.yaml",
        Scope::Always => "by a new rule for just this, which `openshell policy show` lists",
    };
    format!("{} {}, {lasts}", if allow { "allowed" } else { "denied" }, question.about)
}

/// The lines that follow a question's first.
pub(super) fn details(question: &Question) -> String {
    let reason = question.reason.iter().filter(|reason| !reason.is_empty());
    let lines = question.calls.iter().chain(Some(&question.why).filter(|why| !why.is_empty())).cloned();
    let lines = lines.chain(reason.map(|reason| format!("in the agent's own words: \"{reason}\"")));
    lines.map(|line| format!("    {}\n", printable(&line))).collect()
}

fn list(context: &Context) -> Result<u8> {
    let questions: Vec<Question> = Client::find(&context.home)?
        .map(|client| client.ask(&Request::Questions))
        .transpose()?
        .unwrap_or_default();
    context.print(&questions, || {
        let rows = questions.iter().map(|question| {
            let request = match &question.about {
                About::Connection(_) | About::File { .. } => question.request_line().unwrap_or_default(),
                About::Command(held) => format!("in {}", held.folder),
            };
            let left = format!("{}s left", question.expires.duration_since(jiff::Timestamp::now()).as_secs());
            [
                question.id.to_string(),
                question.about.to_string(),
                request,
                question.trigger.clone(),
                question.exe.clone(),
                question.sandbox.clone(),
                left,
            ]
        });
        let rows = table("", rows);
        let text: String = rows
            .lines()
            .zip(&questions)
            .map(|(row, question)| format!("{row}\n{}", details(question)))
            .collect();
        if questions.is_empty() { "nothing is waiting".into() } else { text }
    })
}
