//! The one way out for a call: it ends with its result, at its timeout, or at the lock.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use sealpoint_core::call::{Call, Request};
use sealpoint_core::gate::{Abort, Lease};
use sealpoint_core::limits::{FAREWELL, STREAM_LIFE};
use sealpoint_core::name::ActionName;
use sealpoint_core::outcome::Outcome;
use sealpoint_core::permit::Recorded;
use sealpoint_core::refusal::{Executed, Refusal};
use sealpoint_core::secret::Secrets;
use sealpoint_core::sync::hold;
use sealpoint_core::tool::Report;
use sealpoint_core::transcript::Transcript;
use tokio::sync::Notify;

use crate::custody::Custody;
use crate::duct::Duct;
use crate::http::HttpSender;
use crate::mcp::{self, Keepers, McpSender};
use crate::progress::Progress;
use crate::ssh::{self, Errand, SshSender};

/// The senders of one epoch, with their idle connections.
pub struct Senders {
    http: HttpSender,
    ssh: SshSender,
    mcp: McpSender,
}

/// Whoever waits for a call. Only an upstream server reports progress or takes a cancellation.
pub struct Caller<'a> {
    pub report: &'a (dyn Fn(Report) + Sync),
    pub cancelled: &'a Notify,
    /// For a call that came with streams.
    pub duct: Option<&'a Duct>,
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
    pub fn new(keepers: Keepers, custody: Box<dyn Custody>) -> Self {
        Self {
            http: HttpSender::new(custody),
            ssh: SshSender::default(),
            mcp: McpSender::new(keepers),
        }
    }

    /// Closes the idle connections of an action that was changed or removed.
    pub fn forget(&self, action: &ActionName) {
        self.http.forget(action);
        self.ssh.forget(action);
        self.mcp.forget(action);
    }

    /// Closes the idle connections that were made under another `outbound-proxy`.
    pub fn reroute(&self) {
        self.http.reroute();
    }

    /// Sends the call once. A refusal says truthfully whether the target may have acted.
    pub async fn send(
        &self,
        call: Recorded<Call>,
        secrets: Secrets,
        caller: &Caller<'_>,
    ) -> Result<Outcome, Refusal> {
        let (call, lease) = call.spend()?;
        let (action, timeout) = (Arc::clone(&call.action), call.timeout());
        let route = call.route().cloned().collect();
        let (lease, progress) = (&lease, &Progress::default());
        match call.into_request() {
            Request::Http(request) if let Some(duct) = caller.duct => {
                let streaming =
                    self.http.stream(&action, *request, duct, &secrets, lease, progress);
                supervise(Box::pin(streaming), STREAM_LIFE, lease, progress).await
            }
            Request::Http(request) => {
                let sending = self.http.send(&action, *request, &secrets, lease, progress);
                supervise(sending, timeout, lease, progress).await
            }
            Request::Mcp(request) => {
                let (action, secrets, http) = (&action, &secrets, &self.http);
                let errand =
                    mcp::Errand { action, secrets, timeout, lease, progress, caller, http };
                supervise(
                    Box::pin(self.mcp.send(request, errand)),
                    timeout + 2 * FAREWELL,
                    lease,
                    progress,
                )
                .await
            }
            Request::Login(step) => {
                let stepping = Box::pin(self.http.tokens.log_in(&action, step, &secrets, lease));
                supervise(stepping, timeout, lease, progress).await
            }
            // The owner's answer to its card was all that it asked for.
            Request::Credential { .. } => Ok(Outcome::granted(action.name.clone())),
            Request::Ssh(request) => {
                let transcript = &Mutex::new(Transcript::begin(&request.command, &request.stdin));
                let errand = Errand {
                    route,
                    secrets: &secrets,
                    timeout,
                    lease,
                    progress,
                    transcript,
                    duct: caller.duct,
                };
                // Boxed, so that no other kind of call carries room for a login.
                let running = Box::pin(self.ssh.run(&action.name, request, errand));
                // The sender keeps the time itself, in order to signal the command at its end.
                let limit = caller.duct.map_or(timeout, |_| STREAM_LIFE);
                let ended = supervise(running, limit + 2 * FAREWELL, lease, progress).await;
                let transcript = std::mem::take(&mut *hold(transcript));
                ssh::outcome(transcript, ended.err(), &secrets).await
            }
        }
    }
}

/// Lets `sending` go on until it ends, the time is up or the vault locks.
async fn supervise<T>(
    sending: impl Future<Output = Result<T, Refusal>>,
    timeout: Duration,
    lease: &Lease,
    progress: &Progress,
) -> Result<T, Refusal> {
    let locked = Arc::new(LockSignal::default());
    lease.attach(Arc::<LockSignal>::downgrade(&locked))?;
    let ended = tokio::select! {
        biased;
        () = locked.0.notified() => Err(Refusal::overtaken()),
        ended = sending => ended,
        () = tokio::time::sleep(timeout) => Err(progress.timed_out(timeout)),
    };
    // The lock shows below as a broken connection, but it is the lock that ended the call.
    ended.map_err(|failure| {
        let executed = match (progress.abort(), failure.executed) {
            (measured, Executed::No) => measured,
            (_, known) => known,
        };
        lease.check().err().unwrap_or(failure).executed(executed)
    })
}
