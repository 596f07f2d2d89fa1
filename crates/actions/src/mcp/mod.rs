//! Calls a tool of an upstream MCP server, once.
//!
//! Whatever may be tried again (starting the server, the handshake, the list of tools) happens before
//! the call is written. After that, every failure is the call's end.

mod events;
mod input;
mod keepers;
mod local;
mod place;
mod remote;
mod rpc;
mod session;

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use sealpoint_core::action::{Action, Target};
use sealpoint_core::limits::{CLOSE_WAIT, PROGRESS_REPORTS, RECORDED_CHARS};
use sealpoint_core::mcp::pin::{Pin, own_name};
use sealpoint_core::mcp::{Request, Server};
use sealpoint_core::name::ActionName;
use sealpoint_core::outcome::Outcome;
use sealpoint_core::redact::Redactor;
use sealpoint_core::refusal::{Code, Executed, Refusal};
use sealpoint_core::sync::hold;
use sealpoint_core::text;
use sealpoint_core::tool::Report;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

pub(crate) use self::input::Unread;
pub use self::local::Keepers;
use self::place::Place;
use self::session::Session;
use crate::progress::{Progress, Stage};
use crate::refusal::timed_out;
use crate::senders::{Caller, Job};

/// How many processes one action may have, each for another project.
const PROJECT_SERVERS: usize = 16;

/// One action's servers, the one that was last called at the end.
type Upstreams = Vec<(Place, Arc<Upstream>)>;

pub(crate) struct McpSender {
    upstreams: Mutex<HashMap<ActionName, Upstreams>>,
    keepers: Keepers,
}

/// Servers share nothing, so one that is broken or slow holds up no other.
struct Upstream {
    action: Arc<Action>,
    state: tokio::sync::Mutex<Option<Checked>>,
}

/// A running server, with what it offered when it was last asked.
#[derive(Clone)]
struct Checked {
    session: Arc<Session>,
    offered: Arc<Vec<Value>>,
    asked_at: Instant,
}

impl<'a> Job<'a> {
    /// The caller, if `progress` is that of the call itself and not of a message beside it.
    fn caller_of(&self, progress: &Progress) -> Option<&'a Caller<'a>> {
        std::ptr::eq(progress, self.progress).then_some(self.caller)
    }
}

impl McpSender {
    pub fn new(keepers: Keepers) -> Self {
        Self { upstreams: Mutex::default(), keepers }
    }

    /// The server ends when its last call has.
    pub fn forget(&self, action: &ActionName) {
        hold(&self.upstreams).remove(action);
    }

    /// The server for this call. At the limit, it takes the place of the one that has been idle longest.
    fn upstream(&self, job: &Job<'_>) -> Result<Arc<Upstream>, Refusal> {
        let place = match &job.action.target {
            Target::Mcp(target) if let Server::Local(local) = &target.server => {
                Place::of(local, job.caller.project)
            }
            _ => Place::default(),
        };
        let mut upstreams = hold(&self.upstreams);
        let all = upstreams.entry(job.action.name.clone()).or_default();
        all.retain(|(_, upstream)| upstream.action == *job.action);
        let kept = all.iter().position(|(its, _)| *its == place).map(|at| all.remove(at).1);
        if all.len() >= PROJECT_SERVERS {
            let idle = all.iter().position(|(_, upstream)| Arc::strong_count(upstream) == 1);
            all.remove(idle.ok_or_else(|| {
                let message =
                    format!("This server is at work in {PROJECT_SERVERS} other projects.");
                Refusal::new(Code::Busy, message)
            })?);
        }
        let new = || Upstream { action: Arc::clone(job.action), state: Default::default() };
        let upstream = kept.unwrap_or_else(|| Arc::new(new()));
        all.push((place, Arc::clone(&upstream)));
        Ok(upstream)
    }

