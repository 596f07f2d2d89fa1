//! The proxy's end of the stand-in for `ssh`: a tunnel that carries one command's streams.

mod alias;
mod push;

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::{Request, StatusCode};
use hyper::body::Incoming;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use sealpoint_core::git;
use sealpoint_core::http::base::Origin;
use sealpoint_core::id::CallId;
use sealpoint_core::limits::REFUSED_BODY_WAIT;
use sealpoint_core::refusal::Refusal;
use sealpoint_core::ssh::Destination;
use sealpoint_core::ssh::config::Resolved;
use sealpoint_core::stream::{SSH_STREAM, SshStream};
use sealpoint_core::transcript::Stream;
use sealpoint_wire::frame;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, BufReader, ReadHalf, WriteHalf};
use tokio::time::timeout;

use self::push::RepeatedList;
use super::connection::ToolConnection;
use super::daemon::{CallEvent, OpenCall};
use super::intercept::copy_input;
use super::rejection;
use super::reply::{self, Reply};

/// Holds an [`Asked`], as JSON in base64.
pub const HEADER: &str = "sealpoint-ssh";
/// What `ssh` exits with when the fault is not the command's.
pub const FAILED: u8 = 255;
const PRESENCE_INTERVAL: Duration = Duration::from_millis(250);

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

/// A command on a host that an action has.
struct Remote {
    to: String,
    user_is_named: bool,
    command: Option<String>,
}

type Input = BufReader<ReadHalf<TokioIo<Upgraded>>>;
struct Output(WriteHalf<TokioIo<Upgraded>>);
/// An MCP tool result, or a refusal with the id of its call.
type Ended = Result<Vec<u8>, (CallId, Refusal)>;

/// `None` if no action has the host.
async fn remote(asked: Asked, has_action: impl Fn(&Origin) -> bool) -> Option<Remote> {
    let Asked { mut place, is_resolved, is_for_git, user_is_named, command } = asked;
    if !is_resolved {
        place =
            tokio::task::spawn_blocking(move || alias::resolve(place, is_for_git)).await.ok()?;
    }
    let (user, port) = (place.user.as_deref(), place.port.as_deref());
    let to = Destination::of(user.unwrap_or("-"), &place.host, port.unwrap_or("22")).ok();
    let to = to.filter(|to| has_action(&to.origin))?.to_string();
    Some(Remote { to, user_is_named, command })
}

impl Remote {
    /// `start` is the start of the command's input.
    fn call(&self, client: &ToolConnection, start: &[u8]) -> Result<OpenCall, Refusal> {
        let request = match start {
            [] => json!({"command": self.command}),
            _ => json!({"command": self.command, "stdin_base64": STANDARD.encode(start)}),
        };
        let (to, user_is_named) = (self.to.clone(), self.user_is_named);
        let arguments = serde_json::value::to_raw_value(&request)
            .and_then(|request| serde_json::to_string(&SshStream { to, user_is_named, request }));
        client.call(SSH_STREAM, &arguments.unwrap_or_default(), None)
    }
}

pub async fn answer(
    client: &Arc<ToolConnection>,
    has_action: impl Fn(&Origin) -> bool,
    request: Request<Incoming>,
) -> Reply {
    let header = request.headers().get(HEADER).and_then(|value| STANDARD.decode(value).ok());
    let Some(asked) = header.and_then(|json| serde_json::from_slice::<Asked>(&json).ok()) else {
        return reply::plain(StatusCode::BAD_REQUEST, String::new());
    };
    let Some(remote) = remote(asked, has_action).await else {
        return reply::plain(StatusCode::NOT_FOUND, String::new());
    };
    if remote.command.is_none() {
        return reply::plain(StatusCode::OK, String::new());
    }
    let (called, client) = (remote.call(client, &[]), Arc::clone(client));
    tokio::spawn(async move {
        let (from, to) = tokio::io::split(TokioIo::new(hyper::upgrade::on(request).await.ok()?));
        let (from, mut to) = (BufReader::new(from), Output(to));
        let code = match called {
            Ok(call) => converse(&client, &remote, call, from, &mut to).await?,
            Err(refusal) => to.conclude(&Err((CallId::fresh(), refusal))).await?,
        };
        to.send(SshFrame::Exit(code), &[]).await
    });
    reply::plain(StatusCode::OK, String::new())
}

