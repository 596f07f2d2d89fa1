//! Which reply is owed to whom. A call in flight is known here by its ids, never by its arguments.

use std::collections::{BTreeMap, HashMap};

use sealpoint_core::id::{CallId, Ticket};
use sealpoint_core::limits::{MIB, SHIM_HELD_BYTES};
use sealpoint_core::refusal::{Code, Executed, Refusal};
use sealpoint_core::tool::Report;
use serde_json::json;

use super::message::{Id, RpcError};
use super::output::Output;
use super::revision::Era;
use super::tools;
use crate::absence;
use crate::link::Sent;

#[derive(Default)]
pub struct Replies {
    pub output: Output,
    calls: BTreeMap<Ticket, Flight>,
    by_id: HashMap<Id, Ticket>,
    batches: HashMap<BatchId, Batch>,
    batches_begun: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BatchId(u64);

struct Batch {
    /// The replies so far, each after a `[` or a comma.
    line: Vec<u8>,
    /// Its calls in flight, and one more while it is being read.
    open: usize,
}

/// Where a request's reply goes.
pub struct Asker {
    pub id: Id,
    pub era: Era,
    pub batch: Option<BatchId>,
}

struct Flight {
    sent: Sent,
    /// `None` for a call without an id, and once it is cancelled.
    asker: Option<Asker>,
    /// The client's token, and how often it has been told that the call waits.
    progress: Option<(Id, u64)>,
    could_run: bool,
}

impl Replies {
    pub fn in_flight(&self) -> usize {
        self.calls.len()
    }

    pub fn is_in_flight(&self, id: &Id) -> bool {
        self.by_id.contains_key(id)
    }

    /// The bytes of replies that wait for the rest of their batch.
    pub fn held_in_batches(&self) -> usize {
        self.batches.values().map(|batch| batch.line.len()).sum()
    }

    /// Whether `bytes` more would take the replies that can't be written yet past their limit.
    pub fn would_overflow(&self, bytes: usize) -> bool {
        self.output.backlog() + self.held_in_batches() + bytes > SHIM_HELD_BYTES
    }

    pub fn begin_batch(&mut self) -> BatchId {
        self.batches_begun += 1;
        self.batches.insert(BatchId(self.batches_begun), Batch { line: Vec::new(), open: 1 });
        BatchId(self.batches_begun)
    }

    /// One of the things that a batch waits for is over.
    pub fn release(&mut self, batch: Option<BatchId>) {
        let Some((id, batch)) = batch.and_then(|id| Some((id, self.batches.get_mut(&id)?))) else {
            return;
        };
        batch.open -= 1;
        if batch.open == 0
            && let Some(Batch { mut line, .. }) = self.batches.remove(&id)
            && !line.is_empty()
        {
            line.push(b']');
            self.output.line(&line);
        }
    }

    fn deliver(&mut self, batch: Option<BatchId>, reply: &[u8]) {
        match batch.and_then(|batch| self.batches.get_mut(&batch)) {
            Some(Batch { line, .. }) => {
                line.push(if line.is_empty() { b'[' } else { b',' });
                line.extend_from_slice(reply);
            }
            None => self.output.line(reply),
        }
    }

