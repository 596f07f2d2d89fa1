//! Requests for hosts that are no action's. They get no credential and don't concern the gate, so they
//! outlive a lock.

use std::io;
use std::net::SocketAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::PROXY_AUTHORIZATION;
use http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use sealpoint_core::http::address;
use sealpoint_core::http::base::Origin;
use sealpoint_core::http::proxy::{TunnelAnswer, tunnel_request};
use sealpoint_core::limits::CALL_TIMEOUT;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::TcpStream;

use super::connection::ActiveRequest;
use super::hosts::{HostPattern, OtherHosts};
use super::reply::{self, Reply};

pub async fn answer(
    busy: ActiveRequest,
    hosts: &OtherHosts,
    origin: &Origin,
    request: Request<Incoming>,
) -> Reply {
    relay(busy, origin, request, connect(hosts, origin)).await
}

/// Passes `request` on over the connection that `target` makes.
pub async fn relay(
    busy: ActiveRequest,
    origin: &Origin,
    mut request: Request<Incoming>,
    target: impl Future<Output = io::Result<TcpStream>>,
) -> Reply {
    let passed = async {
        let tunnels = request.method() == Method::CONNECT;
        if origin.tls && !tunnels {
            return Err(io::Error::other("an https URL needs a CONNECT tunnel"));
        }
        let mut target = tokio::time::timeout(CALL_TIMEOUT, target).await??;
        target.set_nodelay(true)?;
        let near = hyper::upgrade::on(&mut request);
        if tunnels {
            tokio::spawn(async move {
                copy_bidirectional(&mut TokioIo::new(near.await.ok()?), &mut target).await.ok()
            });
            return Ok(reply::plain(StatusCode::OK, String::new()));
        }

        *request.uri_mut() =
            request.uri().path_and_query().cloned().map(Into::into).unwrap_or_default();
        request.headers_mut().remove(PROXY_AUTHORIZATION);
        request.headers_mut().remove("proxy-connection");
        let handshake =
            http1::Builder::new().preserve_header_case(true).handshake(TokioIo::new(target)).await;
        let (mut sender, connection) = handshake.map_err(io::Error::other)?;
        tokio::spawn(connection.with_upgrades());
        let mut answer = sender.send_request(request).await.map_err(io::Error::other)?;
        if answer.status() == StatusCode::SWITCHING_PROTOCOLS {
            let far = hyper::upgrade::on(&mut answer);
            tokio::spawn(async move {
                let mut near = TokioIo::new(near.await.ok()?);
                copy_bidirectional(&mut near, &mut TokioIo::new(far.await.ok()?)).await.ok()
            });
        }
        let until_the_end = move |error| {
            let _ = &busy;
            io::Error::other(error)
        };
        Ok(answer.map(|body| body.map_err(until_the_end).boxed_unsync()))
    };
    passed.await.unwrap_or_else(|why| reply::unreachable(&why))
}

async fn connect(hosts: &OtherHosts, origin: &Origin) -> io::Result<TcpStream> {
    if let Some((proxy, credentials)) = outer_proxy(origin) {
        let tunnel = through(&proxy, credentials, origin).await;
        let named = |why| {
            format!("through {}, which the environment names as proxy: {why}", proxy.authority())
        };
        return tunnel.map_err(|why| io::Error::other(named(why)));
    }
    let mut addresses: Vec<_> = tokio::net::lookup_host(origin.host_and_port()).await?.collect();
    // A name that the owner allows must not lead a confined command to a metadata service.
    if matches!(hosts, OtherHosts::Only(_)) {
        addresses = permitted(addresses)?;
    }
    TcpStream::connect(addresses.as_slice()).await
}

/// Those of `addresses` that a confined command may reach, or why there is none.
pub fn permitted(mut addresses: Vec<SocketAddr>) -> io::Result<Vec<SocketAddr>> {
    let fault = |place: &SocketAddr| address::check(place.ip(), true).err();
    let first = addresses.first().and_then(|place| Some((place.ip(), fault(place)?)));
    addresses.retain(|place| fault(place).is_none());
    match first {
        Some((ip, why)) if addresses.is_empty() => {
            Err(io::Error::other(format!("Sealpoint does not connect to {ip}, which is {why}")))
        }
        _ => Ok(addresses),
    }
}

/// The proxy through which tools reached `origin` before `sp run`, with its credentials.
fn outer_proxy(origin: &Origin) -> Option<(Origin, Option<String>)> {
    let variable = |names: [&str; 2]| {
        names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
    };
    let names =
        if origin.tls { ["https_proxy", "HTTPS_PROXY"] } else { ["http_proxy", "HTTP_PROXY"] };
    let url = variable(names)?;
    let exempt = variable(["no_proxy", "NO_PROXY"]).unwrap_or_default();
    let exempts = |entry: &str| {
        let entry = entry.trim().trim_start_matches(['*', '.']);
        let patterns = [entry.to_owned(), format!("*.{entry}")];
        patterns.iter().any(|it| it.parse::<HostPattern>().is_ok_and(|it| it.matches(origin)))
    };
    let is_near =
        origin.is_localhost() || origin.address().is_some_and(|address| address.is_loopback());
    if is_near || exempt.trim() == "*" || exempt.split(',').any(exempts) {
        return None;
    }
    let place = url.strip_prefix("http://").unwrap_or(&url);
    let (credentials, place) =
        place.rsplit_once('@').map_or((None, place), |(who, place)| (Some(who), place));
    let credentials = credentials
        .map(|who| STANDARD.encode(percent_encoding::percent_decode_str(who).collect::<Vec<_>>()));
    Some((Origin::split(&format!("http://{place}")).ok()?.0, credentials))
}

async fn through(
    proxy: &Origin,
    credentials: Option<String>,
    origin: &Origin,
) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect(proxy.host_and_port()).await?;
    stream.write_all(&tunnel_request(origin, credentials.as_deref().map(str::as_bytes))).await?;
    let mut answer = TunnelAnswer::default();
    loop {
        match answer.push(stream.read_u8().await?).break_value() {
            Some(Some(200..=299)) => return Ok(stream),
            Some(_) => return Err(io::Error::other("it refused the tunnel")),
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_with_only_forbidden_addresses_is_told_so() {
        let [link_local, public] = ["169.254.0.1:80", "192.0.2.1:80"].map(|a| a.parse().unwrap());
        assert_eq!(permitted(vec![link_local, public]).unwrap(), [public]);
        let refusal = permitted(vec![link_local]).unwrap_err().to_string();
        assert!(refusal.contains("169.254.0.1") && refusal.contains("link-local"), "{refusal}");
    }
}
