//! The arguments of `http_request` that say where its body comes from and where its reply goes.
//!
//! The daemon opens no file. `sp mcp` does: it puts the start of the file in the place of the name in
//! `body_file`, and the rest of the body and a saved reply flow through the call's streams.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::arguments::{Body, JSON};
use crate::arguments::{Given, Json, from_base64, invalid, unwrapped};
use crate::refusal::Refusal;
use crate::select::Select;
use crate::stream::Rest;

pub const SAVE_TO: &str = "save_to";
pub const BODY_FILE: &str = "body_file";

/// What becomes of a reply.
#[derive(Default)]
pub enum Delivery {
    /// It is the call's result.
    #[default]
    Whole,
    Selected(Select),
    /// A successful one is streamed, for `sp mcp` to save. Any other is the call's result.
    Saved,
    /// It is streamed whatever its status, for the proxy.
    Relayed,
}

/// The files that a call names, as the agent wrote them.
pub struct FileNames {
    pub save_to: Option<String>,
    pub body_file: Option<String>,
}

/// `body_file` as the daemon gets it.
#[derive(Serialize, Deserialize)]
struct OpenedFile {
    name: String,
    start_base64: String,
    length: u64,
}

impl FileNames {
    /// `None` for a call that names no file.
    pub fn read(arguments: &str) -> Result<Option<Self>, Refusal> {
        if !arguments.contains(SAVE_TO) && !arguments.contains(BODY_FILE) {
            return Ok(None);
        }
        let arguments = unwrapped(arguments)?;
        let given = Given::read(&arguments)?;
        let names = Self { save_to: given.text(SAVE_TO)?, body_file: given.text(BODY_FILE)? };
        Ok((names.save_to.is_some() || names.body_file.is_some()).then_some(names))
    }
}

/// `arguments` with the `start` of the file `name`, which has `length` bytes in all.
pub fn with_body(
    arguments: &str,
    name: &str,
    start: &[u8],
    length: u64,
) -> Result<String, Refusal> {
    let arguments = unwrapped(arguments)?;
    let Json::Object(members) = Json::read(&arguments)? else {
        return Err(invalid("The arguments must be an object."));
    };
    let file = OpenedFile { name: name.to_owned(), start_base64: STANDARD.encode(start), length };
    let mut file = Some(json!(file).to_string());
    let members = members.iter().map(|(name, value)| {
        let opened = file.take_if(|_| name == BODY_FILE);
        format!("{}:{}", json!(name), opened.as_deref().unwrap_or(value))
    });
    Ok(format!("{{{}}}", members.collect::<Vec<_>>().join(",")))
}

pub(crate) fn needs_shim() -> Refusal {
    invalid("`save_to` and `body_file` work only through `sp mcp`, which opens the files.")
}

impl Given<'_> {
    /// The start of the body in `body_file`, and what follows it.
    pub(super) fn file_body(&self) -> Result<(Option<Body>, Rest), Refusal> {
        let Some(json) = self.json(BODY_FILE) else { return Ok((None, Rest::Nothing)) };
        let OpenedFile { name, start_base64, length } =
            serde_json::from_str(json).map_err(|_| needs_shim())?;
        let bytes = from_base64(BODY_FILE, &start_base64)?;
        let rest =
            if length > bytes.len() as u64 { Rest::Body(Some(length)) } else { Rest::Nothing };
        let is_json = name.to_ascii_lowercase().ends_with(".json");
        let kind = if is_json { JSON } else { "application/octet-stream" };
        Ok((Some(Body { bytes, kind }), rest))
    }

    pub(super) fn delivery(&self) -> Result<Delivery, Refusal> {
        match (self.text("select")?, self.text(SAVE_TO)?) {
            (None, None) => Ok(Delivery::Whole),
            (Some(filter), None) => Select::parse(&filter).map(Delivery::Selected),
            (None, Some(_)) => Ok(Delivery::Saved),
            (Some(_), Some(_)) => Err(invalid("Give `select` or `save_to`, not both.")),
        }
    }
}
