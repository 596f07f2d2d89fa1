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

use super::client::Client;
use super::gateway::Event;
use super::intercept::pour;
use super::reply::{self, Reply};

/// Holds the call's arguments, in base64.
pub const HEADER: &str = "sealpoint-ssh";
/// What `ssh` exits with when the fault is not the command's.
pub const FAILED: u8 = 255;

/// To the stand-in, in frames.
#[derive(Serialize, Deserialize)]
pub enum Said {
    Data(Stream),
    Exit(u8),
}

pub fn answer(client: &Client, has_action: bool, request: Request<Incoming>) -> Reply {
    let arguments = request
        .headers()
        .get(HEADER)
        .and_then(|value| String::from_utf8(STANDARD.decode(value).ok()?).ok());
    let Some(arguments) = arguments.filter(|_| has_action) else {
        return reply::plain(StatusCode::NOT_FOUND, String::new());
    };
    let called = client.shared.gateway.call(client.stamp, SSH_STREAM, &arguments, None);
    tokio::spawn(async move {
        let (from, mut to) =
            tokio::io::split(TokioIo::new(hyper::upgrade::on(request).await.ok()?));
        let mut say = async |said: Said, payload: &[u8]| {
            let mut bytes = Vec::new();
            frame::encode(&mut bytes, &said, payload);
            to.write_all(&bytes).await.ok()
        };
        let (id, ended) = match called {
            Err(refusal) => (CallId::fresh(), Err(refusal)),
            Ok(mut flight) => {
                tokio::spawn(pour(from, flight.input.clone()));
                loop {
                    match flight.next().await {
                        Event::Data(stream, bytes) => say(Said::Data(stream), &bytes).await?,
                        Event::End(ended) => break (flight.id.clone(), ended),
                        Event::Head { .. } => {}
                    }
                }
            }
        };
        let (code, complaint) = match ended {
            Ok(result) => conclusion(&serde_json::from_slice(&result).unwrap_or_default()),
            Err(refusal) => (FAILED, Some(refusal.in_result(&id).1)),
        };
        if let Some(complaint) = complaint {
            let line = format!("Sealpoint: {}\n", sealpoint_core::text::line(&complaint));
            say(Said::Data(Stream::Stderr), line.as_bytes()).await?;
        }
        say(Said::Exit(code), &[]).await
    });
    reply::plain(StatusCode::OK, String::new())
}

fn conclusion(result: &Value) -> (u8, Option<String>) {
    let field = |place: &str| result.get("structuredContent")?.pointer(place);
    match (
        field("/error/message").and_then(Value::as_str),
        field("/exit_code").and_then(Value::as_u64),
    ) {
        (None, Some(code)) => (code.try_into().unwrap_or(FAILED), None),
        (complaint, _) => (FAILED, complaint.map(Into::into)),
    }
}
