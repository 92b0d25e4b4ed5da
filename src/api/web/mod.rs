//! The dashboard's page and its JSON API. `docs/dashboard.md` describes the API.

mod activity;
mod approvals;
mod auth;
mod events;
mod health;
mod hits;
mod metrics;
mod page;
mod rules;

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

pub use auth::{ADMIN_TOKEN, Access, Authenticator, VIEW_TOKEN};
use axum::{
    Json, Router,
    http::StatusCode,
    middleware,
    response::{IntoResponse, Response},
    routing::{delete, get, post},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::sync::Semaphore;

use crate::runtime::Runtime;

use crate::os::Traced;

const MAX_CLIENTS: usize = 128;

struct App {
    runtime: Arc<Runtime>,
    authenticator: Authenticator,
    hits: hits::Hits,
}

type Shared = axum::extract::State<Arc<App>>;

/// An error reply: `{"error": "…"}`.
pub struct Failure(StatusCode, String);

pub fn dashboard_url(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("http://{address}/openShell/dashboard")
}

pub fn serve(
    runtime: Arc<Runtime>,
    listener: std::net::TcpListener,
) -> anyhow::Result<impl Future<Output = ()>> {
    let authenticator = Authenticator::new(&runtime.home, &runtime.settings, listener.local_addr()?)?;
    let app = Arc::new(App { runtime, authenticator, hits: hits::Hits::default() });
    let router = routes(app.clone());
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let places = Arc::new(Semaphore::new(MAX_CLIENTS));
    Ok(async move {
        tokio::spawn(hits::count(app));
        while let Ok(place) = places.clone().acquire_owned().await {
            let failed = |error| tracing::debug!("the dashboard can't accept a connection: {error}");
            let (stream, _) = crate::os::accept_next(|| listener.accept(), failed).await;
            stream.set_nodelay(true).traced("setting TCP_NODELAY");
            let mut builder = hyper::server::conn::http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(Duration::from_secs(10));
            let connection =
                builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
            tokio::spawn(async move { (connection.await.ok(), drop(place)) });
        }
    })
}

fn routes(app: Arc<App>) -> Router {
    Router::new()
        .route("/openShell/api/session", get(auth::session))
        .route("/openShell/api/events", get(events::list))
        .route("/openShell/api/events/{id}", get(events::one))
        .route("/openShell/api/stream", get(events::stream))
        .route("/openShell/api/status", get(activity::status))
        .route("/openShell/api/processes", get(activity::processes))
        .route("/openShell/api/summary", get(activity::summary))
        .route("/openShell/api/connections", get(activity::connections))
        .route("/openShell/api/connections/{id}", delete(activity::close))
        .route("/openShell/api/rules", get(rules::list).post(rules::add))
        .route("/openShell/api/check", get(rules::check))
        .route("/openShell/api/approvals", get(approvals::list))
        .route("/openShell/api/approvals/{id}", post(approvals::answer))
        .route("/openShell/metrics", get(metrics::show))
        // The routes above need a token, and those below do not.
        .route_layer(middleware::from_fn_with_state(app.clone(), auth::require))
        .route("/openShell/api/origin", get(auth::origin))
        .route("/openShell/health", get(health::health))
        .merge(page::routes())
        .layer(middleware::map_response(page::harden))
        .with_state(app)
}

/// Runs work that reads files or takes long, off the dashboard's thread.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Result<Json<T>, Failure> {
    let result = tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Failure(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(Json(result?))
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self(StatusCode::BAD_REQUEST, format!("{error:#}"))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}
