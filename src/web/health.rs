//! `/openShell/health` and `/openShell/metrics`.

use std::collections::BTreeMap;

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
};
use serde_json::json;

use super::Shared;

/// Needs no token, and without one gives no reasons, since they name hosts and files.
pub async fn health(State(app): Shared, headers: HeaderMap) -> impl IntoResponse {
    let health = app.runtime.health();
    let word = |degraded| if degraded { "degraded" } else { "ok" };
    let parts: BTreeMap<_, _> = health.iter().map(|(part, fault)| (part, word(fault.is_some()))).collect();
    let reasons: BTreeMap<_, _> =
        health.iter().filter_map(|(part, fault)| Some((part, fault.as_ref()?))).collect();
    let mut body = json!({ "status": word(!reasons.is_empty()), "parts": parts });
    if app.gate.access(&headers).is_ok() {
        body["reasons"] = json!(reasons);
    }
    (if reasons.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(body))
}

/// No label comes from a sandbox, so none needs escaping, and their number is bounded.
pub async fn metrics(State(app): Shared) -> impl IntoResponse {
    let status = app.runtime.status();
    let mut text = String::new();
    let mut family = |name: &str, kind: &str, help: &str, samples: Vec<(String, u64)>| {
        text += &format!("# HELP openshell_{name} {help}\n# TYPE openshell_{name} {kind}\n");
        text.extend(samples.iter().map(|(labels, value)| format!("openshell_{name}{labels} {value}\n")));
    };
    let totals = app.runtime.audit.stats.lock().totals.clone();
    let decisions = totals.iter().map(|((sandbox, outcome), count)| {
        (format!("{{sandbox=\"{sandbox}\",decision=\"{}\"}}", outcome.to_string().to_lowercase()), *count)
    });
    family("decisions_total", "counter", "Decisions made since the gateway started.", decisions.collect());
    let rules = status.sandboxes.iter().flat_map(|sandbox| {
        let counts = [("allow", sandbox.allow), ("deny", sandbox.deny), ("ask", sandbox.ask)];
        counts.map(|(action, count)| {
            (format!("{{sandbox=\"{}\",action=\"{action}\"}}", sandbox.name), count as u64)
        })
    });
    family("rules", "gauge", "Network rules in force.", rules.collect());
    let parts = status
        .health
        .iter()
        .map(|(part, fault)| (format!("{{part=\"{part}\"}}"), u64::from(fault.is_none())));
    family("healthy", "gauge", "1 if the part is well, 0 if it is degraded.", parts.collect());
    let open: usize = app.runtime.workloads().iter().map(|workload| workload.connection_count()).sum();
    for (name, help, value) in [
        ("runs", "Runs being served.", status.runs.len() as u64),
        ("open_connections", "Connections open now.", open as u64),
        ("questions", "Questions waiting for a person.", app.runtime.approvals().list().len() as u64),
        (
            "policy_loaded_timestamp_seconds",
            "When the policy in force was loaded.",
            status.last_reload.as_second() as u64,
        ),
    ] {
        family(name, "gauge", help, vec![(String::new(), value)]);
    }
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}
