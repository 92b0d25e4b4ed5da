//! The gateway's connections to servers: directly, or through a parent proxy.

mod connect;
pub mod parent;
pub mod tls;

use std::{io, net::IpAddr, sync::Arc};

pub use parent::ParentProxy;
use tokio::net::TcpStream;

use crate::{
    authorize::Authorizer,
    net::{Host, Target, is_internal},
};

pub struct Dialer {
    parent: Option<ParentProxy>,
    /// For its resolver, and for what it knows of this machine's addresses.
    authorizer: Arc<Authorizer>,
}

impl Dialer {
    pub fn new(parent: Option<ParentProxy>, authorizer: Arc<Authorizer>) -> Self {
        // The gateway may have inherited a variable that points at its own proxy port.
        let is_ours =
            |address: &Target| address.host.is_loopback() && authorizer.local.is_gateway_port(address.port);
        Self { parent: parent.filter(|parent| !is_ours(&parent.address)), authorizer }
    }

    /// Dials a target at one of its checked addresses, which it returns, or else through the parent proxy.
    pub async fn reach(
        &self,
        target: &Target,
        addresses: Result<&[IpAddr], &str>,
    ) -> io::Result<(TcpStream, Option<IpAddr>)> {
        if let Some(parent) = self.parent_for(target, addresses) {
            let tunnel = async { parent.tunnel(self.connect_to(parent).await?, target).await };
            return Ok((Box::pin(tunnel).await?, None));
        }
        let (stream, address) = connect::first(addresses.map_err(io::Error::other)?, target.port).await?;
        Ok((stream, Some(address)))
    }

    /// The parent proxy for a target, given what the host's resolver made of it. Internal hosts are reached directly.
    pub fn parent_for(&self, target: &Target, addresses: Result<&[IpAddr], &str>) -> Option<&ParentProxy> {
        let parent = self.parent.as_ref()?;
        let is_inside = match (addresses, &target.host) {
            (Ok(addresses), _) => addresses
                .iter()
                .all(|address| is_internal(*address) || self.authorizer.local.is_own(*address)),
            (Err(_), Host::Name(name)) => !name.as_str().contains('.'),
            (Err(_), Host::Addr(_)) => false,
        };
        (!is_inside && !parent.is_bypassed_for(target)).then_some(parent)
    }

    pub async fn connect_to(&self, parent: &ParentProxy) -> io::Result<TcpStream> {
        let connect = async {
            let addresses = self.resolve(&parent.address.host).await.map_err(io::Error::other)?;
            connect::first(&addresses, parent.address.port).await
        };
        let failed = |error| io::Error::other(format!("the upstream proxy can't be reached: {error}"));
        Ok(connect.await.map_err(failed)?.0)
    }

    /// For a host that the user configured. A sandbox's hosts are resolved by the `Authorizer`, which checks them.
    pub async fn resolve(&self, host: &Host) -> Result<Vec<IpAddr>, String> {
        match host {
            Host::Addr(address) => Ok(vec![*address]),
            Host::Name(name) => self.authorizer.resolver.addresses(name).await,
        }
    }
}
