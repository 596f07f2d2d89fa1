//! The proxy's two inputs, the daemon's news and the listener, and the fence between them.

use std::io;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use sealpoint_core::id::Epoch;
use sealpoint_core::limits::{PROXY_CONNECTIONS, RECONNECT};
use sealpoint_core::name::ActionName;
use sealpoint_core::sync::hold;
use sealpoint_wire::agent::{ToDaemon, ToDoor};
use sealpoint_wire::frame::{self, PREFIX_BYTES, Sizes};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;

use super::{Shared, client};

/// Stays connected to the daemon, and carries no call from one connection to the next.
pub async fn keep_linked(
    shared: Arc<Shared>,
    socket: PathBuf,
    actions: Option<Vec<ActionName>>,
    depth: u8,
    settled: mpsc::Sender<()>,
) {
    let mut settled = Some(settled);
    loop {
        let hello =
            ToDaemon::Hello { actions: actions.clone(), barred: shared.gateway.is_barred() };
        let _ = converse(&shared, &socket, [hello, ToDaemon::RunsCommand { depth }], &mut settled)
            .await;
        shared.gateway.lose();
        settled.take();
        tokio::time::sleep(RECONNECT).await;
    }
}

async fn converse(
    shared: &Arc<Shared>,
    socket: &Path,
    greetings: [ToDaemon; 2],
    settled: &mut Option<mpsc::Sender<()>>,
) -> io::Result<()> {
    let (input, mut output) =
        UnixStream::from_std(sealpoint_os::socket::connect(socket)?)?.into_split();
    let mut outgoing = shared.gateway.connect();
    greetings.iter().for_each(|greeting| shared.gateway.send(greeting, &[]));
    let write = async {
        let mut frames = Vec::new();
        while outgoing.recv_many(&mut frames, 64).await > 0 {
            output.write_all(&std::mem::take(&mut frames).concat()).await?;
        }
        Ok(())
    };
    let read = async {
        let mut input = BufReader::with_capacity(64 << 10, input);
        loop {
            let mut prefix = [0; PREFIX_BYTES];
            input.read_exact(&mut prefix).await?;
            let frame::Sizes { message, payload } = Sizes::parse(prefix)?;
            let (mut message, mut payload) = (vec![0; message], vec![0; payload]);
            input.read_exact(&mut message).await?;
            input.read_exact(&mut payload).await?;
            let message = serde_json::from_slice(&message)?;
            let welcomed = matches!(message, ToDoor::Welcome { .. });
            shared.gateway.hear(message, payload)?;
            drain(shared);
            settled.take_if(|_| welcomed);
        }
    };
    tokio::select! {
        ended = write => ended,
        ended = read => ended,
    }
}

/// After news of an unlock, takes all that waits in the backlog under the old stamp. Only then does
/// the fence adopt the new epoch.
fn drain(shared: &Arc<Shared>) {
    if shared.gateway.is_draining() {
        let listener = hold(&shared.gateway.listener).clone();
        if listener
            .is_none_or(|listener| accept_all(shared, &listener, shared.gateway.stamp()).is_ok())
        {
            shared.gateway.adopt();
        }
    }
}

/// Asks the kernel and not the runtime, which may not have heard of a connection yet.
fn accept_all(
    shared: &Arc<Shared>,
    listener: &TcpListener,
    stamp: Option<Epoch>,
) -> io::Result<()> {
    loop {
        match listener.accept() {
            // Every connection holds the shared state, so its count is theirs.
            Ok(_) if Arc::strong_count(shared) > PROXY_CONNECTIONS => {}
            Ok((stream, _)) => drop(tokio::spawn(client::serve(Arc::clone(shared), stream, stamp))),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => return Err(error),
        }
    }
}

/// `waiting` is the listener again, for the runtime to watch.
pub async fn accept(
    shared: Arc<Shared>,
    listener: TcpListener,
    waiting: UnixStream,
    made_under: Option<Epoch>,
) {
    let listener = Arc::new(listener);
    // An epoch that was adopted before the listener came here has not drained it.
    while accept_all(&shared, &listener, made_under).is_err() {
        std::thread::sleep(Duration::from_millis(10));
    }
    *hold(&shared.gateway.listener) = Some(Arc::clone(&listener));
    while waiting.readable().await.is_ok() {
        let taken = waiting.try_io(Interest::READABLE, || {
            accept_all(&shared, &listener, shared.gateway.stamp())?;
            Err::<(), _>(io::ErrorKind::WouldBlock.into())
        });
        if taken.is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock) {
            // Out of descriptors, most likely, until some connection ends.
            tokio::time::sleep(RECONNECT).await;
        }
        drain(&shared);
    }
}
