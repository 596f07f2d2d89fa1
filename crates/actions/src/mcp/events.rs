//! The data of server-sent events, from bytes in any pieces.

use std::time::Duration;

/// A stream is not resumed from an event with a longer id.
const EVENT_ID_BYTES: usize = 4096;

#[derive(Default)]
pub struct Events {
    line: Vec<u8>,
    data: Vec<u8>,
    /// A line feed next belongs to the line that a carriage return has just ended.
    after_return: bool,
    /// That of the event under way. It counts only once that event is whole.
    id: Option<Vec<u8>>,
    last_id: Vec<u8>,
    retry: Option<Duration>,
}

impl Events {
    /// The data of each event that `bytes` completes.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        let mut events = Vec::new();
        for piece in bytes.split_inclusive(|byte| matches!(byte, b'\r' | b'\n')) {
            if std::mem::replace(&mut self.after_return, piece.ends_with(b"\r")) && piece == b"\n" {
                continue;
            }
            let ([rest @ .., b'\r' | b'\n'] | rest) = piece;
            self.line.extend_from_slice(rest);
            if rest.len() == piece.len() {
                break;
            }
            let line = std::mem::take(&mut self.line);
            match line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&line) {
                [] => {
                    if let Some(id) = self.id.take() {
                        self.last_id = id;
                    }
                    events.extend(Some(std::mem::take(&mut self.data)).filter(|it| !it.is_empty()));
                }
                [b'i', b'd', b':', id @ ..] => {
                    let id = if id.len() > EVENT_ID_BYTES { &[] } else { id.trim_ascii() };
                    self.id = Some(id.to_vec());
                }
                [b'r', b'e', b't', b'r', b'y', b':', wait @ ..] => {
                    let wait = str::from_utf8(wait).ok().and_then(|it| it.trim().parse().ok());
                    self.retry = wait.map(Duration::from_millis).or(self.retry);
                }
                [b'd', b'a', b't', b'a', b':', data @ ..] => {
                    self.data.extend(data.iter().chain(b"\n"))
                }
                _ => {}
            }
        }
        events
    }

    /// The data of an event that the stream's end has left open.
    pub fn unfinished(&mut self) -> Vec<u8> {
        self.id = None;
        let line = std::mem::take(&mut self.line);
        let mut data = std::mem::take(&mut self.data);
        data.extend_from_slice(line.strip_prefix(b"data:").unwrap_or_default());
        data
    }

    /// For a stream that goes on from the last whole event of this one.
    pub fn restart(&mut self) {
        self.unfinished();
        self.after_return = false;
    }

    pub fn last_id(&self) -> Option<&[u8]> {
        Some(self.last_id.as_slice()).filter(|id| !id.is_empty())
    }

    /// The wait before resuming that the server has asked for.
    pub fn retry(&self) -> Option<Duration> {
        self.retry
    }

    /// The size of the event under way.
    pub fn pending(&self) -> usize {
        self.line.len() + self.data.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_wherever_the_stream_is_cut() {
        let stream =
            b": hello\r\n\r\nid: 1\r\ndata: a\r\ndata:b\r\n\r\ndata: c\n\ndata: d\r\rid: 2\ndata: cut";
        for cut in 0..stream.len() {
            let mut events = Events::default();
            let all = [events.push(&stream[..cut]), events.push(&stream[cut..])].concat();
            assert_eq!(all, [&b" a\nb\n"[..], b" c\n", b" d\n"], "cut at {cut}");
            assert_eq!(events.last_id(), Some(&b"1"[..]), "cut at {cut}");
        }
    }
}
