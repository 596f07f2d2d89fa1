//! The socket under a connection: it counts its bytes, and can be reset from outside.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use sealpoint_core::limits::KIB;
use sealpoint_os::tcp;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};

/// After so long without a sign of the other machine, the kernel ends a connection.
const SILENCE: Duration = Duration::from_secs(10);
/// An idle socket takes so much in one write.
const ONE_WRITE_BYTES: usize = 4 * KIB;
/// Execute and Sync, which end a statement. Between the two the server holds the statement's row
/// locks, so they go in one write, which no freeze can part.
const END_BYTES: usize = 15;

pub enum Peer {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

trait Stream: AsyncRead + AsyncWrite + AsFd + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + AsFd + Send + Unpin> Stream for T {}

pub struct Socket {
    stream: Box<dyn Stream>,
    moved: Arc<AtomicU64>,
    is_amid_long_write: bool,
}

/// Stays with the caller when the socket goes to the protocol's library.
pub struct Handle {
    descriptor: OwnedFd,
    moved: Arc<AtomicU64>,
}

pub async fn connect(peer: &Peer) -> io::Result<(Socket, Handle)> {
    let stream: Box<dyn Stream> = match peer {
        Peer::Unix(path) => Box::new(UnixStream::from_std(sealpoint_os::socket::connect(path)?)?),
        Peer::Tcp(address) => {
            let stream = TcpStream::connect(*address).await?;
            stream.set_nodelay(true)?;
            tcp::end_after_silence(&stream, SILENCE);
            Box::new(stream)
        }
    };
    let moved = Arc::new(AtomicU64::new(0));
    let handle = Handle { descriptor: stream.as_fd().try_clone_to_owned()?, moved: moved.clone() };
    Ok((Socket { stream, moved, is_amid_long_write: false }, handle))
}

impl Handle {
    /// The bytes that were read and written so far.
    pub fn moved(&self) -> u64 {
        self.moved.load(Ordering::Relaxed)
    }

    pub fn is_closed(&self) -> bool {
        tcp::is_closed_by_peer(&self.descriptor)
    }

    /// Drops what the kernel has not yet delivered.
    pub fn reset(&self) {
        tcp::reset(&self.descriptor);
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.moved.fetch_add((buffer.filled().len() - before) as u64, Ordering::Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let whole = if self.is_amid_long_write { END_BYTES } else { ONE_WRITE_BYTES };
        self.is_amid_long_write = bytes.len() > whole;
        let held_back = if self.is_amid_long_write { END_BYTES } else { 0 };
        let (part, _) = bytes.split_at(bytes.len() - held_back);
        let written = ready!(Pin::new(&mut self.stream).poll_write(context, part))?;
        self.moved.fetch_add(written as u64, Ordering::Relaxed);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
