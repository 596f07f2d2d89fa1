//! The copies of the replicas' audit chains, and of their recordings.

use sealpoint_core::limits::CHECKPOINT_BYTES;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::{Database, DatabaseError};

type Result<T> = std::result::Result<T, DatabaseError>;

/// Where a chain's copy ends. The default is that of an empty one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ChainEnd {
    pub segment: u64,
    pub length: u64,
    /// Tells this end from that of any other history.
    pub tip: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredChain {
    pub replica: String,
    /// Its oldest segment.
    pub first: u64,
    pub end: ChainEnd,
    /// The head file. It names no row after `end`.
    pub head: Option<Vec<u8>>,
}

pub enum Appended {
    /// With the epoch that was open then, if any.
    Committed(Option<i64>),
    /// The copy ends elsewhere.
    Misplaced,
}

/// A part of a segment that the database has without a gap, and the table rows that it takes.
pub struct Span {
    pub segment: u64,
    pub start: u64,
    pub stop: u64,
    pub pieces: u64,
}

/// A recording that was stored or removed.
pub struct RecordingChange {
    pub number: i64,
    pub voucher: String,
}

fn number(row: &Row, column: &str) -> Result<u64> {
    Ok(row.try_get::<_, Option<i64>>(column)?.and_then(|it| it.try_into().ok()).unwrap_or(0))
}

impl Database {
    /// Those of `replicas` that the database has.
    pub fn chains(&self, replicas: &[&str]) -> Result<Vec<StoredChain>> {
        let rows = self.query(
            "SELECT replica, segment, length, substring(tip FOR 32) AS tip,
                 substring(head FOR $2) AS head,
                 (SELECT min(segment) FROM sealpoint.pieces WHERE replica = chains.replica) AS first
             FROM sealpoint.chains WHERE replica = ANY($1)",
            &[(&replicas, Type::TEXT_ARRAY), (&(CHECKPOINT_BYTES as i32), Type::INT4)],
        )?;
        let chain = |row: &Row| {
            let (segment, length) = (number(row, "segment")?, number(row, "length")?);
            Ok(StoredChain {
                replica: row.try_get("replica")?,
                first: number(row, "first")?,
                end: ChainEnd { segment, length, tip: row.try_get("tip")? },
                head: row.try_get("head")?,
            })
        };
        rows.iter().map(chain).collect()
    }

    /// Adds `bytes`, which lead from `old` to `new`. It commits even if there are none.
    pub fn append_chain(
        &self,
        replica: &str,
        (old, new): (&ChainEnd, &ChainEnd),
        bytes: &[u8],
        head: Option<&[u8]>,
    ) -> Result<Appended> {
        let row = self.query_one(
            "SELECT sealpoint.append($1, $2, $3, $4, $5, $6, $7)",
            &[
                (&replica, Type::TEXT),
                (&old.tip, Type::BYTEA),
                (&new.segment.cast_signed(), Type::INT8),
                (&new.length.cast_signed(), Type::INT8),
                (&new.tip, Type::BYTEA),
                (&bytes, Type::BYTEA),
                (&head, Type::BYTEA),
            ],
        )?;
        let committed = |epoch: i64| Appended::Committed((epoch >= 0).then_some(epoch));
        Ok(row.try_get::<_, Option<i64>>(0)?.map_or(Appended::Misplaced, committed))
    }

