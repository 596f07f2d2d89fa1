//! The log's two key pairs, both derived from one seed in the vault, and those of retired seeds.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use ed25519_dalek::{Signer as _, SigningKey, VerifyingKey};
use hkdf::HkdfExtract;
use hpke::{Kem as _, Serializable};
use sealpoint_core::name::Invalid;
use sealpoint_core::secret::JournalKey;
use sealpoint_os::memory::Locked;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

pub(crate) type Kem = hpke::kem::X25519HkdfSha256;
pub(crate) type ReadingKey = <Kem as hpke::Kem>::PrivateKey;

/// One seed's part of a [`JournalKey`]: both public keys, the reading key and the last row.
const PACKED_BYTES: usize = 3 * 32 + 8;

/// The right to sign the log. It reads no entry.
#[derive(Clone)]
pub struct Signer {
    secret: Arc<Locked<32>>,
    public: PublicKeys,
}

impl Signer {
    pub fn public(&self) -> PublicKeys {
        self.public
    }

    pub(crate) fn sign(&self, statement: &str) -> Signature {
        Signature(SigningKey::from_bytes(&self.secret).sign(statement.as_bytes()).to_bytes())
    }
}

/// A [`Signer`] that also reads the log's entries. Derive it for one use and drop it.
pub struct AuditKeys {
    signer: Signer,
    reading: ReadingKey,
    /// The keys that these replaced, each with the last row that it may have signed.
    retired: Vec<(AuditKeys, u64)>,
}

impl AuditKeys {
    pub fn derive(seed: &[u8; 32]) -> Self {
        let mut secret = Locked::zeroed();
        *secret = *expand(seed, "sealpoint audit 1 signing key");
        let (reading, sealing) =
            Kem::derive_keypair(&*expand(seed, "sealpoint audit 1 reading key"));
        let public = PublicKeys {
            ed25519: SigningKey::from_bytes(&secret).verifying_key().to_bytes(),
            x25519: sealing.to_bytes().into(),
        };
        Self { signer: Signer { secret: Arc::new(secret), public }, reading, retired: Vec::new() }
    }

    /// Adds the keys of a seed that served up to `last_row`.
    pub fn with_retired(mut self, seed: &[u8; 32], last_row: u64) -> Self {
        self.retired.push((Self::derive(seed), last_row));
        self
    }

    pub fn into_signer(self) -> Signer {
        self.signer
    }

    /// The signer for segments that name `public`, which may be a retired one.
    pub fn signer_of(&self, public: &PublicKeys) -> Option<&Signer> {
        self.all().map(|(keys, _)| &keys.signer).find(|signer| signer.public == *public)
    }

    pub(crate) fn retired(&self) -> impl Iterator<Item = PublicKeys> {
        self.retired.iter().map(|(keys, _)| keys.public())
    }

    /// The half that reads entries.
    pub fn journal_key(&self) -> JournalKey {
        let part = |(keys, last_row): (&Self, u64)| {
            let reading = Zeroizing::new(keys.reading.to_bytes().into());
            SegmentKey { public: keys.public(), reading, last_row }
        };
        SegmentKey::pack(&self.all().map(part).collect::<Vec<_>>())
    }

    fn all(&self) -> impl Iterator<Item = (&Self, u64)> {
        let retired = self.retired.iter().map(|(keys, last_row)| (keys, *last_row));
        std::iter::once((self, u64::MAX)).chain(retired)
    }
}

impl Deref for AuditKeys {
    type Target = Signer;

    fn deref(&self) -> &Signer {
        &self.signer
    }
}

/// What a [`JournalKey`] holds for the segments of one seed.
#[derive(Clone)]
pub(crate) struct SegmentKey {
    pub public: PublicKeys,
    pub reading: Zeroizing<[u8; 32]>,
    /// Whoever has an old vault has a retired key, so its signature on a later row is worth nothing.
    pub last_row: u64,
}

impl SegmentKey {
    /// `None` if a segment that names `public` is another vault's.
    pub fn find(key: &JournalKey, public: &PublicKeys) -> Option<Self> {
        Self::all(key).find(|own| own.public.x25519 == public.x25519)
    }

    /// Whether `signer` is one of the vault's, and was still in use at `row`.
    pub fn served(key: &JournalKey, signer: Fingerprint, row: u64) -> bool {
        Self::all(key).any(|own| own.public.fingerprint() == signer && row <= own.last_row)
    }

    pub fn pack(all: &[Self]) -> JournalKey {
        let mut packed = Vec::with_capacity(PACKED_BYTES * all.len());
        for Self { public, reading, last_row } in all {
            packed.extend(public.ed25519);
            packed.extend(public.x25519);
            packed.extend(reading.iter());
            packed.extend(last_row.to_be_bytes());
        }
        JournalKey::new(packed)
    }

    /// The current one, and then the retired ones from the oldest on.
    pub fn all(key: &JournalKey) -> impl Iterator<Item = Self> {
        let unpack = |packed: &[u8; PACKED_BYTES]| {
            let ([ed25519, x25519, reading], last_row) = packed.as_chunks() else { return None };
            Some(Self {
                public: PublicKeys { ed25519: *ed25519, x25519: *x25519 },
                reading: Zeroizing::new(*reading),
                last_row: u64::from_be_bytes(last_row.try_into().ok()?),
            })
        };
        key.expose().as_chunks().0.iter().filter_map(unpack)
    }
}

/// HKDF-SHA-256 without a salt, to 32 bytes.
pub(crate) fn expand(secret: &[u8; 32], purpose: &str) -> Zeroizing<[u8; 32]> {
    let [key] = expand_each(secret, [purpose]);
    key
}

/// As [`expand`], with one extraction for all.
pub(crate) fn expand_each<const N: usize>(
    secret: &[u8; 32],
    purposes: [&str; N],
) -> [Zeroizing<[u8; 32]>; N] {
    static UNSALTED: LazyLock<HkdfExtract<Sha256>> = LazyLock::new(|| HkdfExtract::new(None));
    let mut extract = UNSALTED.clone();
    extract.input_ikm(secret);
    let (_, hkdf) = extract.finalize();
    purposes.map(|purpose| {
        let mut key = Zeroizing::new([0; 32]);
        if hkdf.expand(purpose.as_bytes(), &mut *key).is_err() {
            // HKDF refuses only outputs past 8160 bytes. Going on would mean a key of zeros.
            std::process::abort();
        }
        key
    })
}

/// What it takes to add entries to a log and to check its signatures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKeys {
    #[serde(with = "hex")]
    ed25519: [u8; 32],
    #[serde(with = "hex")]
    pub(crate) x25519: [u8; 32],
}

impl PublicKeys {
    pub fn fingerprint(&self) -> Fingerprint {
        let hasher = Sha256::new().chain_update(self.ed25519).chain_update(self.x25519);
        Fingerprint(hasher.finalize().into())
    }

    pub(crate) fn signed(&self, statement: &str, signature: &Signature) -> bool {
        let signature = ed25519_dalek::Signature::from_bytes(&signature.0);
        VerifyingKey::from_bytes(&self.ed25519)
            .is_ok_and(|key| key.verify_strict(statement.as_bytes(), &signature).is_ok())
    }
}

/// Names both public keys, and so the vault that a log belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint(#[serde(with = "hex")] [u8; 32]);

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl FromStr for Fingerprint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        hex::FromHex::from_hex(text.trim()).map(Self).map_err(|_| {
            Invalid("a fingerprint is 64 hexadecimal digits, as `sp audit verify` prints it".into())
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Signature(#[serde(with = "hex")] pub [u8; 64]);
