//! The questions that are waiting, and their answers.

use axum::{
    Extension, Json,
    extract::{Path, State},
    response::IntoResponse,
};
use serde::Deserialize;
use serde_json::json;

use super::{Shared, auth::Access, blocking};
use crate::authorize::{Question, Scope};

#[derive(Deserialize)]
pub struct Answer {
    allow: bool,
    scope: Option<Scope>,
    /// `false` is a dry run: the question stays open, and the reply lists the changes that the answer would make.
    apply: Option<bool>,
}

pub async fn list(State(app): Shared, Extension(access): Extension<Access>) -> impl IntoResponse {
    let shown = |question: Question| if access == Access::Admin { question } else { question.without_keys() };
    Json(app.runtime.approvals().list().into_iter().map(shown).collect::<Vec<_>>())
}

pub async fn answer(
    State(app): Shared,
    Path(id): Path<u64>,
    Json(answer): Json<Answer>,
) -> impl IntoResponse {
    blocking(move || {
        let scope = answer.scope.unwrap_or(Scope::Once);
        if answer.apply.unwrap_or(true) {
            return Ok(json!(app.runtime.answer(id, answer.allow, scope)?));
        }
        anyhow::ensure!(scope == Scope::Always, "only the scope `always` has changes to preview");
        Ok(json!({ "changes": app.runtime.preview_answer(id, answer.allow)? }))
    })
    .await
}
