//! Parsed rules by their text, so that a call doesn't pay for parsing.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

/// Rules of one kind that are kept. One more empties the cache.
pub const CACHED_RULES: usize = 4096;

type Entries<T> = RwLock<HashMap<Box<str>, Arc<T>>>;

pub(crate) struct Cache<T>(LazyLock<Entries<T>>);

impl<T> Cache<T> {
    pub const fn new() -> Self {
        Self(LazyLock::new(RwLock::default))
    }

    pub fn get<E>(&self, rule: &str, parse: impl FnOnce() -> Result<T, E>) -> Result<Arc<T>, E> {
        if let Some(parsed) = self.0.read().unwrap_or_else(PoisonError::into_inner).get(rule) {
            return Ok(Arc::clone(parsed));
        }
        let parsed = Arc::new(parse()?);
        let mut entries = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if entries.len() >= CACHED_RULES {
            entries.clear();
        }
        entries.insert(rule.into(), Arc::clone(&parsed));
        Ok(parsed)
    }
}
