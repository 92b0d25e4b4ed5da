//! The API's views of the gateway's state.

use std::sync::Arc;

use axum::{Json, Router, extract::State, response::IntoResponse, routing::get};
use serde_json::{Value, json};

use super::{App, Shared, blocking};
use crate::audit::Event;

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/openShell/api/status", get(async |State(app): Shared| Json(app.runtime.status())))
        .route("/openShell/api/processes", get(processes))
        .route("/openShell/api/summary", get(summary))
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
