//! The sandbox's loopback: the servers that run inside, and the ports that `--pass-port` adds to it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, io};

use sealpoint_core::http::base::Origin;
use sealpoint_core::limits::{CALL_TIMEOUT, RECONNECT};
use sealpoint_core::name::Invalid;
use sealpoint_core::text;
use sealpoint_os::sandbox::{Network, PORT};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::{Shared, pass};

const LOCALHOST: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// `[HOST:]PORT`: a TCP port outside, which the sandbox has at the same port of its own loopback.
#[derive(Clone)]
pub struct PassedPort(Origin);

impl FromStr for PassedPort {
    type Err = Invalid;

    fn from_str(given: &str) -> Result<Self, Invalid> {
        let (host, port) = given.rsplit_once(':').unwrap_or(("localhost", given));
        let url = format!("https://{host}:{port}");
        let shown = text::quoted(given);
        match Origin::split(&url) {
            Ok((origin, "")) if origin.port == PORT => {
                Err(Invalid(format!("the sandbox's proxy has port {PORT}; serve on another")))
            }
            Ok((origin, "")) if port.parse() == Ok(origin.port) => Ok(Self(origin)),
            _ => Err(Invalid(format!("{shown} must read PORT or HOST:PORT"))),
        }
    }
}

impl fmt::Display for PassedPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.host_and_port())
    }
}

/// Whether a program means its own machine by `origin`. Servers print `0.0.0.0` as their address.
pub fn is_meant(origin: &Origin) -> bool {
    origin.is_loopback() || origin.address().is_some_and(|address| address.is_unspecified())
}

fn addresses(origin: &Origin) -> Vec<SocketAddr> {
    let hosts = origin.address().map_or(LOCALHOST.to_vec(), |address| vec![address]);
    hosts.into_iter().map(|host| SocketAddr::new(host, origin.port)).collect()
}

/// Connects to a server in the sandbox. The sockets are the sandbox's, so they reach nothing else.
pub async fn connect(network: &Arc<Network>, origin: &Origin) -> Option<TcpStream> {
    for address in addresses(origin) {
        let network = Arc::clone(network);
        let made = tokio::task::spawn_blocking(move || network.socket_for(address)).await;
        if let Ok(Ok(socket)) = made
            && let Ok(stream) = TcpSocket::from_std_stream(socket.into()).connect(address).await
        {
            return Some(stream);
        }
    }
    None
}

/// Listens in the sandbox for each of `ports`.
pub fn pass_ports(shared: &Arc<Shared>, network: &Network, ports: &[PassedPort]) -> io::Result<()> {
    for (index, passed) in ports.iter().enumerate() {
        let port = passed.0.port;
        match ports.iter().take(index).find(|earlier| earlier.0.port == port) {
            Some(earlier) if earlier.0 == passed.0 => continue,
            Some(earlier) => {
                return Err(io::Error::other(format!(
                    "--pass-port {earlier} and {passed} need the same port inside; keep one"
                )));
            }
            None => {}
        }
        let [v4, v6] = LOCALHOST.map(|host| network.listen(SocketAddr::new(host, port)));
        let v4 = v4.map_err(|why| io::Error::other(format!("--pass-port {passed}: {why}")))?;
        // A kernel may have no IPv6.
        for listener in [v4].into_iter().chain(v6.ok()) {
            let listener = TcpListener::from_std(listener)?;
            tokio::spawn(accept(Arc::clone(shared), listener, passed.clone()));
        }
    }
    Ok(())
}

async fn accept(shared: Arc<Shared>, listener: TcpListener, passed: PassedPort) {
    loop {
        let Ok((near, _)) = listener.accept().await else {
            // Out of descriptors, most likely, until some connection ends.
            tokio::time::sleep(RECONNECT).await;
            continue;
        };
        let Some(slot) = shared.slots.for_own_user() else { continue };
        let (shared, passed) = (Arc::clone(&shared), passed.clone());
        tokio::spawn(async move {
            if let Err(why) = forward(near, &passed.0).await {
                shared.blocked.note_failure(&passed, &why);
            }
            drop(slot);
        });
    }
}

/// Fails only if `target` can't be reached.
async fn forward(mut near: TcpStream, target: &Origin) -> io::Result<()> {
    let connect = async {
        let addresses = match target.is_localhost() {
            true => addresses(target),
            false => tokio::net::lookup_host(target.host_and_port()).await?.collect(),
        };
        TcpStream::connect(pass::permitted(addresses)?.as_slice()).await
    };
    let mut far = tokio::time::timeout(CALL_TIMEOUT, connect).await??;
    let _ = (near.set_nodelay(true), far.set_nodelay(true));
    let _ = copy_bidirectional(&mut near, &mut far).await;
    Ok(())
}
