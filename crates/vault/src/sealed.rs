//! The vault file: five lines, holding the version, a public header, the sealed body, the anchor and
//! a checksum.
//!
//! The anchor is the log's checkpoint. It has a key of its own, so that a lock can store it without the
//! keys that open the vault.

use std::path::Path;
use std::{fs, io};

use sealpoint_core::cluster::Roster;
use sealpoint_core::limits::{VAULT_BYTES, VAULT_HEADER_BYTES};
use sealpoint_core::secret::{DataKey, Passphrase};
use sealpoint_os::file;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::format::VERSION;
use crate::key::{AnchorKey, Boxed, Key, KeyCheck, Keys, VaultId, place};
use crate::slot::Slots;
use crate::{KeySeed, NamedKey, RecoveryCode, Vault, VaultError};

const MAGIC: &str = "sealpoint-vault ";
const ALTERED: VaultError = VaultError::Damaged("it was altered without its key");
/// Space that the body leaves in the file, so that a lock can always store its checkpoint.
const ANCHOR_BYTES: usize = 1024;

/// Readable by anyone, and authentic once the body has opened.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Header {
    pub id: VaultId,
    pub revision: u64,
    pub audit_keys: Value,
    /// How the log got those keys, so that a locked daemon can finish what a crash cut short.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audit_rotation: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_audit_keys: Option<Value>,
    pub key_check: KeyCheck,
    pub slots: Slots,
    #[serde(default, skip_serializing_if = "Roster::is_empty")]
    pub cluster: Roster,
}

/// A vault file whose checksum holds. Until it is opened, what it says is not authenticated.
#[derive(Debug)]
pub struct Sealed {
    pub(crate) header: Header,
    /// The first two lines as stored. They are the body's associated data.
    front: String,
    body: Boxed,
    /// `None` in format 1.
    anchor: Option<Boxed>,
}

