//! Reads HTTP/1.1 messages, for the receiver and for the drill's own client.

use std::io::{self, BufRead, Read};

/// As much of a message as has been read. What broke off is evidence too.
#[derive(Default)]
pub struct Message {
    pub head: Vec<u8>,
    pub headers: Vec<(String, Vec<u8>)>,
    pub body: Vec<u8>,
}

impl Message {
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        let mut headers = self.headers.iter();
        headers.find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_slice())
    }

    pub fn closes(&self) -> bool {
        self.header("connection").is_some_and(|value| value.eq_ignore_ascii_case(b"close"))
    }

    pub fn has_length(&self) -> bool {
        self.header("transfer-encoding").or(self.header("content-length")).is_some()
    }

    /// Returns the method and the path.
    pub fn read_request(&mut self, input: &mut impl BufRead) -> io::Result<(String, String)> {
        while !read_line(input, &mut self.head)? {}
        let mut headers = [httparse::EMPTY_HEADER; HEADERS];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(&self.head).map_err(io::Error::other)?;
        self.headers = owned(parsed.headers);
        Ok((parsed.method.unwrap_or_default().into(), parsed.path.unwrap_or_default().into()))
    }

    /// Returns the first final status.
    pub fn read_response(&mut self, input: &mut impl BufRead) -> io::Result<u16> {
        loop {
            self.head.clear();
            while !read_line(input, &mut self.head)? {}
            let mut headers = [httparse::EMPTY_HEADER; HEADERS];
            let mut parsed = httparse::Response::new(&mut headers);
            parsed.parse(&self.head).map_err(io::Error::other)?;
            self.headers = owned(parsed.headers);
            if let Some(status @ 200..) = parsed.code {
                return Ok(status);
            }
        }
    }

    /// Tells whether it read to the end. A chunked body is left once it is `enough`.
    pub fn read_body(
        &mut self,
        input: &mut impl BufRead,
        enough: impl Fn(&[u8]) -> bool,
    ) -> io::Result<bool> {
        if self.header("transfer-encoding").is_none() {
            let length = String::from_utf8_lossy(self.header("content-length").unwrap_or(b"0"));
            let length = length.trim().parse().map_err(io::Error::other)?;
            return read_exactly(input, length, &mut self.body).map(|()| true);
        }
        while !enough(&self.body) {
            let mut line = Vec::new();
            read_line(input, &mut line)?;
            match httparse::parse_chunk_size(&line) {
                Ok(httparse::Status::Complete((_, 0))) => {
                    while !read_line(input, &mut self.head)? {}
                    return Ok(true);
                }
                Ok(httparse::Status::Complete((_, size))) => {
                    read_exactly(input, size, &mut self.body)?;
                    read_line(input, &mut line)?;
                }
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
        Ok(false)
    }
}

const HEADERS: usize = 256;

fn owned(headers: &[httparse::Header<'_>]) -> Vec<(String, Vec<u8>)> {
    headers.iter().map(|header| (header.name.to_owned(), header.value.to_vec())).collect()
}

/// Appends a line, and tells whether it was blank.
pub fn read_line(input: &mut impl BufRead, to: &mut Vec<u8>) -> io::Result<bool> {
    let start = to.len();
    match input.read_until(b'\n', to)? {
        0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")),
        _ => Ok(to.get(start..).is_some_and(|line| line.trim_ascii().is_empty())),
    }
}

fn read_exactly(input: &mut impl Read, count: u64, to: &mut Vec<u8>) -> io::Result<()> {
    let read = input.take(count).read_to_end(to)?;
    if read as u64 == count { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

/// Header lines, each with its line end.
pub fn lines<'a>(headers: impl IntoIterator<Item = &'a (String, String)>) -> String {
    headers.into_iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect()
}

/// Adds a header unless one of that name is there.
pub fn suggest(headers: &mut Vec<(String, String)>, name: &str, value: &str) {
    if !headers.iter().any(|(own, _)| own.eq_ignore_ascii_case(name)) {
        headers.push((name.into(), value.into()));
    }
}
