//! Key slots: the data key, wrapped once for each way to unlock.

use argon2::{Algorithm, Argon2, Block, Params, Version};
use icu_normalizer::ComposingNormalizerBorrowed;
use sealpoint_core::id::random;
use sealpoint_core::limits::{ARGON2_MEMORY_KIB, ARGON2_PASSES, KEY_SLOTS};
use sealpoint_core::name::Invalid;
use sealpoint_core::secret::{DataKey, Passphrase};
use sealpoint_core::text;
use sealpoint_os::memory::Locked;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use zeroize::Zeroizing;

use crate::key::{Boxed, KEY_BYTES, Key, Keys, VaultId, place};
use crate::key_slot::{RESERVED_NAMES, check_name};
use crate::recipient::{KeyPair, Recipient};
use crate::{KeySeed, NamedKey, RecoveryCode, VaultError};

/// The second recommended setting of RFC 9106.
pub const NEW_COST: Cost = Cost { memory_kib: 64 * 1024, passes: 3, lanes: 4 };
/// Part of the format: no slot states it.
const PIN_COST: Cost = Cost { memory_kib: 64 * 1024, passes: 3, lanes: 4 };
/// The passphrase and the recovery code have the other two slots.
const NAMED_KEYS: usize = KEY_SLOTS - 2;
const RECIPIENT: &str = "recovery recipient";
const UNREADABLE: VaultError = VaultError::Damaged("a key slot can't be read");

/// Slots stay JSON, so that those of a later kind outlive this version's changes to the vault.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slots(Vec<Value>);

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Slot {
    Passphrase {
        argon2id: Cost,
        #[serde(with = "hex")]
        salt: [u8; 16],
        key: Boxed,
    },
    Recovery {
        #[serde(with = "hex")]
        encapsulated: Vec<u8>,
        key: Boxed,
        recipient: Boxed,
    },
    Key {
        about: NamedKey,
        #[serde(with = "hex")]
        encapsulated: Vec<u8>,
        key: Boxed,
        recipient: Boxed,
    },
    #[serde(other)]
    Later,
}

/// The public keys that a new data key must be wrapped for.
#[derive(Default)]
pub struct Recipients {
    pub recovery: Option<Recipient>,
    pub keys: Vec<(NamedKey, Recipient)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cost {
    memory_kib: u32,
    passes: u32,
    lanes: u32,
}

impl Slots {
    /// Wraps `key` for `passphrase`, and for the recovery code of `recipient` if there is one.
    pub fn new(
        id: VaultId,
        key: &DataKey,
        passphrase: &Passphrase,
        recipient: Option<&Recipient>,
    ) -> Result<Self, VaultError> {
        let salt = random();
        let boxed = Key::new(stretch(passphrase, &salt, NEW_COST)?);
        let boxed = boxed.seal(&slot_place(id), key.expose())?;
        let mut slots = vec![json!(Slot::Passphrase { argon2id: NEW_COST, salt, key: boxed })];
        if let Some(recipient) = recipient {
            let (boxed, encapsulated) = recipient.wrap(&recovery_place(id), key.expose())?;
            let values = Keys::derive(id, key.expose())?.values;
            slots.push(json!(Slot::Recovery {
                encapsulated,
                key: boxed,
                recipient: values.seal(&place(RECIPIENT), &recipient.0)?,
            }));
        }
        Ok(Self(slots))
    }

    pub fn unwrap_key(&self, id: VaultId, passphrase: &Passphrase) -> Result<DataKey, VaultError> {
        let mut failure = VaultError::Newer("none of its key slots takes a passphrase".into());
        for slot in self.read()? {
            let Slot::Passphrase { argon2id, salt, key } = slot else { continue };
            match Key::new(stretch(passphrase, &salt, argon2id)?).open(&slot_place(id), &key) {
                Some(key) => return Ok(DataKey::new(key.to_vec())),
                None => failure = VaultError::WrongPassphrase,
            }
        }
        Err(failure)
    }

    pub fn recover_key(&self, id: VaultId, code: &RecoveryCode) -> Result<DataKey, VaultError> {
        let mut failure = VaultError::NoRecoveryCode;
        for slot in self.read()? {
            let Slot::Recovery { encapsulated, key, .. } = slot else { continue };
            match KeyPair::of_code(id, code)?.unwrap_key(
                &recovery_place(id),
                &encapsulated,
                &key,
            )? {
                Some(key) => return Ok(key),
                None => failure = VaultError::WrongCode,
            }
        }
        Err(failure)
    }

