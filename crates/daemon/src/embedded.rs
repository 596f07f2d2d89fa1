//! Runs one operation in the command's own process. It can't open the gate.

use sealpoint_core::op::{Op, OpError};
use sealpoint_core::reply::Reply;
use sealpoint_core::secret::DataKey;
use sealpoint_engine::OwnerConnection;
use sealpoint_os::lock::WriterLock;
use sealpoint_store::Home;
use sealpoint_vault::Sealed;

use crate::host::{Assembled, assemble};

/// A query needs only the key. Any other operation needs the home's lock.
pub fn embedded(
    home: &Home,
    lock: Option<WriterLock>,
    key: Option<&DataKey>,
    op: Op,
) -> Result<Reply, OpError> {
    match (lock, key, op) {
        (Some(lock), key, op) => {
            let Assembled { engine, log, copier, .. } = assemble(home, lock, None)?;
            let reply = OwnerConnection::new(&engine).handle(key.cloned(), None, op);
            log.close();
            copier.iter().for_each(|copier| copier.finish());
            reply
        }
        // Opening the vault shows that this is the owner, who may ask anything.
        (None, Some(key), Op::Query(query)) => {
            sealpoint_engine::query(&Sealed::read(&home.vault())?.open(key)?, query)
        }
        (None, ..) => Err(OpError::refused("this needs the owner's passphrase")),
    }
}

/// Brings a stopped replica's vault up to its cluster's, and passes on any lock that it still owes.
pub fn refresh(home: &Home, lock: WriterLock) -> Result<(), OpError> {
    let Assembled { engine, log, copier, .. } = assemble(home, lock, None)?;
    let refreshed = engine.cluster().map_or(Ok(()), |cluster| cluster.refresh());
    log.close();
    copier.iter().filter(|_| refreshed.is_ok()).for_each(|copier| copier.finish());
    refreshed
}
