//! Sealed values that replicas replace by compare-and-swap.

use tokio_postgres::types::Type;

use crate::{Database, DatabaseError};

/// A longer cell is not read, and so counts as forged.
const CELL_BYTES: i32 = 8 << 20;

pub struct StoredCell {
    pub sealed: Option<Vec<u8>>,
    /// `None` if there is no such cell.
    pub digest: Option<Vec<u8>>,
    /// The database's time, in microseconds since 1970.
    pub now: i64,
}

impl Database {
    pub fn cell(&self, name: &[u8]) -> Result<StoredCell, DatabaseError> {
        let row = self.query_one(
            "SELECT CASE WHEN length(sealed) <= $2 THEN sealed END, sha256(sealed),
                 (extract(epoch FROM clock_timestamp()) * 1000000)::bigint
             FROM sealpoint.timeline() LEFT JOIN sealpoint.cells ON name = $1",
            &[(&name, Type::BYTEA), (&CELL_BYTES, Type::INT4)],
        )?;
        Ok(StoredCell { sealed: row.try_get(0)?, digest: row.try_get(1)?, now: row.try_get(2)? })
    }

    /// False if there is a cell whose digest is not `old`.
    pub fn swap_cell(
        &self,
        name: &[u8],
        old: Option<&[u8]>,
        sealed: &[u8],
    ) -> Result<bool, DatabaseError> {
        let rows = self.query(
            "INSERT INTO sealpoint.cells AS cell VALUES ($1, $3) ON CONFLICT (name)
             DO UPDATE SET sealed = $3 WHERE sha256(cell.sealed) = $2 RETURNING true",
            &[(&name, Type::BYTEA), (&old, Type::BYTEA), (&sealed, Type::BYTEA)],
        )?;
        Ok(!rows.is_empty())
    }
}
