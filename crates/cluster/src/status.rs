//! What each replica says of itself in the database, under its own signature.

use sealpoint_audit::{PublicKeys, Signer, Statement};
use sealpoint_core::cluster::{Held, Load, ReplicaId, Roster, Timeline};
use serde::{Deserialize, Serialize};

const PURPOSE: &str = "status";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// Rises with each write, so that one which the network has delayed replaces no later one.
    pub beat: i64,
    /// Where it has found every lock and change that it knows of.
    pub timeline: Timeline,
    /// It has obeyed the locks up to this number, and the vault up to this revision.
    pub ended: i64,
    pub revision: i64,
    /// No daemon runs in its home.
    pub is_stopped: bool,
    pub held: Option<Held>,
    /// Its gate is open, and its front doors know that.
    pub is_open: bool,
    /// Why it can't open, though it has the key.
    pub problem: Option<String>,
    #[serde(with = "hex")]
    pub message_key: Vec<u8>,
    pub version: String,
    pub load: Load,
}

impl Status {
    pub(crate) fn sign(&self, signer: &Signer) -> Vec<u8> {
        Statement::write(signer, PURPOSE, &serde_json::to_vec(self).unwrap_or_default())
    }

    /// `None` unless the replica that the row is named for has signed it. It may have been removed since.
    pub fn read(row: &str, bytes: &[u8], roster: &Roster) -> Option<(ReplicaId, Self)> {
        let replica = roster.replicas.iter().find(|replica| replica.id.as_str() == row)?;
        let keys = PublicKeys::deserialize(&replica.keys).ok()?;
        let statement = Statement::read(bytes).filter(|it| it.is_by(&keys, PURPOSE))?;
        Some((replica.id.clone(), serde_json::from_slice(statement.body).ok()?))
    }
}
