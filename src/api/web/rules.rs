//! The API's view of the rules, and its way to add one.

use std::sync::Arc;

use anyhow::Context;
use axum::{
    Json,
    extract::{Query, State},
    response::IntoResponse,
};
use serde::Deserialize;
use serde_json::json;

use super::{App, Shared, blocking};
use crate::{
    policy::{Action, ByCall, NewRule, Policy, Probe, program_path},
    workload::RunInfo,
};

#[derive(Deserialize)]
pub struct Listing {
    sandbox: Option<String>,
    project: Option<String>,
    search: Option<String>,
    limit: Option<usize>,
}

#[derive(Deserialize)]
pub struct Check {
    target: String,
    sandbox: Option<String>,
    project: Option<String>,
    process: Option<String>,
    method: Option<String>,
    path: Option<String>,
    /// As the log has it.
    call: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Addition {
    action: Action,
    target: String,
    sandbox: Option<String>,
    #[serde(default)]
    private: bool,
    #[serde(default)]
    tcp: bool,
    /// With `path`, limits the rule to one request.
    method: Option<String>,
    path: Option<String>,
    #[serde(default)]
    apply: bool,
}

/// The most used first.
pub async fn list(State(app): Shared, Query(query): Query<Listing>) -> impl IntoResponse {
    blocking(move || {
        let policy = policy_of(&app, query.sandbox, query.project)?;
        let search = query.search.unwrap_or_default().to_lowercase();
        let mut found: Vec<_> = app.hits.of(&policy.name, &policy.network.rules).collect();
        found.retain(|(_, rule)| {
            rule.label().contains(&search)
                || rule.source.file.contains(&search)
                || rule.comment.as_ref().is_some_and(|text| text.to_lowercase().contains(&search))
        });
        found.sort_by_key(|(hits, _)| std::cmp::Reverse(*hits));
        let rules = found.iter().take(query.limit.unwrap_or(200).min(10_000)).map(|(hits, rule)| {
            let mut entry = json!(rule);
            (entry["hits"], entry["label"], entry["conditions"]) =
                (json!(hits), json!(rule.label()), json!(rule.conditions()));
            entry
        });
        Ok(json!({ "total": found.len(), "rules": rules.collect::<Vec<_>>() }))
    })
    .await
}

pub async fn check(State(app): Shared, Query(query): Query<Check>) -> impl IntoResponse {
    blocking(move || {
        let process =
            given(query.process).map(|path| program_path(&path)).transpose().map_err(anyhow::Error::msg)?;
        let probe = Probe {
            process,
            method: given(query.method),
            path: given(query.path),
            call: ByCall::of_label(&query.call.unwrap_or_default()),
            ..Probe::new(query.target.trim().parse()?)
        };
        Ok(policy_of(&app, query.sandbox, query.project)?.verdict(&probe))
    })
    .await
}

pub async fn add(State(app): Shared, Json(addition): Json<Addition>) -> impl IntoResponse {
    blocking(move || {
        let mut rule = NewRule {
            private: addition.private,
            any_protocol: addition.tcp,
            ..NewRule::parse(addition.action, addition.target.trim())?
        };
        match (given(addition.method), given(addition.path)) {
            (Some(method), Some(path)) => rule = rule.for_request(&method, &path),
            (None, None) => {}
            _ => anyhow::bail!("give both `method` and `path`, or neither"),
        }
        let changes = app.runtime.policies.add_rule(
            given(addition.sandbox).as_deref(),
            &rule,
            addition.apply,
            "from the dashboard",
        )?;
        let message = match (changes.is_empty(), addition.apply) {
            (true, _) => "The policy has this rule already.",
            (false, true) => "The rule is in force.",
            (false, false) => "Nothing has been written yet.",
        };
        Ok(json!({ "applied": addition.apply, "message": message, "changes": changes }))
    })
    .await
}

/// A sandbox's policy, or that of its runs in the project whose root is given.
fn policy_of(app: &App, sandbox: Option<String>, project: Option<String>) -> anyhow::Result<Arc<Policy>> {
    let policy = app.runtime.policies.in_force().set.get(given(sandbox).as_deref())?.clone();
    let Some(root) = given(project) else { return Ok(policy) };
    let is_there = |info: &RunInfo| {
        info.sandbox == policy.name && info.project.as_ref().is_some_and(|place| place.root == *root)
    };
    let run = app.runtime.runs.workloads().into_iter().find(|run| is_there(&run.info));
    Ok(run.context("no run is under way in that project")?.policy())
}

/// A form sends its empty fields too.
fn given(field: Option<String>) -> Option<String> {
    field.filter(|text| !text.is_empty())
}
