//! Keys and the vault file.
