//! `/openShell/health`.

use std::collections::BTreeMap;

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::IntoResponse,
};
use serde_json::json;

use super::{Shared, auth};
use crate::{api::status, os};

/// Needs no token, and without one gives no reasons, since they name hosts and files.
pub async fn health(State(app): Shared, headers: HeaderMap) -> impl IntoResponse {
    let runtime = app.runtime.clone();
    let health = os::unblock(move || status::health(&runtime)).await;
    let word = |degraded| if degraded { "degraded" } else { "ok" };
    let parts: BTreeMap<_, _> = health.iter().map(|(part, fault)| (part, word(fault.is_some()))).collect();
    let reasons: BTreeMap<_, _> =
        health.iter().filter_map(|(part, fault)| Some((part, fault.as_ref()?))).collect();
    let mut body = json!({ "status": word(!reasons.is_empty()), "parts": parts });
    if auth::access(&app, &headers).await.is_ok() {
        body["reasons"] = json!(reasons);
    }
    (if reasons.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(body))
}
