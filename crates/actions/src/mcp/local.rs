//! A local server: a child process under a keeper, spoken to over pipes that the gate controls.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind, PipeWriter};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use sealpoint_core::gate::Abort;
use sealpoint_core::limits::{
    KIB, LOCAL_LARGE_RESULTS, LOCK_WAIT, PROGRESS_REPORTS, REPLY_BYTES, SECRET_BYTES,
    SKIPPED_LINE_BYTES, SMALL_REPLY_BYTES, STDERR_TAIL_BYTES, STDERR_TAIL_WAIT, UPSTREAM_ANSWERS,
    UPSTREAM_ERROR_CHARS,
};
use sealpoint_core::mcp::LocalServer;
use sealpoint_core::outline::Outline;
use sealpoint_core::permit::SendLease;
use sealpoint_core::redact::{Ending, Redactor};
use sealpoint_core::refusal::Refusal;
use sealpoint_core::secret::Secrets;
use sealpoint_core::sync::hold;
use sealpoint_core::text;
use sealpoint_os::keeper::Tag;
use sealpoint_os::process::{self, Process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::{Semaphore, mpsc};

use super::OnDrop;
use super::input::Input;
use super::rpc::{self, Incoming, Outgoing};
use super::session::ServerReply;
use crate::progress::Progress;
use crate::refusal::{failed, unreached};
use crate::senders::{Job, compute};
use crate::session::{self, Slot};

/// The keepers that have been started, so that a lock can see them gone.
#[derive(Clone)]
pub struct Keepers {
    started: Arc<Mutex<Vec<Process>>>,
    tag: Tag,
}

impl Keepers {
    /// Ends what an earlier daemon of `home` has left.
    pub fn of(home: &Path) -> Self {
        let tag = Tag::of(home);
        tag.end_all(LOCK_WAIT);
        Self { started: Arc::default(), tag }
    }

    /// Whether every process tree has ended within `wait`.
    pub fn end_within(&self, wait: Duration) -> bool {
        let (began, keepers) = (Instant::now(), hold(&self.started));
        let left = || wait.saturating_sub(began.elapsed());
        let exited = keepers.iter().all(|keeper| keeper.exits_within(left()));
        // A keeper that was killed has ended nothing.
        self.tag.end_orphans(wait) && exited
    }
}

/// Dropping it ends the server's whole process tree.
pub struct Local {
    /// The epoch's.
    lease: SendLease,
    /// The folder in which it runs.
    root: PathBuf,
    input: Arc<Input>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// The keeper ends everything once this is closed, which the daemon's death does too.
    lifeline: Mutex<Option<PipeWriter>>,
    waiting: Mutex<HashMap<u64, mpsc::Sender<(Incoming, Slot)>>>,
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
        let lease = job.progress.lease();
        let shared = Arc::<Shared>::default();
        lease.of_epoch().attach(Arc::<Shared>::downgrade(&shared))?;
        let started = spawn(server, job.secrets, lease, &shared, keepers);
        let (input, output, errors) =
            started.map_err(|why| unreached(format!("The server could not be started: {why}.")))?;
        let root = PathBuf::from(server.folder.as_deref().unwrap_or("/"));
        let local =
            Arc::new(Self { lease: lease.of_epoch(), root, input, shared: Arc::clone(&shared) });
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
        let turn = match caller {
            Some(caller) => session::take(&caller.session.of(&job.action.name).pipe).await,
            None => None,
        };
        let redactor = job.http.redactor(job.secrets);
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

fn spawn(
    server: &LocalServer,
    secrets: &Secrets,
    lease: &SendLease,
    shared: &Shared,
    keepers: &Keepers,
) -> io::Result<(Arc<Input>, pipe::Receiver, pipe::Receiver)> {
    let [(stdin, input), (output, stdout), (errors, stderr), (lifeline, life)] =
        [io::pipe()?, io::pipe()?, io::pipe()?, io::pipe()?];
    let input = Input::new(input)?;
    let mut command = Command::new(sealpoint_os::keeper::OWN_PROGRAM);
    let lifeline = process::hand_down(process::detach(&mut command), lifeline.into());
    command.args([sealpoint_os::keeper::COMMAND, &lifeline, "--"]).args(&server.command);
    command
        .current_dir(server.folder.as_deref().unwrap_or("/"))
        .env_clear()
        .envs(&server.plain_env);
    for (variable, secret) in &server.secret_env {
        let value = secrets.get(secret).ok_or(ErrorKind::NotFound)?;
        command.env(variable, OsStr::from_bytes(value.expose()));
    }
    command.stdin(stdin).stdout(stdout).stderr(stderr);
    keepers.tag.apply(&mut command);

    // Under the lock's mutex, so that a lock finds every keeper that it must wait for.
    let start = || {
        let keeper = command.spawn()?;
        *hold(&shared.lifeline) = Some(life);
        let mut keepers = hold(&keepers.started);
        keepers.retain(|earlier| !earlier.has_exited());
        keepers.extend(Process::open(keeper.id()));
        io::Result::Ok(keeper)
    };
    let mut keeper = lease.while_open(start).map_err(io::Error::other)??;
    if let Some(exit) = Process::open(keeper.id()) {
        let exit = pipe::Receiver::from_owned_fd_unchecked(exit.into())?;
        let tag = keepers.tag;
        tokio::spawn(async move {
            let ended = exit.readable().await.and_then(|()| keeper.wait());
            if !ended.is_ok_and(|status| status.success()) {
                tokio::task::spawn_blocking(move || tag.end_orphans(LOCK_WAIT));
            }
        });
    }
    let receiver = |end: io::PipeReader| pipe::Receiver::from_owned_fd(end.into());
    Ok((input, receiver(output)?, receiver(errors)?))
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
                // In its own task, since the server may not read until it has finished writing.
                if let Some(local) = local.upgrade()
                    && let Ok(turn) = Arc::clone(&answering).try_acquire_owned()
                {
                    let answer = question.answer(Some(&local.root));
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
