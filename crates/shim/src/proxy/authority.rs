//! The run's certificate authority. Its key lives in this process alone, and dies with it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use sealpoint_core::http::base::Origin;
use sealpoint_core::sync::hold;
use sealpoint_core::time::Time;

const REMEMBERED_HOSTS: usize = 256;
const DAY: std::time::Duration = std::time::Duration::from_secs(86_400);

type Failed = Box<dyn std::error::Error + Send + Sync>;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    hosts: Mutex<HashMap<String, Arc<ServerConfig>>>,
}

impl Authority {
    pub fn new() -> Result<Self, Failed> {
        // Runs can nest, and two authorities of one name would be taken for each other.
        let name = format!("Sealpoint run {}", hex::encode(sealpoint_core::id::random::<6>()));
        let mut params = params(&name, Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        Ok(Self { issuer, hosts: Mutex::default() })
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// A TLS configuration with a certificate for `origin`.
    pub fn config(&self, origin: &Origin) -> Result<Arc<ServerConfig>, Failed> {
        let host =
            origin.address().map_or_else(|| origin.host.to_string(), |address| address.to_string());
        let mut hosts = hold(&self.hosts);
        if let Some(config) = hosts.get(&host) {
            return Ok(Arc::clone(config));
        }
        // Through a proxy, npm checks the certificate of any IP address against `localhost`.
        let names = [host.clone()].into_iter().chain(origin.address().map(|_| "localhost".into()));
        let (mut params, key) = (params("Sealpoint proxy", names.collect())?, KeyPair::generate()?);
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let chain = vec![params.signed_by(&key, &self.issuer)?.der().clone()];

        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        config.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        if hosts.len() >= REMEMBERED_HOSTS {
            hosts.clear();
        }
        Ok(Arc::clone(hosts.entry(host).or_insert(Arc::new(config))))
    }
}

fn params(name: &str, hosts: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    let now = rcgen::date_time_ymd(1970, 1, 1)
        + std::time::Duration::from_secs(Time::now().0.as_second().unsigned_abs());
    (params.not_before, params.not_after) = (now - DAY, now + 364 * DAY);
    Ok(params)
}
