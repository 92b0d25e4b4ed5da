//! Holds a request while a person decides.

use std::sync::Arc;

use super::{About, Approvals, Contents, Question, record};
use crate::{
    calls::{Call, Effect, Kind},
    policy::{Builtin, Decision, Outcome, Policy, Reason, Request},
    workload::Connection,
};

/// A push of many tags is one question, which names only so many, and deletions first.
const SHOWN_REFS: usize = 20;

/// Waits until a person, the clock, a reload or the client's leaving settles the request. Returns the decision,
/// which is no longer `Ask`, with the policy that it was made under.
pub async fn ask(
    approvals: &Approvals,
    connection: &Arc<Connection>,
    request: &Request,
    asking: &Decision,
) -> (Arc<Policy>, Decision) {
    let mut reloads = connection.workload.policy.subscribe();
    let question = question(connection, request, asking, contents(connection, request)).await;
    let approved_before = connection.approved.lock().as_ref() == Some(request.target());
    let mut answer = approvals.standing_answer(&question).or(approved_before.then_some(Ok(())));
    let mut ticket = None;
    loop {
        let policy = reloads.borrow_and_update().clone();
        let decision = policy.decide(request, connection.requester(&policy));
        let denied = |builtin| Decision::denied(Reason::Builtin(builtin));
        let settled = match (answer, &mut ticket) {
            // Whoever gave up on a request may have sent it again, so it must not be delivered late.
            (_, Some(_)) if connection.check_client_gone() => denied(Builtin::WITHDRAWN),
            _ if decision.outcome != Outcome::Ask => decision,
            (Some(Ok(())), _) => {
                *connection.approved.lock() = (!decision.inspect).then(|| request.target().clone());
                Decision { outcome: Outcome::Allow, reason: Reason::Builtin(Builtin::APPROVED), ..decision }
            }
            (Some(Err(builtin)), _) => denied(builtin),
            (None, None) if connection.workload.info.is_unattended => Decision::denied(decision.reason),
            (None, None) => {
                match approvals.join(question.clone(), policy.network.ask_timeout) {
                    Ok(joined) => {
                        if let Some(raised) = &ticket.insert(joined).raised {
                            record::question(connection, request, &decision, raised);
                        }
                    }
                    Err(builtin) => answer = Some(Err(builtin)),
                }
                continue;
            }
            (None, Some(ticket)) => {
                tokio::select! {
                    given = ticket.wait() => answer = Some(given),
                    _ = reloads.changed() => {}
                    () = connection.until_client_gone() => {}
                }
                continue;
            }
        };
        return (policy, settled);
    }
}

/// It is about one HTTP request where those are inspected, and else about the destination.
async fn question(
    connection: &Arc<Connection>,
    request: &Request,
    asking: &Decision,
    contents: Contents,
) -> Question {
    let mut named: Vec<_> =
        contents.asking.iter().map(|(call, _)| call).filter(|call| call.is_named()).collect();
    named.sort_by_key(|call| call.effect != Effect::Delete);
    let count =
        if named.iter().all(|call| matches!(call.kind, Kind::Ref(_))) { SHOWN_REFS } else { named.len() };
    let shown =
        named.iter().take(count).map(|call| format!("{call} {}", call.arguments).trim_end().to_owned());
    let more = (named.len() > count).then(|| format!("and {} more", named.len() - count));
    let info = &connection.workload.info;
    let line = request.line().filter(|_| asking.inspect);
    let executable = connection.executables().await.and_then(|chain| chain.first()?.to_str());
    let (about, trigger) =
        (About::Connection(request.target().clone()), connection.process().trigger.clone());
    Question {
        request: line.map(|line| (line.method.clone(), line.path.sent.clone())),
        overrides: line.map(|line| line.overrides.clone()).unwrap_or_default(),
        calls: shown.chain(more).collect(),
        why: contents
            .asking
            .iter()
            .find_map(|(_, guard)| *guard)
            .map_or("", |guard| guard.explanation)
            .into(),
        rule: if let Reason::Rule(rule) = &asking.reason { Some(rule.clone()) } else { None },
        contents: Some(contents.into()),
        ..Question::new(about, info, trigger, executable.unwrap_or_default().into())
    }
}

fn contents(connection: &Connection, request: &Request) -> Contents {
    let policy = connection.workload.policy();
    let asking = request.queries(connection.requester(&policy)).filter_map(|query| {
        let Decision { outcome, reason, .. } = policy.network.decide(&query);
        let guard = if let Reason::Builtin(guard) = reason { Some(guard) } else { None };
        Some((query.call.filter(|_| outcome == Outcome::Ask)?.clone(), guard))
    });
    let asking: Vec<_> = asking.collect();
    let is_hidden =
        |(call, _): &(Call, _)| matches!(call.kind, Kind::SignIn(_)) || call.arguments.contains('…');
    let is_cut = asking.len() > SHOWN_REFS || asking.iter().any(is_hidden);
    Contents { asking, digest: request.line().and_then(|line| line.digest).filter(|_| is_cut) }
}
