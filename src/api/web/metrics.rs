//! `/openShell/metrics`, for Prometheus. No label comes from a sandbox, so their number is bounded.

use axum::{extract::State, http::header, response::IntoResponse};
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};

use super::{Failure, Shared, blocking};
use crate::{api::Status, runtime::Runtime};

type Labels = Vec<(&'static str, String)>;

pub async fn show(State(app): Shared) -> Result<impl IntoResponse, Failure> {
    let text = blocking(move || {
        let mut text = String::new();
        encode(&mut text, &registry(&app.runtime))?;
        Ok(text)
    });
    Ok((
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        text.await?.0,
    ))
}

fn registry(runtime: &Runtime) -> Registry {
    let (status, mut registry) = (Status::of(runtime), Registry::with_prefix("openshell"));

    let decisions = Family::<Labels, Counter>::default();
    for ((sandbox, outcome), count) in runtime.audit.stats.lock().totals.clone() {
        decisions
            .get_or_create(&vec![("sandbox", sandbox), ("decision", outcome.to_string().to_lowercase())])
            .inc_by(count);
    }
    registry.register("decisions", "Decisions made since the gateway started", decisions);

    let rules = Family::<Labels, Gauge>::default();
    for sandbox in &status.sandboxes {
        for (action, count) in [("allow", sandbox.allow), ("deny", sandbox.deny), ("ask", sandbox.ask)] {
            rules
                .get_or_create(&vec![("sandbox", sandbox.name.to_string()), ("action", action.into())])
                .set(count as i64);
        }
    }
    registry.register("rules", "Network rules in force", rules);

    let healthy = Family::<Labels, Gauge>::default();
    for (part, fault) in &status.health {
        healthy.get_or_create(&vec![("part", part.to_string())]).set(fault.is_none().into());
    }
    registry.register("healthy", "1 if the part is well, 0 if it is degraded", healthy);

    let open: usize = runtime.runs.workloads().iter().map(|workload| workload.connection_count()).sum();
    for (name, help, value) in [
        ("runs", "Runs being served", status.runs.len() as i64),
        ("open_connections", "Connections open now", open as i64),
        ("questions", "Questions waiting for a person", runtime.approvals().list().len() as i64),
        (
            "policy_loaded_timestamp_seconds",
            "When the policy in force was loaded",
            status.last_reload.as_second(),
        ),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    registry
}
