//! Who may look, and who may change things.
//!
//! Tokens travel only in `Authorization`, which a browser never adds by itself, so a cross-site request
//! or a rebound name gets nothing.

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use axum::{
    Extension, Json,
    extract::{Query, Request, State},
    http::{HeaderMap, Method, StatusCode, header},
    middleware::Next,
    response::Response,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;

use tokio::sync::Semaphore;

use super::{App, Failure, Shared};
use crate::{
    config::{Home, Settings},
    os,
};

pub const ADMIN_TOKEN: &str = "admin-token";
pub const VIEW_TOKEN: &str = "view-token";

pub struct Authenticator {
    admin: String,
    view: String,
    /// As a browser writes them.
    admin_origins: Vec<String>,
    openclaw_config: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    View,
    Admin,
}

#[derive(Deserialize)]
pub struct OriginQuery {
    origin: String,
}

impl Authenticator {
    pub fn new(home: &Home, settings: &Settings, address: SocketAddr) -> anyhow::Result<Self> {
        let own = if address.ip().is_loopback() {
            address.to_string()
        } else {
            format!("127.0.0.1:{}", address.port())
        };
        let own =
            [own, format!("localhost:{}", address.port())].map(|authority| origin_of("http", &authority));
        let configured = settings
            .admin_origin
            .as_ref()
            .and_then(|url| Some(origin_of(url.scheme_str()?, url.authority()?.as_str())));
        let usual = std::env::var_os("OPENCLAW_CONFIG_PATH")
            .map(PathBuf::from)
            .or(std::env::home_dir().map(|home| home.join(".openclaw/openclaw.json")));
        Ok(Self {
            admin: home.token(ADMIN_TOKEN)?,
            view: home.token(VIEW_TOKEN)?,
            admin_origins: own.into_iter().chain(configured).collect(),
            openclaw_config: settings.openclaw_config.clone().or(usual),
        })
    }

    /// It may block: a token that is not ours is compared with the one in OpenClaw's settings.
    pub fn access(&self, headers: &HeaderMap) -> Result<Access, Failure> {
        let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
        let is = |token: &str| has_token(headers, token);
        if is(&self.admin) {
            let is_admin_host = |host: &str| {
                ["http", "https"].iter().any(|scheme| self.admin_origins.contains(&origin_of(scheme, host)))
            };
            let at_home = text("host").is_some_and(is_admin_host)
                && text("x-forwarded-host").is_none_or(is_admin_host)
                && text("origin").is_none_or(|origin| self.is_admin_origin(origin))
                && text("sec-fetch-site").is_none_or(|site| site == "same-origin" || site == "none");
            let elsewhere = "this token works only on the gateway's loopback address or its admin_origin; elsewhere, use a viewing token";
            return if at_home {
                Ok(Access::Admin)
            } else {
                Err(Failure(StatusCode::FORBIDDEN, elsewhere.into()))
            };
        }
        // The agent may know OpenClaw's token, and may even have chosen it.
        let openclaw =
            || std::env::var("OPENCLAW_GATEWAY_TOKEN").ok().into_iter().chain(self.openclaw_token());
        if is(&self.view) || (offered_token(headers).is_some() && openclaw().any(|token| is(&token))) {
            return Ok(Access::View);
        }
        Err(Failure(
            StatusCode::UNAUTHORIZED,
            "sign in with the token that `openshell dashboard` prints".into(),
        ))
    }

    fn is_own_token(&self, headers: &HeaderMap) -> bool {
        has_token(headers, &self.admin) || has_token(headers, &self.view)
    }

    fn is_admin_origin(&self, origin: &str) -> bool {
        self.admin_origins.iter().any(|admin| admin.eq_ignore_ascii_case(origin))
    }

    /// The agent can write this file, so it is read with care: no pipe, no great size, no deep nesting.
    fn openclaw_token(&self) -> Option<String> {
        #[derive(Deserialize)]
        struct Config {
            gateway: Gateway,
        }
        #[derive(Deserialize)]
        struct Gateway {
            auth: Auth,
        }
        #[derive(Deserialize)]
        struct Auth {
            token: String,
        }
        let text = crate::os::paths::read_small(self.openclaw_config.as_ref()?, 1 << 20).ok()?;
        let nesting = Some(text.bytes().filter(|byte| b"[{".contains(byte)).count())
            .filter(|brackets| *brackets < 10_000)?;
        let parse = move || json5::from_str::<Config>(text.trim_start_matches('\u{feff}')).ok();
        let parsing = std::thread::Builder::new().stack_size((nesting + 64) << 12).spawn(parse);
        // `${NAME}` refers to a variable, and is no secret itself.
        parsing
            .ok()?
            .join()
            .ok()?
            .map(|config| config.gateway.auth.token)
            .filter(|token| !token.contains("${"))
    }
}

/// A token that is not ours is checked on another thread, one at a time, so that wrong tokens hold up nothing else.
pub(super) async fn access(app: &Arc<App>, headers: &HeaderMap) -> Result<Access, Failure> {
    static CHECKING: Semaphore = Semaphore::const_new(1);
    if app.authenticator.is_own_token(headers) {
        return app.authenticator.access(headers);
    }
    let (turn, app, headers) = (CHECKING.acquire().await, app.clone(), headers.clone());
    os::unblock(move || (app.authenticator.access(&headers), turn).0).await
}

pub async fn require(State(app): Shared, mut request: Request, next: Next) -> Result<Response, Failure> {
    let access = access(&app, request.headers()).await?;
    if request.method() != Method::GET && access != Access::Admin {
        return Err(Failure(
            StatusCode::FORBIDDEN,
            "this token can only view; `openshell dashboard` prints one that can make changes".into(),
        ));
    }
    request.extensions_mut().insert(access);
    Ok(next.run(request).await)
}

pub async fn session(Extension(access): Extension<Access>) -> Json<Value> {
    Json(json!({ "access": access }))
}

/// Tells a page, before it handles any token, whether its origin may hold ours.
pub async fn origin(State(app): Shared, Query(query): Query<OriginQuery>) -> Json<Value> {
    Json(json!({ "admin": app.authenticator.is_admin_origin(&query.origin) }))
}

fn offered_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
}

fn has_token(headers: &HeaderMap, token: &str) -> bool {
    offered_token(headers).is_some_and(|offered| offered.as_bytes().ct_eq(token.as_bytes()).into())
}

fn origin_of(scheme: &str, authority: &str) -> String {
    let usual_port = if scheme == "https" { ":443" } else { ":80" };
    format!("{scheme}://{}", authority.strip_suffix(usual_port).unwrap_or(authority)).to_ascii_lowercase()
}
