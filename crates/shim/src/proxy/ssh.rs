//! The proxy's end of the stand-in for `ssh`: a tunnel that carries one command's streams.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{Request, StatusCode};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use sealpoint_core::id::CallId;
use sealpoint_core::stream::SSH_STREAM;
use sealpoint_core::transcript::Stream;
use sealpoint_wire::frame;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::connection::ToolConnection;
use super::daemon::CallEvent;
use super::intercept::copy_input;
use super::reply::{self, Reply};

/// Holds the call's arguments, in base64.
pub const HEADER: &str = "sealpoint-ssh";
/// What `ssh` exits with when the fault is not the command's.
pub const FAILED: u8 = 255;

/// To the stand-in, in frames.
#[derive(Serialize, Deserialize)]
pub enum SshFrame {
    Data(Stream),
    Exit(u8),
}

pub fn answer(client: &ToolConnection, has_action: bool, request: Request<Incoming>) -> Reply {
    let header = request.headers().get(HEADER);
    let arguments = header.and_then(|value| String::from_utf8(STANDARD.decode(value).ok()?).ok());
    let Some(arguments) = arguments.filter(|_| has_action) else {
        return reply::plain(StatusCode::NOT_FOUND, String::new());
    };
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
                        CallEvent::Head(..) => {}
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
