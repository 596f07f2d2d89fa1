//! The storm's target. A mark among its arrivals comes after every byte that had been sent by then,
//! also while a frozen replica keeps its connections open.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const REPLY: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n";

pub struct Observer {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

struct State {
    listener: TcpListener,
    connections: Vec<(TcpStream, Vec<u8>)>,
    paths: Vec<String>,
}

impl State {
    fn drain(&mut self) {
        while let Ok((stream, _)) = self.listener.accept() {
            stream.set_nonblocking(true).unwrap();
            self.connections.push((stream, Vec::new()));
        }
        self.connections.retain_mut(|(stream, unread)| {
            let is_open =
                stream.read_to_end(unread).is_err_and(|it| it.kind() == ErrorKind::WouldBlock);
            // A body has no blank line, and ends up before the next request's method.
            while let Some(end) = unread.windows(4).position(|it| it == b"\r\n\r\n") {
                let head = String::from_utf8(unread.drain(..end + 4).collect()).unwrap();
                let (_, target) = head.split_once("POST ").unwrap();
                self.paths.push(target.split(' ').next().unwrap().to_owned());
                let _ = stream.write_all(REPLY);
            }
            is_open
        });
    }
}

impl Observer {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        let state =
            Arc::new(Mutex::new(State { listener, connections: Vec::new(), paths: Vec::new() }));
        let shared = Arc::downgrade(&state);
        std::thread::spawn(move || {
            while shared.upgrade().map(|state| state.lock().unwrap().drain()).is_some() {
                std::thread::sleep(Duration::from_millis(3));
            }
        });
        Self { port, state }
    }

    pub fn mark(&self, mark: &str) {
        let mut state = self.state.lock().unwrap();
        state.drain();
        state.paths.push(mark.to_owned());
    }

    pub fn count(&self) -> usize {
        self.state.lock().unwrap().paths.len()
    }

    pub fn paths(&self) -> Vec<String> {
        self.state.lock().unwrap().paths.clone()
    }
}
