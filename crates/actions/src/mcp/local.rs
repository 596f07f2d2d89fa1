//! A local server: a child process under a keeper, spoken to over pipes that the gate controls.

use std::collections::HashMap;
use std::io::PipeWriter;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use sealpoint_core::gate::Abort;
use sealpoint_core::limits::{
    KIB, LOCAL_LARGE_RESULTS, PROGRESS_REPORTS, REPLY_BYTES, SECRET_BYTES, SKIPPED_LINE_BYTES,
    SMALL_REPLY_BYTES, STDERR_TAIL_BYTES, STDERR_TAIL_WAIT, UPSTREAM_ANSWERS, UPSTREAM_ERROR_CHARS,
};
use sealpoint_core::mcp::LocalServer;
use sealpoint_core::outline::Outline;
use sealpoint_core::permit::SendLease;
use sealpoint_core::redact::{Ending, Redactor};
use sealpoint_core::refusal::Refusal;
use sealpoint_core::sync::hold;
use sealpoint_core::text;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep_until};

use super::OnDrop;
use super::input::Input;
pub use super::keepers::Keepers;
use super::place::Place;
use super::rpc::{self, Incoming, Outgoing};
use super::session::ServerReply;
use crate::progress::Progress;
use crate::refusal::{failed, unreached};
use crate::senders::{Job, compute};
use crate::session::{self, Slot};

/// How long a new server has to take up its roots before its first call. Nothing tells when it has, and
/// a client that starts it ahead of any call gives it far longer.
const ROOTS_WAIT: Duration = Duration::from_millis(300);

/// Dropping it ends the server's whole process tree.
pub struct Local {
    /// The epoch's.
    lease: SendLease,
    root: Option<PathBuf>,
    /// Whether its handshake declares that there are roots.
    pub offers_roots: bool,
    input: Arc<Input>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// The keeper ends everything once this is closed, which the daemon's death does too.
    lifeline: Mutex<Option<PipeWriter>>,
    waiting: Mutex<HashMap<u64, mpsc::Sender<(Incoming, Slot)>>>,
    /// When it first asked for something, which after the handshake is its roots.
    first_asked: OnceLock<Instant>,
    /// As written, secrets and all, and whether its start is missing.
    stderr: Mutex<(zeroize::Zeroizing<Vec<u8>>, bool)>,
}

impl Abort for Shared {
    fn abort(&self) {
        hold(&self.lifeline).take();
        hold(&self.waiting).clear();
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.shared.abort();
    }
}

impl Local {
    pub fn start(
        server: &LocalServer,
        job: &Job<'_>,
        keepers: &Keepers,
    ) -> Result<Arc<Self>, Refusal> {
        let (lease, place) = (job.progress.lease(), &Place::of(server, job.caller.project));
        let shared = Arc::<Shared>::default();
        lease.of_epoch().attach(Arc::<Shared>::downgrade(&shared))?;
        let started = keepers.spawn(server, place, job, &shared.lifeline);
        let (input, output, errors) =
            started.map_err(|why| unreached(format!("The server could not be started: {why}.")))?;
        let local = Arc::new(Self {
            lease: lease.of_epoch(),
            root: place.root.clone(),
            offers_roots: place.offers_roots(server),
            input,
            shared: Arc::clone(&shared),
        });
        tokio::spawn(read_errors(errors, Arc::clone(&shared)));
        tokio::spawn(read_output(output, Arc::downgrade(&local), shared));
        Ok(local)
    }

    pub fn is_running(&self) -> bool {
        hold(&self.shared.lifeline).is_some()
    }

    /// Writes `message` once, and waits for its response if it has an id.
    pub async fn exchange(
        &self,
        job: &Job<'_>,
        message: Outgoing,
        progress: &Progress,
        report: &(dyn Fn(serde_json::Value, &Redactor) + Sync),
    ) -> Result<ServerReply, Refusal> {
        let caller = job.caller_of(progress);
        let asked = self.shared.first_asked.get().filter(|_| self.offers_roots && caller.is_some());
        if let Some(ready) = asked.map(|at| *at + ROOTS_WAIT).filter(|it| *it > Instant::now()) {
            sleep_until(ready).await;
        }
        let turn = match caller {
            Some(caller) => session::take(&caller.session.of(&job.action.name).pipe).await,
            None => None,
        };
        let redactor = job.http.redactor(job);
        let (sender, mut messages) = mpsc::channel(PROGRESS_REPORTS + 1);
        let id = message.id;
        let _listening = id.map(|id| {
            hold(&self.shared.waiting).insert(id, sender);
            OnDrop(Some(move || drop(hold(&self.shared.waiting).remove(&id))))
        });
        if self.is_running() && self.input.write(message, progress).await.is_ok() {
            drop(turn);
            if id.is_none() {
                return Ok(ServerReply { response: None, redactor });
            }
            while let Some((incoming, memory)) = messages.recv().await {
                match incoming {
                    Incoming::Response(_, response) => {
                        if let Some(caller) = caller {
                            caller.slots.keep(memory);
                        }
                        return Ok(ServerReply { response: Some(response), redactor });
                    }
                    Incoming::Progress(_, params) => report(params, &redactor),
                    Incoming::TooLarge(_) => return Err(rpc::too_large()),
                    Incoming::Request(_) => {}
                }
            }
        }
        tokio::time::sleep(STDERR_TAIL_WAIT).await;
        Err(failed(format!("The server ended without an answer.{}", self.stderr_tail(&redactor))))
    }

