//! The page's files, from the binary itself.

use std::sync::Arc;

use axum::{
    Router,
    http::{HeaderValue, header},
    response::{Redirect, Response},
    routing::get,
};

use super::App;

/// Served under `/openShell/assets/`.
const ASSETS: &[(&str, &str)] = embed!["dashboard", "":
    "base.css" "layout.css" "overlays.css" "panels.css" "tables.css" "api.js" "blocked.js" "change.js"
    "connections.js" "details.js" "dom.js" "filter.js" "format.js" "frame.js" "log.js" "main.js" "parts.js"
    "policy.js" "processes.js" "questions.js" "rules.js" "schedule.js" "signin.js" "storage.js" "stream.js"
    "timeline.js" "logo.svg"
];

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub fn routes() -> Router<Arc<App>> {
    let file =
        |kind: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    let mut router = Router::new().route(
        "/openShell/dashboard",
        file("text/html; charset=utf-8", include_str!("../../../dashboard/index.html")),
    );
    for path in ["/", "/openShell", "/openShell/", "/openShell/dashboard/"] {
        router = router.route(path, get(async || Redirect::temporary("/openShell/dashboard")));
    }
    ASSETS.iter().fold(router, |router, (name, text)| {
        let kind = match name.rsplit('.').next() {
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/javascript; charset=utf-8",
        };
        router.route(&format!("/openShell/assets/{name}"), file(kind, text))
    })
}

pub async fn harden(mut response: Response) -> Response {
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "no-referrer"),
        ("cache-control", "no-store"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
