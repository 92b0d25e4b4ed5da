//! The log over HTTP: a page of history, one event in full, and the live stream.

use std::{sync::Arc, sync::atomic::Ordering::Relaxed, time::Duration};

use axum::{
    Json,
    body::Body,
    extract::{Path, Query, State},
    http::{StatusCode, header},
    response::IntoResponse,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Failure, Shared, blocking};
use crate::audit::{Audit, Event, Filter, Reader};
use crate::credentials::Redactor;

const MAX_PAGE: usize = 10_000;
/// How far a stream catches up from the disk. Further back, its first id shows the gap.
const MAX_CATCH_UP: usize = 50_000;

#[derive(Deserialize)]
pub struct Page {
    last: Option<usize>,
}

pub async fn list(
    State(app): Shared,
    Query(page): Query<Page>,
    Query(filter): Query<Filter>,
) -> Result<Json<Vec<Event>>, Failure> {
    search(&app.runtime.audit, filter, page.last.unwrap_or(100).min(MAX_PAGE)).await
}

pub async fn one(State(app): Shared, Path(id): Path<u64>) -> Result<Json<Value>, Failure> {
    let audit = &app.runtime.audit;
    let only = Filter { after: id.checked_sub(1), before: id.checked_add(1), ..Filter::default() };
    let event = match audit.get(id) {
        Some(event) => event,
        None => search(audit, only, 1)
            .await?
            .0
            .pop()
            .ok_or(Failure(StatusCode::NOT_FOUND, "there is no such event".into()))?
            .into(),
    };
    let attempt = event.attempt();
    let command = attempt.and_then(|attempt| Some(Redactor::default().line(attempt.command.as_ref()?)));
    let traffic = attempt.and_then(|attempt| attempt.traffic.as_ref()).map(|traffic| {
        let lasted = Some(traffic.lasted_micros.load(Relaxed)).filter(|micros| *micros > 0);
        let seconds = lasted.map_or(jiff::Timestamp::now().duration_since(event.time).as_secs_f64(), |micros| micros as f64 / 1e6);
        json!({ "sent": traffic.sent.load(Relaxed), "received": traffic.received.load(Relaxed), "seconds": seconds, "open": lasted.is_none() })
    });
    Ok(Json(json!({ "event": event, "command": command, "traffic": traffic })))
}

/// JSON Lines, with an empty line when there is nothing to say. Each viewer pulls at its own pace,
/// so a slow one holds up nobody.
pub async fn stream(State(app): Shared, Query(filter): Query<Filter>) -> impl IntoResponse {
    let audit = app.runtime.audit.clone();
    let newest = *audit.newest.borrow();
    let start = (filter.after.unwrap_or(newest).min(newest), Duration::ZERO);
    let chunks = futures_util::stream::unfold(start, move |(after, wait)| {
        let (audit, filter) = (audit.clone(), Filter { after: None, ..filter.clone() });
        async move {
            // With no new event in time, an empty line goes out.
            tokio::time::timeout(wait, audit.newest.subscribe().wait_for(|newest| *newest > after))
                .await
                .ok();
            let (events, reached) = catch_up(&audit, after).await?;
            let lines: String = events
                .iter()
                .filter(|event| filter.accepts(event))
                .filter_map(|event| Some(serde_json::to_string(event).ok()? + "\n"))
                .collect();
            Some((Ok::<_, std::convert::Infallible>(lines + "\n"), (reached, Duration::from_secs(10))))
        }
    });
    let headers = [
        (header::CONTENT_TYPE, "application/x-ndjson"),
        (header::HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers, Body::from_stream(chunks))
}

/// The events after an id, and the id to go on from.
pub async fn catch_up(audit: &Audit, after: u64) -> Option<(Vec<Arc<Event>>, u64)> {
    let newest = *audit.newest.borrow();
    let events = match audit.after(after) {
        Some(events) => events,
        None => search(audit, Filter { after: Some(after), ..Filter::default() }, MAX_CATCH_UP)
            .await
            .ok()?
            .0
            .into_iter()
            .map(Arc::new)
            .collect(),
    };
    let reached = events.last().map_or(newest.max(after), |event| event.id);
    Some((events, reached))
}

async fn search(audit: &Audit, filter: Filter, limit: usize) -> Result<Json<Vec<Event>>, Failure> {
    let folder = audit.folder.clone();
    // The receiver is dropped with this future, when the client hangs up.
    let (wanted, _receiver) = tokio::sync::oneshot::channel::<()>();
    blocking(move || Ok(filter.search_while(&Reader::open(&folder)?, limit, || !wanted.is_closed())?)).await
}
