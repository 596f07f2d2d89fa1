//! The key pair of a recovery code. Its public half lets a new data key be wrapped for a code that
//! is not at hand; a symmetric key kept for that would also open every later vault.

use hpke::aead::ExportOnlyAead;
use hpke::kdf::HkdfSha256;
use hpke::{Deserializable, Kem as _, OpModeR, OpModeS, Serializable};
use sealpoint_os::memory::Locked;

use crate::key::{Key, VaultId, derive, place};
use crate::{RecoveryCode, VaultError};

type Kem = hpke::kem::X25519HkdfSha256;
type KeyPair = (<Kem as hpke::Kem>::PrivateKey, <Kem as hpke::Kem>::PublicKey);

const EXPORT: &[u8] = b"slot key";
const UNUSABLE: VaultError = VaultError::Damaged("its recovery slot can't be used");

/// The public half. It is kept sealed, or anyone could make a vault that the code opens.
pub struct Recipient(pub Vec<u8>);

impl Recipient {
    /// A fresh key for one slot's box, and the encapsulation from which the code derives it.
    pub fn slot_key(&self, id: VaultId) -> Result<(Key, Vec<u8>), VaultError> {
        let public = Deserializable::from_bytes(&self.0).map_err(|_| UNUSABLE)?;
        let (encapsulated, context) = hpke::setup_sender::<ExportOnlyAead, HkdfSha256, Kem>(
            &OpModeS::Base,
            &public,
            &slot_place(id),
        )
        .map_err(|_| UNUSABLE)?;
        let mut key = Locked::zeroed();
        context.export(EXPORT, &mut key[..]).map_err(|_| UNUSABLE)?;
        Ok((Key::new(key), encapsulated.to_bytes().to_vec()))
    }
}

impl RecoveryCode {
    pub(crate) fn recipient(&self, id: VaultId) -> Result<Recipient, VaultError> {
        Ok(Recipient(self.key_pair(id)?.1.to_bytes().to_vec()))
    }

    pub(crate) fn slot_key(&self, id: VaultId, encapsulated: &[u8]) -> Result<Key, VaultError> {
        let context = hpke::setup_receiver::<ExportOnlyAead, HkdfSha256, Kem>(
            &OpModeR::Base,
            &self.key_pair(id)?.0,
            &Deserializable::from_bytes(encapsulated).map_err(|_| UNUSABLE)?,
            &slot_place(id),
        )
        .map_err(|_| UNUSABLE)?;
        let mut key = Locked::zeroed();
        context.export(EXPORT, &mut key[..]).map_err(|_| UNUSABLE)?;
        Ok(Key::new(key))
    }

    fn key_pair(&self, id: VaultId) -> Result<KeyPair, VaultError> {
        Ok(Kem::derive_keypair(&derive(&id.0, self.expose(), &place("recovery key"))?[..]))
    }
}

pub fn slot_place(id: VaultId) -> Vec<u8> {
    place(&format!("recovery slot {}", hex::encode(id.0)))
}
