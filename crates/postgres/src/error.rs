//! Says in one line why the database failed, and what to do.

use std::error::Error as _;
use std::fmt::Display;
use std::io;
use std::path::PathBuf;

use sealpoint_core::op::OpError;
use sealpoint_core::text;
use tokio_postgres::Error;
use tokio_postgres::error::DbError;

/// How much of a server's message is shown.
const MESSAGE_CHARS: usize = 300;

pub const SILENT: &str = "the database does not answer; check its load and the network";
pub const LOST: &str = "the connection to the database was lost; check that it runs, and try again";
pub const STANDBY: &str =
    "it is a standby or read-only; name the primary in the URL, or promote this server";
pub const NO_CLUSTER: &str =
    "the database holds no cluster; check its URL in replica.json, or restore the database";
pub const UNREACHED: &str = "it can't be reached";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DatabaseError(pub String);

impl From<DatabaseError> for OpError {
    fn from(error: DatabaseError) -> Self {
        Self::refused(error)
    }
}

impl From<Error> for DatabaseError {
    fn from(error: Error) -> Self {
        let is_lost = error.is_closed() || error.source().is_some_and(|it| it.is::<io::Error>());
        Self(match error.as_db_error().map(|said| (said, said.code().code())) {
            Some((_, "42P01" | "3F000")) => NO_CLUSTER.into(),
            // The second is what `sealpoint.timeline()` gives during recovery.
            Some((_, "25006" | "55000")) => format!("the database can't be used: {STANDBY}"),
            Some((said, _)) => format!("the database says: {}", with_next_step(said)),
            None if is_lost => LOST.into(),
            None => {
                format!("the database's answer can't be used ({}); check its URL", cause(&error))
            }
        })
    }
}

pub fn unreached(why: &dyn Display) -> String {
    format!("{UNREACHED} ({why}); check that it runs, and the URL's host and port")
}

/// `password` is the file that gave one, or why none did.
pub fn at_sign_in(error: &Error, password: &Result<PathBuf, String>) -> String {
    if let Some(said) = error.as_db_error() {
        // A pooler has no code of its own for this.
        let is_password =
            said.code().code() == "28P01" || said.message().ends_with("authentication failed");
        return match password {
            Ok(file) if is_password => {
                format!("{}; check the password in {}", safe(said.message()), file.display())
            }
            _ => with_next_step(said),
        };
    }
    let io = error.source().and_then(|it| it.downcast_ref::<io::Error>());
    let tls = io.filter(|io| io.get_ref().is_some_and(|it| it.is::<rustls::Error>()));
    match (tls, cause(error).as_str(), password) {
        (Some(tls), ..) => format!(
            "TLS failed: {}",
            sealpoint_trust::explain(tls, "name its certificate in the URL with sslrootcert=FILE")
        ),
        (_, "password missing", Err(why)) => {
            format!("it asks for a password, which comes from the file in PGPASSFILE, but {why}")
        }
        (_, "server does not support TLS", _) => "it offers no TLS; set ssl = on there, or put \
            sslmode=disable in the URL if nobody else can reach the network between"
            .into(),
        (_, cause, _) => format!("signing in failed ({cause}); check the URL and the server's log"),
    }
}

fn safe(said: &str) -> String {
    text::line(&text::clip(said, MESSAGE_CHARS))
}

fn cause(error: &Error) -> String {
    safe(&error.source().map_or_else(|| error.to_string(), ToString::to_string))
}

fn with_next_step(said: &DbError) -> String {
    let step = match said.code().code() {
        "3D000" => "create it with createdb, or mend the URL",
        "28000" | "28P01" => "check the URL's user and sslmode, and the server's pg_hba.conf",
        "42501" => "the URL's user must own the database, or a schema named sealpoint in it",
        "53100" => "free some of its disk",
        "53300" => "raise max_connections, or put a pooler in between",
        "55P03" => "end the session that holds the lock, which pg_locks shows",
        "57014" => "if statement_timeout ended it, raise that for this role",
        "57P01" | "57P02" | "57P03" => "try again when it is up",
        _ => "see the server's log",
    };
    format!("{}; {step}", safe(said.message()))
}
