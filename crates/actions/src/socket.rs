//! The gated socket: the last check before a byte leaves, under every protocol.
//!
//! Libraries queue bytes and write them later, so each write happens under the mutex that ends
//! the lease of the call that it serves. The kernel queues bytes too, and goes on delivering them
//! after a plain close. So `SO_LINGER` is 0 from the start: however the socket ends, also by the
//! daemon's death, what has not left is discarded.

use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, RecvFlags, Shutdown, sockopt};
use sealpoint_core::gate::{Abort, Lease};
use sealpoint_core::sync::hold;
use sealpoint_os::{deadline, tcp};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

/// A TCP connection that belongs to one epoch.
pub struct GatedSocket {
    outlet: Arc<Outlet>,
    acknowledges_at_once: bool,
}

/// Reaches a socket that a protocol library owns.
#[derive(Clone)]
pub struct SocketHandle(Arc<Outlet>);

struct Outlet {
    /// Set once connecting has begun.
    stream: OnceLock<TcpStream>,
    flow: Mutex<Flow>,
}

struct Flow {
    /// That of the call that the socket serves, or between calls that of the epoch.
    lease: Lease,
    /// Bytes given to the kernel since the last hand-over.
    written: usize,
    aborted: bool,
    outlasts_lock: bool,
}

impl GatedSocket {
    pub async fn connect(address: SocketAddr, lease: &Lease) -> io::Result<Self> {
        let socket = tcp::socket_for(address.ip())?;
        sockopt::set_socket_linger(&socket, Some(Duration::ZERO))?;
        sockopt::set_tcp_nodelay(&socket, true)?;

        let flow = Flow { lease: lease.clone(), written: 0, aborted: false, outlasts_lock: false };
        let outlet = Arc::new(Outlet { stream: OnceLock::new(), flow: Mutex::new(flow) });
        lease.of_epoch().attach(Arc::<Outlet>::downgrade(&outlet)).map_err(|_| aborted())?;
        let start = || match net::connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => TcpStream::from_std(socket.into())
                .map(|stream| outlet.stream.get_or_init(|| stream)),
            Err(error) => Err(error.into()),
        };
        let stream = lease.while_open(start).map_err(|_| aborted())??;
        stream.writable().await?;
        match stream.take_error()? {
            Some(error) => Err(error),
            None => Ok(Self { outlet, acknowledges_at_once: false }),
        }
    }

    /// For a peer that writes several small packets in a row and holds each back until the last is
    /// acknowledged, as `sshd` does. A delayed acknowledgement would cost 40 ms every time.
    pub fn acknowledging_at_once(self) -> Self {
        Self { acknowledges_at_once: true, ..self }
    }

    pub fn handle(&self) -> SocketHandle {
        SocketHandle(Arc::clone(&self.outlet))
    }

    /// `write` writes `parts` where there is no deadline.
    fn write_with(
        &self,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
        write: impl Fn(&TcpStream) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let stream = self.outlet.stream()?;
        loop {
            ready!(stream.poll_write_ready(cx))?;
            let lease = hold(&self.outlet.flow).lease.clone();
            let counted = || {
                let mut flow = hold(&self.outlet.flow);
                if flow.aborted {
                    return Err(aborted());
                }
                let written = match lease.deadline() {
                    None => write(stream),
                    Some(end) => {
                        stream.try_io(Interest::WRITABLE, || deadline::write(stream, parts, end))
                    }
                };
                written.inspect(|bytes| flow.written = flow.written.saturating_add(*bytes))
            };
            match lease.while_open(counted) {
                Ok(Err(error)) if may_retry(&error) => {}
                Ok(done) => return Poll::Ready(done),
                Err(_) => {
                    self.outlet.reset();
                    return Poll::Ready(Err(aborted()));
                }
            }
        }
    }
}

impl SocketHandle {
    /// Counts afresh, and writes only under `lease` from here on.
    pub(crate) fn hand_over(&self, lease: &Lease) {
        let mut flow = hold(&self.0.flow);
        flow.lease = lease.clone();
        flow.written = 0;
    }

    /// What it writes from here on is no part of a call.
    pub(crate) fn hand_back(&self) {
        let mut flow = hold(&self.0.flow);
        flow.lease = flow.lease.of_epoch();
    }

    /// If its request has left when the vault locks, it may still read the answer.
    pub(crate) fn outlast_lock(&self) {
        let mut flow = hold(&self.0.flow);
        flow.outlasts_lock = true;
        flow.written = 0;
    }

    /// Whether something was written since the hand-over, and the kernel holds none of it back.
    pub(crate) fn has_sent_all(&self) -> bool {
        self.0.has_sent_all()
    }

    pub(crate) fn is_aborted(&self) -> bool {
        hold(&self.0.flow).aborted
    }

    /// Resets the connection, and tells how many bytes may have left since the hand-over.
    pub fn abort(&self) -> usize {
        self.0.reset();
        hold(&self.0.flow).written
    }

    /// Whether the peer has neither hung up nor sent anything. Asks the kernel, since the runtime
    /// may not have heard yet.
    pub fn is_quiet(&self) -> bool {
        let peek = |stream| net::recv(stream, &mut [0; 1], RecvFlags::PEEK | RecvFlags::DONTWAIT);
        self.0.stream().is_ok_and(|stream| peek(stream) == Err(Errno::AGAIN))
    }
}

impl Outlet {
    fn stream(&self) -> io::Result<&TcpStream> {
        self.stream.get().filter(|_| !hold(&self.flow).aborted).ok_or_else(aborted)
    }

