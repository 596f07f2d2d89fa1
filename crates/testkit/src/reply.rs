//! What a receiver does with a request: answer well, answer badly, or hang up.

use std::io::{self, Write};

use serde_json::Value;

use crate::wait::Latch;

#[derive(Clone)]
#[must_use]
pub struct Reply {
    /// `None` for a reply that is written as it is.
    status: Option<u16>,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
    close: bool,
    stall: Option<Latch>,
}

impl Reply {
    /// `200` with the text `ok`.
    pub fn ok() -> Self {
        Self::text("ok")
    }

    /// An empty reply. `Content-Length` is added when it is sent.
    pub fn status(status: u16) -> Self {
        Self { status: Some(status), ..Self::raw([]) }
    }

    pub fn text(text: &str) -> Self {
        Self::status(200).header("Content-Type", "text/plain").body(text)
    }

    pub fn json(value: &Value) -> Self {
        Self::status(200).header("Content-Type", "application/json").body(value.to_string())
    }

    /// Exactly these bytes, with no status line or headers added.
    pub fn raw(bytes: impl Into<Vec<u8>>) -> Self {
        Self { status: None, headers: Vec::new(), body: bytes.into(), close: false, stall: None }
    }

    /// Closes the connection without a reply.
    pub fn hang_up() -> Self {
        Self::raw([]).then_close()
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Closes the connection afterwards, without announcing it.
    pub fn then_close(self) -> Self {
        Self { close: true, ..self }
    }

    /// Holds the reply back until `latch` is released. The request counts as arrived meanwhile.
    pub fn after(self, latch: &Latch) -> Self {
        Self { stall: Some(latch.clone()), ..self }
    }

    /// Returns whether the connection stays open.
    pub(crate) fn write(&self, method: &str, stream: &mut impl Write) -> io::Result<bool> {
        self.stall.iter().for_each(Latch::wait);
        let mut bytes = Vec::new();
        if let Some(status) = self.status {
            write!(bytes, "HTTP/1.1 {status} Reply\r\nContent-Length: {}\r\n", self.body.len())?;
            for (name, value) in &self.headers {
                write!(bytes, "{name}: {value}\r\n")?;
            }
            bytes.extend(b"\r\n");
        }
        if self.status.is_none() || method != "HEAD" {
            bytes.extend(&self.body);
        }
        stream.write_all(&bytes)?;
        stream.flush()?;
        Ok(!self.close)
    }
}
