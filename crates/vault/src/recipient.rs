//! The key pair of a recovery code or of a key. Its public half lets a new data key be wrapped for
//! one that is not at hand; a symmetric key kept for that would also open every later vault.

use hpke::aead::ExportOnlyAead;
use hpke::kdf::HkdfSha256;
use hpke::{Deserializable, Kem as _, OpModeR, OpModeS, Serializable};
use sealpoint_core::secret::DataKey;
use sealpoint_os::memory::Locked;
use zeroize::Zeroizing;

use crate::key::{Boxed, KEY_BYTES, Key, VaultId, derive, place};
use crate::{KeySeed, RecoveryCode, VaultError};

type Kem = hpke::kem::X25519HkdfSha256;

const EXPORT: &[u8] = b"slot key";
const UNUSABLE: VaultError = VaultError::Damaged("a key slot can't be used");

/// The public half. It is kept sealed, or anyone could make a vault that the pair opens.
pub struct Recipient(pub Vec<u8>);

impl Recipient {
    /// The box around `plain` at `place`, and the encapsulation from which the pair derives its key.
    pub fn wrap(&self, place: &[u8], plain: &[u8]) -> Result<(Boxed, Vec<u8>), VaultError> {
        let public = Deserializable::from_bytes(&self.0).map_err(|_| UNUSABLE)?;
        let (encapsulated, context) =
            hpke::setup_sender::<ExportOnlyAead, HkdfSha256, Kem>(&OpModeS::Base, &public, place)
                .map_err(|_| UNUSABLE)?;
        let mut slot_key = Locked::zeroed();
        context.export(EXPORT, &mut slot_key[..]).map_err(|_| UNUSABLE)?;
        Ok((Key::new(slot_key).seal(place, plain)?, encapsulated.to_bytes().to_vec()))
    }
}

pub struct KeyPair(<Kem as hpke::Kem>::PrivateKey, <Kem as hpke::Kem>::PublicKey);

impl KeyPair {
    pub fn of_code(id: VaultId, code: &RecoveryCode) -> Result<Self, VaultError> {
        Self::derived(id, code.expose(), "recovery key")
    }

    pub fn of_seed(id: VaultId, seed: &KeySeed) -> Result<Self, VaultError> {
        Self::derived(id, seed.expose(), "key seed")
    }

    pub fn of_random(bytes: &[u8; KEY_BYTES]) -> Self {
        let (private, public) = Kem::derive_keypair(bytes);
        Self(private, public)
    }

    fn derived(id: VaultId, secret: &[u8], label: &str) -> Result<Self, VaultError> {
        let (private, public) = Kem::derive_keypair(&derive(&id.0, secret, &place(label))?[..]);
        Ok(Self(private, public))
    }

    pub fn recipient(&self) -> Recipient {
        Recipient(self.1.to_bytes().to_vec())
    }

    /// `None` if it was wrapped for another pair.
    pub fn unwrap_key(
        &self,
        place: &[u8],
        encapsulated: &[u8],
        boxed: &Boxed,
    ) -> Result<Option<DataKey>, VaultError> {
        Ok(self.unwrap(place, encapsulated, boxed)?.map(|key| DataKey::new(key.to_vec())))
    }

    pub fn unwrap(
        &self,
        place: &[u8],
        encapsulated: &[u8],
        boxed: &Boxed,
    ) -> Result<Option<Zeroizing<Vec<u8>>>, VaultError> {
        let context = hpke::setup_receiver::<ExportOnlyAead, HkdfSha256, Kem>(
            &OpModeR::Base,
            &self.0,
            &Deserializable::from_bytes(encapsulated).map_err(|_| UNUSABLE)?,
            place,
        )
        .map_err(|_| UNUSABLE)?;
        let mut slot_key = Locked::zeroed();
        context.export(EXPORT, &mut slot_key[..]).map_err(|_| UNUSABLE)?;
        Ok(Key::new(slot_key).open(place, boxed))
    }
}

impl RecoveryCode {
    pub(crate) fn recipient(&self, id: VaultId) -> Result<Recipient, VaultError> {
        Ok(KeyPair::of_code(id, self)?.recipient())
    }
}
