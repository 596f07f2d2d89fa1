//! A TCP relay on loopback that stands for a network: it can be slow, stall, and lose its connections.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::wait::{Latch, until};

pub struct Relay {
    port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// `None` while it drops every connection.
    target: Option<u16>,
    delay: Duration,
    is_proxy: bool,
    stall: Option<Latch>,
    /// Reads from clients since the stall began.
    stalled: usize,
    sockets: Vec<TcpStream>,
}

impl Relay {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        relay.redirect(Some(target));
        let state = Arc::clone(&relay.state);
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let target = state.lock().unwrap().target;
                let server = target.map(|port| TcpStream::connect((Ipv4Addr::LOCALHOST, port)));
                let Some(Ok(server)) = server else { continue };
                if state.lock().unwrap().is_proxy {
                    let _ = client.read(&mut [0; 4096]);
                    let _ = client.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
                }
                carry(&client, &server, &state, true);
                carry(&server, &client, &state, false);
                state.lock().unwrap().sockets.extend([client, server]);
            }
        });
        relay
    }

    /// In each direction.
    pub fn delayed(self, delay: Duration) -> Self {
        self.set_delay(delay);
        self
    }

    pub fn set_delay(&self, delay: Duration) {
        self.state.lock().unwrap().delay = delay;
    }

    /// Ends every connection, and leads new ones to `target`, or nowhere.
    pub fn redirect(&self, target: Option<u16>) {
        self.state.lock().unwrap().target = target;
        self.cut();
    }

    /// Answers a `CONNECT` first, whichever host that names.
    pub fn behind_connect(self) -> Self {
        self.state.lock().unwrap().is_proxy = true;
        self
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Holds back what `write` makes a client send, and all that follows in both directions, until
    /// the latch is released.
    pub fn stall<T>(&self, write: impl FnOnce() -> T) -> (Latch, T) {
        let latch = self.hold();
        let written = write();
        until("the client's bytes to reach the relay", || self.state.lock().unwrap().stalled > 0);
        (latch, written)
    }

    /// Holds back all bytes until the latch is released, even those of a sender that has given up.
    pub fn hold(&self) -> Latch {
        let (latch, mut state) = (Latch::new(), self.state.lock().unwrap());
        (state.stall, state.stalled) = (Some(latch.clone()), 0);
        latch
    }

    /// Ends every connection that it has now.
    pub fn cut(&self) {
        for socket in self.state.lock().unwrap().sockets.drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

fn carry(from: &TcpStream, to: &TcpStream, state: &Arc<Mutex<State>>, is_from_client: bool) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    let _ = to.set_nodelay(true);
    let state = Arc::clone(state);
    let (queue, queued) = mpsc::channel::<(Instant, Option<Latch>, Vec<u8>)>();
    thread::spawn(move || {
        let mut buffer = [0; 16 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let mut state = state.lock().unwrap();
            state.stalled += usize::from(is_from_client);
            let due = Instant::now() + state.delay;
            let _ = queue.send((due, state.stall.clone(), buffer[..count].to_vec()));
        }
    });
    thread::spawn(move || {
        for (due, stall, bytes) in queued {
            stall.iter().for_each(Latch::wait);
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let _ = to.write_all(&bytes);
        }
        let _ = to.shutdown(Shutdown::Write);
    });
}
