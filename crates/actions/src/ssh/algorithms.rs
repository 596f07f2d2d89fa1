//! What is offered to a server: OpenSSH's defaults, less those that rest on SHA-1 or that the library lacks.

use std::sync::Arc;

use russh::client::{Config, GexParams};
use russh::keys::Algorithm;
use russh::{AlgorithmKind, Preferred, cipher, kex};
use sealpoint_core::limits::{KIB, SSH_KEEPALIVE};
use sealpoint_core::text;

use super::key::HostKey;

/// How much of a server's list of algorithms an error repeats.
const LIST_CHARS: usize = 1000;

/// The slow ones come last, since an exchange is computed on the thread that serves all calls.
const KEX: &[kex::Name] = &[
    kex::MLKEM768X25519_SHA256,
    kex::CURVE25519,
    kex::CURVE25519_PRE_RFC_8731,
    kex::SNTRUP761X25519_SHA512,
    kex::SNTRUP761X25519_SHA512_OPENSSH,
    kex::ECDH_SHA2_NISTP256,
    kex::ECDH_SHA2_NISTP384,
    kex::ECDH_SHA2_NISTP521,
    kex::DH_GEX_SHA256,
    kex::DH_G16_SHA512,
    kex::DH_G14_SHA256,
    kex::DH_G18_SHA512,
    kex::EXTENSION_SUPPORT_AS_CLIENT,
    kex::EXTENSION_SUPPORT_AS_SERVER,
    kex::EXTENSION_OPENSSH_STRICT_KEX_AS_CLIENT,
    kex::EXTENSION_OPENSSH_STRICT_KEX_AS_SERVER,
];
const CIPHERS: &[cipher::Name] = &[
    cipher::CHACHA20_POLY1305,
    cipher::AES_256_GCM,
    cipher::AES_128_GCM,
    cipher::AES_256_CTR,
    cipher::AES_192_CTR,
    cipher::AES_128_CTR,
];

/// Asks for the kinds of `wanted` first. Others stay on offer, so that a change can be reported.
pub fn config(wanted: &[HostKey], asks_for_certificate: bool) -> Arc<Config> {
    let family = |algorithm: &Algorithm| match algorithm {
        Algorithm::Rsa { .. } => Algorithm::Rsa { hash: None },
        other => other.clone(),
    };
    let mut kinds = Preferred::DEFAULT.key.to_vec();
    kinds.retain(|kind| *kind != Algorithm::Rsa { hash: None });
    kinds.sort_by_key(|kind| !wanted.iter().any(|key| family(&key.0.algorithm()) == family(kind)));
    let certificates = if asks_for_certificate { kinds.clone() } else { Vec::new() };
    Arc::new(Config {
        preferred: Preferred {
            kex: KEX.into(),
            cipher: CIPHERS.into(),
            key: kinds.into(),
            host_key_certificates: certificates.into(),
            ..Preferred::DEFAULT
        },
        // In bits: OpenSSH's bounds, and the size that is as strong as Curve25519.
        gex: GexParams::new(2048, 3072, 8192).unwrap_or_default(),
        keepalive_interval: Some(SSH_KEEPALIVE),
        window_size: 1024 * KIB as u32,
        channel_buffer_size: 16,
        ..Config::default()
    })
}

/// Why a handshake failed, with both sides' lists if they have nothing in common.
pub fn explain(why: &russh::Error) -> String {
    let russh::Error::NoCommonAlgo { kind, ours, theirs } = why else {
        return text::clip(&why.to_string(), 300);
    };
    let (what, option) = match kind {
        AlgorithmKind::Kex => ("key exchange", "KexAlgorithms"),
        AlgorithmKind::Key => ("host key algorithm", "HostKeyAlgorithms"),
        AlgorithmKind::Cipher => ("cipher", "Ciphers"),
        AlgorithmKind::Mac => ("MAC", "MACs"),
        AlgorithmKind::Compression => ("compression", "Compression"),
    };
    let list = |names: &[String]| {
        let is_signal =
            |name: &str| name.starts_with("ext-info-") || name.starts_with("kex-strict-");
        let names: Vec<_> = names.iter().map(String::as_str).filter(|it| !is_signal(it)).collect();
        text::clip(&names.join(", "), LIST_CHARS)
    };
    format!(
        "there is no {what} in common. The server offers {}. Sealpoint offers {}. Add one of \
         those to the server's {option}",
        list(theirs),
        list(ours)
    )
}
