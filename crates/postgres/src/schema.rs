//! The tables, their version, and the steps from each version to the next.

use std::cmp::Ordering;

use crate::connection::Connection;
use crate::database::{SLOW_STATEMENT_WAIT, STATEMENT_WAIT};
use crate::{Database, DatabaseError};

/// The first gives version 1, and so on. One that was released never changes.
pub const STEPS: &[&str] = &[include_str!("../schema/1.sql")];

/// One message, and so one transaction that waits for no client.
const MIGRATION: &str = include_str!("../schema/migration.sql");

impl Database {
    /// Makes the tables, or brings them up to this version.
    pub fn migrate(&self) -> Result<(), DatabaseError> {
        self.migrate_through(STEPS)
    }

    /// Takes those of `steps` that the database lacks: all of them, or none.
    pub fn migrate_through(&self, steps: &[&str]) -> Result<(), DatabaseError> {
        migrate(&mut self.connect()?, steps)
    }

    /// Brings older tables up to this version, but makes none in an empty database.
    pub fn upgrade(&self) -> Result<(), DatabaseError> {
        let mut connection = self.connect()?;
        match order(version(&mut connection)?, STEPS) {
            Ordering::Less => migrate(&mut connection, STEPS),
            Ordering::Equal | Ordering::Greater => Ok(()),
        }
    }
}

fn migrate(connection: &mut Connection, steps: &[&str]) -> Result<(), DatabaseError> {
    let quoted: Vec<_> = steps.iter().map(|step| format!("$step${step}$step$")).collect();
    let sql = MIGRATION.replace(":steps", &quoted.join(", "));
    connection.run(SLOW_STATEMENT_WAIT, async |client| client.batch_execute(&sql).await)?;
    check_against(version(connection)?, steps)
}

fn version(connection: &mut Connection) -> Result<i32, DatabaseError> {
    connection.run(STATEMENT_WAIT, async |client| {
        client.query_typed_one("SELECT version FROM sealpoint.version", &[]).await?.try_get(0)
    })
}

pub fn checked(mut connection: Connection) -> Result<Connection, DatabaseError> {
    check(version(&mut connection)?).map(|()| connection)
}

pub fn check(version: i32) -> Result<(), DatabaseError> {
    check_against(version, STEPS)
}

fn order(version: i32, steps: &[&str]) -> Ordering {
    usize::try_from(version).unwrap_or_default().cmp(&steps.len())
}

fn check_against(version: i32, steps: &[&str]) -> Result<(), DatabaseError> {
    let (age, step) = match order(version, steps) {
        Ordering::Equal => return Ok(()),
        Ordering::Greater => ("newer", "upgrade sp"),
        Ordering::Less => ("older", "start this replica's daemon, which migrates it"),
    };
    Err(DatabaseError(format!(
        "the database's schema has version {version}, which is {age} than this sp's {}; {step}",
        steps.len()
    )))
}
