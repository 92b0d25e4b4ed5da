//! The gateway as a TLS client: for inspected connections, and for the webhook.

use std::{
    io,
    sync::{Arc, OnceLock},
    time::Duration,
};

use rustls::{ClientConfig, RootCertStore, pki_types::ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::net::{Host, tls};

/// Checks the server against the host's trust store, which `SSL_CERT_FILE` and `SSL_CERT_DIR` replace.
pub async fn secure<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    host: &Host,
    offer_h2: bool,
) -> io::Result<TlsStream<S>> {
    let name = ServerName::try_from(host.to_string()).map_err(io::Error::other)?;
    tokio::time::timeout(Duration::from_secs(30), TlsConnector::from(config(offer_h2)?).connect(name, stream))
        .await?
}

fn config(offer_h2: bool) -> io::Result<Arc<ClientConfig>> {
    static CONFIGS: OnceLock<[Arc<ClientConfig>; 2]> = OnceLock::new();
    if let Some(configs) = CONFIGS.get() {
        return Ok(configs[usize::from(offer_h2)].clone());
    }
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
    Ok(CONFIGS.get_or_init(|| [offering(&["http/1.1"]), offering(&["h2", "http/1.1"])])
        [usize::from(offer_h2)]
    .clone())
}
