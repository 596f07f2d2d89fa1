//! A private certificate authority and a server certificate for loopback.

use std::io::Write;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tempfile::NamedTempFile;

/// A server for `localhost`, `api.localhost`, `127.0.0.1` and `inside.test`, and the PEM file of its authority.
pub fn server() -> (Arc<ServerConfig>, NamedTempFile) {
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "Sealpoint test authority");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority_key = KeyPair::generate().unwrap();
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(authority.self_signed(&authority_key).unwrap().pem().as_bytes()).unwrap();

    let key = KeyPair::generate().unwrap();
    let leaf = CertificateParams::new(
        ["localhost", "api.localhost", "127.0.0.1", "inside.test"].map(String::from),
    )
    .unwrap();
    let leaf = leaf.signed_by(&key, &Issuer::new(authority, authority_key)).unwrap();
    let key = PrivatePkcs8KeyDer::from(key.serialize_der());
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![leaf.der().clone()], key.into())
        .unwrap();
    (Arc::new(config), file)
}
