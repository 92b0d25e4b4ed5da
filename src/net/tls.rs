//! The cryptography behind every TLS connection that the gateway makes or ends.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// It offers the hybrid post-quantum key exchange X25519MLKEM768 first, to clients and to servers.
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}
