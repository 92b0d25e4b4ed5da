//! The cryptography behind every TLS connection that the gateway makes or ends.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// ring has no post-quantum key exchange, but builds with a plain C compiler. Only inspected connections use it.
#[allow(deprecated)]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
