//! TLS for the receiver, under an authority made for the run, and for the drill's own client.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use sealpoint_core::limits::MIB;

type Failed = Box<dyn std::error::Error + Send + Sync>;

/// The receiver's side, and its authority's certificate as PEM. No key leaves this process.
pub fn server() -> Result<(Arc<ServerConfig>, String), Failed> {
    let mut authority = CertificateParams::new(Vec::<String>::new())?;
    authority.distinguished_name.push(DnType::CommonName, "sp drill authority");
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut own = CertificateParams::new(vec!["127.0.0.1".to_owned(), "localhost".to_owned()])?;
    own.distinguished_name.push(DnType::CommonName, "sp drill receiver");
    own.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    own.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    let chain = vec![own.signed_by(&key, &authority)?.der().clone()];
    let config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
    Ok((Arc::new(config), authority.pem()))
}

/// Trusts the receiver's authority, and those in `ca` or else the system's.
pub fn client(ca: Option<&Path>, receiver: &str) -> io::Result<Arc<ClientConfig>> {
    let certificates = |pem: &[u8]| -> Vec<CertificateDer<'static>> {
        CertificateDer::pem_slice_iter(pem).flatten().collect()
    };
    let mut roots = RootCertStore::empty();
    let (added, _) = roots.add_parsable_certificates(match ca {
        Some(ca) => certificates(&sealpoint_os::file::start_of(ca, MIB)?),
        None => rustls_native_certs::load_native_certs().certs,
    });
    if added == 0 && ca.is_some() {
        return Err(io::Error::other("it holds no certificate in PEM form"));
    }
    roots.add_parsable_certificates(certificates(receiver.as_bytes()));
    let config = ClientConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?;
    Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()))
}
