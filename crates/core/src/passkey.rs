//! A passkey as the vault stores it. All of it is public: it can check a touch, and not make one.

use serde::{Deserialize, Serialize};

use crate::time::Time;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Passkey {
    /// The owner's own word for it.
    pub name: String,
    pub added: Time,
    /// The console at which it was enrolled. Every page on localhost can ask for a touch, and only
    /// this one's counts.
    pub origin: String,
    #[serde(with = "hex")]
    pub credential_id: Vec<u8>,
    #[serde(with = "hex")]
    pub user_handle: Vec<u8>,
    /// The public key and the authenticator's state at enrolment, in `webauthn_rp`'s encoding.
    #[serde(with = "hex")]
    pub key: Vec<u8>,
    #[serde(with = "hex")]
    pub state: Vec<u8>,
}