    /// The bytes of `segment` from `start` up to `stop`, its end or a gap.
    pub fn read_segment(
        &self,
        replica: &str,
        segment: u64,
        start: u64,
        stop: u64,
    ) -> Result<Vec<u8>> {
        let rows = self.query(
            "SELECT greatest(start, $3) AS start, substring(
                 bytes FROM greatest($3 - start, 0)::int + 1 FOR ($4 - greatest(start, $3))::int
             ) AS bytes
             FROM sealpoint.pieces
             WHERE replica = $1 AND segment = $2 AND start < $4 AND $3 < $4 AND start >= coalesce((
                 SELECT max(start) FROM sealpoint.pieces
                 WHERE replica = $1 AND segment = $2 AND start <= $3
             ), 0)
             ORDER BY pieces.start",
            &[
                (&replica, Type::TEXT),
                (&segment.cast_signed(), Type::INT8),
                (&start.cast_signed(), Type::INT8),
                (&stop.cast_signed(), Type::INT8),
            ],
        )?;
        let mut bytes = Vec::new();
        for row in &rows {
            let (at, piece) = (start + bytes.len() as u64, row.try_get::<_, &[u8]>("bytes")?);
            if number(row, "start")? != at || at + piece.len() as u64 > stop {
                break;
            }
            bytes.extend_from_slice(piece);
        }
        Ok(bytes)
    }

    /// The segment of the first piece that starts at or after this place, or zero.
    pub fn segment_from(&self, replica: &str, segment: u64, start: u64) -> Result<u64> {
        let row = self.query_one(
            "SELECT min(segment) AS segment FROM sealpoint.pieces
             WHERE replica = $1 AND (segment, start) >= ($2, $3)",
            &[
                (&replica, Type::TEXT),
                (&segment.cast_signed(), Type::INT8),
                (&start.cast_signed(), Type::INT8),
            ],
        )?;
        number(&row, "segment")
    }

    /// In order.
    pub fn spans(&self, replica: &str) -> Result<Vec<Span>> {
        let rows = self.query(
            "SELECT segment, min(start) AS start, max(stop) AS stop, count(*) AS pieces FROM (
                 SELECT segment, start, start + length(bytes) AS stop, start + length(bytes)
                     - sum(length(bytes)) OVER (PARTITION BY segment ORDER BY start) AS missing
                 FROM sealpoint.pieces WHERE replica = $1
             ) AS measured GROUP BY segment, missing ORDER BY 1, 2",
            &[(&replica, Type::TEXT)],
        )?;
        let span = |row: &Row| {
            let (start, stop) = (number(row, "start")?, number(row, "stop")?);
            Ok(Span {
                segment: number(row, "segment")?,
                start,
                stop,
                pieces: number(row, "pieces")?,
            })
        };
        rows.iter().map(span).collect()
    }

    /// Puts `bytes` into a gap, if that is still one.
    pub fn fill_gap(&self, replica: &str, segment: u64, start: u64, bytes: &[u8]) -> Result<()> {
        self.query(
            "INSERT INTO sealpoint.pieces SELECT $1, $2, $3, $4 WHERE NOT EXISTS (
                 SELECT FROM sealpoint.pieces WHERE replica = $1 AND segment = $2
                     AND start < $3 + length($4) AND start + length(bytes) > $3
             ) AND EXISTS (
                 SELECT FROM sealpoint.chains
                 WHERE replica = $1 AND (segment, length) >= ($2, $3 + length($4))
             ) ON CONFLICT DO NOTHING",
            &[
                (&replica, Type::TEXT),
                (&segment.cast_signed(), Type::INT8),
                (&start.cast_signed(), Type::INT8),
                (&bytes, Type::BYTEA),
            ],
        )
        .map(drop)
    }

    /// Makes one table row of a finished segment's pieces, unless they have a gap.
    pub fn join_pieces(&self, replica: &str, segment: u64) -> Result<()> {
        self.query(
            "WITH whole AS (
                 SELECT string_agg(bytes, ''::bytea ORDER BY start) AS bytes FROM sealpoint.pieces
                 WHERE replica = $1 AND segment = $2
                 HAVING min(start) = 0 AND sum(length(bytes)) = max(start + length(bytes))
             ), joined AS (
                 UPDATE sealpoint.pieces SET bytes = whole.bytes FROM whole
                 WHERE replica = $1 AND segment = $2 AND start = 0 RETURNING start
             )
             DELETE FROM sealpoint.pieces
             WHERE replica = $1 AND segment = $2 AND start > 0 AND EXISTS (SELECT FROM joined)",
            &[(&replica, Type::TEXT), (&segment.cast_signed(), Type::INT8)],
        )
        .map(drop)
    }

    /// For a copy that is about to be sent anew.
    pub fn remove_chain(&self, replica: &str) -> Result<()> {
        let sql = "WITH pieces AS (DELETE FROM sealpoint.pieces WHERE replica = $1)
                   DELETE FROM sealpoint.chains WHERE replica = $1";
        self.query(sql, &[(&replica, Type::TEXT)]).map(drop)
    }

    pub fn remove_segment(&self, replica: &str, segment: u64) -> Result<()> {
        let sql = "DELETE FROM sealpoint.pieces WHERE replica = $1 AND segment = $2";
        self.query(sql, &[(&replica, Type::TEXT), (&segment.cast_signed(), Type::INT8)]).map(drop)
    }

    /// Those of `names` that were neither stored nor removed.
    pub fn unknown_recordings(&self, names: &[String]) -> Result<Vec<String>> {
        let sql = "SELECT ARRAY(SELECT asked FROM unnest($1) AS asked WHERE NOT EXISTS (
                       SELECT FROM sealpoint.recordings WHERE name = asked))";
        Ok(self.query_one(sql, &[(&names, Type::TEXT_ARRAY)])?.try_get(0)?)
    }

    /// Does nothing if it was stored or removed before.
    pub fn store_recording(&self, name: &str, voucher: &str, bytes: &[u8]) -> Result<()> {
        self.query(
            "INSERT INTO sealpoint.recordings VALUES ($1, sealpoint.next_recording(), $2, $3)
             ON CONFLICT DO NOTHING",
            &[(&name, Type::TEXT), (&voucher, Type::TEXT), (&bytes, Type::BYTEA)],
        )
        .map(drop)
    }

    /// Leaves a voucher in the place of each.
    pub fn remove_recordings(&self, names: &[String], vouchers: &[String]) -> Result<()> {
        self.query(
            "INSERT INTO sealpoint.recordings
             SELECT name, sealpoint.next_recording(), voucher FROM unnest($1, $2) AS it (name, voucher)
             ON CONFLICT (name)
             DO UPDATE SET number = excluded.number, voucher = excluded.voucher, bytes = NULL",
            &[(&names, Type::TEXT_ARRAY), (&vouchers, Type::TEXT_ARRAY)],
        )
        .map(drop)
    }

    /// The next changes after the number `seen`, in order. A database that has not got that far starts over.
    pub fn recording_changes(&self, seen: i64) -> Result<Vec<RecordingChange>> {
        let rows = self.query(
            "SELECT number, left(voucher, 1024) AS voucher FROM sealpoint.recordings
             WHERE number > (SELECT CASE WHEN last < $1 THEN 0 ELSE $1 END FROM sealpoint.recorded)
                 AND number <= (SELECT last FROM sealpoint.recorded)
             ORDER BY number LIMIT 256",
            &[(&seen, Type::INT8)],
        )?;
        let change = |row: &Row| {
            Ok(RecordingChange { number: row.try_get("number")?, voucher: row.try_get("voucher")? })
        };
        rows.iter().map(change).collect()
    }

    /// Its first `most` bytes.
    pub fn recording(&self, name: &str, most: usize) -> Result<Option<Vec<u8>>> {
        let sql =
            "SELECT (SELECT substring(bytes FOR $2) FROM sealpoint.recordings WHERE name = $1)";
        Ok(self.query_one(sql, &[(&name, Type::TEXT), (&(most as i32), Type::INT4)])?.try_get(0)?)
    }
}
