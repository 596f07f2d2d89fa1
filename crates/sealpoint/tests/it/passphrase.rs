//! passphrase.
