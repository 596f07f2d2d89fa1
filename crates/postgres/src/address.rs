//! Where a cluster's database is.

use std::fmt;
use std::str::FromStr;

use sealpoint_core::name::Invalid;
use serde::{Deserialize, Serialize};

/// A PostgreSQL URL without a password.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Address(pub(crate) String);

impl FromStr for Address {
    type Err = Invalid;

    fn from_str(url: &str) -> Result<Self, Invalid> {
        url.parse::<tokio_postgres::Config>().map_err(|why| Invalid(why.to_string()))?;
        Ok(Self(url.to_owned()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
