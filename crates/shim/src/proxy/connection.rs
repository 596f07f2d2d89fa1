//! One connection from a tool, and where each of its requests goes.

use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::header::PROXY_AUTHORIZATION;
use http::{HeaderValue, Method, Request, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustix::net::{self, RecvFlags};
use rustls::Error::NoApplicationProtocol;
use sealpoint_core::http::base::Origin;
use sealpoint_core::id::Epoch;
use sealpoint_core::limits::{HEADER_BYTES, HEADERS, PROXY_CONNECTIONS};
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_mcp::server::ToolCall;
use sealpoint_os::holder;
use subtle::ConstantTimeEq;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf, ReadHalf};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::daemon::OpenCall;
use super::hosts::Routes;
use super::reply::{self, ErrorFormat, Reply};
use super::slots::Slot;
use super::stand_in::PROXY_VARIABLE;
use super::{Shared, blocked, env, intercept, loopback, pass, ssh};

const IDLE_POLL: Duration = Duration::from_millis(10);

pub struct ToolConnection {
    shared: Arc<Shared>,
    /// The epoch in which the connection was made.
    stamp: Option<Epoch>,
    slot: Arc<Slot>,
    socket: OwnedFd,
    /// The socket at the other end, if it is our own user's.
    peer_inode: Option<u32>,
    requests: AtomicUsize,
    /// Nothing has come in since the last reply ended.
    is_idle: AtomicBool,
}

/// A request, from its head to the end of its reply.
pub struct ActiveRequest(Arc<ToolConnection>);

impl Drop for ActiveRequest {
    fn drop(&mut self) {
        self.0.requests.fetch_sub(1, Ordering::Relaxed);
        self.0.is_idle.store(true, Ordering::Relaxed);
    }
}

pub async fn serve(
    shared: Arc<Shared>,
    stream: std::net::TcpStream,
    stamp: Option<Epoch>,
    slot: Arc<Slot>,
    peer_inode: Option<u32>,
) -> io::Result<()> {
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    let socket = stream.try_clone()?.into();
    let client = Arc::new(ToolConnection {
        shared,
        stamp,
        slot,
        socket,
        peer_inode,
        requests: 0.into(),
        is_idle: false.into(),
    });
    let (input, output) = tokio::io::split(TcpStream::from_std(stream)?);
    // `join` passes vectored writes on. After a failed handshake rustls needs that for its alert.
    let stream = tokio::io::join(WatchedReader { input, client: Arc::clone(&client) }, output);
    let conversation = client.serve_http(stream, |request| Arc::clone(&client).route(request));
    tokio::select! {
        // First, so that no request of an evicted connection becomes a call.
        biased;
        () = client.slot.evicted() => Ok(()),
        ended = conversation => ended.map_err(io::Error::other),
    }
}

impl ToolConnection {
    pub fn busy(self: &Arc<Self>) -> ActiveRequest {
        self.requests.fetch_add(1, Ordering::Relaxed);
        ActiveRequest(Arc::clone(self))
    }

    /// As far as this process knows. Only the gate decides whether a call is admitted.
    pub fn is_of_open_epoch(&self) -> bool {
        self.stamp.is_some() && *self.shared.daemon.stamps.borrow() == self.stamp
    }

    /// Makes a call under this connection's stamp.
    pub fn call(
        &self,
        tool: &str,
        arguments: &str,
        rejection: Option<Refusal>,
    ) -> Result<OpenCall, Refusal> {
        let call = ToolCall { stamp: self.stamp, tool: tool.into(), arguments, rejection };
        self.shared.daemon.call(call)
    }

    /// Answers requests until the tool hangs up, or the connection is idle and its epoch is over.
    async fn serve_http<F: Future<Output = Reply>>(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        answer: impl Fn(Request<Incoming>) -> F,
    ) -> hyper::Result<()> {
        let service = service_fn(|request| {
            let answered = answer(request);
            async { Ok::<_, Infallible>(answered.await) }
        });
        let mut builder = http1::Builder::new();
        builder
            .max_headers(HEADERS)
            .max_buf_size(2 * HEADER_BYTES)
            .auto_date_header(false)
            .preserve_header_case(true);
        let mut connection =
            pin!(builder.serve_connection(TokioIo::new(stream), service).with_upgrades());
        tokio::select! {
            biased;
            ended = &mut connection => return ended,
            () = self.stale_and_idle() => connection.as_mut().graceful_shutdown(),
        }
        connection.await
    }

    /// A request that has begun to arrive must be answered: a tool whose connection closes under it
    /// sends it again on a new one, which may belong to a new epoch.
    async fn stale_and_idle(&self) {
        let _ = self.shared.daemon.stamps.subscribe().wait_for(|now| *now != self.stamp).await;
        let unread =
            || net::recv(&self.socket, &mut [0; 1], RecvFlags::PEEK | RecvFlags::DONTWAIT).is_ok();
        while !self.is_idle.load(Ordering::Relaxed)
            || self.requests.load(Ordering::Relaxed) > 0
            || unread()
        {
            tokio::time::sleep(IDLE_POLL).await;
        }
    }

    /// Whether the tool belongs to this run. No setting makes Java send a proxy's password, so for a
    /// JVM it is enough to have the password in its environment.
    async fn is_of_this_run(&self, authorization: Option<HeaderValue>) -> bool {
        if let Some(value) = authorization {
            let given = value.as_bytes().rsplit(|byte| *byte == b' ').next().unwrap_or_default();
            return given.ct_eq(self.shared.credentials.as_bytes()).into();
        }
        // Nothing but the sandbox reaches a sandbox's port.
        if self.shared.network.get().is_some() {
            return true;
        }
        let (Some(inode), Ok(own)) = (self.peer_inode, net::getsockname(&self.socket)) else {
            return false;
        };
        let Ok(own) = std::net::SocketAddr::try_from(own) else { return false };
        let variable = format!("{PROXY_VARIABLE}={}", env::proxy_url(&self.shared, own.port()));
        let is_java = move || holder::is_held_by(inode, "java", &variable);
        tokio::task::spawn_blocking(is_java).await.unwrap_or(false)
    }

