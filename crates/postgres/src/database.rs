//! One connection, made when it is needed and dropped at its first failure.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use sealpoint_core::sync::hold;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Error, Row};

use crate::connection::Connection;
use crate::error::{NO_CLUSTER, SILENT};
use crate::{Address, DatabaseError, schema};

/// Less than a lease. A statement that moves many bytes gets more: see `Connection`.
pub(crate) const STATEMENT_WAIT: Duration = Duration::from_secs(3);
/// For a statement that moves few bytes but gives the server much to do.
pub(crate) const SLOW_STATEMENT_WAIT: Duration = Duration::from_secs(60);

pub(crate) type Params<'a> = [(&'a (dyn ToSql + Sync), Type)];

/// Every method blocks, so none may be called from a task. One statement runs at a time.
pub struct Database {
    address: Address,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// One on which the schema was found to have this version.
    connection: Option<Connection>,
    /// When the database was last found to be away.
    outage: Option<(Instant, DatabaseError)>,
}

impl Database {
    pub fn new(address: &Address) -> Self {
        Self { address: address.clone(), state: Mutex::default() }
    }

    pub(crate) fn query(&self, sql: &str, params: &Params<'_>) -> Result<Vec<Row>, DatabaseError> {
        self.run(STATEMENT_WAIT, async |client| client.query_typed(sql, params).await)
    }

    /// For a statement that always gives one row.
    pub(crate) fn query_one(&self, sql: &str, params: &Params<'_>) -> Result<Row, DatabaseError> {
        self.query(sql, params)?.pop().ok_or_else(|| DatabaseError(NO_CLUSTER.into()))
    }

    pub(crate) fn disconnect(&self) {
        hold(&self.state).connection = None;
    }

    /// A connection of its own, whatever the schema's version.
    pub(crate) fn connect(&self) -> Result<Connection, DatabaseError> {
        Connection::open(&self.address)
    }

    pub(crate) fn run<T>(
        &self,
        wait: Duration,
        work: impl AsyncFnOnce(&Client) -> Result<T, Error>,
    ) -> Result<T, DatabaseError> {
        let asked = Instant::now();
        let mut state = hold(&self.state);
        // Those who queued behind a statement that timed out don't each wait as long again.
        if let Some((_, why)) = state.outage.as_ref().filter(|(found, _)| *found > asked) {
            return Err(why.clone());
        }
        let kept = state.connection.take().filter(|connection| !connection.is_closed());
        let connection = kept.map_or_else(|| self.connect().and_then(schema::checked), Ok);
        let mut connection =
            connection.inspect_err(|why| state.outage = Some((Instant::now(), why.clone())))?;
        let done = connection.run(wait, work);
        match &done {
            Ok(_) => state.connection = Some(connection),
            Err(why) if why.0 == SILENT => state.outage = Some((Instant::now(), why.clone())),
            Err(_) => {}
        }
        done
    }
}
