//! Which connections use TLS. One that does always verifies the chain and the name.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sealpoint_core::limits::MIB;
use sealpoint_os::file;
use sealpoint_trust::OwnRoots;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::address::Host;
use crate::{Address, password};

const CERTIFICATES_BYTES: usize = 4 * MIB;

/// For a TCP connection to `host` at `peer`.
pub fn is_needed(address: &Address, host: &Host, peer: IpAddr) -> bool {
    // Whoever answers for any other name could point it at a local user's port.
    let is_named_so = host.ip.is_some()
        || host.name.eq_ignore_ascii_case("localhost")
        || host.name.parse::<IpAddr>() == Ok(peer);
    let is_local = is_named_so && peer.to_canonical().is_loopback();
    let has_files = address.get("sslrootcert").or(address.get("sslcert")).is_some();
    match address.get("sslmode") {
        Some("disable") => false,
        None | Some("allow" | "prefer") => !is_local || has_files,
        Some(_) => true,
    }
}

/// Reads its files anew, so a renewed certificate needs no restart.
pub fn connector(address: &Address) -> Result<MakeRustlsConnect, String> {
    let read = |path: &str| {
        file::start_of_regular(Path::new(path), CERTIFICATES_BYTES)
            .ok_or_else(|| format!("{path} can't be read; check its path and its owner"))
    };
    let verifier: Arc<dyn ServerCertVerifier> = match address.get("sslrootcert") {
        None | Some("system") => sealpoint_trust::system_roots()
            .ok_or("this system trusts no certificate; name the CA's with sslrootcert=FILE")?,
        Some(path) => {
            Arc::new(OwnRoots::read(&read(path)?).map_err(|why| format!("{path}: {why}"))?)
        }
    };
    let builder = sealpoint_trust::client(verifier).map_err(|why| why.to_string())?;
    let Some((chain, key)) = address.get("sslcert").zip(address.get("sslkey")) else {
        return Ok(MakeRustlsConnect::new(builder.with_no_client_auth()));
    };
    let (chain_pem, key_pem) = (read(chain)?, password::read_private(Path::new(key))?);
    let certificates = CertificateDer::pem_slice_iter(&chain_pem).flatten().collect();
    let config = PrivateKeyDer::from_pem_slice(&key_pem).ok();
    let config = config.and_then(|key| builder.with_client_auth_cert(certificates, key).ok());
    config.map(MakeRustlsConnect::new).ok_or_else(|| {
        format!("{chain} and {key} are not a certificate and its key; give both in unencrypted PEM")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn needs(url: &str, peer: &str) -> bool {
        let address: Address = format!("postgres://{url}").parse().unwrap();
        is_needed(&address, &address.hosts[0], peer.parse().unwrap())
    }

    #[test]
    fn only_disable_gives_plain_text_off_the_machine() {
        for (host, peer) in [
            ("db.example?", "192.0.2.1"),
            ("10.0.0.1?", "10.0.0.1"),
            ("localhost?", "192.0.2.1"),
            ("localhost?hostaddr=192.0.2.1", "192.0.2.1"),
            ("?host=/run/pg&hostaddr=192.0.2.1", "192.0.2.1"),
            ("localhost.example?", "127.0.0.1"),
            ("127.0.0.1.example?", "127.0.0.1"),
            ("[::ffff:192.0.2.1]?", "::ffff:192.0.2.1"),
        ] {
            assert!(needs(host, peer), "{host}");
            for mode in ["allow", "prefer", "require", "verify-ca", "verify-full"] {
                assert!(needs(&format!("{host}&sslmode={mode}"), peer), "{host} {mode}");
            }
            assert!(!needs(&format!("{host}&sslmode=disable"), peer), "{host}");
        }
    }

    #[test]
    fn loopback_is_plain_unless_the_url_asks_for_more() {
        for (host, peer) in [
            ("localhost?", "::1"),
            ("127.0.0.2?", "127.0.0.2"),
            ("[::1]?sslmode=prefer", "::1"),
            ("db.example?hostaddr=127.0.0.1", "127.0.0.1"),
        ] {
            assert!(!needs(host, peer), "{host}");
            for more in ["sslmode=require", "ssl=true", "sslrootcert=/ca.pem"] {
                assert!(needs(&format!("{host}&{more}"), peer), "{host} {more}");
            }
        }
    }
}
