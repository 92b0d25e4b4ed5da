//! The questions that are waiting, and their answers.

use axum::{
    Json,
    extract::{Path, State},
    response::IntoResponse,
};
use serde::Deserialize;

use super::{Shared, blocking};
use crate::approvals::Scope;

#[derive(Deserialize)]
pub struct Answer {
    allow: bool,
    scope: Option<Scope>,
}

pub async fn list(State(app): Shared) -> impl IntoResponse {
    Json(app.runtime.services.approvals.list())
}

pub async fn answer(
    State(app): Shared,
    Path(id): Path<u64>,
    Json(answer): Json<Answer>,
) -> impl IntoResponse {
    blocking(move || app.runtime.answer(id, answer.allow, answer.scope.unwrap_or(Scope::Once))).await
}
