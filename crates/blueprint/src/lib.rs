//! Actions and settings as TOML: what `sp export` writes, `sp apply` reads, and presets are made of.

pub mod preset;
