//! An opened vault. Its secrets stay sealed, each on its own, until a call needs them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use sealpoint_core::action::Action;
use sealpoint_core::adoption::Adoption;
use sealpoint_core::cluster::Roster;
use sealpoint_core::id::random;
use sealpoint_core::name::{ActionName, SecretName};
use sealpoint_core::passkey::Passkey;
use sealpoint_core::profile::Profiles;
use sealpoint_core::secret::{DataKey, Passphrase};
use sealpoint_core::settings::Settings;
use sealpoint_core::team::Team;
use sealpoint_core::trust::Trusted;
use serde_json::Value;
use zeroize::Zeroizing;

use crate::audit_seed::{AUDIT_SEED, RetiredSeed, fresh_audit_seed};
use crate::key::{AnchorKey, Boxed, KEY_BYTES, Keys, VaultId, fresh_data_key, place};
use crate::sealed::{self, Header};
use crate::secrets::StoredSecret;
use crate::slot::Slots;
use crate::{RecoveryCode, Sealed, VaultError, format};

/// One state of the vault. Cheap to clone; a change makes a new one.
#[derive(Clone)]
pub struct Vault {
    pub(crate) header: Arc<Header>,
    pub(crate) body: Arc<Body>,
    pub(crate) keys: Arc<Keys>,
    checkpoint: Option<Arc<Value>>,
}

#[derive(Clone, Default)]
pub(crate) struct Body {
    pub audit_seed: Boxed,
    pub retired_audit_seeds: Vec<RetiredSeed>,
    /// The changes that made this revision, so that they can still be logged after a crash.
    pub changes: Vec<String>,
    pub settings: Settings,
    pub actions: BTreeMap<ActionName, Arc<Action>>,
    pub profiles: Profiles,
    pub secrets: BTreeMap<SecretName, StoredSecret>,
    pub logins: BTreeMap<ActionName, Boxed>,
    /// The latest OAuth tokens of each action, oldest first. They are only redacted, never sent.
    pub tokens: BTreeMap<ActionName, Vec<Boxed>>,
    pub trusted: Vec<Trusted>,
    pub passkeys: Vec<Passkey>,
    pub adoptions: Vec<Adoption>,
    pub team: Arc<Team>,
}

impl Vault {
    /// An empty vault at revision 1. `audit_keys` turns its audit seed into the log's public keys.
    pub fn create(
        passphrase: &Passphrase,
        code: &RecoveryCode,
        audit_keys: impl FnOnce(&[u8; KEY_BYTES]) -> Value,
    ) -> Result<(Self, DataKey), VaultError> {
        let id = VaultId(random());
        let key = fresh_data_key();
        let keys = Keys::derive(id, key.expose())?;
        let audit_seed = fresh_audit_seed();
        let header = Header {
            id,
            revision: 1,
            audit_keys: audit_keys(&audit_seed),
            audit_rotation: None,
            first_audit_keys: None,
            key_check: keys.check,
            slots: Slots::new(id, &key, passphrase, Some(&code.recipient(id)?))?,
            cluster: Roster::default(),
        };
        let audit_seed = keys.values.seal(&place(AUDIT_SEED), &audit_seed[..])?;
        let body = Body { audit_seed, ..Body::default() };
        let (header, body) = (Arc::new(header), Arc::new(body));
        Ok((Self { header, body, keys: Arc::new(keys), checkpoint: None }, key))
    }

    /// Copies the body first if another state shares it.
    pub(crate) fn body_mut(&mut self) -> &mut Body {
        Arc::make_mut(&mut self.body)
    }

    /// Opens another state of the same vault, with the keys at hand.
    pub fn reopen(&self, sealed: &Sealed) -> Result<Self, VaultError> {
        Self::open_with(sealed, Arc::clone(&self.keys)).map_err(|error| self.unless_wiped(error))
    }

    pub(crate) fn open_with(sealed: &Sealed, keys: Arc<Keys>) -> Result<Self, VaultError> {
        if keys.check != sealed.header.key_check {
            return Err(VaultError::WrongKey);
        }
        const UNREADABLE: VaultError = VaultError::Damaged("its contents don't fit its format");
        let json = sealed.open_body(&keys.body)?;
        let (body, checkpoint) = if sealed.is_outdated() {
            format::read_format_1(&json).ok_or(UNREADABLE)?
        } else {
            (format::read(&json).ok_or(UNREADABLE)?, sealed.anchor(&keys.anchor)?)
        };
        let header = Arc::new(sealed.header.clone());
        Ok(Self { header, body: Arc::new(body), keys, checkpoint: checkpoint.map(Arc::new) })
    }

    /// Erases the keys that open it, in every clone and in every state that was made from one. So
    /// a thread that holds a clone while it waits for the disk holds no secret.
    pub fn wipe(&self) {
        self.keys.body.wipe();
        self.keys.values.wipe();
    }

    /// Takes over the keys of `other` if they are the same, so that wiping either wipes both.
    pub fn sharing_keys(mut self, other: &Self) -> Self {
        if self.keys.check == other.keys.check {
            self.keys = Arc::clone(&other.keys);
        }
        self
    }

    pub fn is_wiped(&self) -> bool {
        self.keys.body.is_wiped()
    }

    /// A box that a wiped key fails to open is not damaged.
    pub fn unless_wiped(&self, error: VaultError) -> VaultError {
        if self.is_wiped() { VaultError::Locked } else { error }
    }

