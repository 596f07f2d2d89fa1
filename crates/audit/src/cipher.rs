//! Encrypts entries to the log's public key, with a key of its own for each row.
//!
//! One HPKE encapsulation starts a ratchet that steps once per row. A writer therefore can't read
//! back what it wrote, and one row's key reveals no other row.
//!
//! A writer that has the signing key signs the encapsulation. Nobody who appends later knows that
//! ratchet, so an entry which opens under it was written with the key.

use aws_lc_rs::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use hpke::aead::ExportOnlyAead;
use hpke::kdf::HkdfSha256;
use hpke::{Deserializable, OpModeR, OpModeS, Serializable};
use sealpoint_core::limits::SEGMENT_BYTES;
use zeroize::Zeroizing;

use crate::keys::{Kem, PublicKeys, SegmentKey, Signature, Signer, expand, expand_each};
use crate::row::LogId;

const EXPORT: &[u8] = b"ratchet";
pub(crate) const ENCAPSULATION_BYTES: usize = 32;
/// More rows than a segment can hold, so that a damaged row number can't keep a reader busy.
const LONGEST_STRIDE: u64 = SEGMENT_BYTES as u64 / 32;

/// Opens one row. It is a one-way function of the ratchet's secret, so no other key follows from it.
pub(crate) struct RowKey(pub Zeroizing<[u8; 32]>);

impl RowKey {
    pub fn open(&self, log: LogId, seq: u64, msg: &[u8]) -> Option<Vec<u8>> {
        let (aad, mut plain) = (Aad::from(row_label(log, seq)), msg.to_vec());
        let length = self.cipher()?.open_in_place(nonce(), aad, &mut plain).ok()?.len();
        plain.truncate(length);
        Some(plain)
    }

    /// AWS-LC's, which takes a quarter of the `chacha20poly1305` crate's time for a row.
    fn cipher(&self) -> Option<LessSafeKey> {
        UnboundKey::new(&CHACHA20_POLY1305, &*self.0).ok().map(LessSafeKey::new)
    }
}

#[derive(Clone)]
pub(crate) struct Ratchet {
    log: LogId,
    /// The row that `secret` belongs to.
    seq: u64,
    secret: Zeroizing<[u8; 32]>,
    /// Whether its encapsulation is signed.
    pub signed: bool,
}

impl Ratchet {
    /// A fresh ratchet for the rows after `seq`, and what row `seq` must hold.
    pub fn start(
        keys: &PublicKeys,
        signer: Option<&Signer>,
        log: LogId,
        seq: u64,
    ) -> Option<(Self, Vec<u8>)> {
        let recipient = Deserializable::from_bytes(&keys.x25519).ok()?;
        let setup = hpke::setup_sender::<ExportOnlyAead, HkdfSha256, Kem>;
        let (encapsulated, context) =
            setup(&OpModeS::Base, &recipient, row_label(log, seq).as_bytes()).ok()?;
        let mut secret = Zeroizing::new([0; 32]);
        context.export(EXPORT, &mut *secret).ok()?;
        let mut payload = encapsulated.to_bytes().to_vec();
        if let Some(signer) = signer {
            payload.extend(signer.sign(&statement(keys, log, seq, &payload)).0);
        }
        Some((Self { log, seq, secret, signed: signer.is_some() }, payload))
    }

    /// The ratchet that row `seq` started.
    pub fn recover(key: &SegmentKey, log: LogId, seq: u64, payload: &[u8]) -> Option<Self> {
        let (encapsulated, signature) = payload.split_at_checked(ENCAPSULATION_BYTES)?;
        let statement = statement(&key.public, log, seq, encapsulated);
        let signed =
            signature.try_into().is_ok_and(|it| key.public.signed(&statement, &Signature(it)));
        let context = hpke::setup_receiver::<ExportOnlyAead, HkdfSha256, Kem>(
            &OpModeR::Base,
            &Deserializable::from_bytes(&*key.reading).ok()?,
            &Deserializable::from_bytes(encapsulated).ok()?,
            row_label(log, seq).as_bytes(),
        )
        .ok()?;
        let mut secret = Zeroizing::new([0; 32]);
        context.export(EXPORT, &mut *secret).ok()?;
        Some(Self { log, seq, secret, signed })
    }

    pub fn seal(&mut self, seq: u64, msg: &[u8]) -> Option<Vec<u8>> {
        let (cipher, aad) = (self.take(seq)?.cipher()?, Aad::from(row_label(self.log, seq)));
        let mut sealed = Vec::with_capacity(msg.len() + CHACHA20_POLY1305.tag_len());
        sealed.extend_from_slice(msg);
        cipher.seal_in_place_append_tag(nonce(), aad, &mut sealed).ok()?;
        Some(sealed)
    }

    pub fn open(&mut self, seq: u64, msg: &[u8]) -> Option<(RowKey, Vec<u8>)> {
        let key = self.take(seq)?;
        key.open(self.log, seq, msg).map(|plain| (key, plain))
    }

    /// Yields the key of row `seq` once and steps past it, which makes the fixed nonce safe.
    fn take(&mut self, seq: u64) -> Option<RowKey> {
        let stride = seq.checked_sub(self.seq).filter(|stride| *stride <= LONGEST_STRIDE)?;
        let next = seq.checked_add(1)?;
        for _ in 0..stride {
            self.secret = expand(&self.secret, "next");
        }
        let [key, secret] = expand_each(&self.secret, ["key", "next"]);
        (self.seq, self.secret) = (next, secret);
        Some(RowKey(key))
    }
}

/// Each key seals one row.
fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}

fn statement(keys: &PublicKeys, log: LogId, seq: u64, encapsulated: &[u8]) -> String {
    let (key, encapsulated) = (keys.fingerprint(), hex::encode(encapsulated));
    format!("sealpoint audit 1 cipher {log} {key} {seq} {encapsulated}")
}

fn row_label(log: LogId, seq: u64) -> String {
    format!("sealpoint audit 1 row {log} {seq}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::AuditKeys;

    #[test]
    fn row_key_is_yielded_once_and_opens_only_its_own_place() {
        let (keys, log) = (AuditKeys::derive(&[1; 32]), LogId::fresh());
        let (mut writer, encapsulated) = Ratchet::start(&keys.public(), None, log, 3).unwrap();
        let sealed = writer.seal(5, b"entry").unwrap();
        assert!(writer.seal(5, b"other").is_none());
        assert!(writer.open(5, &sealed).is_none());

        let open = |keys: &AuditKeys, log, seq| {
            let key = SegmentKey::find(&keys.journal_key(), &keys.public())?;
            Ratchet::recover(&key, log, 3, &encapsulated)?.open(seq, &sealed)
        };
        assert_eq!(open(&keys, log, 5).unwrap().1, b"entry");
        assert!(open(&keys, log, 6).is_none());
        assert!(open(&keys, log, u64::MAX).is_none());
        assert!(open(&keys, LogId::fresh(), 5).is_none());
        assert!(open(&AuditKeys::derive(&[2; 32]), log, 5).is_none());
    }
}
