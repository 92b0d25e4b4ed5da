//! A certificate authority that vouches for any name, on demand.

use std::fmt;
use std::net::TcpStream;
use std::sync::Arc;

use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::address::{WEB, WEB_V6};

pub type TlsStream = StreamOwned<ServerConnection, TcpStream>;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    hellos: Mutex<Vec<String>>,
    first_groups: Mutex<Vec<u16>>,
}

impl Authority {
    pub fn new() -> Arc<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "OpenShell lab CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        Arc::new(Self { issuer, hellos: Mutex::default(), first_groups: Mutex::default() })
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// A certificate and its key in one PEM file, for a real server.
    pub fn server_pem(&self, name: &str) -> String {
        let (certificate, key) = self.issue(vec![name.into()]).unwrap();
        certificate.pem() + &key.serialize_pem()
    }

    fn issue(&self, names: Vec<String>) -> Option<(rcgen::Certificate, KeyPair)> {
        let mut params = CertificateParams::new(names).ok()?;
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate().ok()?;
        Some((params.signed_by(&key, &self.issuer).ok()?, key))
    }

    /// The SNI of every ClientHello so far; empty where there was none.
    pub fn hellos(&self) -> Vec<String> {
        self.hellos.lock().clone()
    }

    /// The key exchange that each ClientHello preferred, by its number.
    pub fn first_groups(&self) -> Vec<u16> {
        self.first_groups.lock().clone()
    }

    /// Starts TLS on a stream, as its server.
    pub fn accept(self: &Arc<Self>, stream: TcpStream) -> TlsStream {
        StreamOwned::new(ServerConnection::new(self.config(&[])).unwrap(), stream)
    }

    pub(super) fn config(self: &Arc<Self>, protocols: &[&str]) -> Arc<ServerConfig> {
        let mut config =
            ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_cert_resolver(self.clone());
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().into()).collect();
        Arc::new(config)
    }
}

impl ResolvesServerCert for Authority {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.hellos.lock().push(hello.server_name().unwrap_or_default().into());
        self.first_groups
            .lock()
            .extend(hello.named_groups().and_then(|groups| Some(u16::from(*groups.first()?))));
        let names = hello.server_name().map_or(vec![WEB.into(), WEB_V6.into()], |name| vec![name.into()]);
        let (certificate, key) = self.issue(names)?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let signer = rustls::crypto::aws_lc_rs::sign::any_supported_type(&key).ok()?;
        Some(Arc::new(CertifiedKey::new(vec![certificate.der().clone()], signer)))
    }
}

impl fmt::Debug for Authority {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Authority")
    }
}
