//! The daemon's wiring.

mod notify;
mod takeover;
mod webhook;

use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    api::control::{Server, Shutdown},
    api::web,
    config::{Home, Settings},
    os::{self, privilege},
    policy::Folder,
    runtime::{Endpoints, Runtime},
};

pub struct Options {
    pub listen: Option<SocketAddr>,
    pub proxy: Option<SocketAddr>,
    /// Started by `run`: leave its session, and let no busy port be a reason to fail.
    pub detached: bool,
    /// Take over from a gateway that is running.
    pub replace: bool,
}

/// Serves until it is told to stop.
pub fn serve(home: Home, source: Folder, options: Options) -> Result<std::convert::Infallible> {
    if options.detached {
        os::raw::close_others(&[]);
        rustix::process::setsid()?;
    }
    os::signals::unblock_all()?;
    let settings = Settings::load(&home)?;
    let _lock = takeover::claim(&home, options.replace)?;

    let listen = options.listen.unwrap_or(settings.listen);
    let dashboard = TcpListener::bind(listen)
        .or_else(|error| if options.listen.is_some() { Err(error) } else { any_port(listen, &error) });
    let dashboard = dashboard.with_context(|| format!("listening on {listen}"))?;
    let proxy = options
        .proxy
        .or(settings.proxy)
        .map(|address| TcpListener::bind(address).with_context(|| format!("listening on {address}")));
    let proxy = match proxy.transpose() {
        Err(error) if options.detached => {
            tracing::warn!("no proxy port: {error:#}");
            None
        }
        proxy => proxy?,
    };
    // Nothing below needs a privilege, and much of it reads hostile bytes.
    privilege::drop_all(None).context("dropping capabilities")?;

    let (address, proxy_address) =
        (dashboard.local_addr()?, proxy.as_ref().map(TcpListener::local_addr).transpose()?);
    let endpoints =
        Endpoints { dashboard_url: web::dashboard_url(address), dashboard: address, proxy: proxy_address };
    let throwaway = source.alone && options.detached;
    let runtime = Runtime::start(home.clone(), settings, source, endpoints)?;
    let url = &runtime.endpoints.dashboard_url;
    tracing::info!("dashboard at {url}");
    if let Some((listener, address)) = proxy.zip(proxy_address) {
        let token = (!address.ip().is_loopback()).then(|| home.token("proxy-token")).transpose()?;
        let password =
            token.as_ref().map(|_| format!(", with the password in {}", home.state("proxy-token").display()));
        tracing::info!("proxy at {address}{}", password.unwrap_or_default());
        runtime.open_proxy(listener, token)?;
    }

    // The dashboard has this thread to itself, so that a busy viewer can't stall the proxy.
    tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4).build()?.block_on(
        async {
            let [terminate, interrupt, hangup] =
                [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()].map(signal);
            let (mut terminate, mut interrupt, mut hangup) = (terminate?, interrupt?, hangup?);
            tokio::spawn(web::serve(runtime.clone(), dashboard)?);
            webhook::start(&runtime);
            let control = Server::start(runtime.clone(), throwaway)?;
            tokio::spawn(control.clone().relay_questions());
            // A detached gateway has inherited its run's environment, and is not the service.
            if !options.detached {
                notify::ready(url);
            }
            loop {
                tokio::select! {
                    _ = terminate.recv() => control.exit(Shutdown::Leaving),
                    _ = interrupt.recv() => control.exit(Shutdown::Leaving),
                    _ = hangup.recv() => {
                        let runtime = runtime.clone();
                        tokio::task::spawn_blocking(move || runtime.policies.reload());
                    }
                }
            }
        },
    )
}

fn any_port(wanted: SocketAddr, error: &std::io::Error) -> std::io::Result<TcpListener> {
    tracing::warn!("can't listen on {wanted} ({error}); taking another port");
    TcpListener::bind((wanted.ip(), 0)).or_else(|_| TcpListener::bind((std::net::Ipv4Addr::LOCALHOST, 0)))
}
