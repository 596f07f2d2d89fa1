//! Listens on loopback, and takes each request past the guard to its route.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::sync::Arc;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use sealpoint_client::Local;
use sealpoint_core::limits::{
    CONSOLE_CONNECTIONS, CONSOLE_REQUEST_BYTES, HEADER_BYTES, KIB, OWNER_WAIT, WATCH_INTERVAL,
};
use sealpoint_core::text;
use serde_json::json;
use tokio::sync::Semaphore;
use zeroize::Zeroizing;

use super::problem::{Handled, Problem};
use super::routes::Console;
use super::{assets, guard};

type Reply = Response<Full<Bytes>>;

pub struct Server {
    listeners: Vec<TcpListener>,
    origin: String,
}

impl Server {
    /// Takes `port`, or for 0 a free one, on both addresses of `localhost`. A browser tries either, so
    /// one that was left free could be anybody's.
    pub fn bind(port: u16) -> io::Result<Self> {
        let first = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        let port = first.local_addr()?.port();
        let second = match TcpListener::bind((Ipv6Addr::LOCALHOST, port)) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(error),
            // This machine has no IPv6.
            second => second.ok(),
        };
        let listeners = [first].into_iter().chain(second).collect();
        Ok(Self { listeners, origin: format!("http://localhost:{port}") })
    }

    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// Returns once the daemon has stopped.
    pub fn serve(self, local: Local) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let console = Arc::new(Console::new(local, self.origin));
        let permits = Arc::new(Semaphore::new(CONSOLE_CONNECTIONS));
        for listener in self.listeners {
            let _entered = runtime.enter();
            listener.set_nonblocking(true)?;
            let listener = tokio::net::TcpListener::from_std(listener)?;
            tokio::spawn(accept(listener, Arc::clone(&console), Arc::clone(&permits)));
        }
        let watched = runtime.block_on(runtime.spawn_blocking(move || console.keep_watch()));
        runtime.shutdown_background();
        watched.map_err(io::Error::other)
    }
}

async fn accept(listener: tokio::net::TcpListener, console: Arc<Console>, permits: Arc<Semaphore>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(WATCH_INTERVAL).await;
            continue;
        };
        let Ok(permit) = Arc::clone(&permits).try_acquire_owned() else { continue };
        let console = Arc::clone(&console);
        tokio::spawn(async move {
            let service = service_fn(|request| respond(Arc::clone(&console), request));
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new())
                .header_read_timeout(OWNER_WAIT)
                .max_buf_size(HEADER_BYTES);
            let _ = http.serve_connection(TokioIo::new(stream), service).await;
            drop(permit);
        });
    }
}

async fn respond(console: Arc<Console>, request: Request<Incoming>) -> Result<Reply, Infallible> {
    let worker = request.headers().contains_key("service-worker");
    let mut reply = route(console, request).await.unwrap_or_else(|Problem { status, message }| {
        let mut reply =
            content("application/json", json!({"error": text::line(&message)}).to_string());
        *reply.status_mut() = status;
        reply
    });
    for (name, value) in guard::EVERY_REPLY {
        reply.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    // We install no service worker, so this one is from an earlier server on this port. Evict it.
    if worker {
        reply.headers_mut().insert("clear-site-data", HeaderValue::from_static("\"storage\""));
    }
    Ok(reply)
}

async fn route(console: Arc<Console>, request: Request<Incoming>) -> Handled<Reply> {
    let (head, body) = request.into_parts();
    if !guard::names_us(&head.headers, &console.origin) {
        let message = format!("this console answers only at {}", console.origin);
        return Err(Problem::new(StatusCode::MISDIRECTED_REQUEST, message));
    }
    let name = match (&head.method, head.uri.path().strip_prefix("/api/")) {
        (&Method::POST, Some(name)) => name.to_owned(),
        (method, _) => {
            let file = assets::find(head.uri.path()).filter(|_| method == Method::GET);
            let missing = || Problem::new(StatusCode::NOT_FOUND, "there is no such page");
            return file.map(|(media, text)| content(media, text)).ok_or_else(missing);
        }
    };
    if !guard::comes_from_our_page(&head.headers, &console.origin) {
        return Err(Problem::refused("only the console's own page may ask this"));
    }
    let body =
        tokio::time::timeout(OWNER_WAIT, Limited::new(body, CONSOLE_REQUEST_BYTES).collect());
    let Ok(Ok(body)) = body.await else {
        let message = format!("a request is {} KiB at most", CONSOLE_REQUEST_BYTES / KIB);
        return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    };
    let body = Zeroizing::new(Vec::from(body.to_bytes()));
    let answer = tokio::task::spawn_blocking(move || {
        let token = head.headers.get(AUTHORIZATION).and_then(|token| token.to_str().ok());
        console.handle(&name, token.and_then(|token| token.strip_prefix("Bearer ")), &body)
    });
    Ok(content("application/json", answer.await.map_err(Problem::refused)??.to_string()))
}

fn content(media: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media));
    reply
}
