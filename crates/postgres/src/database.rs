//! One connection, made when it is needed and dropped at its first failure.

use std::sync::Mutex;
use std::time::Duration;

use sealpoint_core::op::OpError;
use sealpoint_core::sync::hold;
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, NoTls, Row};

use crate::Address;

const STATEMENT_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DatabaseError(pub String);

pub(crate) type Params<'a> = [(&'a (dyn ToSql + Sync), Type)];

/// Every method blocks, so none may be called from a task. One statement runs at a time.
pub struct Database {
    address: Address,
    connection: Mutex<Option<(Client, Runtime)>>,
}

impl From<tokio_postgres::Error> for DatabaseError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self(format!("the database failed: {error:?}"))
    }
}

impl From<DatabaseError> for OpError {
    fn from(error: DatabaseError) -> Self {
        Self::refused(error)
    }
}

impl Database {
    pub fn new(address: &Address) -> Self {
        Self { address: address.clone(), connection: Mutex::default() }
    }

    pub(crate) fn query(&self, sql: &str, params: &Params<'_>) -> Result<Vec<Row>, DatabaseError> {
        self.run(async |client| client.query_typed(sql, params).await)
    }

    /// For a statement that always gives one row.
    pub(crate) fn query_one(&self, sql: &str, params: &Params<'_>) -> Result<Row, DatabaseError> {
        let empty = || DatabaseError("the database holds no cluster; check its URL".into());
        self.query(sql, params)?.pop().ok_or_else(empty)
    }

    pub(crate) fn run<T>(
        &self,
        work: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, DatabaseError> {
        let mut held = hold(&self.connection);
        let (client, runtime) = held.take().map_or_else(|| self.connect(), Ok)?;
        let done =
            runtime.block_on(async { tokio::time::timeout(STATEMENT_WAIT, work(&client)).await });
        let done = done.map_err(|_| DatabaseError("the database does not answer".into()))??;
        *held = Some((client, runtime));
        Ok(done)
    }

    fn connect(&self) -> Result<(Client, Runtime), DatabaseError> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|why| DatabaseError(why.to_string()))?;
        let (client, connection) =
            runtime.block_on(tokio_postgres::connect(&self.address.0, NoTls))?;
        runtime.spawn(connection);
        Ok((client, runtime))
    }
}