    pub fn has_recovery(&self) -> bool {
        self.read().iter().flatten().any(|slot| matches!(slot, Slot::Recovery { .. }))
    }

    /// Also wraps `key` for the key that `about` describes.
    pub fn add_key(
        &mut self,
        id: VaultId,
        key: &DataKey,
        about: NamedKey,
        recipient: &Recipient,
    ) -> Result<(), VaultError> {
        self.check_new_key(&about.name)?;
        let (boxed, encapsulated) = recipient.wrap(&key_place(id, &about.name), key.expose())?;
        let values = Keys::derive(id, key.expose())?.values;
        let recipient = values.seal(&key_recipient_place(&about.name), &recipient.0)?;
        self.0.push(json!(Slot::Key { about, encapsulated, key: boxed, recipient }));
        Ok(())
    }

    pub fn check_new_key(&self, name: &str) -> Result<(), VaultError> {
        check_name(name)?;
        let keys = self.keys()?;
        let why = if keys.iter().any(|key| key.name == name) {
            format!("there is a key {name} already; choose another name, or remove it first")
        } else if keys.len() >= NAMED_KEYS {
            format!("a vault has {NAMED_KEYS} keys at most; remove one")
        } else {
            return Ok(());
        };
        Err(Invalid(why).into())
    }

    pub fn keys(&self) -> Result<Vec<NamedKey>, VaultError> {
        let mut keys = Vec::new();
        for slot in self.read()? {
            let Slot::Key { about, .. } = slot else { continue };
            // Names are shown in prompts and in commands to paste.
            check_name(&about.name).map_err(|_| UNREADABLE)?;
            keys.push(about);
        }
        Ok(keys)
    }

    pub fn key(&self, name: &str) -> Result<NamedKey, VaultError> {
        let keys = self.keys()?;
        let names = keys.iter().map(|key| key.name.as_str()).collect::<Vec<_>>().join(", ");
        let hint = if RESERVED_NAMES.contains(&name) {
            "the passphrase and the recovery code can't be removed, and `sp passphrase` replaces them"
                .to_owned()
        } else if keys.is_empty() {
            "there are none, and `sp key add` adds one".to_owned()
        } else {
            format!("the keys are: {names}")
        };
        let missing = || Invalid(format!("there is no key {}; {hint}", text::quoted(name))).into();
        keys.into_iter().find(|key| key.name == name).ok_or_else(missing)
    }

    pub fn unwrap_with(
        &self,
        id: VaultId,
        name: &str,
        seed: &KeySeed,
    ) -> Result<DataKey, VaultError> {
        for slot in self.read()? {
            if let Slot::Key { about, encapsulated, key, .. } = slot
                && about.name == name
            {
                let pair = KeyPair::of_seed(id, seed)?;
                let opened = pair.unwrap_key(&key_place(id, name), &encapsulated, &key)?;
                return opened.ok_or(VaultError::Damaged("a key does not open its own slot"));
            }
        }
        Err(VaultError::WrongKey)
    }

    /// Whether these are the slots of `earlier`, with more after them.
    pub fn extends(&self, earlier: &Self) -> bool {
        self.0.starts_with(&earlier.0)
    }

    /// Fails rather than drop an unknown slot.
    pub fn recipients(&self, keys: &Keys) -> Result<Recipients, VaultError> {
        let unknown = || VaultError::Newer("it has a key slot that this one can't renew".into());
        let open = |place: &[u8], boxed: &Boxed| {
            keys.values
                .open(place, boxed)
                .map(|public| Recipient(public.to_vec()))
                .ok_or(UNREADABLE)
        };
        let mut found = Recipients::default();
        for (at, slot) in self.read()?.into_iter().enumerate() {
            match (at, slot) {
                (0, Slot::Passphrase { .. }) => {}
                (1, Slot::Recovery { recipient, .. }) => {
                    found.recovery = Some(open(&place(RECIPIENT), &recipient)?);
                }
                (1.., Slot::Key { about, recipient, .. }) => {
                    let recipient = open(&key_recipient_place(&about.name), &recipient)?;
                    found.keys.push((about, recipient));
                }
                _ => return Err(unknown()),
            }
        }
        Ok(found)
    }

