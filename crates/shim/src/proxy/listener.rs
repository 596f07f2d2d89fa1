//! The proxy's port, and the fence in front of it.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sealpoint_core::id::Epoch;
use sealpoint_core::limits::{PROXY_UNAUTHENTICATED, RECONNECT};
use sealpoint_core::sync::hold;
use sealpoint_os::tcp::{self, LocalPeers};
use tokio::io::Interest;
use tokio::net::UnixStream;

use super::{Shared, connection};
use crate::agent_client::FencedInput;

/// Connections taken before other tasks get a turn. Another user's gets a few turns to authenticate.
const ACCEPT_BATCH: usize = PROXY_UNAUTHENTICATED / 8;

/// The proxy's input, as the fence sees it: the connections that wait to be accepted.
pub struct Backlog;

impl FencedInput for Backlog {}

pub struct Listener {
    socket: TcpListener,
    /// `None` for a sandbox's port, which no other user can reach.
    peers: Option<LocalPeers>,
    /// The tools' sockets that were connected at the last drain. When the backlog is full, a tool may
    /// take itself for connected and write, and its connection enters the backlog only later.
    connected_before: Mutex<HashSet<u64>>,
}

impl Listener {
    /// Takes what waits in the backlog now, and no more, however fast new connections come.
    fn drain(&self, shared: &Arc<Shared>, stamp: Option<Epoch>) -> io::Result<()> {
        match self.accept(shared, stamp, tcp::backlog(&self.socket)?) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
            taken => taken,
        }
    }

    /// Asks the kernel and not the runtime, which may not have heard of a connection yet.
    fn accept(&self, shared: &Arc<Shared>, stamp: Option<Epoch>, count: usize) -> io::Result<()> {
        for _ in 0..count {
            match self.socket.accept() {
                Ok((stream, from)) => self.serve(shared, stream, from, stamp),
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn serve(
        &self,
        shared: &Arc<Shared>,
        stream: TcpStream,
        from: SocketAddr,
        stamp: Option<Epoch>,
    ) {
        let peer = self.peers.as_ref().and_then(|peers| peers.at(from));
        let is_old = peer.is_some_and(|peer| hold(&self.connected_before).contains(&peer.id));
        let slot = if self.peers.is_none() || peer.is_some_and(|peer| peer.is_own_user) {
            shared.slots.for_own_user()
        } else {
            Some(shared.slots.for_other_user())
        };
        if let Some(slot) = slot {
            let stamp = stamp.filter(|_| !is_old);
            let inode = peer.filter(|peer| peer.is_own_user).map(|peer| peer.inode);
            tokio::spawn(connection::serve(Arc::clone(shared), stream, stamp, slot, inode));
        }
    }
}

/// After an unlock is announced, takes all that waits in the backlog under the old stamp. Only then does
/// the fence adopt the new epoch.
pub fn drain(shared: &Arc<Shared>) {
    if !shared.daemon.with(|state| state.client.fence().draining()) {
        return;
    }
    let listener = hold(&shared.listener).clone();
    if let Some(listener) = listener {
        let connected = listener.peers.iter().flat_map(LocalPeers::connected);
        *hold(&listener.connected_before) = connected.collect();
        if listener.drain(shared, shared.daemon.stamp()).is_err() {
            return;
        }
    }
    // No writer can be blocked behind a backlog, so it need not stay quiet for any time.
    shared.daemon.with(|state| state.client.input_empty(Duration::MAX));
}

/// `watched` is `socket` again, for the runtime to watch.
pub async fn listen(
    shared: Arc<Shared>,
    socket: TcpListener,
    watched: UnixStream,
    made_under: Option<Epoch>,
) {
    let peers = LocalPeers::of(&socket);
    let listener = Arc::new(Listener { socket, peers, connected_before: Mutex::default() });
    // An epoch that was adopted before the listener came here has not drained it.
    while listener.drain(&shared, made_under).is_err() {
        std::thread::sleep(Duration::from_millis(10));
    }
    *hold(&shared.listener) = Some(Arc::clone(&listener));
    while watched.readable().await.is_ok() {
        let accept = || listener.accept(&shared, shared.daemon.stamp(), ACCEPT_BATCH);
        match watched.try_io(Interest::READABLE, accept) {
            Ok(()) => tokio::task::yield_now().await,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // Out of descriptors, most likely, until some connection ends.
            Err(_) => tokio::time::sleep(RECONNECT).await,
        }
        drain(&shared);
    }
}
