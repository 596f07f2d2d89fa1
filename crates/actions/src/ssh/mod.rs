//! Runs one command on a server.
//!
//! A connection carries one command at a time. So its socket's count of bytes belongs to that
//! command, and ending it disturbs no other.

mod algorithms;
mod connection;
pub mod key;
mod proxy_command;
mod scan;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use russh::client::Msg;
use russh::{Channel, ChannelMsg, ChannelReadHalf, Sig};
use sealpoint_core::action::{Action, Target};
use sealpoint_core::http::written::ReplyHead;
use sealpoint_core::limits::{
    CLOSE_WAIT, RECORDING_BYTES, SSH_IDLE_CONNECTIONS, SSH_LOGINS, SSH_PROBE_WAIT, STREAM_LIFE,
};
use sealpoint_core::name::ActionName;
use sealpoint_core::outcome::Outcome;
use sealpoint_core::redact::{Ending, Redactor};
use sealpoint_core::refusal::{Code, Executed, Refusal};
use sealpoint_core::ssh::SshRequest;
use sealpoint_core::sync::hold;
use sealpoint_core::text;
use sealpoint_core::time::Span;
use sealpoint_core::transcript::{Stream, Transcript};
use sha2::{Digest, Sha256};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};

use self::connection::Connection;
pub use self::scan::scan;
use crate::certificates;
use crate::progress::Stage;
use crate::refusal::failed;
use crate::senders::{Caller, Job, cached};
use crate::stream::Output;

#[derive(Default)]
pub(crate) struct SshSender {
    pools: Mutex<HashMap<ActionName, Arc<Pool>>>,
}

struct Pool {
    /// The jump hosts and then the action itself.
    route: Vec<Arc<Action>>,
    credentials: Vec<Credential>,
    idle: Mutex<Vec<Connection>>,
    /// Servers drop connections when many are logging in at once.
    logins: Semaphore,
}

/// What may change about a hop's login while its action stays as it is.
#[derive(Clone, PartialEq)]
struct Credential {
    /// A manager may replace the secret's value.
    digest: Option<[u8; 32]>,
    has_lapsed: bool,
}

impl Credential {
    fn of(hop: &Action, job: &Job<'_>) -> Self {
        let secret = hop.secrets().first().and_then(|name| job.secrets.get(name));
        Self {
            digest: secret.map(|value| Sha256::digest(value.expose()).into()),
            has_lapsed: certificates::validity(hop).is_some_and(|it| it.lapse().is_some()),
        }
    }
}

/// What a command has printed so far. It outlasts a call that is cut short.
pub(crate) struct Capture {
    transcript: Mutex<Transcript>,
    redactor: Redactor,
    /// Notified when the server confirms that it has started the command.
    started: Notify,
}

impl Capture {
    pub fn new(request: &SshRequest, job: &Job<'_>) -> Self {
        let transcript =
            Transcript::begin(&request.command, &request.stdin, job.caller.streams.is_some());
        let redactor = job.http.redactor(job);
        Self { transcript: Mutex::new(transcript), redactor, started: Notify::new() }
    }

    /// The result of the command, or of as much of it as ran.
    pub async fn into_outcome(
        self,
        failure: Option<Refusal>,
        caller: &Caller<'_>,
    ) -> Result<Outcome, Refusal> {
        let transcript = std::mem::take(&mut *hold(&self.transcript));
        let bytes = transcript.len();
        match failure.map(|failed| self.redactor.scrub_refusal(failed)) {
            Some(failure) if failure.executed == Executed::No => Err(failure),
            failure => {
                let work = move || Ok(Outcome::ssh(transcript, failure, &self.redactor));
                caller.compute(bytes, work).await
            }
        }
    }
}

impl SshSender {
    pub fn forget(&self, action: &ActionName) {
        hold(&self.pools).retain(|_, pool| pool.route.iter().all(|hop| hop.name != *action));
    }