    fn stderr_tail(&self, redactor: &Redactor) -> String {
        let (bytes, cut) = hold(&self.shared.stderr).clone();
        let said = redactor.scrub_ending(bytes.to_vec(), Ending::Cut);
        let said = String::from_utf8_lossy(&said);
        // The first line may be the end of a secret whose start is gone.
        let lines: Vec<_> =
            said.lines().skip(usize::from(cut)).filter(|l| !l.trim().is_empty()).collect();
        match lines.get(lines.len().saturating_sub(3)..).unwrap_or_default() {
            [] => String::new(),
            last => {
                format!(" Its last words: {}", text::clip(&last.join(" / "), UPSTREAM_ERROR_CHARS))
            }
        }
    }
}

async fn read_output(output: pipe::Receiver, local: Weak<Local>, shared: Arc<Shared>) {
    let mut output = BufReader::with_capacity(SMALL_REPLY_BYTES, output);
    let answering = Arc::new(Semaphore::new(UPSTREAM_ANSWERS));
    let large = Arc::new(Semaphore::new(LOCAL_LARGE_RESULTS));
    while let Some(mut line) = read_line(&mut output, REPLY_BYTES + 1).await {
        let too_large = line.len() > REPLY_BYTES;
        if too_large {
            let Some(outline) = skip_line(&mut output, line).await else { break };
            line = outline.into_bytes();
        }
        // This waits for the daemon's own work on earlier results, and never for a client.
        let memory =
            if line.len() > SMALL_REPLY_BYTES { session::take(&large).await } else { None };
        let incoming = compute(line.len(), move || Ok(rpc::read(&line, None))).await;
        let incoming = match incoming.unwrap_or_default() {
            Some(Incoming::Response(id, _)) if too_large => Some(Incoming::TooLarge(id)),
            other => other,
        };
        match incoming {
            None => {}
            Some(Incoming::Request(question)) => {
                shared.first_asked.get_or_init(Instant::now);
                // In its own task, since the server may not read until it has finished writing.
                if let Some(local) = local.upgrade()
                    && let Ok(turn) = Arc::clone(&answering).try_acquire_owned()
                {
                    let answer = question.answer(local.root.as_deref());
                    tokio::spawn(async move {
                        (local.input.write(answer, &Progress::new(&local.lease)).await, drop(turn))
                    });
                }
            }
            Some(
                incoming @ (Incoming::Response(id, _)
                | Incoming::TooLarge(id)
                | Incoming::Progress(id, _)),
            ) => {
                // The last slot in a queue is reserved for the response.
                let reserved = usize::from(matches!(incoming, Incoming::Progress(..)));
                if let Some(caller) =
                    hold(&shared.waiting).get(&id).filter(|c| c.capacity() > reserved)
                {
                    let _ = caller.try_send((incoming, memory));
                }
            }
        }
    }
    shared.abort();
}

/// Up to `most` bytes of a line. `None` at the end of the output.
async fn read_line(output: &mut BufReader<pipe::Receiver>, most: usize) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    let count = output.take(most as u64).read_until(b'\n', &mut line).await.ok()?;
    (count > 0).then_some(line)
}

/// Reads to the end of a line that is too long, so that it costs only its own call. Gives its outline.
async fn skip_line(output: &mut BufReader<pipe::Receiver>, mut part: Vec<u8>) -> Option<String> {
    let mut outline = Outline::default();
    for _ in 0..SKIPPED_LINE_BYTES / REPLY_BYTES {
        let is_last = part.ends_with(b"\n");
        let push = move || {
            outline.push(&part);
            Ok(outline)
        };
        outline = compute(REPLY_BYTES, push).await.ok()?;
        if is_last {
            return Some(outline.into_text());
        }
        part = read_line(output, REPLY_BYTES).await?;
    }
    None
}

async fn read_errors(mut errors: pipe::Receiver, shared: Arc<Shared>) {
    let mut chunk = zeroize::Zeroizing::new(vec![0; 16 * KIB]);
    while let Ok(count @ 1..) = errors.read(&mut chunk).await {
        let (kept, cut) = &mut *hold(&shared.stderr);
        kept.extend_from_slice(chunk.get(..count).unwrap_or_default());
        // A secret's length more is kept, so that the quoted tail never starts inside a secret.
        let excess = kept.len().saturating_sub(SECRET_BYTES + STDERR_TAIL_BYTES);
        kept.drain(..excess);
        *cut |= excess > 0;
    }
}