    fn read(&self) -> Result<Vec<Slot>, VaultError> {
        if !(1..=KEY_SLOTS).contains(&self.0.len()) {
            return Err(VaultError::Damaged("it has no key slot, or too many"));
        }
        self.0.iter().map(|slot| Slot::deserialize(slot).map_err(|_| UNREADABLE)).collect()
    }
}

fn slot_place(id: VaultId) -> Vec<u8> {
    place(&format!("passphrase slot {}", hex::encode(id.0)))
}

fn recovery_place(id: VaultId) -> Vec<u8> {
    place(&format!("recovery slot {}", hex::encode(id.0)))
}

fn key_place(id: VaultId, name: &str) -> Vec<u8> {
    place(&format!("key slot {} {name}", hex::encode(id.0)))
}

fn key_recipient_place(name: &str) -> Vec<u8> {
    place(&format!("key recipient {name}"))
}

/// What a TPM is given for `pin`. Where its lockout can be reset, a guess still costs this much.
pub fn stretched_pin(pin: &Passphrase, salt: &[u8]) -> Result<Locked<KEY_BYTES>, VaultError> {
    stretch(pin, salt, PIN_COST)
}

pub fn stretch(
    passphrase: &Passphrase,
    salt: &[u8],
    cost: Cost,
) -> Result<Locked<KEY_BYTES>, VaultError> {
    // The cost is authenticated only after Argon2 has run, so it must be bounded first.
    let bounded =
        ARGON2_MEMORY_KIB.contains(&cost.memory_kib) && ARGON2_PASSES.contains(&cost.passes);
    let params = (bounded && cost.lanes <= Params::MAX_P_COST)
        .then(|| Params::new(cost.memory_kib, cost.passes, cost.lanes, None).ok())
        .flatten()
        .ok_or(VaultError::Damaged("a key slot's Argon2 cost is out of range"))?;
    // Argon2 would not wipe memory of its own, and the key follows from the last blocks.
    let mut memory = Zeroizing::new(Vec::new());
    memory
        .try_reserve_exact(params.block_count())
        .map_err(|_| VaultError::NoMemory(cost.memory_kib / 1024))?;
    sealpoint_os::memory::prefer_large_pages(memory.spare_capacity_mut());
    memory.resize(params.block_count(), Block::new());
    let mut key = Locked::zeroed();
    Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
        .hash_password_into_with_memory(&composed(passphrase), salt, &mut key[..], &mut memory[..])
        .map_err(|_| UNREADABLE)?;
    Ok(key)
}

/// Text in NFC, since keyboards and editors spell "é" in two ways. Other bytes stay as they are.
fn composed(passphrase: &Passphrase) -> Zeroizing<Vec<u8>> {
    let Ok(text) = str::from_utf8(passphrase.expose()) else {
        return Zeroizing::new(passphrase.expose().to_vec());
    };
    // NFC at most triples UTF-8, so the string never moves and leaves no copy behind.
    let mut composed = String::with_capacity(3 * text.len());
    composed.extend(ComposingNormalizerBorrowed::new_nfc().normalize_iter(text.chars()));
    Zeroizing::new(composed.into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: VaultId = VaultId([1; 16]);

    fn typed(text: &str) -> Passphrase {
        Passphrase::new(text.into())
    }

    #[test]
    fn either_spelling_of_an_accent_opens_the_slot_past_one_of_a_later_kind() {
        let key = DataKey::new(vec![7; 32]);
        let mut slots = Slots::new(ID, &key, &typed("caf\u{e9}"), None).unwrap();
        slots.0.insert(0, json!({"kind": "abacus", "beads": 12}));
        assert_eq!(slots.unwrap_key(ID, &typed("cafe\u{301}")).unwrap(), key);
        assert!(matches!(slots.unwrap_key(ID, &typed("cafe")), Err(VaultError::WrongPassphrase)));
    }

    #[test]
    fn a_vault_with_only_later_slots_asks_for_an_upgrade() {
        let slots = Slots(vec![json!({"kind": "abacus"})]);
        assert!(matches!(slots.unwrap_key(ID, &typed("x")), Err(VaultError::Newer(_))));
    }

    #[test]
    fn a_cost_out_of_range_is_refused_before_it_is_paid() {
        for cost in [
            Cost { memory_kib: 8 * 1024, ..NEW_COST },
            Cost { memory_kib: u32::MAX, ..NEW_COST },
            Cost { passes: ARGON2_PASSES.end() + 1, ..NEW_COST },
            Cost { lanes: 0, ..NEW_COST },
            Cost { lanes: u32::MAX, ..NEW_COST },
        ] {
            assert!(matches!(stretch(&typed("x"), &[0; 16], cost), Err(VaultError::Damaged(_))));
        }
    }
}