impl Sealed {
    pub fn read(path: &Path) -> Result<Self, VaultError> {
        let unreadable = |cause: io::Error| match cause.kind() {
            io::ErrorKind::NotFound => VaultError::Missing(path.to_owned()),
            _ => VaultError::Unreadable { path: path.to_owned(), cause },
        };
        // Opening a pipe would wait for ever.
        if !fs::metadata(path).map_err(unreadable)?.is_file() {
            return Err(VaultError::Damaged("it is not a regular file"));
        }
        Self::parse(&file::start_of(path, VAULT_BYTES + 1).map_err(unreadable)?)
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, VaultError> {
        // The version comes first: a later one may lay out all the rest differently.
        let format = match version(bytes) {
            Some(format @ 1..=VERSION) => format,
            Some(later) if later > VERSION => {
                return Err(VaultError::Newer(format!("format {later}; this one reads {VERSION}")));
            }
            _ => return Err(VaultError::Damaged("it does not start as a vault does")),
        };
        if bytes.len() > VAULT_BYTES {
            return Err(VaultError::Damaged("it is larger than a vault can be"));
        }
        let text = str::from_utf8(bytes).map_err(|_| VaultError::Damaged("it is not text"))?;
        let lines: Vec<&str> = text.split_inclusive('\n').take(6).collect();
        let (version, header, body, anchor, sum) = match (format, &lines[..]) {
            (1, &[version, header, body, sum]) => (version, header, body, None, sum),
            (2, &[version, header, body, anchor, sum]) => {
                (version, header, body, Some(anchor), sum)
            }
            _ => return Err(VaultError::Damaged("it is cut short, or has lines added")),
        };
        // Without a checksum, a flipped bit in a slot would pass for a wrong passphrase.
        if sum != checksum(&[version, header, body, anchor.unwrap_or_default()]) {
            return Err(VaultError::Damaged("its checksum does not match"));
        }
        if header.len() > VAULT_HEADER_BYTES {
            return Err(VaultError::Damaged("its header is too long"));
        }
        Ok(Self {
            front: [version, header].concat(),
            header: serde_json::from_str(header)
                .map_err(|_| VaultError::Damaged("its header can't be read"))?,
            body: Boxed(body.trim_end_matches('\n').to_owned()),
            anchor: anchor.map(|anchor| Boxed(anchor.trim_end_matches('\n').to_owned())),
        })
    }

    /// Runs Argon2, and so takes a moment and 64 MiB or more.
    pub fn unwrap_key(&self, passphrase: &Passphrase) -> Result<DataKey, VaultError> {
        self.header.slots.unwrap_key(self.header.id, passphrase)
    }

    pub fn recover_key(&self, code: &RecoveryCode) -> Result<DataKey, VaultError> {
        self.header.slots.recover_key(self.header.id, code)
    }

    pub fn keys(&self) -> Result<Vec<NamedKey>, VaultError> {
        self.header.slots.keys()
    }

    pub fn key(&self, name: &str) -> Result<NamedKey, VaultError> {
        self.header.slots.key(name)
    }

    pub fn check_new_key(&self, name: &str) -> Result<(), VaultError> {
        self.header.slots.check_new_key(name)
    }

    /// The data key, from the key `name`. Success also authenticates what the header says of it.
    pub fn unwrap_with(&self, name: &str, seed: &KeySeed) -> Result<DataKey, VaultError> {
        let key = self.header.slots.unwrap_with(self.header.id, name, seed)?;
        self.open(&key).map(|_| key)
    }

    pub fn has_recovery_code(&self) -> bool {
        self.header.slots.has_recovery()
    }

    pub fn open(&self, key: &DataKey) -> Result<Vault, VaultError> {
        Vault::open_with(self, Keys::derive(self.header.id, key.expose())?.into())
    }

    pub fn revision(&self) -> u64 {
        self.header.revision
    }

    /// The audit log's public keys, in the log's own format.
    pub fn audit_keys(&self) -> &Value {
        &self.header.audit_keys
    }

    /// The rotation that led to those keys, in the log's own format.
    pub fn audit_rotation(&self) -> Option<&Value> {
        self.header.audit_rotation.as_ref()
    }

    /// The audit keys that the vault was made with. They identify it permanently.
    pub fn first_audit_keys(&self) -> &Value {
        self.header.first_audit_keys.as_ref().unwrap_or(&self.header.audit_keys)
    }

    /// Whether it has format 1, where storing a checkpoint takes the keys of the whole vault.
    pub fn is_outdated(&self) -> bool {
        self.anchor.is_none()
    }

    /// The checkpoint that it remembers. Success also authenticates the rest of the file.
    pub fn anchor(&self, key: &AnchorKey) -> Result<Option<Value>, VaultError> {
        let place = anchor_place(&self.front, &self.body);
        let opened = self.anchor.as_ref().and_then(|anchor| key.0.open(&place, anchor));
        opened.and_then(|json| serde_json::from_slice(&json).ok()).ok_or(ALTERED)
    }

    /// The bytes of the same file, remembering `checkpoint`.
    pub fn anchored(&self, key: &AnchorKey, checkpoint: &Value) -> Result<Vec<u8>, VaultError> {
        self.anchor(key)?;
        assemble(&self.front, &self.body, key, Some(checkpoint))
    }

    pub(crate) fn open_body(&self, key: &Key) -> Result<Zeroizing<Vec<u8>>, VaultError> {
        key.open(self.front.as_bytes(), &self.body).ok_or(ALTERED)
    }
}

/// The bytes of a vault file.
pub(crate) fn encode(
    header: &Header,
    keys: &Keys,
    body: &[u8],
    checkpoint: Option<&Value>,
) -> Result<Vec<u8>, VaultError> {
    let header = serde_json::to_string(header).map_err(|_| VaultError::Full)?;
    let front = format!("{MAGIC}{VERSION}\n{header}\n");
    let body = keys.body.seal(front.as_bytes(), body)?;
    if header.len() >= VAULT_HEADER_BYTES || front.len() + body.0.len() + ANCHOR_BYTES > VAULT_BYTES
    {
        return Err(VaultError::Full);
    }
    assemble(&front, &body, &keys.anchor, checkpoint)
}

fn assemble(
    front: &str,
    body: &Boxed,
    key: &AnchorKey,
    checkpoint: Option<&Value>,
) -> Result<Vec<u8>, VaultError> {
    let checkpoint = serde_json::to_vec(&checkpoint).map_err(|_| VaultError::Full)?;
    let anchor = key.0.seal(&anchor_place(front, body), &checkpoint)?;
    let lines = [front, &body.0, "\n", &anchor.0, "\n"];
    Ok((lines.concat() + &checksum(&lines)).into_bytes())
}

fn anchor_place(front: &str, body: &Boxed) -> Vec<u8> {
    place(&format!("anchor {}", checksum(&[front, &body.0, "\n"]).trim_end()))
}

fn version(bytes: &[u8]) -> Option<u32> {
    let digits = bytes.strip_prefix(MAGIC.as_bytes())?.split(|&byte| byte == b'\n').next()?;
    str::from_utf8(digits).ok()?.trim_end_matches('\r').parse().ok()
}

/// The last line of a file that has `parts` before it.
pub(crate) fn checksum(parts: &[&str]) -> String {
    let hash = parts.iter().fold(Sha256::new(), Digest::chain_update);
    hex::encode(hash.finalize()) + "\n"
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn new_file() -> (String, DataKey) {
        let (vault, key) =
            Vault::create(&Passphrase::new("x".into()), &RecoveryCode::fresh(), |_| json!("keys"))
                .unwrap();
        (String::from_utf8(vault.encode().unwrap()).unwrap(), key)
    }

    /// `file` after a replacement, with the checksum put right.
    fn edited(file: &str, from: &str, to: &str) -> Result<Sealed, VaultError> {
        assert!(file.contains(from), "{from}");
        let file = file.replacen(from, to, 1);
        let kept: String = file.split_inclusive('\n').take(4).collect();
        Sealed::parse(format!("{kept}{}", checksum(&[&kept])).as_bytes())
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_noticed_without_a_key() {
        let file = new_file().0.into_bytes();
        assert!(Sealed::parse(&file).is_ok());
        for at in 0..file.len() {
            assert!(matches!(Sealed::parse(&file[..at]), Err(VaultError::Damaged(_))), "{at}");
            for bit in 0..8 {
                let mut flipped = file.clone();
                flipped[at] ^= 1 << bit;
                assert!(Sealed::parse(&flipped).is_err(), "byte {at}, bit {bit}");
            }
        }
        assert!(Sealed::parse(&[&file[..], b"\n"].concat()).is_err());
    }

    #[test]
    fn a_header_edited_without_the_key_does_not_open() {
        let (file, key) = new_file();
        assert!(edited(&file, "keys", "keys").unwrap().open(&key).is_ok());
        for (from, to) in [
            (r#""revision":1"#, r#""revision":9"#),
            (r#":"keys""#, r#":"mine""#),
            (r#""slots":["#, r#""slots":[{"kind":"abacus"},"#),
        ] {
            let opened = edited(&file, from, to).unwrap().open(&key);
            assert!(matches!(opened, Err(VaultError::Damaged(_))), "{to}");
        }
    }

    #[test]
    fn an_anchor_needs_only_its_own_key_and_cannot_be_dropped_or_moved() {
        let (file, key) = new_file();
        let sealed = Sealed::parse(file.as_bytes()).unwrap();
        let vault = sealed.open(&key).unwrap();
        let other = String::from_utf8(vault.encode().unwrap()).unwrap();
        vault.wipe();
        let anchored = sealed.anchored(&vault.anchor_key(), &json!(7)).unwrap();
        let opened = Sealed::parse(&anchored).unwrap().open(&key).unwrap();
        assert_eq!(opened.checkpoint(), Some(&json!(7)));

        let anchor = |file: &str| file.lines().nth(3).unwrap().to_owned();
        let moved = edited(&file, &anchor(&file), &anchor(&other)).unwrap();
        assert!(matches!(moved.open(&key), Err(VaultError::Damaged(_))));
        let three: String = file.split_inclusive('\n').take(3).collect();
        for front in [three.replacen("vault 2", "vault 1", 1), three] {
            let dropped = Sealed::parse(format!("{front}{}", checksum(&[&front])).as_bytes());
            assert!(matches!(dropped.and_then(|it| it.open(&key)), Err(VaultError::Damaged(_))));
        }
    }

    #[test]
    fn only_the_version_line_marks_a_newer_vault() {
        let (file, _) = new_file();
        assert!(matches!(Sealed::parse(b"sealpoint-vault 3\n\xff"), Err(VaultError::Newer(_))));
        assert!(matches!(edited(&file, "{", r#"{"new":1,"#), Err(VaultError::Damaged(_))));
        assert!(matches!(edited(&file, "{", &"[".repeat(9999)), Err(VaultError::Damaged(_))));
    }

    #[test]
    fn only_the_data_key_opens_the_vault() {
        let (file, key) = new_file();
        let sealed = Sealed::parse(file.as_bytes()).unwrap();
        for wrong in [vec![], vec![0; 32], [key.expose(), &[0]].concat()] {
            assert!(matches!(sealed.open(&DataKey::new(wrong)), Err(VaultError::WrongKey)));
        }
    }
}