    async fn route(self: Arc<Self>, request: Request<Incoming>) -> Reply {
        let authorization = request.headers().get(PROXY_AUTHORIZATION).cloned();
        if !self.is_of_this_run(authorization).await {
            return reply::unauthenticated();
        }
        if !self.shared.slots.admit(&self.slot) {
            let message = format!("This run has {PROXY_CONNECTIONS} connections open already.");
            return reply::rejected(Code::Busy, message, ErrorFormat::of(request.headers()));
        }
        let (uri, tunnels) = (request.uri(), request.method() == Method::CONNECT);
        let scheme = uri.scheme_str().unwrap_or("https");
        let url =
            format!("{scheme}://{}", uri.authority().map_or("", |authority| authority.as_str()));
        let origin = match Origin::split(&url) {
            Ok((origin, _)) => origin,
            Err(why) => {
                let message = match uri.authority() {
                    Some(_) => format!("The request's URL {why}."),
                    None => "A request to a proxy names its whole URL.".to_owned(),
                };
                return reply::rejected(Code::InvalidArguments, message, ErrorFormat::Json);
            }
        };
        let known = self.shared.daemon.routes();
        let routes = known.clone().unwrap_or_default();
        let unencrypted = Origin { tls: false, ..origin.clone() };
        if tunnels && request.headers().contains_key(ssh::HEADER) {
            ssh::answer(&self, |origin| routes.covers_ssh(origin), request).await
        } else if routes.covers(&origin) && !tunnels {
            intercept::answer(self, origin, request, None).await
        } else if tunnels && routes.covers(&origin) {
            self.intercept_tunnel(origin, request, None)
        } else if tunnels && routes.covers(&unencrypted) {
            self.intercept_tunnel(unencrypted, request, None)
        } else if self.shared.other_hosts.admits(&origin) {
            pass::answer(self.busy(), &self.shared.other_hosts, &origin, request).await
        } else if let Some(network) = self.shared.network.get()
            && loopback::is_meant(&origin)
        {
            let Some(server) = loopback::connect(network, &origin).await else {
                self.shared.blocked.note_port(origin.port);
                return reply::no_listener(origin.port, tunnels);
            };
            pass::relay(self.busy(), &origin, request, async { Ok(server) }).await
        } else if let Err(unknown) = known {
            intercept::answer(self, origin, request, Some(unknown)).await
        } else {
            self.shared.blocked.note_host(&origin);
            let refusal = off_route(&routes, &origin);
            if tunnels && origin.port == 443 && reply::hides_refused_tunnel(request.headers()) {
                return self.intercept_tunnel(origin, request, Some(refusal));
            }
            let flag = blocked::flag_for(&origin);
            let refused = intercept::answer(self, origin, request, Some(refusal)).await;
            reply::naming_flag(refused, flag)
        }
    }

    /// The tunnel is granted in any state, so that a refusal can be a reply inside it.
    /// With a `rejection`, that is the reply to every request.
    fn intercept_tunnel(
        self: Arc<Self>,
        origin: Origin,
        request: Request<Incoming>,
        rejection: Option<Refusal>,
    ) -> Reply {
        tokio::spawn(async move {
            let tunnel = TokioIo::new(hyper::upgrade::on(request).await.ok()?);
            let answer = |request: Request<Incoming>| {
                // git fails on a 403 by itself, and curl would not.
                let must_fail = rejection.is_some()
                    && !matches!(ErrorFormat::of(request.headers()), ErrorFormat::Text);
                let client = Arc::clone(&self);
                let answered =
                    intercept::answer(client, origin.clone(), request, rejection.clone());
                async move { if must_fail { reply::broken_off(answered.await) } else { answered.await } }
            };
            let is_http2 = |why: hyper::Error| why.is_parse_version_h2();
            let http2 = if origin.tls {
                let acceptor = TlsAcceptor::from(self.shared.authority.config(&origin).ok()?);
                match acceptor.accept(tunnel).await {
                    Ok(stream) => self.serve_http(stream, answer).await.is_err_and(is_http2),
                    Err(why) => why.get_ref()?.downcast_ref() == Some(&NoApplicationProtocol),
                }
            } else {
                self.serve_http(tunnel, answer).await.is_err_and(is_http2)
            };
            if http2 {
                intercept::record_http2(&self, &origin).await;
            }
            Some(())
        });
        reply::plain(StatusCode::OK, String::new())
    }
}

fn off_route(routes: &Routes, origin: &Origin) -> Refusal {
    let host = &origin.host;
    let what = match routes.has_host(origin) {
        true => format!("An action has the host {host}, but not the scheme and port of {origin}"),
        false => format!("{} is no action's host", origin.authority()),
    };
    let message = match blocked::flag_for(origin) {
        Some(flag) => format!("{what}. The user can allow it by starting the run with {flag}."),
        None => format!("{what}, and no flag allows such an address."),
    };
    Refusal::new(Code::NotAllowed, message)
}

/// Notes that bytes have come in, whatever the layers above have made of them so far.
struct WatchedReader {
    input: ReadHalf<TcpStream>,
    client: Arc<ToolConnection>,
}

impl AsyncRead for WatchedReader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = ready!(Pin::new(&mut self.input).poll_read(cx, buffer));
        self.client.is_idle.store(false, Ordering::Relaxed);
        Poll::Ready(read)
    }
}
