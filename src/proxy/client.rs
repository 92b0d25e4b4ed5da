//! A connection, together with what the proxy needs to serve it.

use std::{io, sync::Arc, time::Duration};

use super::{
    socket::Socket,
    upstream::{Dialer, ParentProxy},
};
use crate::{
    audit::Audit,
    authorize::{Approvals, Authorizer, LocalAddresses, Permit, Refusal, record},
    config::{Home, Settings},
    credentials::{Authorities, Keys},
    dns::Resolver,
    net::Protocol,
    policy::{Builtin, Reason, Request},
    workload::Connection,
};

/// How long a dial goes on after its client has gone, for the sake of what that client wrote.
const DIAL_GRACE: Duration = Duration::from_secs(3);

/// What all connections share.
pub struct Proxy {
    pub authorizer: Arc<Authorizer>,
    pub dialer: Dialer,
    pub keys: Keys,
    pub authorities: Authorities,
}

#[derive(Clone)]
pub struct Client {
    pub proxy: Arc<Proxy>,
    pub connection: Arc<Connection>,
}

/// A connection to the server that was made before the client's protocol was known.
pub struct EarlyUpstream {
    pub permit: Permit,
    pub socket: Socket,
    /// The client's first bytes, which the server has been sent already.
    pub passed: Vec<u8>,
}

impl Proxy {
    /// `gateway_ports` are those that the gateway itself listens on.
    pub fn new(
        home: &Home,
        settings: &Settings,
        audit: &Audit,
        gateway_ports: Vec<u16>,
    ) -> anyhow::Result<Arc<Self>> {
        let parent = ParentProxy::configured(settings)?;
        let authorizer = Arc::new(Authorizer {
            approvals: Approvals::new(*audit.newest.borrow()),
            resolver: Resolver::new(parent.is_some(), audit.faults.clone()),
            local: LocalAddresses::new(settings.stand_ins, gateway_ports),
        });
        let (keys, authorities) = (Keys::new(home.clone()), Authorities::new(home.clone()));
        Ok(Arc::new(Self { dialer: Dialer::new(parent, authorizer.clone()), authorizer, keys, authorities }))
    }
}

impl Client {
    pub async fn authorize(&self, request: Request) -> Result<Permit, Refusal> {
        Box::pin(self.proxy.authorizer.authorize(&self.connection, request, false)).await
    }

    pub fn refuse(&self, request: &Request, why: Builtin) -> Refusal {
        record::refuse(&self.connection, request, Reason::Builtin(why))
    }

    /// Connects to a permit's target, at one of its checked addresses or through the parent proxy.
    pub async fn dial(&self, permit: &mut Permit) -> io::Result<Socket> {
        permit.dialling();
        // A ClientHello is of no use to anyone once its sender has gone.
        let grace = if permit.protocol == Protocol::Tls { Duration::ZERO } else { DIAL_GRACE };
        let abandoned = async {
            self.connection.until_client_gone().await;
            tokio::time::sleep(grace).await;
        };
        let (stream, address) = tokio::select! {
            biased;
            reached = self.proxy.dialer.reach(permit.target(), permit.addresses()) => reached?,
            () = abandoned => return Err(io::Error::other("the client left before the server answered")),
        };
        permit.connected(address)?;
        Ok(Socket::upstream(stream, &self.connection))
    }
}
