//! `replica.json`: who a replica is, and where its cluster's database is.

use sealpoint_audit::{AuditKeys, Signer};
use sealpoint_core::cluster::ReplicaId;
use sealpoint_core::id::random;
use sealpoint_core::limits::KIB;
use sealpoint_core::name::ReplicaName;
use sealpoint_core::op::OpError;
use sealpoint_os::file;
use sealpoint_postgres::Address;
use sealpoint_store::{Home, replace};
use sealpoint_vault::ClusterKey;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const FORMAT: u32 = 1;
const FILE_BYTES: usize = 64 * KIB;

#[derive(Serialize, Deserialize)]
pub struct Identity {
    format: u32,
    pub id: ReplicaId,
    pub database: Address,
    /// Of the keys that sign its statuses and messages.
    #[serde(with = "hex")]
    seed: [u8; 32],
    /// The same in every replica.
    #[serde(with = "hex")]
    pub(crate) cluster_secret: [u8; 32],
}

impl Identity {
    pub fn first(name: &ReplicaName, database: Address) -> Self {
        let (id, seed, cluster_secret) = (ReplicaId::fresh(name), random(), random());
        Self { format: FORMAT, id, database, seed, cluster_secret }
    }

    /// That of a further replica in the same cluster.
    pub fn further(&self, name: &ReplicaName) -> Self {
        Self { cluster_secret: self.cluster_secret, ..Self::first(name, self.database.clone()) }
    }

    pub fn read(home: &Home) -> Result<Self, OpError> {
        let path = home.replica();
        let unusable = |why: &str| {
            OpError::invalid(format!("{} {why}; mend it, or add this replica anew", path.display()))
        };
        let bytes = file::start_of_regular(&path, FILE_BYTES);
        let bytes = bytes.ok_or_else(|| unusable("can't be read"))?;
        // Its owner may have edited the database's address.
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let fields: Value = serde_json::from_slice(json).map_err(|_| unusable("is not JSON"))?;
        if fields.get("format").and_then(Value::as_u64) > Some(FORMAT.into()) {
            return Err(OpError::invalid("this replica's home is a newer Sealpoint's; upgrade sp"));
        }
        Self::deserialize(fields).map_err(|why| unusable(&format!("is damaged ({why})")))
    }

    /// From here on, `home` is a replica.
    pub fn write(&self, home: &Home) -> Result<(), OpError> {
        Ok(replace(&home.replica(), format!("{:#}\n", json!(self)).as_bytes())?)
    }

    pub fn signer(&self) -> Signer {
        AuditKeys::derive(&self.seed).into_signer()
    }

    pub fn cluster_key(&self) -> Result<ClusterKey, OpError> {
        Ok(ClusterKey::derive(&self.cluster_secret)?)
    }
}