    pub fn error(&mut self, id: Option<&Id>, batch: Option<BatchId>, error: &RpcError) {
        let (id, error) = (id.map_or("null", Id::json), json!(error));
        self.deliver(batch, format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#).as_bytes());
    }

    /// `result` is a JSON object on one line.
    pub fn result(&mut self, asker: &Asker, result: &[u8]) {
        let head = format!(r#"{{"jsonrpc":"2.0","id":{},"result":{{"#, asker.id.json());
        let fields = result.get(1..).unwrap_or(b"}");
        let kind: &[u8] = match (asker.era, fields) {
            (Era::Handshake, _) => b"",
            (Era::Stateless, b"}") => br#""resultType":"complete""#,
            (Era::Stateless, _) => br#""resultType":"complete","#,
        };
        self.deliver(asker.batch, &[head.as_bytes(), kind, fields, b"}"].concat());
    }

    /// Answers a call that never reached a daemon.
    pub fn refuse(&mut self, asker: &Asker, refusal: &Refusal) {
        self.result(asker, &tools::refused(&CallId::fresh(), refusal));
    }

    pub fn expect(&mut self, sent: Sent, asker: Option<Asker>, token: Option<Id>, could_run: bool) {
        if let Some(asker) = &asker {
            self.by_id.entry(asker.id.clone()).or_insert(sent.ticket);
            if let Some(batch) = asker.batch.and_then(|batch| self.batches.get_mut(&batch)) {
                batch.open += 1;
            }
        }
        let progress = token.map(|token| (token, 0));
        self.calls.insert(sent.ticket, Flight { sent, asker, progress, could_run });
    }

    /// The client wants no reply to `id` any more. Returns the call, if it is in flight.
    pub fn cancel(&mut self, id: &Id) -> Option<Ticket> {
        let ticket = self.by_id.remove(id)?;
        let asker = self.calls.get_mut(&ticket)?.asker.take()?;
        self.release(asker.batch);
        Some(ticket)
    }

    pub fn progress(&mut self, ticket: Ticket, report: Option<Report>) {
        let Some(Flight { asker: Some(_), progress: Some((token, waited)), .. }) =
            self.calls.get_mut(&ticket)
        else {
            return;
        };
        *waited += u64::from(report.is_none());
        let waiting = || Some("Waiting for the user to approve this in Sealpoint".into());
        let report =
            report.unwrap_or_else(|| Report { progress: 0.0, total: None, message: waiting() });
        // Progress must only rise, so a server's own count goes on from that of the wait.
        let raised = |count: f64| format!("{}", count + *waited as f64);
        let total =
            report.total.map(|total| format!(r#","total":{}"#, raised(total))).unwrap_or_default();
        let message =
            report.message.map(|said| format!(r#","message":{}"#, json!(said))).unwrap_or_default();
        let params = format!(
            r#"{{"progressToken":{},"progress":{}{total}{message}}}"#,
            token.json(),
            raised(report.progress)
        );
        self.output.line(
            format!(r#"{{"jsonrpc":"2.0","method":"notifications/progress","params":{params}}}"#)
                .as_bytes(),
        );
    }

    pub fn end(&mut self, ticket: Ticket, ended: Result<Vec<u8>, Refusal>) {
        let Some(Flight { sent, asker: Some(asker), could_run, .. }) = self.calls.remove(&ticket)
        else {
            return;
        };
        if self.by_id.get(&asker.id) == Some(&ticket) {
            self.by_id.remove(&asker.id);
        }
        // A batch is one line, so not even a client that reads can take its results as they come.
        let ended = match ended {
            Ok(result) if asker.batch.is_some() && self.would_overflow(result.len()) => {
                Err(dropped_from_batch(could_run))
            }
            ended => ended,
        };
        self.result(&asker, &ended.unwrap_or_else(|refusal| tools::refused(&sent.id, &refusal)));
        self.release(asker.batch);
    }

    /// The daemon is gone, having been given `written` bytes. Every call in flight ends here.
    pub fn abandon(&mut self, written: u64) {
        while let Some((&ticket, flight)) = self.calls.first_key_value() {
            let handed_over = flight.could_run && flight.sent.end <= written;
            let executed = if handed_over { Executed::Unknown } else { Executed::No };
            self.end(ticket, Err(absence::lost().executed(executed)));
        }
    }
}

fn dropped_from_batch(ran: bool) -> Refusal {
    let message = format!(
        "This call's result was dropped, since a batch's replies may take {} MiB in all. Calls \
         that are sent one by one have no such limit.",
        SHIM_HELD_BYTES / MIB
    );
    Refusal::new(Code::TooLarge, message).executed(if ran { Executed::Yes } else { Executed::No })
}
