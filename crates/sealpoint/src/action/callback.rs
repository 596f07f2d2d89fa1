//! Sends the browser to a login page and waits for the OAuth callback, on loopback or pasted in.
//!
//! Every user can read the browser's arguments, and whoever opens the page first logs the action in
//! to their own account. So the browser gets a local address that redirects only this user.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread;

use sealpoint_core::limits::{CALLBACK_CONNECTIONS, CALLBACK_WAIT, HEADER_BYTES, LOGIN_WAIT};
use sealpoint_core::login::Redirect;
use sealpoint_core::time::Span;
use sealpoint_os::tcp::LocalPeers;

use crate::Done;
use crate::output::say;

const START: &str = "/start";
/// How often a free port is drawn, if it is taken on another of the host's addresses.
const PORT_DRAWS: usize = 8;

pub struct Callback {
    listeners: Vec<TcpListener>,
    pub uri: String,
    /// For the browser's arguments.
    pub start: String,
}

impl Callback {
    pub fn listen(redirect: &Redirect) -> Done<Self> {
        let draws = if redirect.port.is_some() { 1 } else { PORT_DRAWS };
        let bound =
            (1..draws).fold(Self::bind(redirect), |it, _| it.or_else(|_| Self::bind(redirect)));
        bound.map_err(|why| {
            let at =
                redirect.port.map(|port| format!(" at {}", redirect.on(port))).unwrap_or_default();
            refused!(
                "can't listen for the browser{at}: {why}; free the port, or give another \
                 redirect_uri or redirect_port"
            )
        })
    }

    /// On every address of the host, since a program that held one of them could get the code.
    fn bind(redirect: &Redirect) -> io::Result<Self> {
        let (mut listeners, mut port) = (Vec::new(), redirect.port.unwrap_or(0));
        for address in &redirect.addresses {
            match TcpListener::bind((*address, port)) {
                Ok(listener) => {
                    port = listener.local_addr()?.port();
                    listeners.push(listener);
                }
                Err(why) if listeners.is_empty() || why.kind() == io::ErrorKind::AddrInUse => {
                    return Err(why);
                }
                // This machine has no IPv6.
                Err(_) => {}
            }
        }
        // The user behind a connection is known only for IPv4.
        let mut addresses = listeners.iter().filter_map(|listener| listener.local_addr().ok());
        let start = match addresses.find(SocketAddr::is_ipv4) {
            Some(address) => address,
            None => {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
                let address = listener.local_addr()?;
                listeners.push(listener);
                address
            }
        };
        Ok(Self { listeners, uri: redirect.on(port), start: format!("http://{start}{START}") })
    }

    /// The query of the first address that carries `state`. Whatever else comes is turned away.
    pub fn answer(self, page: &str, state: &str) -> Done<String> {
        let (heard, answers) = mpsc::channel();
        let listeners = self.listeners.into_iter().map(Arc::new);
        // Browsers open connections that they never use, and one of those must not hold up the rest.
        for listener in listeners.flat_map(|it| std::iter::repeat_n(it, CALLBACK_CONNECTIONS)) {
            let (page, state, heard) = (page.to_owned(), state.to_owned(), heard.clone());
            thread::spawn(move || {
                let peers = LocalPeers::of(&listener);
                for stream in listener.incoming().map_while(Result::ok) {
                    let peer = stream.peer_addr().ok().and_then(|at| peers.as_ref()?.at(at));
                    let page = peer.is_some_and(|peer| peer.is_own_user).then_some(page.as_str());
                    let _ = serve(&stream, page, &state, &heard);
                }
            });
        }
        let state = state.to_owned();
        thread::spawn(move || read_pasted(&state, &heard));
        let late = |_| refused!("no answer came within {}; log in again", Span(LOGIN_WAIT));
        answers.recv_timeout(LOGIN_WAIT).map_err(late)
    }
}

/// `page` is given only for a connection of this user's.
fn serve(
    mut stream: &TcpStream,
    page: Option<&str>,
    state: &str,
    heard: &Sender<String>,
) -> io::Result<()> {
    stream.set_read_timeout(Some(CALLBACK_WAIT))?;
    let mut lines = BufReader::new(stream.take(HEADER_BYTES as u64)).lines().map_while(Result::ok);
    let first = lines.next().unwrap_or_default();
    // Closing on unread headers would reset the connection under the browser.
    let headers: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let target = first.strip_prefix("GET ").and_then(|rest| rest.split(' ').next());
    let query = target.and_then(|target| query_of(target, state));
    // A web page could otherwise read the redirect, through DNS rebinding.
    let own_host = format!("host: {}", stream.local_addr()?);
    let page = page.filter(|_| headers.iter().any(|header| header.eq_ignore_ascii_case(&own_host)));
    let (status, text) = match (&query, target == Some(START), page) {
        (Some(_), ..) => (
            "200 OK".into(),
            "Sealpoint has the answer. Close this page and look at the terminal.\n",
        ),
        (None, true, Some(page)) => (format!("302 Found\r\nLocation: {page}"), ""),
        (None, true, None) => (
            "403 Forbidden".into(),
            "This browser doesn't run as the user who logs in. Open the page that the terminal shows.\n",
        ),
        (None, false, _) => {
            ("404 Not Found".into(), "This is not the answer that Sealpoint waits for.\n")
        }
    };
    let reply = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\
         Cache-Control: no-store\r\nConnection: close\r\n\r\n{text}",
        text.len()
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
            None => {
                say("That is not this login's answer. Paste the whole address, which holds state=.")
            }
        }
    }
}

fn query_of(address: &str, state: &str) -> Option<String> {
    let query = address.split('#').next()?.split_once('?')?.1;
    query.split('&').any(|pair| pair.strip_prefix("state=") == Some(state)).then(|| query.into())
}
