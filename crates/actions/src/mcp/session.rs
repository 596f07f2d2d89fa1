//! One server from its handshake to its end, whichever way it is reached.

mod list;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use sealpoint_core::limits::UPSTREAM_ERROR_CHARS;
use sealpoint_core::mcp::Server;
use sealpoint_core::redact::Redactor;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::text;
use sealpoint_mcp::revision::{self, LATEST_HANDSHAKE, STATELESS};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::local::{Keepers, Local};
use super::remote::Remote;
use super::rpc::{self, Failure, Outgoing, Response};
use crate::progress::Progress;
use crate::refusal::failed;
use crate::senders::Job;

/// The TypeScript SDK still takes this revision, in which tools are listed and called as in the next.
const EARLIEST: &str = "2024-10-07";

pub struct Session {
    transport: Transport,
    pub revision: Option<&'static str>,
    last_id: AtomicU64,
}

enum Transport {
    Local(Arc<Local>),
    Remote(Box<Remote>),
}

/// A result as the server wrote it, and its redactor.
type RawResult = (Box<RawValue>, Redactor);

/// A response, with what scrubs it.
pub struct ServerReply {
    pub response: Option<Response>,
    pub redactor: Redactor,
}

impl ServerReply {
    pub fn result(self, asked: &str) -> Result<RawResult, Refusal> {
        let error = match self.response {
            Some(Ok(result)) => return Ok((result, self.redactor)),
            Some(Err(Failure::Error(error))) => error,
            Some(Err(Failure::Unreadable(why))) => {
                return Err(failed(format!(
                    "The server's answer to {asked} can't be read: {why}."
                )));
            }
            None => Value::Null,
        };
        let said = error.get("message").unwrap_or(&error).as_str().unwrap_or("no reason");
        let code = error.get("code").and_then(Value::as_i64).unwrap_or_default();
        let said = text::clip(&self.redactor.scrub_text(said.to_owned()), UPSTREAM_ERROR_CHARS);
        Err(failed(format!("The server answered {asked} with error {code}: {said}.")))
    }
}

impl Session {
    /// Nothing that this sends is part of a call.
    pub async fn begin(server: &Server, job: &Job<'_>, keepers: &Keepers) -> Result<Self, Refusal> {
        let transport = match server {
            Server::Remote(remote) => Transport::Remote(Box::new(Remote::new(remote.clone()))),
            Server::Local(local) => Transport::Local(Local::start(local, job, keepers)?),
        };
        let mut session = Self { transport, revision: None, last_id: AtomicU64::new(0) };
        let capabilities = match &session.transport {
            Transport::Local(local) if local.offers_roots => json!({"roots": {}}),
            _ => json!({}),
        };
        let hello = format!(
            r#""protocolVersion":{},"capabilities":{capabilities},"clientInfo":{}"#,
            json!(LATEST_HANDSHAKE),
            rpc::client_info()
        );
        match session.ask(job, "initialize", &hello).await {
            Ok((result, redactor)) => {
                let result: Value = serde_json::from_str(result.get()).unwrap_or_default();
                let named =
                    result.get("protocolVersion").and_then(Value::as_str).unwrap_or_default();
                session.revision =
                    revision::with_handshake(named).or((named == EARLIEST).then_some(EARLIEST));
                if session.revision.is_none() {
                    let named = text::quoted(&redactor.scrub_text(named.to_owned()));
                    return Err(failed(format!(
                        "The server's handshake names the revision {named} of MCP, and Sealpoint \
                         takes {EARLIEST} to {LATEST_HANDSHAKE} there."
                    )));
                }
                session.notify(job, "notifications/initialized", "").await?;
            }
            Err(failed) if failed.code != Code::TargetFailed || !session.is_running() => {
                return Err(failed);
            }
            // The newest revision has no handshake, and may turn one down with a bare HTTP status.
            Err(refused) => {
                session.revision = Some(STATELESS);
                session.ask(job, "server/discover", "").await.map_err(|_| refused)?;
            }
        }
        Ok(session)
    }

    pub fn is_running(&self) -> bool {
        match &self.transport {
            Transport::Local(local) => local.is_running(),
            Transport::Remote(remote) => remote.is_running(),
        }
    }

    pub fn request(&self, method: &str, members: &str) -> Outgoing {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        Outgoing::new(Some(id), method, members, self.revision)
    }

    async fn ask(&self, job: &Job<'_>, method: &str, members: &str) -> Result<RawResult, Refusal> {
        self.control(job, self.request(method, members)).await?.result(method)
    }

    pub async fn notify(&self, job: &Job<'_>, method: &str, members: &str) -> Result<(), Refusal> {
        self.control(job, Outgoing::new(None, method, members, self.revision)).await.map(drop)
    }

    /// Sends something that is not the call, and so doesn't count as the call having left.
    async fn control(&self, job: &Job<'_>, message: Outgoing) -> Result<ServerReply, Refusal> {
        self.exchange(job, message, &Progress::new(job.progress.lease()), &|_, _| ()).await
    }

    pub async fn exchange(
        &self,
        job: &Job<'_>,
        message: Outgoing,
        progress: &Progress,
        report: &(dyn Fn(Value, &Redactor) + Sync),
    ) -> Result<ServerReply, Refusal> {
        match &self.transport {
            Transport::Local(local) => local.exchange(job, message, progress, report).await,
            Transport::Remote(remote) => remote.exchange(job, message, progress, report).await,
        }
    }
}
