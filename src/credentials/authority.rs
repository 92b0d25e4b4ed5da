//! A sandbox's own certificate authority. Its key stays in the OpenShell home, which no run can see.

use std::{
    collections::HashMap,
    num::NonZero,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use lru::LruCache;
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, SerialNumber,
};
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};

use crate::{
    config::Home,
    net::{Host, tls},
    os::text::random_hex,
};

const DAY: Duration = Duration::from_secs(86_400);
const KEPT: NonZero<usize> = NonZero::new(256).unwrap();

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// In PEM.
    pub certificate: String,
    /// For every host's certificate. It lasts as long as this process.
    leaf_key: KeyPair,
    configs: Mutex<LruCache<Host, (SystemTime, Arc<ServerConfig>)>>,
}

/// The authority of each sandbox, opened when it is first needed.
pub struct Authorities {
    home: Home,
    open: Mutex<HashMap<Arc<str>, Arc<Authority>>>,
}

impl Authorities {
    pub fn new(home: Home) -> Self {
        Self { home, open: Mutex::default() }
    }

    pub async fn get(&self, sandbox: &Arc<str>) -> Result<Arc<Authority>> {
        if let Some(authority) = self.open.lock().get(sandbox) {
            return Ok(authority.clone());
        }
        let (home, name) = (self.home.clone(), sandbox.clone());
        let opened = crate::os::unblock(move || Authority::open(&home, &name)).await?;
        Ok(self.open.lock().entry(sandbox.clone()).or_insert(Arc::new(opened)).clone())
    }
}

impl Authority {
    /// Made on first use.
    pub fn open(home: &Home, sandbox: &str) -> Result<Self> {
        let key = KeyPair::from_pem(
            &home.keep(&format!("authorities/{sandbox}.key"), || Ok(KeyPair::generate()?.serialize_pem()))?,
        )?;
        let mut params = params(Vec::new(), &format!("OpenShell sandbox {sandbox}"), 20 * 365)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        // One that was made while the clock ran fast is not valid yet. The same key signs another.
        let path = Self::certificate_path(home, sandbox);
        if is_from_the_future(&path) {
            std::fs::remove_file(path)?;
        }
        let certificate =
            home.keep(&format!("authorities/{sandbox}.crt"), || Ok(params.self_signed(&key)?.pem()))?;
        Ok(Self {
            issuer: Issuer::new(params, key),
            certificate,
            leaf_key: KeyPair::generate()?,
            configs: Mutex::new(LruCache::new(KEPT)),
        })
    }

    /// In PEM. Where it has been made already, this is quicker than `open`.
    pub fn certificate(home: &Home, sandbox: &str) -> Result<String> {
        let path = Self::certificate_path(home, sandbox);
        match std::fs::read_to_string(&path) {
            Ok(text) if text.contains("END CERTIFICATE") && !is_from_the_future(&path) => {
                Ok(text.trim().into())
            }
            _ => Ok(Self::open(home, sandbox)?.certificate),
        }
    }

    pub fn certificate_path(home: &Home, sandbox: &str) -> PathBuf {
        home.state(&format!("authorities/{sandbox}.crt"))
    }

    /// For ending a client's TLS as this host.
    pub fn config(&self, host: &Host) -> Result<Arc<ServerConfig>> {
        let mut configs = self.configs.lock();
        if let Some((_, config)) =
            configs.get(host).filter(|(made, _)| made.elapsed().is_ok_and(|age| age < 7 * DAY))
        {
            return Ok(config.clone());
        }
        let mut params = params(vec![host.to_string()], &host.to_string(), 30)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let chain = vec![params.signed_by(&self.leaf_key, &self.issuer)?.into()];
        let mut config = ServerConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(self.leaf_key.serialize_der()).into())?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        let config = Arc::new(config);
        configs.put(host.clone(), (SystemTime::now(), config.clone()));
        Ok(config)
    }
}

fn is_from_the_future(file: &std::path::Path) -> bool {
    file.metadata().and_then(|file| file.modified()).is_ok_and(|made| made > SystemTime::now() + DAY)
}

fn params(names: Vec<String>, common_name: &str, days: u32) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, &common_name[..common_name.len().min(64)]);
    // The default is made from the key, which all hosts share.
    params.serial_number = Some(SerialNumber::from_slice(random_hex(9).as_bytes()));
    (params.not_before, params.not_after) =
        ((SystemTime::now() - DAY).into(), (SystemTime::now() + days * DAY).into());
    Ok(params)
}
