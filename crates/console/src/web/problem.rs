//! Why a request was not carried out.

use std::fmt::Display;

use http::StatusCode;
use sealpoint_core::name::Invalid;
use sealpoint_core::op::OpError;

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

    /// The page then asks for the passphrase, and sends the request again with it.
    pub fn needs_passphrase(message: impl Display) -> Self {
        Self::new(StatusCode::PRECONDITION_FAILED, message)
    }

    pub fn signed_out() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "you are not signed in")
    }
}

impl From<OpError> for Problem {
    fn from(error: OpError) -> Self {
        match error {
            // As for the passphrase, but a passkey will do too.
            OpError::NeedsProof(_) => Self::new(StatusCode::PRECONDITION_REQUIRED, error),
            OpError::SignedOut => Self::signed_out(),
            OpError::Refused(_) | OpError::Invalid(_) => Self::refused(error),
        }
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        Self::new(StatusCode::BAD_REQUEST, invalid)
    }
}
