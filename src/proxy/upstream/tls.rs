//! The gateway as a TLS client: for inspected connections, and for the webhook.

use std::{
    io,
    sync::{Arc, OnceLock},
    time::Duration,
};

use rustls::{ClientConfig, ClientConnection, RootCertStore, pki_types::ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::net::{Host, tls};

pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// How many encrypted bytes a session may hold for a peer that has stalled.
pub const SEND_BUFFER: usize = 32 << 10;

/// Without and with an offer of HTTP/2.
static CONFIGS: OnceLock<[Arc<ClientConfig>; 2]> = OnceLock::new();

/// Checks the server against the host's trust store, which `SSL_CERT_FILE` and `SSL_CERT_DIR` replace.
pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    host: &Host,
    offer_h2: bool,
) -> io::Result<TlsStream<S>> {
    let name = ServerName::try_from(host.to_string()).map_err(io::Error::other)?;
    let config = match CONFIGS.get() {
        Some(configs) => configs,
        None => crate::os::unblock(load_configs).await?,
    };
    let limit = |session: &mut ClientConnection| session.set_buffer_limit(Some(SEND_BUFFER));
    let connector = TlsConnector::from(config[usize::from(offer_h2)].clone());
    tokio::time::timeout(HANDSHAKE_TIMEOUT, connector.connect_with(name, stream, limit)).await?
}

/// Blocks while it reads the trust store.
fn load_configs() -> io::Result<&'static [Arc<ClientConfig>; 2]> {
    let mut roots = RootCertStore::empty();
    if roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs).0 == 0 {
        return Err(io::Error::other("the host's trust store is empty or can't be read"));
    }
    let builder = ClientConfig::builder_with_provider(tls::provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?;
    let config = builder.with_root_certificates(roots).with_no_client_auth();
    let offering = |protocols: &[&str]| {
        let mut config = config.clone();
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().to_vec()).collect();
        Arc::new(config)
    };
    Ok(CONFIGS.get_or_init(|| [offering(&["http/1.1"]), offering(&["h2", "http/1.1"])]))
}
