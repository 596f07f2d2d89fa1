//! Why a request was not carried out.

use std::fmt::Display;

use http::StatusCode;
use sealpoint_core::name::Invalid;

pub type Handled<T = serde_json::Value> = Result<T, Problem>;

#[derive(Debug)]
pub struct Problem {
    pub status: StatusCode,
    pub message: String,
}

impl Problem {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn refused(message: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn signed_out() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "you are not signed in")
    }

    /// The page then asks for the proof, and sends the request again with it.
    pub fn needs_proof(what: &str) -> Self {
        Self::new(StatusCode::PRECONDITION_REQUIRED, format!("{what} That takes your passphrase."))
    }

    pub fn unexpected() -> Self {
        Self::refused("the daemon is of another version; run sp stop and start again")
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        Self::new(StatusCode::BAD_REQUEST, invalid)
    }
}
