//! The API's views of the gateway's state.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    response::IntoResponse,
    routing::{delete, get, post},
};
use serde_json::{Value, json};

use super::{App, Failure, Shared, blocking, rules};
use crate::{approvals::Scope, audit::Event};

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/openShell/api/connections", get(connections))
        .route("/openShell/api/connections/{id}", delete(close))
        .route("/openShell/api/rules", get(rules::list).post(rules::add))
        .route("/openShell/api/check", get(rules::check))
        .route(
            "/openShell/api/approvals",
            get(async |State(app): Shared| Json(app.runtime.services.approvals.list())),
        )
        .route("/openShell/api/approvals/{id}", post(answer))
        .route("/openShell/metrics", get(super::health::metrics))
        .route("/openShell/api/status", get(async |State(app): Shared| Json(app.runtime.status())))
        .route("/openShell/api/processes", get(processes))
        .route("/openShell/api/summary", get(summary))
}

/// More than this many are not listed.
const MAX_CONNECTIONS: usize = 1000;

#[derive(serde::Deserialize)]
struct Answer {
    allow: bool,
    scope: Option<Scope>,
}

async fn answer(State(app): Shared, Path(id): Path<u64>, Json(answer): Json<Answer>) -> impl IntoResponse {
    blocking(move || app.runtime.answer(id, answer.allow, answer.scope.unwrap_or(Scope::Once))).await
}

async fn connections(State(app): Shared) -> impl IntoResponse {
    let mut open: Vec<_> =
        app.runtime.sessions().iter().flat_map(|session| session.open_connections()).collect();
    open.sort_by_key(|connection| std::cmp::Reverse(connection.id));
    open.truncate(MAX_CONNECTIONS);
    Json(open)
}

async fn close(State(app): Shared, Path(id): Path<usize>) -> Result<Json<Value>, Failure> {
    let closed = app.runtime.sessions().iter().any(|session| session.close(Some(id)));
    closed
        .then(|| Json(json!({ "closed": id })))
        .ok_or(Failure(StatusCode::NOT_FOUND, "that connection has ended".into()))
}

async fn processes(State(app): Shared) -> impl IntoResponse {
    blocking(move || Ok(app.runtime.processes())).await
}

async fn summary(State(app): Shared) -> Json<Value> {
    let stats = app.runtime.services.audit.stats.lock();
    let mut blocked: Vec<_> = stats.blocked.iter().map(|(_, event)| event).collect();
    blocked.sort_by_key(|event| std::cmp::Reverse(event.count));
    let blocked: Vec<_> = blocked.into_iter().take(50).cloned().collect();
    let timeline: Vec<_> =
        stats.timeline.iter().map(|(minute, counts)| json!({ "minute": minute, "counts": counts })).collect();
    drop(stats);
    // What has been allowed since is still listed, and marked.
    let set = app.runtime.in_force().set.clone();
    let mark = |event: &Event| {
        let decision = event
            .probe()
            .zip(set.sandboxes.get(event.sandbox.as_str()))
            .map(|(probe, policy)| policy.network.probe(&probe, false));
        let mut entry = json!(event);
        entry["allowed_now"] =
            (event.is_by_policy() && decision.is_some_and(|decision| decision.outcome.passes())).into();
        entry
    };
    Json(json!({ "blocked": blocked.iter().map(mark).collect::<Vec<_>>(), "timeline": timeline }))
}