    pub async fn run(
        &self,
        route: Vec<Arc<Action>>,
        request: SshRequest,
        capture: &Capture,
        job: &Job<'_>,
    ) -> Result<(), Refusal> {
        let Job { progress, caller: &Caller { streams, session, .. }, .. } = *job;
        let credentials: Vec<_> = route.iter().map(|hop| Credential::of(hop, job)).collect();
        let new = || Pool {
            credentials: credentials.clone(),
            route: route.clone(),
            idle: Mutex::default(),
            logins: Semaphore::new(SSH_LOGINS),
        };
        let is_current = |pool: &Pool| pool.route == route && pool.credentials == credentials;
        let pool = cached(&self.pools, &job.action.name, is_current, new);
        let deadline = Instant::now() + job.timeout;
        let late = |stage: Stage| {
            let message = format!("The timeout of {} ran out {stage}.", Span(job.timeout));
            Refusal::new(Code::Timeout, message)
        };
        progress.reach(Stage::Queued);
        let ready = async { Ok((session.commands.take().await, pool.channel(job).await?)) };
        let ready: Result<_, Refusal> =
            timeout_at(deadline, ready).await.map_err(|_| late(progress.stage()))?;
        let (_turn, (connection, channel)) = ready?;

        // The head tells the front door to keep git's updates for a call of their own.
        if let Some(streams) = streams.filter(|_| request.is_advertisement()) {
            streams.begin(ReplyHead { status: 100, reason: None, fields: Vec::new() });
        }
        let more_input = streams.filter(|_| request.takes_stream());
        progress.expect_more();
        progress.hand_over(&connection.socket);
        let (mut output, input) = channel.split();
        let mut fed = false;
        let feed = async {
            input.exec(true, request.command).await?;
            input.data_bytes(request.stdin).await?;
            while let Some(streams) = more_input
                && let Some(piece) = streams.read().await?
            {
                input.data_bytes(piece).await?;
            }
            input.eof().await?;
            fed = true;
            // The library only queues, so only the server's reply shows that the command has left.
            capture.started.notified().await;
            progress.finish_sending();
            Ok::<_, russh::Error>(())
        };
        let exchange = async {
            tokio::select! {
                biased;
                // A command may end without reading its input, so only the output decides.
                never = async { drop(feed.await); std::future::pending().await } => never,
                ended = listen(&mut output, job, capture) => ended,
            }
        };
        let exchange = async {
            match streams {
                Some(streams) => streams.while_wanted(exchange).await,
                None => exchange.await,
            }
        };
        match timeout_at(deadline + streams.map_or(Duration::ZERO, |_| STREAM_LIFE), exchange).await
        {
            Ok(ended) => ended?,
            Err(_) => {
                let terminate = async {
                    input.signal(Sig::TERM).await.ok()?;
                    while !matches!(output.wait().await?, ChannelMsg::Close) {}
                    Some(())
                };
                let _ = timeout(CLOSE_WAIT, terminate).await;
                let mut late = late(Stage::Running);
                late.message += " It was asked to end, and may still be running.";
                return Err(late);
            }
        }
        progress.release();
        let mut idle = hold(&pool.idle);
        if fed && idle.len() < SSH_IDLE_CONNECTIONS {
            idle.push(connection);
        }
        Ok(())
    }
}

impl Pool {
    /// A connection that has just proved alive. None that is passed over has seen the command.
    async fn channel(&self, job: &Job<'_>) -> Result<(Connection, Channel<Msg>), Refusal> {
        if let Some(warm) = self.warm().await {
            return Ok(warm);
        }
        let _turn = self.logins.acquire().await;
        if let Some(warm) = self.warm().await {
            return Ok(warm);
        }
        job.progress.reach(Stage::Resolving);
        let hops = self.route.iter().filter_map(|hop| match &hop.target {
            Target::Ssh(target) => Some(&**target),
            _ => None,
        });
        let hops: Vec<_> = hops.collect();
        let connection = Connection::open(&hops, job).await?;
        let channel = connection.channel().await?;
        Ok((connection, channel))
    }

    async fn warm(&self) -> Option<(Connection, Channel<Msg>)> {
        loop {
            let connection = hold(&self.idle).pop()?;
            match timeout(SSH_PROBE_WAIT, connection.channel()).await {
                Ok(Ok(channel)) => return Some((connection, channel)),
                Ok(Err(_)) => {}
                // If one has timed out, the others are likely dead too.
                Err(_) => hold(&self.idle).clear(),
            }
        }
    }
}

async fn listen(
    output: &mut ChannelReadHalf,
    job: &Job<'_>,
    capture: &Capture,
) -> Result<(), Refusal> {
    let outputs = [Stream::Stdout, Stream::Stderr];
    let mut relay =
        job.caller.streams.map(|streams| outputs.map(|it| streams.output(it, &capture.redactor)));
    let ended = receive(output, &mut relay, job, capture).await;
    let ending = if ended.is_ok() { hold(&capture.transcript).ending() } else { Ending::Cut };
    for stream in relay.into_iter().flatten() {
        stream.finish(ending).await;
    }
    ended
}

async fn receive(
    output: &mut ChannelReadHalf,
    relay: &mut Option<[Output<'_>; 2]>,
    job: &Job<'_>,
    capture: &Capture,
) -> Result<(), Refusal> {
    let (began, mut started) = (Instant::now(), false);
    while let Some(message) = match relay {
        Some([out, err]) => out.awaiting(err.awaiting(output.wait())).await,
        None => output.wait().await,
    } {
        match (&message, &mut *relay) {
            (ChannelMsg::Data { data }, Some([out, _])) => out.write(data).await,
            (ChannelMsg::ExtendedData { data, .. }, Some([_, err])) => err.write(data).await,
            _ => {}
        }
        if relay.is_none() && hold(&capture.transcript).len() > RECORDING_BYTES {
            job.caller.large_reply().await;
        }
        let mut transcript = hold(&capture.transcript);
        let at = began.elapsed();
        match message {
            ChannelMsg::Data { data } => transcript.push(Stream::Stdout, &data, at),
            ChannelMsg::ExtendedData { data, .. } => transcript.push(Stream::Stderr, &data, at),
            ChannelMsg::ExitStatus { exit_status } => transcript.exit_code = Some(exit_status),
            ChannelMsg::ExitSignal { signal_name, .. } => {
                transcript.signal = Some(match signal_name {
                    Sig::Custom(name) => text::clip(&name, 64),
                    known => format!("{known:?}"),
                });
            }
            ChannelMsg::Success => {
                started = true;
                capture.started.notify_one();
            }
            ChannelMsg::Failure if !started => {
                job.progress.release();
                return Err(failed("The server refused to run a command."));
            }
            // Some devices close a channel in good order without any status.
            ChannelMsg::Close if started => return Ok(()),
            ChannelMsg::Close => break,
            _ => {}
        }
    }
    Err(failed("The connection was lost after the command went out."))
}
