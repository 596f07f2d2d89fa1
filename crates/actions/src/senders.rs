//! The one way out for a call: it ends with its result, at its timeout, or at the lock.

use std::sync::Arc;

use sealpoint_core::call::{Call, Request};
use sealpoint_core::gate::Abort;
use sealpoint_core::name::ActionName;
use sealpoint_core::outcome::Outcome;
use sealpoint_core::permit::Recorded;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::secret::Secrets;
use tokio::sync::Notify;

use crate::http::HttpSender;
use crate::progress::Progress;

/// The senders of one epoch, with their idle connections.
#[derive(Default)]
pub struct Senders {
    http: HttpSender,
}

/// Tells a call of the lock, also while it has no socket yet.
#[derive(Default)]
struct LockSignal(Notify);

impl Abort for LockSignal {
    fn abort(&self) {
        self.0.notify_one();
    }
}

impl Senders {
    pub fn new() -> Self {
        Self::default()
    }

    /// Closes the idle connections of an action that was changed or removed.
    pub fn forget(&self, action: &ActionName) {
        self.http.forget(action);
    }

    /// Sends the call once. A refusal says truthfully whether the target may have acted.
    pub async fn send(&self, call: Recorded<Call>, secrets: Secrets) -> Result<Outcome, Refusal> {
        let (call, lease) = call.spend()?;
        let locked = Arc::new(LockSignal::default());
        lease.attach(Arc::<LockSignal>::downgrade(&locked))?;

        let action = Arc::clone(&call.action);
        let progress = Progress::default();
        let sending = match call.into_request() {
            Request::Http(request) => self.http.send(&action, request, secrets, &lease, &progress),
        };
        let ended = tokio::select! {
            biased;
            () = locked.0.notified() => Err(Refusal::overtaken()),
            ended = sending => ended,
            () = tokio::time::sleep(action.timeout.0) => {
                let (timeout, stage) = (action.timeout, progress.stage());
                let message = format!("The action's timeout of {timeout} ran out {stage}.");
                Err(Refusal::new(Code::Timeout, message))
            }
        };
        // The lock shows below as a broken connection, but it is the lock that ended the call.
        ended.map_err(|failure| lease.check().err().unwrap_or(failure).executed(progress.abort()))
    }
}
