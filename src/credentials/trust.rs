//! Trust stores for a run: the host's certificates and the sandbox's own. The host's files are only read.

use std::{fs, path::PathBuf};

use anyhow::Result;
use aws_lc_rs::digest;
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::Authority;
use crate::{config::Home, os::fingerprint};

/// Files in the OpenShell home's cache.
pub struct Trust {
    /// The sandbox's certificate, and those that the owner has Node add to its own.
    pub own: PathBuf,
    pub bundle: PathBuf,
    pub java: PathBuf,
    /// The sandbox's certificate alone, in DER.
    pub authority: Vec<u8>,
}

impl Trust {
    /// Where distributions keep their bundle.
    pub const BUNDLES: [&str; 5] = [
        "/etc/ssl/certs/ca-certificates.crt",
        "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
        "/etc/ssl/ca-bundle.pem",
        "/etc/ssl/cert.pem",
    ];

    pub fn prepare(home: &Home, sandbox: &str) -> Result<Self> {
        let own = Authority::certificate(home, sandbox)? + "\n";
        let chosen = std::env::var_os("SSL_CERT_FILE").map(PathBuf::from);
        let hosts = chosen
            .into_iter()
            .chain(Self::BUNDLES.map(PathBuf::from))
            .find_map(|path| fs::read(path).ok())
            .unwrap_or_default();
        // Only certificates: the file that the variable names may hold a key as well.
        let certificates = || {
            CertificateDer::pem_slice_iter(&hosts)
                .chain(CertificateDer::pem_slice_iter(own.as_bytes()))
                .flatten()
        };
        let extra =
            std::env::var_os("NODE_EXTRA_CA_CERTS").and_then(|path| fs::read(path).ok()).unwrap_or_default();
        let id = fingerprint((&own, &hosts, &extra));
        let cached = |ending, make: &dyn Fn() -> Vec<u8>| {
            home.cached(&format!("trust-{id:016x}.{ending}"), 0o644, || Ok(make()))
        };
        Ok(Self {
            own: cached("crt", &|| {
                [own.as_bytes(), &in_pem(CertificateDer::pem_slice_iter(&extra).flatten())].concat()
            })?,
            authority: CertificateDer::from_pem_slice(own.as_bytes())?.to_vec(),
            bundle: cached("pem", &|| in_pem(certificates()))?,
            java: cached("jks", &|| java_key_store(&certificates().collect::<Vec<_>>()))?,
        })
    }
}

fn in_pem<'a>(certificates: impl Iterator<Item = CertificateDer<'a>>) -> Vec<u8> {
    let encode =
        |der: CertificateDer| pem::encode(&pem::Pem::new("CERTIFICATE", der.to_vec())).replace('\r', "");
    certificates.map(encode).collect::<String>().into()
}

/// A JKS file of trusted certificates, with the password that Java's own has.
fn java_key_store(certificates: &[CertificateDer]) -> Vec<u8> {
    const TRUSTED_CERTIFICATE: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [0xfeed_feed, 2, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (index, der) in certificates.iter().enumerate() {
        let (alias, time, length) =
            (text(&format!("ca{index}")), 0u64.to_be_bytes(), (der.len() as u32).to_be_bytes());
        store.extend(
            [&TRUSTED_CERTIFICATE.to_be_bytes()[..], &alias, &time, &text("X.509"), &length, der].concat(),
        );
    }
    let password: Vec<_> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    let check = digest::digest(
        &digest::SHA1_FOR_LEGACY_USE_ONLY,
        &[&password, &b"Mighty Aphrodite"[..], &store].concat(),
    );
    [&store, check.as_ref()].concat()
}
