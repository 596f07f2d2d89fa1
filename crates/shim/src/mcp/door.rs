//! Passes calls to the daemon, and moves the files of those that name any.
//!
//! A call goes out at once, like any other, and its files belong to it. They are closed when it ends,
//! so nothing here outlasts a lock.

use std::collections::HashMap;
use std::time::Instant;

use sealpoint_core::agent::Client;
use sealpoint_core::http::delivery::FileNames;
use sealpoint_core::id::{CallId, Ticket};
use sealpoint_core::limits::{PROGRESS_INTERVAL, SHIM_TRANSFERS};
use sealpoint_core::refusal::{Code, Executed, Refusal};
use sealpoint_core::tool::{HTTP_REQUEST, Report};
use sealpoint_mcp::server::{Backend, ToolCall};
use sealpoint_wire::agent::ToDaemon;

use super::folder::SessionFolder;
use super::transfer::{self, Download, Opened, Upload};
use crate::agent_client::AgentClient;

pub struct Door {
    pub client: AgentClient,
    folder: SessionFolder,
    transfers: HashMap<Ticket, Transfer>,
}

struct Transfer {
    id: CallId,
    upload: Option<Upload>,
    download: Option<Download>,
    /// Why the shim has withdrawn the call.
    failure: Option<Refusal>,
    moved_bytes: usize,
    reported: Instant,
}

impl Door {
    pub fn new(client: AgentClient, folder: SessionFolder) -> Self {
        Self { client, folder, transfers: HashMap::new() }
    }

    /// The daemon has used `weight` of an upload.
    pub fn taken(&mut self, ticket: Ticket, weight: usize) -> Option<Report> {
        self.transfers.get_mut(&ticket)?.upload.as_mut()?.widen(weight);
        self.upload(ticket);
        self.transfers.get_mut(&ticket)?.report(weight)
    }

    pub fn head(&mut self, ticket: Ticket, status: u16, headers: Vec<(String, String)>) {
        if let Some(Transfer { download: Some(download), .. }) = self.transfers.get_mut(&ticket) {
            download.head = Some((status, headers));
        }
    }

    pub fn data(&mut self, ticket: Ticket, piece: &[u8]) -> Option<Report> {
        let transfer = self.transfers.get_mut(&ticket)?;
        if let Err(failure) = transfer.download.as_mut()?.write(piece) {
            self.withdraw(ticket, failure);
            return None;
        }
        let weight = sealpoint_core::stream::weight(piece.len());
        self.client.send(&ToDaemon::Taken(ticket, weight), &[]);
        transfer.report(piece.len())
    }

    /// Takes the daemon's answer to any call, and returns the client's.
    pub fn end(
        &mut self,
        ticket: Ticket,
        ended: Result<Vec<u8>, Refusal>,
    ) -> Result<Vec<u8>, Refusal> {
        let Some(Transfer { id, download, failure, .. }) = self.transfers.remove(&ticket) else {
            return ended;
        };
        match (ended, failure, download) {
            (Err(refusal), Some(failure), _) if refusal.code != Code::VaultLocked => {
                Err(failure.executed(refusal.executed))
            }
            (Ok(_), Some(failure), _) => Err(failure.executed(Executed::Yes)),
            (Ok(result), None, Some(download)) => download.finish(&id, result),
            (ended, ..) => ended,
        }
    }

    /// Sends as much of a call's body as the daemon has room for.
    fn upload(&mut self, ticket: Ticket) {
        let Some(transfer) = self.transfers.get_mut(&ticket) else { return };
        while let Some(upload) = &mut transfer.upload {
            match upload.next_piece() {
                Ok(Some(piece)) => self.client.send(&ToDaemon::Data(ticket), &piece),
                Ok(None) if upload.is_done() => {
                    transfer.upload = None;
                    self.client.send(&ToDaemon::DataEnd(ticket), &[]);
                }
                Ok(None) => return,
                Err(failure) => return self.withdraw(ticket, failure),
            }
        }
    }

    /// Closes a call's files, and has the daemon end it.
    fn withdraw(&mut self, ticket: Ticket, failure: Refusal) {
        if let Some(transfer) = self.transfers.get_mut(&ticket) {
            transfer.upload = None;
            transfer.download = None;
            transfer.failure = Some(failure);
        }
        self.client.cancel(ticket);
    }

    fn open(&self, arguments: &str) -> Result<Option<Opened>, Refusal> {
        let Some(names) = FileNames::read(arguments)? else { return Ok(None) };
        if self.transfers.len() >= SHIM_TRANSFERS {
            let message = format!("{SHIM_TRANSFERS} calls with files are in flight already.");
            return Err(Refusal::new(Code::Busy, message));
        }
        transfer::open(&self.folder, names, arguments).map(Some)
    }
}

impl Backend for Door {
    fn introduce(&mut self, client: Client) {
        self.client.introduce(client);
    }

    fn call(&mut self, call: ToolCall<'_>) -> Result<(Ticket, CallId), Refusal> {
        if call.tool != HTTP_REQUEST || call.rejection.is_some() {
            return self.client.call(call);
        }
        let Opened { arguments, upload, download } = match self.open(call.arguments) {
            Ok(Some(opened)) => opened,
            Ok(None) => return self.client.call(call),
            // The daemon records it, and says first if the vault is locked.
            Err(why) => return self.client.call(ToolCall { rejection: Some(why), ..call }),
        };
        let call = ToolCall { arguments: &arguments, ..call };
        let (ticket, id) = self.client.submit(ToDaemon::Stream, call)?;
        let transfer = Transfer {
            id: id.clone(),
            upload,
            download,
            failure: None,
            moved_bytes: 0,
            reported: Instant::now(),
        };
        self.transfers.insert(ticket, transfer);
        self.upload(ticket);
        Ok((ticket, id))
    }

    fn cancel(&mut self, ticket: Ticket) {
        self.withdraw(ticket, Refusal::cancelled());
    }
}

impl Transfer {
    /// Counts `bytes`, and now and then gives the progress, since clients give up on a silent call.
    fn report(&mut self, bytes: usize) -> Option<Report> {
        self.moved_bytes = self.moved_bytes.saturating_add(bytes);
        if self.reported.elapsed() < PROGRESS_INTERVAL {
            return None;
        }
        self.reported = Instant::now();
        Some(Report { progress: self.moved_bytes as f64, total: None, message: None })
    }
}
