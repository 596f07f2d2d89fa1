//! An HTTP client for one fixed request on kept connections.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use memchr::memmem;
use rustix::event::{PollFd, PollFlags, poll};

use crate::client::BODY;
use crate::table::latency;

pub struct Poster {
    port: u16,
    request: String,
}

impl Poster {
    pub fn new(port: u16, uri: &str, header: &str) -> Self {
        let request = format!(
            "POST {uri} HTTP/1.1\r\nHost: 127.0.0.1\r\n{header}\r\nContent-Type: application/json\r\n\
             Content-Length: {}\r\n\r\n{BODY}",
            BODY.len()
        );
        Self { port, request }
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_nodelay(true).unwrap();
        stream
    }

    /// The median of `count` requests on one connection.
    pub fn latency(&self, count: usize) -> f64 {
        let mut stream = self.connect();
        latency(count, || {
            stream.write_all(self.request.as_bytes()).unwrap();
            await_success(&stream);
        })
    }

    /// Keeps a request in flight on each of `width` connections, and gives the requests per second.
    pub fn load(&self, width: usize, seconds: f64) -> f64 {
        let streams: Vec<_> = (0..width).map(|_| self.connect()).collect();
        let send = |mut stream: &TcpStream| stream.write_all(self.request.as_bytes()).unwrap();
        let mut watched: Vec<_> =
            streams.iter().map(|stream| PollFd::new(stream, PollFlags::IN)).collect();
        let (began, mut done) = (Instant::now(), width);
        streams.iter().for_each(send);
        while began.elapsed().as_secs_f64() < seconds {
            poll(&mut watched, None).unwrap();
            let ready = streams.iter().zip(&watched).filter(|(_, it)| !it.revents().is_empty());
            for (stream, _) in ready {
                await_success(stream);
                send(stream);
                done += 1;
            }
        }
        streams.iter().for_each(await_success);
        done as f64 / began.elapsed().as_secs_f64()
    }
}

/// The target's body is one flat JSON object.
fn await_success(mut stream: &TcpStream) {
    let (mut reply, mut length) = ([0; 2048], 0);
    while !reply[..length].ends_with(b"}") {
        let count = stream.read(&mut reply[length..]).unwrap();
        length += count;
        let succeeds = count > 0 && reply.starts_with(b"HTTP/1.1 200");
        assert!(succeeds, "{}", reply[..length].escape_ascii());
    }
    assert!(memmem::find(&reply[..length], b"ord_1042").is_some());
}
