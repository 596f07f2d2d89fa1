//! The data of server-sent events, from bytes in any pieces.

#[derive(Default)]
pub struct Events {
    line: Vec<u8>,
    data: Vec<u8>,
    /// A line feed next belongs to the line that a carriage return has just ended.
    after_return: bool,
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
                [] if !self.data.is_empty() => events.push(std::mem::take(&mut self.data)),
                [b'd', b'a', b't', b'a', b':', data @ ..] => {
                    self.data.extend(data.iter().chain(b"\n"))
                }
                _ => {}
            }
        }
        events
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
            b": hello\r\n\r\nid: 1\r\ndata: a\r\ndata:b\r\n\r\ndata: c\n\ndata: d\r\rdata: cut";
        for cut in 0..stream.len() {
            let mut events = Events::default();
            let all = [events.push(&stream[..cut]), events.push(&stream[cut..])].concat();
            assert_eq!(all, [&b" a\nb\n"[..], b" c\n", b" d\n"], "cut at {cut}");
        }
    }
}
