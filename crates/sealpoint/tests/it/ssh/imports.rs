//! Keys as password managers, clouds and other programs give them out.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealpoint_testkit::{Home, Run, SshKey};

use super::keys::{KEY_PASSPHRASE, key_passphrase};
use super::{exec, served};

const PUTTY: [&str; 4] = [
    include_str!("putty/v3.ppk"),
    include_str!("putty/v2.ppk"),
    include_str!("putty/v3-protected.ppk"),
    include_str!("putty/v2-protected.ppk"),
];

fn openssl(arguments: &str, key: &str) -> String {
    let run = Run::program("openssl").args(&arguments.split(' ').collect::<Vec<_>>());
    run.env("WORDS", KEY_PASSPHRASE).stdin(key).ok().stdout
}

fn der(pem: &str) -> Vec<u8> {
    STANDARD.decode(body(pem)).unwrap()
}

fn body(pem: &str) -> String {
    pem.lines().filter(|line| !line.starts_with('-')).collect()
}

fn set(home: &Home, value: impl AsRef<[u8]>) -> Run {
    let file = key_passphrase(home, KEY_PASSPHRASE);
    home.owner(&["secret", "set", "box", "--key-passphrase-file", &file]).stdin(value)
}

/// A new key's line for `authorized_keys`, and the key in PKCS#8: version 1, version 2, and version 2
/// with its public half in a second wrapping.
fn ed25519_in_pkcs8() -> (String, [String; 3]) {
    let v1 = openssl("genpkey -algorithm ed25519", "");
    let public = der(&openssl("pkey -pubout", &v1)).split_off(12);
    let v2 = |tag: &[u8]| {
        let inner = [&[2, 1, 1], &der(&v1)[5..], tag, &public[..]].concat();
        let whole = STANDARD.encode([vec![0x30, inner.len() as u8], inner].concat());
        format!("-----BEGIN PRIVATE KEY-----\n{whole}\n-----END PRIVATE KEY-----\n")
    };
    let blob = STANDARD.encode([&b"\0\0\0\x0bssh-ed25519\0\0\0\x20"[..], &public[..]].concat());
    (format!("ssh-ed25519 {blob}"), [v1.clone(), v2(&[0x81, 33, 0]), v2(&[0xa1, 35, 3, 33, 0])])
}

#[test]
fn exported_and_pasted_keys_log_in() {
    let (sshd, home) = served(&[]);
    let (line, pkcs8) = ed25519_in_pkcs8();
    let own = SshKey::ed25519();
    let rsa = SshKey::generate(&["-t", "rsa", "-b", "2048", "-m", "PEM"], "");
    let ec = SshKey::generate(&["-t", "ecdsa", "-m", "PEM"], "");
    for public in [&*line, &own.public, &rsa.public, &ec.public, include_str!("putty/key.pub")] {
        sshd.authorize(public);
    }
    let sealed = |how: &str, key: &str| openssl(&format!("{how} -passout env:WORDS"), key);
    let mut keys = vec![
        sealed("pkcs8 -topk8", &pkcs8[0]),
        sealed("pkcs8 -topk8 -v2 des3 -v2prf hmacWithSHA1", &ec.private),
        sealed("rsa -traditional -aes256", &rsa.private),
        sealed("rsa -traditional -des3", &rsa.private).replace('\n', " "),
        sealed("ec -aes128", &ec.private),
        sealed("ec -aes192", &ec.private),
        openssl("ecparam -name prime256v1", "") + &ec.private,
        PUTTY[0].replace('\n', "\r\n"),
        PUTTY[1].replace('\n', " "),
        format!("\"{}\"", PUTTY[2].replace('\n', "\\n")),
        PUTTY[3].replace('\n', "\n    "),
        own.private.replace('\n', " "),
        own.private.replace('\n', ""),
        own.private.replace('\n', "\\\\r\\\\n"),
        format!("\u{feff}{}", own.private.trim()),
        format!("KEY='{}'", own.private),
        format!("key: |\n  {}\npublic: {}", own.private.replace('\n', "\n  "), own.public),
        format!("Here it is:\n```\n{}```\nRegards", own.private),
        serde_json::json!({"private_key": own.private, "public_key": own.public}).to_string(),
        STANDARD.encode(&own.private),
    ];
    keys.extend(pkcs8);
    let mut agent = home.agent();
    for key in &keys {
        let stored = set(&home, key).output();
        assert_eq!(stored.code, Some(0), "{key}\n{}", stored.text());
        assert_eq!(exec(&mut agent, "true").code(), None, "{key}");
    }
    assert_eq!(sshd.read("log").matches("Accepted publickey").count(), keys.len());
}

#[test]
fn key_that_cannot_be_read_names_its_cause_and_is_no_password() {
    let (_sshd, home) = served(&[]);
    let (own, ec) =
        (SshKey::ed25519().private, SshKey::generate(&["-t", "ecdsa", "-m", "PEM"], ""));
    let (_, [v1, _, wrapped]) = ed25519_in_pkcs8();
    let mut mismatched = der(&wrapped);
    mismatched[20] ^= 1;
    for (key, cause) in [
        (own[..200].replace('\n', " "), "the end is missing"),
        (PUTTY[0][..200].to_owned(), "the end is missing"),
        (body(&own), "no BEGIN line"),
        (body(&v1), "no BEGIN line"),
        (body(&ec.private), "no BEGIN line"),
        (body(&openssl("pkcs8 -topk8 -nocrypt", &ec.private)), "no BEGIN line"),
        (STANDARD.encode(&own)[..201].to_owned(), "no BEGIN line"),
        (own.replacen("AAAA", "AAA", 1), "damaged"),
        (wrapped.replace(&body(&wrapped), &STANDARD.encode(mismatched)), "damaged"),
        (own.clone() + &v1, "several"),
        (ec.private.replace(" EC ", " DSA "), "DSA"),
        (openssl("ec -camellia128 -passout env:WORDS", &ec.private), "ssh-keygen -p"),
        (openssl("pkcs8 -topk8 -v1 PBE-SHA1-3DES -passout env:WORDS", &v1), "ssh-keygen -p"),
        (format!("\"{}\"", ec.public), "public key"),
    ] {
        set(&home, key).exits(2).says(cause);
    }
}
