//! Answers each message, or passes it to the daemon if it is a call.

use sealpoint_core::id::Epoch;
use sealpoint_core::limits::{REQUEST_ID_BYTES, SHIM_BACKLOG_BYTES};
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::text;
use sealpoint_core::tool::{LIST_ACTIONS, READ_RESULT};
use sealpoint_wire::agent::ToDaemon;
use serde_json::json;
use serde_json::value::RawValue;

use super::catalog::Catalog;
use super::lines::Line;
use super::message::{
    self, Id, Message, Meta, Params, Parsed, RpcError, object, required_word, word,
};
use super::replies::{Asker, BatchId, Replies};
use super::revision::{self, Era};
use super::tools;
use crate::link::Link;

pub struct Server {
    pub link: Link,
    pub replies: Replies,
    pub catalog: Catalog,
    /// Whether the client has shaken hands, and so takes notifications unasked.
    greeted: bool,
    /// How many calls have been read.
    pub calls: u64,
}

impl Server {
    pub fn new(link: Link, catalog: Catalog) -> Self {
        Self { link, replies: Replies::default(), catalog, greeted: false, calls: 0 }
    }

    pub fn relist(&mut self, tools: Vec<u8>) {
        if self.catalog.hear(tools) && self.greeted {
            self.replies
                .output
                .line(br#"{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}"#);
        }
    }

    pub fn take(&mut self, line: Line<'_>) {
        match message::parse(line.text) {
            Ok(Parsed::One(message)) => self.message(message, &line, None),
            Ok(Parsed::Batch(_)) if self.replies.held_in_batches() >= SHIM_BACKLOG_BYTES => {
                let message = "Earlier batches hold too many replies; let them end first.";
                self.replies.error(None, None, &RpcError::invalid(message));
            }
            Ok(Parsed::Batch(messages)) => {
                let batch = Some(self.replies.begin_batch());
                messages.into_iter().for_each(|message| self.message(message, &line, batch));
                self.replies.release(batch);
            }
            Err(error) => {
                self.replies.error(None, None, &line.rejection.as_ref().map_or(error, unreadable))
            }
        }
    }

    fn message(&mut self, raw: &RawValue, line: &Line<'_>, batch: Option<BatchId>) {
        let Some(message) = object::<Message<'_>>(Some(raw)) else {
            let error = RpcError::invalid("A message is an object that names each field once.");
            return self.replies.error(None, batch, &error);
        };
        // The shim asks nothing, so a response needs nothing done.
        if message.method.is_none() && message.result.or(message.error).is_some() {
            return;
        }
        let id = Id::of(message.id);
        if let Err(error) = self.request(&message, id.clone(), line, batch) {
            self.replies.error(id.as_ref(), batch, &error);
        }
    }

    fn request(
        &mut self,
        message: &Message<'_>,
        id: Option<Id>,
        line: &Line<'_>,
        batch: Option<BatchId>,
    ) -> Result<(), RpcError> {
        if word(message.jsonrpc).as_deref() != Some("2.0") {
            return Err(RpcError::invalid("A request has \"jsonrpc\": \"2.0\"."));
        }
        let method = required_word(message.method, "The `method`").map_err(RpcError::invalid)?;
        let (params, bad_params) = match message::params(message.params) {
            Ok(params) => (params, None),
            Err(why) => (Params::default(), Some(invalid(why))),
        };
        let meta: Meta<'_> = object(params.meta).unwrap_or_default();
        if let Some(client) = message::client(params.client_info.or(meta.client_info)) {
            self.link.introduce(client);
        }

        let Some(id) = id else {
            match (method.as_str(), Id::of(params.request_id)) {
                ("tools/call", _) => {
                    let why = "A tools/call without an id never runs.";
                    let rejection = invalid(message.id.map_or_else(|| why.into(), |_| bad_id()));
                    self.call(
                        None,
                        &params,
                        None,
                        line.stamp,
                        line.rejection.clone().or(Some(rejection)),
                    );
                }
                ("notifications/cancelled", Some(id)) => self.cancel(&id),
                _ => {}
            }
            return match message.id {
                Some(_) => Err(RpcError::invalid(bad_id())),
                None => Ok(()),
            };
        };
        let mut asker = Asker { id, era: Era::of(word(meta.protocol_version))?, batch };
        let result = match (method.as_str(), &line.rejection) {
            ("tools/call", rejection) => {
                let token = Id::of(meta.progress_token);
                self.call(
                    Some(asker),
                    &params,
                    token,
                    line.stamp,
                    rejection.clone().or(bad_params),
                );
                return Ok(());
            }
            (_, Some(rejection)) => return Err(unreadable(rejection)),
            ("initialize", _) => {
                self.greeted = true;
                revision::initialize(word(params.protocol_version).as_deref())
            }
            ("server/discover", _) => {
                asker.era = Era::Stateless;
                revision::discover()
            }
            ("tools/list", _) if self.replies.would_overflow(0) => {
                return Err(RpcError::invalid("Too many replies are unread; read them first."));
            }
            ("tools/list", _) => asker.era.cacheable(tools::list(self.catalog.list())),
            ("ping", _) => json!({}),
            (other, _) => {
                let message = format!("There is no method {}.", text::quoted(other));
                return Err(RpcError::new(-32601, message));
            }
        };
        self.replies.result(&asker, result.to_string().as_bytes());
        Ok(())
    }

    /// Even a call that can't run goes to the daemon, which records it and, if the vault is locked,
    /// says that first.
    fn call(
        &mut self,
        asker: Option<Asker>,
        params: &Params<'_>,
        token: Option<Id>,
        stamp: Option<Epoch>,
        rejection: Option<Refusal>,
    ) {
        self.calls += 1;
        let tool = required_word(params.name, "The tool's `name`");
        let is_repeated = asker.as_ref().is_some_and(|asker| self.replies.is_in_flight(&asker.id));
        let repeated = is_repeated.then(|| "Another call with this id is still in flight.".into());
        let rejection = rejection.or(repeated.or(tool.clone().err()).map(invalid));
        let tool = tool.unwrap_or_default();
        let acts = !matches!(tool.as_str(), LIST_ACTIONS | READ_RESULT);
        let could_run = acts && stamp.is_some() && rejection.is_none();
        let arguments = params.arguments.map_or("{}", RawValue::get);
        match (self.link.call(stamp, tool, arguments, rejection), asker) {
            (Ok(sent), asker) => self.replies.expect(sent, asker, token, could_run),
            (Err(refusal), Some(asker)) => self.replies.refuse(&asker, &refusal),
            (Err(_), None) => {}
        }
    }

    fn cancel(&mut self, id: &Id) {
        if let Some(ticket) = self.replies.cancel(id) {
            self.link.send(&ToDaemon::Cancel(ticket));
        }
    }
}

fn invalid(message: String) -> Refusal {
    Refusal::new(Code::InvalidArguments, message)
}

fn bad_id() -> String {
    format!("An id is a number or a string, of at most {REQUEST_ID_BYTES} bytes as JSON.")
}

fn unreadable(rejection: &Refusal) -> RpcError {
    RpcError::new(
        if rejection.code == Code::TooLarge { -32600 } else { -32700 },
        &rejection.message,
    )
}
