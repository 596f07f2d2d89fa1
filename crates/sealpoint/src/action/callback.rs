//! Waits for the end of a login: the browser's request on loopback, or its address pasted in.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread;

use sealpoint_core::limits::{CALLBACK_CONNECTIONS, CALLBACK_WAIT, HEADER_BYTES, LOGIN_WAIT};
use sealpoint_core::time::Span;

use super::login::say;
use crate::exit::{Done, Failure};

pub struct Callback {
    listener: TcpListener,
    pub uri: String,
}

impl Callback {
    /// On `port`, or on any that is free.
    pub fn listen(port: Option<u16>) -> Done<Self> {
        let bound =
            TcpListener::bind((Ipv4Addr::LOCALHOST, port.unwrap_or(0))).and_then(|listener| {
                Ok(Self { uri: format!("http://{}/callback", listener.local_addr()?), listener })
            });
        bound.map_err(|why| {
            Failure::refused(format!("can't listen for the browser: {why}; free the redirect_port"))
        })
    }

    /// The query of the first address that carries `state`. Whatever else comes is turned away.
    pub fn answer(self, state: &str) -> Done<String> {
        let ((heard, answers), listener) = (mpsc::channel(), Arc::new(self.listener));
        // Browsers open connections that they never use, and one of those must not hold up the rest.
        for _ in 0..CALLBACK_CONNECTIONS {
            let (listener, state, heard) = (Arc::clone(&listener), state.to_owned(), heard.clone());
            thread::spawn(move || {
                for stream in listener.incoming().map_while(Result::ok) {
                    let _ = serve(&stream, &state, &heard);
                }
            });
        }
        let state = state.to_owned();
        thread::spawn(move || read_pasted(&state, &heard));
        answers.recv_timeout(LOGIN_WAIT).map_err(|_| {
            Failure::refused(format!("no answer came within {}; log in again", Span(LOGIN_WAIT)))
        })
    }
}

fn serve(mut stream: &TcpStream, state: &str, heard: &Sender<String>) -> io::Result<()> {
    stream.set_read_timeout(Some(CALLBACK_WAIT))?;
    let mut lines = BufReader::new(stream.take(HEADER_BYTES as u64)).lines().map_while(Result::ok);
    let first = lines.next().unwrap_or_default();
    // Closing on unread headers would reset the connection under the browser.
    lines.find(String::is_empty);
    let query =
        first.strip_prefix("GET ").and_then(|rest| query_of(rest.split(' ').next()?, state));
    let (status, page) = match query {
        Some(_) => {
            ("200 OK", "Sealpoint has the answer. Close this page and look at the terminal.\n")
        }
        None => ("404 Not Found", "This is not the answer that Sealpoint waits for.\n"),
    };
    let reply = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\
         Cache-Control: no-store\r\nConnection: close\r\n\r\n{page}",
        page.len()
    );
    let written = stream.write_all(reply.as_bytes());
    if let Some(query) = query {
        let _ = heard.send(query);
    }
    written
}

fn read_pasted(state: &str, heard: &Sender<String>) {
    let input = BufReader::new(io::stdin().take(HEADER_BYTES as u64));
    for line in input.lines().map_while(Result::ok).filter(|line| !line.trim().is_empty()) {
        match query_of(line.trim().trim_matches(['"', '\'']), state) {
            Some(query) => return drop(heard.send(query)),
            None => say(
                "That is not this login's answer. Paste the whole address, which holds /callback?.",
            ),
        }
    }
}

fn query_of(address: &str, state: &str) -> Option<String> {
    let query = address.split('#').next()?.split_once('?')?.1;
    query.split('&').any(|pair| pair.strip_prefix("state=") == Some(state)).then(|| query.into())
}
