//! The files of one call: the one that its body is read from, and the one that its reply is saved to.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};

use sealpoint_core::http::delivery::{self, BODY_FILE, FileNames, SAVE_TO};
use sealpoint_core::id::CallId;
use sealpoint_core::limits::{CARD_BYTES, SAVED_BYTES, STREAM_PIECE_BYTES, STREAM_WINDOW_BYTES};
use sealpoint_core::refusal::{Executed, Refusal};
use sealpoint_core::stream::weight;
use sealpoint_mcp::tools;
use sealpoint_os::file::NewFile;

use super::folder::{SessionFolder, refused};

/// The part of a body that did not go with its call.
pub struct Upload {
    name: String,
    file: File,
    left: u64,
    window: usize,
}

/// Dropping it leaves no file.
pub struct Download {
    name: String,
    file: NewFile,
    /// The status and the headers, once a reply that is to be saved has begun.
    pub head: Option<(u16, Vec<(String, String)>)>,
    bytes: u64,
}

pub struct Opened {
    /// The call's, as the daemon needs them.
    pub arguments: String,
    pub upload: Option<Upload>,
    pub download: Option<Download>,
}

pub fn open(folder: &SessionFolder, names: FileNames, arguments: &str) -> Result<Opened, Refusal> {
    let download = names
        .save_to
        .map(|name| folder.create(&name).map(|file| Download { name, file, head: None, bytes: 0 }));
    let download = download.transpose()?;
    let Some(name) = names.body_file else {
        return Ok(Opened { arguments: arguments.to_owned(), upload: None, download });
    };
    let file = folder.read(&name)?;
    let length = file.metadata().map_err(|why| refused(BODY_FILE, &name, &why))?.len();
    let mut upload = Upload { name, file, left: length, window: STREAM_WINDOW_BYTES };
    // What the rules and a card see is what is sent, whatever happens to the file meanwhile.
    let start = upload.read(CARD_BYTES)?;
    let arguments = delivery::with_body(arguments, &upload.name, &start, length)?;
    Ok(Opened { arguments, upload: (!upload.is_done()).then_some(upload), download })
}

impl Upload {
    pub fn is_done(&self) -> bool {
        self.left == 0
    }

    pub fn widen(&mut self, taken: usize) {
        self.window = self.window.saturating_add(taken);
    }

    /// `None` at the end, and while the daemon has no room.
    pub fn next_piece(&mut self) -> Result<Option<Vec<u8>>, Refusal> {
        if self.is_done() || self.window < STREAM_PIECE_BYTES {
            return Ok(None);
        }
        let piece = self.read(STREAM_PIECE_BYTES)?;
        self.window -= weight(piece.len());
        Ok(Some(piece))
    }

    fn read(&mut self, most: usize) -> Result<Vec<u8>, Refusal> {
        let mut piece = vec![0; self.left.min(most as u64) as usize];
        self.file.read_exact(&mut piece).map_err(|why| {
            let shrank = || io::Error::other("it got shorter while it was being sent");
            let why = if why.kind() == ErrorKind::UnexpectedEof { shrank() } else { why };
            refused(BODY_FILE, &self.name, &why)
        })?;
        self.left -= piece.len() as u64;
        Ok(piece)
    }
}

impl Download {
    pub fn write(&mut self, piece: &[u8]) -> Result<(), Refusal> {
        self.bytes += piece.len() as u64;
        let written = if self.bytes > SAVED_BYTES {
            let why = format!("the reply is larger than {} GiB", SAVED_BYTES >> 30);
            Err(io::Error::new(ErrorKind::FileTooLarge, why))
        } else {
            self.file.file().write_all(piece)
        };
        written.map_err(|why| refused(SAVE_TO, &self.name, &why).executed(Executed::Yes))
    }

    /// Names the file and returns the call's result. That is the daemon's own `result` if the reply
    /// was not one to save.
    pub fn finish(self, call: &CallId, result: Vec<u8>) -> Result<Vec<u8>, Refusal> {
        let Self { name, file, head: Some((status, headers)), bytes } = self else {
            return Ok(result);
        };
        file.keep().map_err(|why| refused(SAVE_TO, &name, &why).executed(Executed::Yes))?;
        Ok(tools::saved(call, status, headers, &name, bytes))
    }
}
