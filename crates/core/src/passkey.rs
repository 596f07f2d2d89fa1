//! An enrolled passkey. All of it is public: it can check a touch, and not make one.

use serde::{Deserialize, Serialize};

use crate::time::Time;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Passkey {
    /// Chosen by the owner.
    pub name: String,
    pub added: Time,
    /// The console at which it was enrolled. Every page on localhost can ask for a touch, and only
    /// this one's counts.
    pub origin: String,
    pub credential_id: Vec<u8>,
    pub user_handle: Vec<u8>,
    /// The public key and the authenticator's state at enrolment, in `webauthn_rp`'s encoding.
    pub key: Vec<u8>,
    pub state: Vec<u8>,
}
