//! Keys and the vault file. `docs/formats/vault-format.md` specifies what is stored.
//!
//! A [`Sealed`] is the file as anyone can read it. A passphrase, the recovery code or a key unwraps
//! its data key, and the data key opens it into a [`Vault`].

mod adoptions;
mod approvers;
mod audit_seed;
pub mod backup;
mod changes;
mod cluster;
mod contents;
mod ephemeral;
mod error;
mod format;
mod key;
mod key_slot;
pub mod login_file;
mod logins;
mod profiles;
mod recipient;
mod recovery;
mod rekey;
pub mod renewal;
mod sealed;
mod secrets;
mod sign_in;
mod slot;
mod touched;

pub use audit_seed::{AuditSeed, Succession, fresh_audit_seed};
pub use cluster::{ClusterKey, MessageKey};
pub use contents::Vault;
pub use ephemeral::EphemeralKey;
pub use error::VaultError;
pub use key::AnchorKey;
pub use key_slot::{AgeFile, KeyHolder, KeySeed, NamedKey, TpmObject};
pub use recovery::RecoveryCode;
pub use rekey::Rekeying;
pub use sealed::Sealed;
pub use slot::stretched_pin;
pub use touched::Touched;
