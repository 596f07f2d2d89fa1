//! Private keys between `BEGIN` and `END` lines: OpenSSH's format, PKCS#8, PKCS#1 and SEC 1.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, KeyIvInit};
use pkcs8::EncryptedPrivateKeyInfoRef;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::{self, PrivateKey};
use zeroize::Zeroizing;

use super::{KeyError, unescaped};

type Bytes = Zeroizing<Vec<u8>>;
type Decrypt = fn(&[u8], &[u8], &[u8]) -> Option<Bytes>;

/// What a `DEK-Info` header may name, with the lengths of the key and of the IV.
const CIPHERS: [(&str, usize, usize, Decrypt); 5] = [
    ("AES-128-CBC", 16, 16, decrypt::<cbc::Decryptor<aes::Aes128>>),
    ("AES-192-CBC", 24, 16, decrypt::<cbc::Decryptor<aes::Aes192>>),
    ("AES-256-CBC", 32, 16, decrypt::<cbc::Decryptor<aes::Aes256>>),
    ("DES-EDE3-CBC", 24, 8, decrypt::<cbc::Decryptor<des::TdesEde3>>),
    ("DES-CBC", 8, 8, decrypt::<cbc::Decryptor<des::Des>>),
];
/// In PKCS#8, from the algorithm Ed25519 up to the seed (RFC 8410).
const BEFORE_SEED: [u8; 11] = [0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

/// `None` if `text` has no `BEGIN` line of a private key.
pub fn read(text: &str, passphrase: Option<&[u8]>) -> Option<Result<PrivateKey, KeyError>> {
    // No space or line break in a block has a meaning, nor do the quotes around its lines.
    let mut packed = unescaped(text);
    packed.retain(|c| c.is_ascii_graphic() && !"\"'`\\>".contains(c));
    let mut blocks = packed.split("-BEGIN").skip(1).filter_map(|block| {
        let (label, rest) = block.split_once('-')?;
        Some((label.strip_suffix("PRIVATEKEY")?, rest.trim_start_matches('-')))
    });
    let (label, rest) = blocks.next()?;
    Some(match rest.split_once("-END") {
        _ if blocks.next().is_some() => Err(KeyError::Several),
        None => Err(KeyError::CutShort),
        Some((body, _)) => block(label, body.trim_end_matches('-'), passphrase),
    })
}

fn block(label: &str, body: &str, passphrase: Option<&[u8]>) -> Result<PrivateKey, KeyError> {
    let plain = match label {
        "OPENSSH" => return openssh(&decoded(body)?, passphrase),
        "ENCRYPTED" => return encrypted_pkcs8(&decoded(body)?, passphrase),
        "DSA" => return Err(KeyError::Dsa),
        "SSH2ENCRYPTED" => return Err(KeyError::Tectia),
        "RSA" => pkcs1,
        _ => pkcs8_or_sec1,
    };
    let Some((_, rest)) = body.split_once("DEK-Info:") else { return plain(&decoded(body)?) };
    let (name, rest) = rest.split_once(',').ok_or(KeyError::Unreadable)?;
    let cipher = CIPHERS.into_iter().find(|(known, ..)| *known == name);
    let (_, key_bytes, iv_bytes, decrypt) = cipher.ok_or(KeyError::OtherCipher)?;
    let (iv, body) = rest.split_at_checked(2 * iv_bytes).ok_or(KeyError::Unreadable)?;
    let iv = u128::from_str_radix(iv, 16).map_err(|_| KeyError::Unreadable)?.to_be_bytes();
    let (iv, sealed) = (iv.get(16 - iv_bytes..).unwrap_or_default(), decoded(body)?);
    if !sealed.len().is_multiple_of(iv_bytes) {
        return Err(KeyError::Unreadable);
    }
    let key = derive(passphrase.ok_or(KeyError::Protected)?, iv, key_bytes);
    decrypt(&key, iv, &sealed).and_then(|der| plain(&der).ok()).ok_or(KeyError::WrongPassphrase)
}

fn decoded(body: &str) -> Result<Bytes, KeyError> {
    STANDARD.decode(body).map(Zeroizing::new).map_err(|_| KeyError::Unreadable)
}

/// OpenSSL's `EVP_BytesToKey` with MD5 and one round. The IV begins with the salt.
fn derive(passphrase: &[u8], iv: &[u8], length: usize) -> Bytes {
    let mut key = Zeroizing::new(Vec::with_capacity(32));
    while key.len() < length {
        let mut hash = md5::Context::new();
        for part in [key.as_slice(), passphrase, iv.get(..8).unwrap_or_default()] {
            hash.consume(part);
        }
        key.extend(hash.finalize().0);
    }
    key.truncate(length);
    key
}

fn decrypt<C: KeyIvInit + BlockModeDecrypt>(key: &[u8], iv: &[u8], sealed: &[u8]) -> Option<Bytes> {
    let mut bytes = Zeroizing::new(sealed.to_vec());
    let cipher = C::new_from_slices(key, iv).ok()?;
    let length = cipher.decrypt_padded::<Pkcs7>(&mut bytes).ok()?.len();
    bytes.truncate(length);
    Some(bytes)
}

fn openssh(bytes: &[u8], passphrase: Option<&[u8]>) -> Result<PrivateKey, KeyError> {
    let key = PrivateKey::from_bytes(bytes).map_err(|_| KeyError::Unreadable)?;
    if !key.is_encrypted() {
        return Ok(key);
    }
    KeyError::check_kind(&key)?;
    if key.cipher().as_str() == "3des-cbc" {
        return Err(KeyError::OtherCipher);
    }
    key.decrypt(passphrase.ok_or(KeyError::Protected)?).map_err(|_| KeyError::WrongPassphrase)
}

fn encrypted_pkcs8(der: &[u8], passphrase: Option<&[u8]>) -> Result<PrivateKey, KeyError> {
    pkcs8::SecretDocument::try_from(der).map_err(|_| KeyError::Unreadable)?;
    let sealed = EncryptedPrivateKeyInfoRef::try_from(der).ok();
    let sealed = sealed.filter(|it| it.encryption_algorithm.pbes2().is_some());
    let sealed = sealed.ok_or(KeyError::OtherCipher)?;
    let plain = sealed.decrypt(passphrase.ok_or(KeyError::Protected)?);
    pkcs8_or_sec1(plain.map_err(|_| KeyError::WrongPassphrase)?.as_bytes())
}

/// The library takes this form only as text.
fn pkcs1(der: &[u8]) -> Result<PrivateKey, KeyError> {
    let body = Zeroizing::new(STANDARD.encode(der));
    let text = Zeroizing::new(["-----BEGIN RSA PRIVATE KEY-----\n", body.as_str()].concat());
    keys::decode_secret_key(&text, None).map_err(|_| KeyError::Unreadable)
}

fn pkcs8_or_sec1(der: &[u8]) -> Result<PrivateKey, KeyError> {
    let key = keys::pkcs8::decode_pkcs8(der, None).ok();
    key.or_else(|| ed25519_v2(der)).ok_or(KeyError::Unreadable)
}

/// Some programs wrap the public half at the end of version 2 in a way that strict readers refuse.
fn ed25519_v2(der: &[u8]) -> Option<PrivateKey> {
    let [0x30, _, 2, 1, 0 | 1, rest @ ..] = der else { return None };
    let (seed, rest) = rest.strip_prefix(&BEFORE_SEED)?.split_first_chunk::<32>()?;
    let pair = Ed25519Keypair::from_seed(seed);
    rest.ends_with(&pair.public.0).then(|| pair.into())
}
