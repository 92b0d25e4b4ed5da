//! What the gateway is doing: its status, connections, processes and totals.

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
    response::IntoResponse,
};
use serde_json::{Value, json};

use super::{Failure, Shared, blocking};
use crate::{
    api::{Status, status},
    audit::Event,
};

/// Only the newest are listed.
const MAX_CONNECTIONS: usize = 1000;

pub async fn status(State(app): Shared) -> impl IntoResponse {
    blocking(move || Ok(Status::of(&app.runtime))).await
}

pub async fn connections(State(app): Shared) -> impl IntoResponse {
    let connections = app.runtime.runs.workloads().into_iter().flat_map(|workload| workload.connections());
    let mut open: Vec<_> = connections.filter_map(|connection| connection.describe()).collect();
    open.sort_by_key(|connection| std::cmp::Reverse(connection.id));
    open.truncate(MAX_CONNECTIONS);
    Json(open)
}

pub async fn close(State(app): Shared, Path(id): Path<usize>) -> Result<Json<Value>, Failure> {
    let connection = app.runtime.runs.workloads().iter().find_map(|workload| workload.connection(id));
    connection
        .inspect(|connection| connection.abort())
        .map(|_| Json(json!({ "closed": id })))
        .ok_or(Failure(StatusCode::NOT_FOUND, "that connection has ended".into()))
}

pub async fn processes(State(app): Shared) -> impl IntoResponse {
    blocking(move || Ok(status::processes(&app.runtime))).await
}

pub async fn summary(State(app): Shared) -> Json<Value> {
    let stats = app.runtime.audit.stats.lock();
    let mut blocked: Vec<_> = stats.blocked.iter().map(|(_, event)| event).collect();
    blocked.sort_by_key(|event| std::cmp::Reverse(event.count));
    let blocked: Vec<_> = blocked.into_iter().take(50).cloned().collect();
    let timeline: Vec<_> =
        stats.timeline.iter().map(|(minute, counts)| json!({ "minute": minute, "counts": counts })).collect();
    drop(stats);
    // What has been allowed since is still listed, and marked.
    let set = app.runtime.policies.in_force().set.clone();
    let mark = |event: &Event| {
        let probe = event.policy_decision().and_then(|(attempt, _)| attempt.probe());
        let decision = probe
            .zip(set.sandboxes.get(event.sandbox.as_str()))
            .map(|(probe, policy)| policy.network.probe(&probe, false));
        let mut entry = json!(event);
        entry["allowed_now"] = decision.is_some_and(|decision| decision.outcome.passes()).into();
        entry
    };
    Json(json!({ "blocked": blocked.iter().map(mark).collect::<Vec<_>>(), "timeline": timeline }))
}