    /// The bytes of this state's file, sealed afresh.
    pub fn encode(&self) -> Result<Vec<u8>, VaultError> {
        let body = Zeroizing::new(format::write(&self.body).map_err(|_| VaultError::Full)?);
        sealed::encode(&self.header, &self.keys, &body, self.checkpoint())
    }

    /// Counts the changes to the vault, from 1.
    pub fn revision(&self) -> u64 {
        self.header.revision
    }

    pub fn has_recovery_code(&self) -> bool {
        self.header.slots.has_recovery()
    }

    /// Descriptions of the changes that made this revision. They hold no secret's value.
    pub fn changes(&self) -> &[String] {
        &self.body.changes
    }

    pub fn actions(&self) -> &BTreeMap<ActionName, Arc<Action>> {
        &self.body.actions
    }

    pub fn settings(&self) -> &Settings {
        &self.body.settings
    }

    pub fn trusted(&self) -> &[Trusted] {
        &self.body.trusted
    }

    pub fn passkeys(&self) -> &[Passkey] {
        &self.body.passkeys
    }

    pub fn team(&self) -> &Arc<Team> {
        &self.body.team
    }

    pub fn anchor_key(&self) -> AnchorKey {
        self.keys.anchor.clone()
    }

    /// The signed checkpoint that the log must still hold, in the log's own format.
    pub fn checkpoint(&self) -> Option<&Value> {
        self.checkpoint.as_deref()
    }

    /// The same revision, remembering `checkpoint`.
    pub fn anchored(mut self, checkpoint: Value) -> Self {
        self.checkpoint = Some(Arc::new(checkpoint));
        self
    }

    pub fn unanchored(self) -> Self {
        Self { checkpoint: None, ..self }
    }
}

impl fmt::Debug for Vault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vault").field("revision", &self.revision()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed, TestRunner};
    use sealpoint_core::change::Change;
    use sealpoint_core::secret::SecretValue;
    use serde_json::json;

    use super::*;

    fn new_vault() -> Vault {
        Vault::create(&Passphrase::new("x".into()), &RecoveryCode::fresh(), |_| Value::Null)
            .unwrap()
            .0
    }

    fn set(name: &str, value: &[u8]) -> Change {
        let value = SecretValue::new(value.to_vec());
        Change::SetSecret { name: name.parse().unwrap(), value, confirm: None }
    }

    fn stored(vault: &Vault) -> Sealed {
        Sealed::parse(&vault.encode().unwrap()).unwrap()
    }

    #[test]
    fn any_bytes_come_back_from_the_file_unchanged() {
        let empty = new_vault();
        let config = Config { cases: 64, rng_seed: RngSeed::Fixed(1), ..Config::default() };
        let values = prop::collection::vec(any::<u8>(), 1..600);
        let outcome = TestRunner::new(config).run(&values, |value| {
            let vault = empty.reopen(&stored(&empty.changed(&[set("s", &value)])?))?;
            let revealed = vault.values(&["s".parse()?].into())?;
            prop_assert_eq!(revealed["s"].expose(), value);
            Ok(())
        });
        outcome.unwrap();
    }

    #[test]
    fn a_value_moved_under_another_name_does_not_open() {
        let mut vault = new_vault().changed(&[set("a", b"one")]).unwrap();
        let secrets = &mut Arc::make_mut(&mut vault.body).secrets;
        secrets.insert("b".parse().unwrap(), secrets["a"].clone());
        let revealed = vault.values(&["b".parse().unwrap()].into());
        assert!(matches!(revealed, Err(VaultError::Damaged(_))));
    }

    #[test]
    fn an_unknown_field_is_damage_and_is_never_dropped() {
        let vault = new_vault().changed(&[set("a", b"one")]).unwrap();
        for parent in ["", "/settings", "/secrets/a"] {
            let body = format::write(&vault.body).unwrap();
            let mut body: Value = serde_json::from_slice(&body).unwrap();
            body.pointer_mut(parent).unwrap()["later"] = json!(true);
            let file =
                sealed::encode(&vault.header, &vault.keys, body.to_string().as_bytes(), None);
            let opened = vault.reopen(&Sealed::parse(&file.unwrap()).unwrap());
            assert!(matches!(opened, Err(VaultError::Damaged(_))), "{parent}");
        }
    }

    #[test]
    fn a_wipe_reaches_every_state_that_shares_the_keys() {
        let open = new_vault().changed(&[set("a", b"one")]).unwrap();
        let file = stored(&open);
        let held = [open.clone(), open.reopen(&file).unwrap(), open.changed(&[]).unwrap()];
        open.wipe();
        for vault in held {
            assert!(vault.values(&["a".parse().unwrap()].into()).is_err());
            assert!(matches!(vault.audit_seed(), Err(VaultError::Locked)));
            assert!(matches!(vault.reopen(&file), Err(VaultError::Locked)));
            assert!(matches!(vault.encode(), Err(VaultError::Locked)));
        }
    }

    #[test]
    fn a_slot_of_a_later_kind_outlives_a_change() {
        let mut vault = new_vault();
        let slots = json!([{"kind": "abacus", "beads": [1, 2]}]);
        Arc::make_mut(&mut vault.header).slots = serde_json::from_value(slots.clone()).unwrap();
        let changed = vault.reopen(&stored(&vault)).unwrap().changed(&[set("a", b"1")]).unwrap();
        assert_eq!(json!(stored(&changed).header.slots), slots);
    }
}
