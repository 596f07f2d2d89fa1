//! The lock, the vault, the replicas' statuses and their messages.

use sealpoint_core::cluster::{LockState, Timeline};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::{Database, DatabaseError, schema};

type Result<T> = std::result::Result<T, DatabaseError>;

/// All as of one moment.
pub struct Snapshot {
    pub lock: LockState,
    pub revision: i64,
    pub digest: Vec<u8>,
    pub statuses: Vec<(String, Vec<u8>)>,
    /// Oldest first. They are no longer in the database.
    pub messages: Vec<Vec<u8>>,
}

pub struct StoredVault<'a> {
    pub revision: i64,
    pub digest: &'a [u8],
    pub record: &'a [u8],
}

fn timeline(row: &Row) -> Result<Timeline> {
    Ok(Timeline { system: row.try_get("system")?, number: row.try_get("number")? })
}

impl Database {
    pub fn snapshot(&self, replica: &str) -> Result<Snapshot> {
        // Without the limits the planner expects billions of rows, and has the statement compiled.
        let row = self.query_one(
            "WITH taken AS (DELETE FROM sealpoint.messages WHERE recipient = $1 RETURNING *)
             SELECT version, epoch, open, revision, digest, system, number,
                 ARRAY(SELECT replica FROM sealpoint.statuses ORDER BY replica) AS replicas,
                 ARRAY(SELECT status FROM sealpoint.statuses ORDER BY replica) AS statuses,
                 ARRAY(SELECT sealed FROM taken ORDER BY taken.number) AS messages
             FROM (TABLE sealpoint.version LIMIT 1) AS v, (TABLE sealpoint.lock LIMIT 1) AS l,
                 (SELECT revision, digest FROM sealpoint.vault LIMIT 1) AS r, sealpoint.timeline()",
            &[(&replica, Type::TEXT)],
        )?;
        schema::check(row.try_get("version")?).inspect_err(|_| self.disconnect())?;
        let replicas: Vec<String> = row.try_get("replicas")?;
        let (epoch, open) = (row.try_get("epoch")?, row.try_get("open")?);
        Ok(Snapshot {
            lock: LockState { epoch, open, timeline: timeline(&row)? },
            revision: row.try_get("revision")?,
            digest: row.try_get("digest")?,
            statuses: replicas.into_iter().zip(row.try_get::<_, Vec<_>>("statuses")?).collect(),
            messages: row.try_get("messages")?,
        })
    }

    /// Returns the lock's number, which is above `ended`. An unlock that began earlier then fails.
    pub fn lock(&self, ended: i64) -> Result<i64> {
        let sql = "UPDATE sealpoint.lock SET epoch = greatest(epoch, $1) + 1, open = false RETURNING epoch";
        Ok(self.query_one(sql, &[(&ended, Type::INT8)])?.try_get(0)?)
    }

    /// Ends every epoch up to `ended`, and no later one.
    pub fn lock_again(&self, ended: i64) -> Result<()> {
        let sql = "UPDATE sealpoint.lock SET epoch = $1, open = false WHERE epoch <= $1";
        self.query(sql, &[(&ended, Type::INT8)]).map(drop)
    }

    /// Opens the epoch after `seen`, unless the database has moved on from that.
    pub fn unlock(&self, seen: LockState) -> Result<bool> {
        let Timeline { system, number } = seen.timeline;
        let rows = self.query(
            "UPDATE sealpoint.lock SET epoch = epoch + 1, open = true FROM sealpoint.timeline()
             WHERE epoch = $1 AND open = $2 AND system = $3 AND number = $4 RETURNING epoch",
            &[
                (&seen.epoch, Type::INT8),
                (&seen.open, Type::BOOL),
                (&system, Type::INT8),
                (&number, Type::INT8),
            ],
        )?;
        Ok(!rows.is_empty())
    }

    pub fn vault(&self) -> Result<Vec<u8>> {
        Ok(self.query_one("SELECT record FROM sealpoint.vault", &[])?.try_get(0)?)
    }

    /// Whether it has no vault, once that with the digest `abandoned` is removed if no replica has run.
    pub fn is_vacant(&self, abandoned: Option<&[u8]>) -> Result<bool> {
        let row = self.query_one(
            "WITH removed AS (
                 DELETE FROM sealpoint.vault
                 WHERE digest = $1 AND NOT EXISTS (SELECT FROM sealpoint.statuses) RETURNING revision
             )
             SELECT EXISTS (SELECT FROM removed) OR NOT EXISTS (SELECT FROM sealpoint.vault)",
            &[(&abandoned, Type::BYTEA)],
        )?;
        Ok(row.try_get(0)?)
    }

    /// False if the database has a vault already.
    pub fn create_vault(&self, vault: &StoredVault<'_>) -> Result<bool> {
        let sql = "INSERT INTO sealpoint.vault (revision, digest, record) VALUES ($1, $2, $3)
                   ON CONFLICT DO NOTHING RETURNING revision";
        self.write_vault(sql, vault, None)
    }

    /// Replaces the vault that has the digest `old`.
    pub fn replace_vault(&self, old: &[u8], new: &StoredVault<'_>) -> Result<bool> {
        let sql = "UPDATE sealpoint.vault SET revision = $1, digest = $2, record = $3
                   WHERE revision < $1 AND digest = $4 RETURNING revision";
        self.write_vault(sql, new, Some(old))
    }

    fn write_vault(&self, sql: &str, vault: &StoredVault<'_>, old: Option<&[u8]>) -> Result<bool> {
        let rows = self.query(
            sql,
            &[
                (&vault.revision, Type::INT8),
                (&vault.digest, Type::BYTEA),
                (&vault.record, Type::BYTEA),
                (&old, Type::BYTEA),
            ],
        )?;
        Ok(!rows.is_empty())
    }

    /// Returns the timeline on which the status was stored, or else the later beat that is there.
    pub fn set_status(
        &self,
        replica: &str,
        beat: i64,
        status: &[u8],
    ) -> Result<std::result::Result<Timeline, i64>> {
        let row = self.query_one(
            "WITH stored AS (
                 INSERT INTO sealpoint.statuses AS old VALUES ($1, $2, $3) ON CONFLICT (replica)
                 DO UPDATE SET beat = $2, status = $3 WHERE old.beat < $2 RETURNING beat
             ), unread AS (
                 DELETE FROM sealpoint.messages WHERE number IN (
                     SELECT number FROM sealpoint.messages WHERE sent < now() - interval '10 seconds'
                     FOR UPDATE SKIP LOCKED
                 )
             )
             SELECT system, number, EXISTS (SELECT FROM stored) AS is_stored,
                 coalesce((SELECT beat FROM sealpoint.statuses WHERE replica = $1), $2) AS beat
             FROM sealpoint.timeline()",
            &[(&replica, Type::TEXT), (&beat, Type::INT8), (&status, Type::BYTEA)],
        )?;
        Ok(if row.try_get("is_stored")? { Ok(timeline(&row)?) } else { Err(row.try_get("beat")?) })
    }

    pub fn remove_status(&self, replica: &str) -> Result<()> {
        let sql = "DELETE FROM sealpoint.statuses WHERE replica = $1";
        self.query(sql, &[(&replica, Type::TEXT)]).map(drop)
    }

    pub fn send(&self, recipient: &str, sealed: &[u8]) -> Result<()> {
        let sql = "INSERT INTO sealpoint.messages (recipient, sealed) VALUES ($1, $2)";
        self.query(sql, &[(&recipient, Type::TEXT), (&sealed, Type::BYTEA)]).map(drop)
    }
}
