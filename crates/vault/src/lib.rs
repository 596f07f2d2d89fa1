//! Keys and the vault file. `docs/vault-format.md` specifies what is stored.
//!
//! A [`Sealed`] is the file as anyone can read it. A passphrase unwraps its data key, and the data
//! key opens it into a [`Vault`].

mod changes;
mod contents;
mod error;
mod key;
mod logins;
mod sealed;
mod slot;
mod vouchers;

pub use contents::Vault;
pub use error::VaultError;
pub use sealed::Sealed;
