//! `serve`, `status`, `stop` and `dashboard`.

use anyhow::Result;
use serde_json::json;

use super::{Context, args::Serve, table};
use crate::{
    api::Status,
    api::control::{Client, NotRunning, Request},
    api::web::{ADMIN_TOKEN, VIEW_TOKEN},
    gateway,
};

pub fn serve(context: &Context, arguments: Serve) -> Result<u8> {
    let options = gateway::Options {
        listen: arguments.listen,
        proxy: arguments.proxy,
        detached: arguments.detached,
        replace: arguments.replace,
    };
    match gateway::serve(context.home.clone(), context.folder()?, options)? {}
}

/// Exits with 1 when no gateway is running.
pub fn status(context: &Context) -> Result<u8> {
    let Some(client) = Client::find(&context.home)? else {
        return context
            .print(&json!({ "running": false, "pid": null, "dashboard": null }), || NotRunning.to_string())
            .map(|_| 1);
    };
    let status: Status = client.ask(&Request::Status)?;
    context.print(&status, || {
        let mut rows = vec![
            ["gateway".into(), format!("running, pid {}, version {}", status.pid, status.version)],
            ["dashboard".into(), status.dashboard.clone()],
        ];
        rows.extend(status.proxy.map(|address| ["proxy".into(), address.to_string()]));
        rows.push(["policy".into(), format!("in force since {:.0}", status.last_reload)]);
        rows.extend(status.sandboxes.iter().map(|sandbox| {
            let counts = format!(
                "{} allow, {} deny, {} ask, default {}",
                sandbox.allow, sandbox.deny, sandbox.ask, sandbox.default
            );
            ["sandbox".into(), format!("{} ({}): {counts}", sandbox.name, sandbox.file)]
        }));
        rows.extend(status.runs.iter().map(|run| {
            [
                "run".into(),
                format!(
                    "{} in {}: {}, since {:.0}, {} open, capture: {}{}",
                    run.id,
                    run.sandbox,
                    run.command,
                    run.started,
                    run.connections,
                    run.capture,
                    run.staleness().map(|text| format!("; {text}")).unwrap_or_default()
                ),
            ]
        }));
        rows.extend(
            status.health.iter().filter_map(|(part, fault)| {
                Some(["degraded".into(), format!("{part}: {}", fault.as_ref()?)])
            }),
        );
        let failure = status.reload_error.as_ref().map(|problems| {
            format!("\nThe last reload failed, so the last good policy is in force.\n\n{problems}")
        });
        table("", rows) + &failure.unwrap_or_default()
    })
}

pub fn stop(context: &Context, force: bool) -> Result<u8> {
    let stopped = Client::find(&context.home)?.map(|client| client.stop(force)).transpose()?.is_some();
    context.print(&json!({ "stopped": stopped }), || {
        if stopped { "the gateway has stopped" } else { "no gateway was running" }.into()
    })
}

pub fn dashboard(context: &Context, view: bool) -> Result<u8> {
    let status: Status = Client::ensure(&context.home, &[])?.ask(&Request::Status)?;
    let (key, token) = if view {
        ("view", context.home.token(VIEW_TOKEN)?)
    } else {
        ("token", context.home.token(ADMIN_TOKEN)?)
    };
    let url = format!("{}#{key}={token}", status.dashboard);
    context.print(&json!({ "url": url, "token": token }), || url.clone())
}