    fn has_sent_all(&self) -> bool {
        let written = hold(&self.flow).written;
        written > 0 && self.stream().is_ok_and(tcp::has_sent_all)
    }

    fn reset(&self) {
        hold(&self.flow).aborted = true;
        if let Some(stream) = self.stream.get() {
            tcp::reset(stream);
        }
    }
}

impl Abort for Outlet {
    fn abort(&self) {
        let outlasts_lock = hold(&self.flow).outlasts_lock;
        if !(outlasts_lock && self.has_sent_all()) {
            self.reset();
        }
    }
}

/// A read that doesn't fill the buffer has emptied the socket, which saves a system call.
fn read_available(stream: &TcpStream, buffer: &mut ReadBuf<'_>) -> io::Result<usize> {
    let mut short = None;
    let read = stream.try_io(Interest::READABLE, || match stream.try_read_buf(buffer)? {
        count @ 1.. if buffer.remaining() > 0 => {
            short = Some(count);
            Err(ErrorKind::WouldBlock.into())
        }
        count => Ok(count),
    });
    short.map_or(read, Ok)
}

/// Whether a write has written nothing, and the lease decides on the next.
pub(crate) fn may_retry(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

fn aborted() -> io::Error {
    ErrorKind::ConnectionAborted.into()
}

impl AsyncRead for GatedSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            let stream = self.outlet.stream()?;
            ready!(stream.poll_read_ready(cx))?;
            match read_available(stream, buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // An abort must not pass for the orderly end of a reply.
                Ok(0) => return Poll::Ready(self.outlet.stream().map(drop)),
                done => {
                    if self.acknowledges_at_once {
                        tcp::acknowledge_now(stream);
                    }
                    return Poll::Ready(done.map(drop));
                }
            }
        }
    }
}

impl AsyncWrite for GatedSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.write_with(cx, &[IoSlice::new(bytes)], |stream| stream.try_write(bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.write_with(cx, parts, |stream| stream.try_write_vectored(parts))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(net::shutdown(self.outlet.stream()?, Shutdown::Write)?))
    }
}

impl Drop for Outlet {
    /// Lets a peer that has read everything see an orderly end before the reset.
    fn drop(&mut self) {
        if let Some(stream) = self.stream.get() {
            let _ = net::shutdown(stream, Shutdown::Write);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::TcpListener;

    use sealpoint_core::gate::Gate;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    async fn connected() -> (Gate<()>, GatedSocket, std::net::TcpStream) {
        let gate = Gate::locked();
        let admitted = gate.admit(gate.unlock(|_| ())).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let socket = GatedSocket::connect(address, admitted.lease()).await.unwrap();
        let (peer, _) = listener.accept().unwrap();
        peer.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        (gate, socket, peer)
    }

    fn lease_of(socket: &GatedSocket) -> Lease {
        hold(&socket.outlet.flow).lease.clone()
    }

    /// Writes until the kernel holds bytes that the peer has no room for.
    async fn fill(socket: &mut GatedSocket) -> usize {
        let mut written = 0;
        let mut cx = Context::from_waker(std::task::Waker::noop());
        tokio::task::unconstrained(async {
            while let Poll::Ready(bytes) = Pin::new(&mut *socket).poll_write(&mut cx, &[7; 1 << 16])
            {
                written += bytes.unwrap();
            }
        })
        .await;
        written
    }

    fn assert_cut_short(mut peer: std::net::TcpStream, written: usize) {
        let mut arrived = Vec::new();
        let end = peer.read_to_end(&mut arrived).unwrap_err();
        assert_eq!(end.kind(), ErrorKind::ConnectionReset);
        assert!(arrived.len() < written, "all {written} bytes arrived");
    }

    #[tokio::test]
    async fn a_lock_discards_what_the_kernel_holds_while_the_socket_is_still_owned() {
        let (gate, mut socket, peer) = connected().await;
        let written = fill(&mut socket).await;
        gate.lock();
        assert_cut_short(peer, written);
        assert_eq!(socket.handle().abort(), written);
    }

    #[tokio::test]
    async fn a_dropped_socket_leaves_nothing_for_the_kernel_to_deliver() {
        let (_gate, mut socket, peer) = connected().await;
        let written = fill(&mut socket).await;
        drop(socket);
        assert_cut_short(peer, written);
    }

    #[tokio::test]
    async fn a_socket_never_writes_again_after_a_lock_and_an_unlock() {
        let (gate, mut socket, _peer) = connected().await;
        socket.write_all(b"handshake").await.unwrap();
        socket.handle().hand_over(&lease_of(&socket));
        gate.lock();
        gate.unlock(|_| ());
        assert!(socket.write_all(b"call").await.is_err());
        assert_eq!(socket.handle().abort(), 0);
    }

    #[tokio::test]
    async fn an_ended_lease_opens_no_connection() {
        let (gate, socket, _peer) = connected().await;
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        gate.lock();
        assert!(
            GatedSocket::connect(listener.local_addr().unwrap(), &lease_of(&socket)).await.is_err()
        );
        assert!(listener.accept().is_err());
    }

    #[tokio::test]
    async fn a_lock_wakes_a_waiting_reader_with_an_error() {
        let (gate, mut socket, _peer) = connected().await;
        let reader = tokio::spawn(async move { socket.read_u8().await });
        tokio::task::yield_now().await;
        gate.lock();
        let woken = tokio::time::timeout(Duration::from_secs(10), reader).await;
        assert_ne!(woken.unwrap().unwrap().unwrap_err().kind(), ErrorKind::UnexpectedEof);
    }
}
