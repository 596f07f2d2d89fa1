//! The proxy's connection to the daemon.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use sealpoint_core::limits::RECONNECT;
use sealpoint_core::name::ActionName;
use sealpoint_wire::agent::{ToDaemon, ToDoor};
use sealpoint_wire::frame::{self, PREFIX_BYTES, Sizes};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::{Shared, listener};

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
        let ended =
            converse(&shared, &socket, [hello, ToDaemon::RunsCommand { depth }], &mut settled)
                .await;
        shared.gateway.lose(ended.err());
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
            // After a failure the daemon's last word is still to be read, which may say why it left.
            let _ = output.write_all(&std::mem::take(&mut frames).concat()).await;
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
            listener::drain(shared);
            settled.take_if(|_| welcomed);
        }
    };
    tokio::select! {
        ended = write => ended,
        ended = read => ended,
    }
}
