//! What the senders need of the vault beyond a call's own secrets. The daemon provides it.

use sealpoint_core::action::Action;
use sealpoint_core::gate::Lease;
use sealpoint_core::http::proxy::Proxy;
use sealpoint_core::refusal::Refusal;
use sealpoint_core::secret::{SecretValue, Secrets};

/// Each method that takes a lease fails once the lease has ended.
pub trait Custody: Send + Sync {
    /// The `outbound-proxy`, with the secrets that it names.
    fn proxy(&self, lease: &Lease) -> Result<Option<(Proxy, Secrets)>, Refusal>;

    /// The open vault's revision, and all that no result may show. `None` if that revision is `known`.
    fn to_redact(&self, known: Option<u64>) -> Result<Option<(u64, Vec<SecretValue>)>, Refusal>;

    /// The stored login, if it was made for this action's server.
    fn login(&self, action: &Action, lease: &Lease) -> Result<Option<SecretValue>, Refusal>;

    /// Taken before a token is asked for, so that one which has arrived can be stored despite a lock.
    fn deposit(&self, action: &Action, renewal: bool, lease: &Lease) -> Result<Deposit, Refusal>;
}

/// Stores one login, and waits for the disk. It can't read or send anything.
pub type Deposit = Box<dyn FnOnce(SecretValue) -> Result<(), Refusal> + Send>;
