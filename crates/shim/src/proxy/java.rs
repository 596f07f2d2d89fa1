//! Java, which reads neither the proxy's variables nor a file of PEM certificates.

use std::fs;
use std::io;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use yasna::models::ObjectIdentifier;
use yasna::{DERWriter, Tag};

/// Every JVM reads it, and prints it on standard error. So it can't hold the run's password.
pub const OPTIONS_VARIABLE: &str = "JAVA_TOOL_OPTIONS";

const DATA: &[u64] = &[1, 2, 840, 113_549, 1, 7, 1];
const CERT_BAG: &[u64] = &[1, 2, 840, 113_549, 1, 12, 10, 1, 3];
const X509_CERTIFICATE: &[u64] = &[1, 2, 840, 113_549, 1, 9, 22, 1];
/// Java's own attribute, without which it trusts no certificate of a store.
const TRUSTED_USAGE: &[u64] = &[2, 16, 840, 1, 113_894, 746_875, 1, 1];
const ANY_USAGE: &[u64] = &[2, 5, 29, 37, 0];

/// Writes the certificates of `pem` into `folder` as a trust store, and returns the JVM's options.
pub fn options(port: u16, folder: &Path, pem: &str) -> io::Result<String> {
    let store = folder.join("ca-bundle.p12");
    let bodies = pem.split("-----").skip(2).step_by(4);
    let decoded = |body: &str| STANDARD.decode(body.split_whitespace().collect::<String>()).ok();
    fs::write(&store, trust_store(&bodies.filter_map(decoded).collect::<Vec<_>>()))?;
    let options = [
        format!("-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort={port}"),
        format!("-Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort={port}"),
        // Or an action on the loopback would be left out.
        "-Dhttp.nonProxyHosts=".to_owned(),
        format!("-Djavax.net.ssl.trustStore=\"{}\"", store.display()),
        // Maven 3.9 ignores the properties above without it.
        "-Daether.connector.http.useSystemProperties=true".to_owned(),
    ];
    Ok(options.join(" "))
}

/// PKCS #12 (RFC 7292) with no password, and so with nothing encrypted or signed.
fn trust_store(certificates: &[Vec<u8>]) -> Vec<u8> {
    let bags = yasna::construct_der(|der| {
        der.write_sequence_of(|bags| certificates.iter().for_each(|it| bag(bags.next(), it)));
    });
    let safes =
        yasna::construct_der(|der| der.write_sequence_of(|all| typed(all.next(), DATA, &bags)));
    yasna::construct_der(|der| {
        der.write_sequence(|store| {
            store.next().write_u8(3);
            typed(store.next(), DATA, &safes);
        });
    })
}

fn bag(der: DERWriter, certificate: &[u8]) {
    der.write_sequence(|bag| {
        oid(bag.next(), CERT_BAG);
        bag.next().write_tagged(Tag::context(0), |der| typed(der, X509_CERTIFICATE, certificate));
        bag.next().write_set_of(|attributes| {
            attributes.next().write_sequence(|trusted| {
                oid(trusted.next(), TRUSTED_USAGE);
                trusted.next().write_set_of(|usages| oid(usages.next(), ANY_USAGE));
            });
        });
    });
}

/// `bytes` with their kind, as both a `ContentInfo` and a `CertBag` have them.
fn typed(der: DERWriter, kind: &[u64], bytes: &[u8]) {
    der.write_sequence(|pair| {
        oid(pair.next(), kind);
        pair.next().write_tagged(Tag::context(0), |der| der.write_bytes(bytes));
    });
}

fn oid(der: DERWriter, numbers: &[u64]) {
    der.write_oid(&ObjectIdentifier::from_slice(numbers));
}
