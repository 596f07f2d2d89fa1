//! What the senders need of the vault beyond a call's own secrets. The engine provides it.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sealpoint_core::action::Action;
use sealpoint_core::change::Change;
use sealpoint_core::http::proxy::Proxy;
use sealpoint_core::name::{ActionName, SecretName};
use sealpoint_core::permit::SendLease;
use sealpoint_core::redact::Matcher;
use sealpoint_core::refusal::Refusal;
use sealpoint_core::secret::{SecretValue, Secrets};
use sealpoint_core::sync::hold;

/// Each method that takes a lease fails once its epoch has ended.
pub trait VaultAccess: Send + Sync {
    /// The `outbound-proxy`, with the secrets that it names.
    fn proxy(&self, lease: &SendLease) -> Result<Option<(Proxy, Secrets)>, Refusal>;

    /// The open vault's revision, and a matcher of all that no result may show. `None` if that
    /// revision is `known`. `fetched` are the values that came from secret managers, oldest first.
    fn matcher(
        &self,
        known: Option<u64>,
        fetched: &[(SecretName, SecretValue)],
    ) -> Result<Option<(u64, Matcher)>, Refusal>;

    /// The stored login, if it was made for this action's server.
    fn login(&self, action: &Action, lease: &SendLease) -> Result<Option<SecretValue>, Refusal>;

    /// Stores `changes`, and waits for the disk.
    fn store(&self, changes: &[Change], lease: &SendLease) -> Result<(), Refusal>;

    /// Keeps `next` on disk for as long as the vault still has `stored`. Works after a lock too.
    fn set_aside(&self, action: &ActionName, stored: &SecretValue, next: &SecretValue);

    /// The login that was set aside to replace `stored`.
    fn renewal(&self, action: &ActionName, stored: &SecretValue) -> Option<SecretValue>;

    fn renewals(&self) -> Renewals;

    /// Waits until no other replica renews this login, and catches up with the vault. `None` outside
    /// a cluster.
    fn cluster_turn(&self, action: &ActionName, lease: &SendLease) -> Option<TakingTurn>;
}

pub type Waiting<T> = Pin<Box<dyn Future<Output = T> + Send>>;
pub type TakingTurn = Waiting<Result<Box<dyn ClusterTurn>, Refusal>>;

/// One replica's turn at a login. `stored` is the login as the vault has it, and times are since boot.
pub trait ClusterTurn: Send + Sync {
    /// Lapses before another replica can take the turn over.
    fn lease(&self) -> &SendLease;

    /// The login that any replica has set aside to replace `stored`.
    fn renewal(&self, stored: &SecretValue) -> Option<SecretValue>;

    fn set_aside(&mut self, stored: &SecretValue, next: &SecretValue);

    /// The latest access token since the unlock, and when its use ends.
    fn token(&self, stored: &SecretValue) -> Option<(SecretValue, Option<Duration>)>;

    fn share(&mut self, stored: &SecretValue, token: &SecretValue, until: Option<Duration>);

    /// Passes on what was set aside or shared. A turn that is dropped passes on nothing.
    fn release(self: Box<Self>) -> Waiting<()>;
}

/// Who is renewing which action's login. A renewal can outlast its epoch, and the next epoch must not
/// spend the same refresh token again.
#[derive(Clone, Default)]
pub struct Renewals(Arc<Mutex<HashMap<ActionName, Arc<tokio::sync::Mutex<()>>>>>);

impl Renewals {
    pub(crate) async fn turn(&self, action: &ActionName) -> tokio::sync::OwnedMutexGuard<()> {
        let turn = Arc::clone(hold(&self.0).entry(action.clone()).or_default());
        turn.lock_owned().await
    }

    pub fn are_over(&self) -> bool {
        hold(&self.0).values().all(|turn| turn.try_lock().is_ok())
    }
}
