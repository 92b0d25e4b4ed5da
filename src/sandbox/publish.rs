//! Carries connections from a port of the host to a server inside the run.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
    sync::Arc,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    runtime::Handle,
    task::{JoinHandle, JoinSet},
};

use crate::{
    jailer::Jailer,
    os::{self, Traced},
    proxy::{Socket, relay},
};

/// `[ADDR:]PORT[:INSIDE]`
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Publish {
    pub outside: SocketAddr,
    pub inside: u16,
}

impl Publish {
    pub fn bind(&self) -> Result<std::net::TcpListener> {
        let listener = std::net::TcpListener::bind(self.outside)
            .with_context(|| format!("can't publish {}", self.outside))?;
        listener.set_nonblocking(true)?;
        Ok(listener)
    }

    /// Aborting the task closes the port and its connections.
    pub fn serve(
        self,
        listener: std::net::TcpListener,
        jailer: Arc<Jailer>,
        runtime: &Handle,
    ) -> Result<JoinHandle<()>> {
        let _inside = runtime.enter();
        let listener = TcpListener::from_std(listener)?;
        Ok(runtime.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let failed = |error| tracing::debug!("a published port can't accept a connection: {error}");
                let (client, _) = os::accept_next(|| listener.accept(), failed).await;
                while connections.try_join_next().is_some() {}
                connections.spawn(self.carry(client, jailer.clone()));
            }
        }))
    }

    async fn carry(self, client: TcpStream, jailer: Arc<Jailer>) {
        let connect = |address: IpAddr| {
            let jailer = jailer.clone();
            async move {
                let socket = os::unblock(move || jailer.socket(address.is_ipv6())).await?;
                let server =
                    TcpSocket::from_std_stream(socket.into()).connect((address, self.inside).into()).await?;
                server.set_nodelay(true)?;
                anyhow::Ok(Socket::unowned(server))
            }
        };
        client.set_nodelay(true).traced("setting TCP_NODELAY");
        let client = Socket::unowned(client);
        // A server that was told `localhost` may have chosen IPv6.
        let server = match connect(Ipv4Addr::LOCALHOST.into()).await {
            Ok(server) => Ok(server),
            Err(_) => connect(Ipv6Addr::LOCALHOST.into()).await,
        };
        match server.traced("connecting to a published port") {
            Some(server) => relay::both_ways(&client, &server, std::future::pending()).await,
            None => client.reset_on_close(),
        }
    }
}

/// As short as it can be written.
impl std::fmt::Display for Publish {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let port = self.outside.port();
        if self.outside.ip() == Ipv4Addr::LOCALHOST { port.fmt(f) } else { self.outside.fmt(f) }?;
        if self.inside == port { Ok(()) } else { write!(f, ":{}", self.inside) }
    }
}

impl FromStr for Publish {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let port = |text: &str| text.parse().ok().filter(|port: &u16| *port != 0);
        let outside = |text: &str| {
            crate::config::Settings::parse_address(text).ok().filter(|address| address.port() != 0)
        };
        let same_port = outside(text).map(|outside| Self { outside, inside: outside.port() });
        let two_ports = || {
            text.rsplit_once(':')
                .and_then(|(first, last)| Some(Self { outside: outside(first)?, inside: port(last)? }))
        };
        same_port.or_else(two_ports).ok_or("write it as [ADDR:]PORT[:INSIDE]".into())
    }
}