    pub async fn send(&self, request: Request, job: &Job<'_>) -> Result<Outcome, Refusal> {
        let upstream = self.upstream(job)?;
        let deadline = Instant::now() + job.timeout;
        let late = |stage| timed_out(job.timeout, stage);
        let Caller { session: own, slots, cancelled, .. } = job.caller;
        let ready = async {
            slots.upstream_call(&own.of(&job.action.name)).await;
            upstream.ready(job, &self.keepers).await
        };
        let checked = timeout_at(deadline, ready).await.map_err(|_| late(Stage::Starting))?;
        let Checked { session, offered, .. } = checked?;
        let Request::Call { pin, arguments } = request else {
            return Outcome::tool(&json!({"tools": *offered}).to_string(), &Redactor::new([]));
        };
        still_offered(&pin, &offered, job)?;

        let members = format!(r#""name":{},"arguments":{arguments}"#, json!(pin.own_name()));
        let mut message = session.request("tools/call", &members);
        if session.revision == Some(sealpoint_mcp::revision::STATELESS) {
            message.mirror(pin.own_name(), pin.definition.get("inputSchema"), &arguments);
        }
        let (id, reports) = (message.id, AtomicUsize::new(0));
        let report = |params: Value, redactor: &Redactor| {
            if let Some(report) = read_report(&params, redactor)
                && reports.fetch_add(1, Ordering::Relaxed) < PROGRESS_REPORTS
            {
                (job.caller.report)(report);
            }
        };
        let given_up = tokio::select! {
            biased;
            reply = session.exchange(job, message, job.progress, &report) => {
                // An error doesn't say whether it came before the tool ran or after.
                let (result, redactor) = reply?.result("the call")?;
                return job.caller.compute(result.get().len(), move || Outcome::tool(result.get(), &redactor)).await;
            }
            () = cancelled.notified() => Refusal::cancelled(),
            () = sleep_until(deadline) => late(Stage::Sending),
        };
        // The notice takes the action's credential, which may have been changed or removed.
        let changed = job.progress.lease().check().is_err_and(|why| why.code == Code::NotAllowed);
        if job.progress.give_up() != Executed::No && !changed {
            let job = &Job { progress: &Progress::new(&job.progress.lease().of_epoch()), ..*job };
            let members = format!(r#""requestId":{}"#, json!(id));
            let _ =
                timeout(CLOSE_WAIT, session.notify(job, "notifications/cancelled", &members)).await;
        }
        Err(given_up)
    }
}

impl Upstream {
    /// A running server, with a list of tools that was asked for after this call came. A server need
    /// not announce a change, so no older list will do. Calls that wait together share one.
    async fn ready(&self, job: &Job<'_>, keepers: &Keepers) -> Result<Checked, Refusal> {
        let Target::Mcp(target) = &self.action.target else {
            return Err(Refusal::new(Code::UnknownAction, "This is no MCP action."));
        };
        let came = Instant::now();
        let mut state = self.state.lock().await;
        if let Some(last) = state.clone().filter(|last| last.session.is_running()) {
            if last.asked_at > came {
                return Ok(last);
            }
            let mut checked = check(Arc::clone(&last.session), job).await;
            // A token that was turned down has been dropped, and listing tools is safe to repeat.
            if checked.as_ref().is_err_and(|failed| failed.code == Code::AuthorizationNeeded) {
                checked = check(Arc::clone(&last.session), job).await;
            }
            match checked {
                Ok(checked) => return Ok(state.insert(checked).clone()),
                // Other sessions may have calls and state in it.
                Err(failed) if last.session.is_running() => return Err(failed),
                Err(_) => {}
            }
        }
        *state = None;
        let session = Arc::new(Session::begin(&target.server, job, keepers).await?);
        Ok(state.insert(check(session, job).await?).clone())
    }
}

async fn check(session: Arc<Session>, job: &Job<'_>) -> Result<Checked, Refusal> {
    let asked_at = Instant::now();
    let offered = Arc::new(session.tools(job).await?);
    Ok(Checked { session, offered, asked_at })
}

fn still_offered(pin: &Pin, offered: &[Value], job: &Job<'_>) -> Result<(), Refusal> {
    let now = offered.iter().find(|tool| own_name(tool) == pin.own_name());
    // A secret that the definition holds may have been stored since it was pinned or last listed.
    let scrubbed = |tool: &Value| {
        serde_json::from_slice::<Value>(&job.http.stored.scrub(tool.to_string().into())).ok()
    };
    let fits = |now: &Value| {
        pin.fits(now) || scrubbed(now).is_some_and(|now| Some(now) == scrubbed(&pin.definition))
    };
    if now.is_some_and(fits) {
        return Ok(());
    }
    let (what, name) =
        (if now.is_some() { "has changed" } else { "no longer offers" }, &job.action.name);
    let message = format!(
        "The server {what} this tool since the user accepted it, so it is withheld. The user can see \
         the difference with sp action refresh {name}."
    );
    Err(Refusal::new(Code::NotAllowed, message))
}

fn read_report(params: &Value, redactor: &Redactor) -> Option<Report> {
    let scrubbed = |said: &str| text::clip(&redactor.scrub_text(said.to_owned()), RECORDED_CHARS);
    Some(Report {
        progress: params.get("progress")?.as_f64()?,
        total: params.get("total").and_then(Value::as_f64),
        message: params.get("message").and_then(Value::as_str).map(scrubbed),
    })
}

struct OnDrop<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        if let Some(act) = self.0.take() {
            act();
        }
    }
}
