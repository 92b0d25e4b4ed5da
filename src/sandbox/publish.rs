//! Carries connections from a port of the host to a server inside the run.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    runtime::Handle,
};

use super::Keeper;
use crate::proxy::relay;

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

    pub fn serve(self, listener: std::net::TcpListener, keeper: Arc<Keeper>, runtime: &Handle) -> Result<()> {
        let _inside = runtime.enter();
        let listener = TcpListener::from_std(listener)?;
        runtime.spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((client, _)) => drop(tokio::spawn(self.carry(client, keeper.clone()))),
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                }
            }
        });
        Ok(())
    }

    async fn carry(self, mut client: TcpStream, keeper: Arc<Keeper>) {
        let connect = async |address: IpAddr| {
            let socket = TcpSocket::from_std_stream(keeper.socket(address.is_ipv6())?.into());
            anyhow::Ok(socket.connect((address, self.inside).into()).await?)
        };
        let carried = async {
            // A server that was told `localhost` may have chosen IPv6.
            let mut server = match connect(Ipv4Addr::LOCALHOST.into()).await {
                Ok(server) => server,
                Err(_) => connect(Ipv6Addr::LOCALHOST.into()).await?,
            };
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            let relayed = relay::both_ways(&mut client, &mut server, [&AtomicU64::new(0); 2]).await;
            anyhow::Ok(relayed.inspect_err(|_| drop(server.set_zero_linger()))?)
        };
        if carried.await.is_err() {
            let _ = client.set_zero_linger();
        }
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
