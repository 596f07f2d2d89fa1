//! The tables, and their version.

use crate::{Database, DatabaseError};

pub const VERSION: i32 = 1;

impl Database {
    /// Makes the tables, or brings them up to this version.
    pub fn migrate(&self) -> Result<(), DatabaseError> {
        self.run(async |client| client.batch_execute(include_str!("../schema/1.sql")).await)
    }
}

pub fn check(version: i32) -> Result<(), DatabaseError> {
    let other = || DatabaseError(format!("the database's schema has version {version}"));
    (version == VERSION).then_some(()).ok_or_else(other)
}
