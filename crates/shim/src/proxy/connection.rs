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
use http::{Method, Request, StatusCode};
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
use subtle::ConstantTimeEq;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf, ReadHalf};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::daemon::OpenCall;
use super::hosts::Routes;
use super::reply::{self, ErrorFormat, Reply};
use super::slots::Slot;
use super::{Shared, intercept, pass, ssh};

const IDLE_POLL: Duration = Duration::from_millis(10);

pub struct ToolConnection {
    shared: Arc<Shared>,
    /// The epoch in which the connection was made.
    stamp: Option<Epoch>,
    slot: Arc<Slot>,
    socket: OwnedFd,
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
) -> io::Result<()> {
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    let socket = stream.try_clone()?.into();
    let client = Arc::new(ToolConnection {
        shared,
        stamp,
        slot,
        socket,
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

    async fn route(self: Arc<Self>, request: Request<Incoming>) -> Reply {
        let header = request.headers().get(PROXY_AUTHORIZATION);
        let given = header.and_then(|value| value.to_str().ok()?.split(' ').next_back());
        let expected = self.shared.credentials.as_bytes();
        if !given.is_some_and(|given| given.as_bytes().ct_eq(expected).into()) {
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
            self.intercept_tunnel(origin, request)
        } else if tunnels && routes.covers(&unencrypted) {
            self.intercept_tunnel(unencrypted, request)
        } else if !self.shared.other_hosts.admits(&origin) {
            let refusal = known.err().unwrap_or_else(|| off_route(&routes, &origin));
            intercept::answer(self, origin, request, Some(refusal)).await
        } else {
            pass::answer(self.busy(), &self.shared.other_hosts, &origin, request).await
        }
    }

    /// The tunnel is granted in any state, so that a refusal can be a reply inside it.
    fn intercept_tunnel(self: Arc<Self>, origin: Origin, request: Request<Incoming>) -> Reply {
        tokio::spawn(async move {
            let tunnel = TokioIo::new(hyper::upgrade::on(request).await.ok()?);
            let answer =
                |request| intercept::answer(Arc::clone(&self), origin.clone(), request, None);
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
    let message =
        format!("{what}, and this run may reach no other unless the user adds --pass-host.");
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
