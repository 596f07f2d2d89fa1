//! The replicas that a vault vouches for. The list is in its header, so a locked replica can read it.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::id::random;
use crate::name::{Invalid, ReplicaName};
use crate::time::Time;

/// Those that serve, and those that were ever added.
const REPLICAS: usize = 16;
const LISTED_REPLICAS: usize = 64;

/// A replica's name, a dot and eight hexadecimal digits. A name may be used again, and an id never.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ReplicaId(String);

impl ReplicaId {
    pub fn fresh(name: &ReplicaName) -> Self {
        Self(format!("{name}.{}", hex::encode(random::<4>())))
    }

    pub fn name(&self) -> &str {
        self.0.split('.').next().unwrap_or_default()
    }

    /// Safe as the name of a file.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for ReplicaId {
    type Error = Invalid;

    fn try_from(id: String) -> Result<Self, Invalid> {
        let fits = |(name, digits): (&str, &str)| {
            name.parse::<ReplicaName>().is_ok() && hex::decode_to_slice(digits, &mut [0; 4]).is_ok()
        };
        let is_id = id.split_once('.').is_some_and(fits);
        if is_id { Ok(Self(id)) } else { Err(Invalid("that is not a replica's id".into())) }
    }
}

impl fmt::Display for ReplicaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Replica {
    pub id: ReplicaId,
    /// The public keys of its identity, and the id of its chain, both in the log's own format.
    pub keys: Value,
    pub log: Value,
    pub added: Time,
    pub removed: Option<Removal>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Removal {
    pub time: Time,
    /// A row that its chain must still hold: its number and its hash.
    pub rows: u64,
    pub head: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Roster {
    /// A removed one stays, so that its chain is missed if it goes.
    pub replicas: Vec<Replica>,
    /// The replica that made this revision, and whose chain records it.
    pub author: Option<ReplicaId>,
    /// The latest changes of the audit keys, oldest first, in the log's own format.
    pub successions: Vec<Value>,
}

impl Roster {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn members(&self) -> impl Iterator<Item = &Replica> {
        self.replicas.iter().filter(|replica| replica.removed.is_none())
    }

    pub fn member(&self, id: &ReplicaId) -> Option<&Replica> {
        self.members().find(|replica| replica.id == *id)
    }

    pub fn named(&self, name: &ReplicaName) -> Option<&Replica> {
        self.members().find(|replica| replica.id.name() == name.as_str())
    }

    /// Describes the change for the log.
    pub fn add(&mut self, replica: &Replica) -> Result<String, Invalid> {
        let name = replica.id.name();
        if self.members().any(|other| other.id.name() == name) {
            return Err(Invalid(format!(
                "there is a replica {name} already; choose another name, or see `sp cluster status`"
            )));
        }
        if self.members().count() >= REPLICAS {
            return Err(Invalid(format!("a cluster has {REPLICAS} replicas at most; remove one")));
        }
        if self.replicas.len() >= LISTED_REPLICAS {
            return Err(Invalid(format!(
                "a vault lists {LISTED_REPLICAS} replicas at most, the removed ones included"
            )));
        }
        self.replicas.push(replica.clone());
        Ok(format!("add replica {name}"))
    }

    pub fn remove(&mut self, id: &ReplicaId, removal: &Removal) -> Result<String, Invalid> {
        let name = id.name();
        let found = self.replicas.iter_mut().find(|it| it.id == *id && it.removed.is_none());
        let unknown = || Invalid(format!("there is no replica {name}; see `sp cluster status`"));
        found.ok_or_else(unknown)?.removed = Some(removal.clone());
        Ok(format!("remove replica {name}"))
    }
}
