//! The chains that a home's journals are read from.

use sealpoint_audit::LogError;
use sealpoint_audit::journal::Chains;
use sealpoint_vault::Sealed;

use crate::Home;

impl Home {
    /// Works in quarantine too: without a vault, the folders alone say which there are.
    pub fn journals(&self) -> Result<Chains, LogError> {
        let roster = Sealed::read(&self.vault()).map(|it| it.roster().clone()).unwrap_or_default();
        Chains::list(&self.audit(), &self.chains(), roster, self.is_replica())
    }
}