/// Takes the command to its end, and gives its exit status.
async fn converse(
    client: &ToolConnection,
    remote: &Remote,
    mut call: OpenCall,
    mut from: Input,
    to: &mut Output,
) -> Option<u8> {
    // In a push the server speaks first. A head before that says that this call only lists its refs.
    let is_push = remote.command.as_deref().and_then(git::pushed_repository).is_some();
    let first = if is_push { Some(call.next().await) } else { None };
    if !matches!(first, Some(CallEvent::Head(_))) {
        tokio::spawn(copy_input(from, call.input.clone()));
        let ended = to.relay(first, call, None).await?;
        return to.conclude(&ended).await;
    }
    let listed = to.relay(None, call, None).await?;
    let code = to.conclude(&listed).await?;
    if code != 0 {
        return Some(code);
    }
    let start = push::read_updates(&mut from).await;
    if git::has_no_updates(&start) {
        return Some(0);
    }
    // Under the tunnel's stamp, so that a lock since the first call refuses this one.
    let (upload, ended) = match remote.call(client, &start) {
        Ok(call) => {
            let upload = tokio::spawn(copy_input(from, call.input.clone()));
            (upload, to.relay(None, call, Some(RepeatedList::default())).await?)
        }
        Err(refusal) => {
            let drain =
                async move { drop(tokio::io::copy(&mut from, &mut tokio::io::sink()).await) };
            (tokio::spawn(drain), Err((CallId::fresh(), refusal)))
        }
    };
    let code = to.conclude(&ended).await?;
    if let Some(report) = ended.err().and_then(|(_, why)| rejection::report(&start, &why, None)) {
        to.send(SshFrame::Data(Stream::Stdout), &report).await?;
        // git reads the report only once it has written its whole pack.
        let _ = timeout(REFUSED_BODY_WAIT, upload).await;
    }
    Some(code)
}

impl Output {
    async fn send(&mut self, message: SshFrame, payload: &[u8]) -> Option<()> {
        let mut bytes = Vec::new();
        frame::encode(&mut bytes, &message, payload);
        self.0.write_all(&bytes).await.ok()
    }

    /// Passes on what the command prints. `first` is an event that was already taken from the call.
    async fn relay(
        &mut self,
        mut first: Option<CallEvent>,
        mut call: OpenCall,
        mut repeated: Option<RepeatedList>,
    ) -> Option<Ended> {
        loop {
            let event = match first.take() {
                Some(event) => event,
                // git's input ends before its push does, so only a write shows that git is gone.
                None if repeated.is_some() => timeout(PRESENCE_INTERVAL, call.next())
                    .await
                    .unwrap_or(CallEvent::Data(Stream::Stdout, Bytes::new())),
                None => call.next().await,
            };
            match event {
                CallEvent::Data(stream, bytes) => {
                    let bytes = match &mut repeated {
                        Some(list) if stream == Stream::Stdout => list.skip(&bytes),
                        _ => bytes.as_ref(),
                    };
                    self.send(SshFrame::Data(stream), bytes).await?;
                }
                CallEvent::End(ended) => return Some(ended.map_err(|why| (call.id.clone(), why))),
                CallEvent::Head(_) | CallEvent::Trailers(_) => {}
            }
        }
    }

    /// Prints what went wrong, if anything did, and gives the exit status.
    async fn conclude(&mut self, ended: &Ended) -> Option<u8> {
        let (code, complaint) = match ended {
            Ok(result) => exit_status(&serde_json::from_slice(result).unwrap_or_default()),
            Err((id, refusal)) => (FAILED, Some(refusal.in_result(id).1)),
        };
        if let Some(complaint) = complaint {
            let line = format!("Sealpoint: {}\n", sealpoint_core::text::line(&complaint));
            self.send(SshFrame::Data(Stream::Stderr), line.as_bytes()).await?;
        }
        Some(code)
    }
}

fn exit_status(result: &Value) -> (u8, Option<String>) {
    let field = |place: &str| result.get("structuredContent")?.pointer(place);
    let complaint = field("/error/message").and_then(Value::as_str);
    match (complaint, field("/exit_code").and_then(Value::as_u64)) {
        (None, Some(code)) => (code.try_into().unwrap_or(FAILED), None),
        (complaint, _) => (FAILED, complaint.map(Into::into)),
    }
}
