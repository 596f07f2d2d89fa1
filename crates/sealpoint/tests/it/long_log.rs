//! A long log.
