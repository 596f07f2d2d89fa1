//! The proxy's end of the stand-in for `ssh`: a tunnel that carries one command's streams.

mod alias;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{Request, StatusCode};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use sealpoint_core::http::base::Origin;
use sealpoint_core::id::CallId;
use sealpoint_core::ssh::Destination;
use sealpoint_core::ssh::config::Resolved;
use sealpoint_core::stream::{SSH_STREAM, SshStream};
use sealpoint_core::transcript::Stream;
use sealpoint_wire::frame;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::connection::ToolConnection;
use super::daemon::CallEvent;
use super::intercept::copy_input;
use super::reply::{self, Reply};

/// Holds an [`Asked`], as JSON in base64.
pub const HEADER: &str = "sealpoint-ssh";
/// What `ssh` exits with when the fault is not the command's.
pub const FAILED: u8 = 255;

/// To the stand-in, in frames.
#[derive(Serialize, Deserialize)]
pub enum SshFrame {
    Data(Stream),
    Exit(u8),
}

/// From the stand-in.
#[derive(Serialize, Deserialize)]
pub struct Asked {
    pub place: Place,
    /// False where the sandbox keeps the stand-in from reading the owner's `~/.ssh/config`.
    pub is_resolved: bool,
    /// The owner's own command for git may then name another configuration.
    #[serde(default)]
    pub is_for_git: bool,
    /// False where the user is only `ssh`'s default, and any action for the host will do.
    pub user_is_named: bool,
    /// Without one, the answer only says whether an action has the host.
    pub command: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Place {
    pub user: Option<String>,
    pub host: String,
    pub port: Option<String>,
}

impl Place {
    /// With what `ssh -G` has printed about it.
    pub fn resolved(self, printed: &[u8]) -> Self {
        let resolved = Resolved::read(printed);
        let get = |option| resolved.get(option).map(str::to_owned);
        Self {
            user: get("user").or(self.user),
            host: get("hostname").unwrap_or(self.host),
            port: get("port").or(self.port),
        }
    }
}

/// The arguments of the call, or `None` if no action has the host.
async fn call_arguments(asked: Asked, has_action: impl Fn(&Origin) -> bool) -> Option<String> {
    let Asked { mut place, is_resolved, is_for_git, user_is_named, command } = asked;
    if !is_resolved {
        place =
            tokio::task::spawn_blocking(move || alias::resolve(place, is_for_git)).await.ok()?;
    }
    let (user, port) = (place.user.as_deref(), place.port.as_deref());
    let to = Destination::of(user.unwrap_or("-"), &place.host, port.unwrap_or("22")).ok();
    let to = to.filter(|to| has_action(&to.origin))?.to_string();
    let request = serde_json::value::to_raw_value(&json!({"command": command})).ok()?;
    serde_json::to_string(&SshStream { to, user_is_named, request }).ok()
}

pub async fn answer(
    client: &ToolConnection,
    has_action: impl Fn(&Origin) -> bool,
    request: Request<Incoming>,
) -> Reply {
    let header = request.headers().get(HEADER).and_then(|value| STANDARD.decode(value).ok());
    let Some(asked) = header.and_then(|json| serde_json::from_slice::<Asked>(&json).ok()) else {
        return reply::plain(StatusCode::BAD_REQUEST, String::new());
    };
    let has_command = asked.command.is_some();
    let Some(arguments) = call_arguments(asked, has_action).await else {
        return reply::plain(StatusCode::NOT_FOUND, String::new());
    };
    if !has_command {
        return reply::plain(StatusCode::OK, String::new());
    }
    let called = client.call(SSH_STREAM, &arguments, None);
    tokio::spawn(async move {
        let (from, mut to) =
            tokio::io::split(TokioIo::new(hyper::upgrade::on(request).await.ok()?));
        let mut send = async |message: SshFrame, payload: &[u8]| {
            let mut bytes = Vec::new();
            frame::encode(&mut bytes, &message, payload);
            to.write_all(&bytes).await.ok()
        };
        let (id, ended) = match called {
            Err(refusal) => (CallId::fresh(), Err(refusal)),
            Ok(mut call) => {
                tokio::spawn(copy_input(from, call.input.clone()));
                loop {
                    match call.next().await {
                        CallEvent::Data(stream, bytes) => {
                            send(SshFrame::Data(stream), &bytes).await?
                        }
                        CallEvent::End(ended) => break (call.id.clone(), ended),
                        CallEvent::Head(_) | CallEvent::Trailers(_) => {}
                    }
                }
            }
        };
        let (code, complaint) = match ended {
            Ok(result) => exit_status(&serde_json::from_slice(&result).unwrap_or_default()),
            Err(refusal) => (FAILED, Some(refusal.in_result(&id).1)),
        };
        if let Some(complaint) = complaint {
            let line = format!("Sealpoint: {}\n", sealpoint_core::text::line(&complaint));
            send(SshFrame::Data(Stream::Stderr), line.as_bytes()).await?;
        }
        send(SshFrame::Exit(code), &[]).await
    });
    reply::plain(StatusCode::OK, String::new())
}

fn exit_status(result: &Value) -> (u8, Option<String>) {
    let field = |place: &str| result.get("structuredContent")?.pointer(place);
    let complaint = field("/error/message").and_then(Value::as_str);
    match (complaint, field("/exit_code").and_then(Value::as_u64)) {
        (None, Some(code)) => (code.try_into().unwrap_or(FAILED), None),
        (complaint, _) => (FAILED, complaint.map(Into::into)),
    }
}
