//! One authenticated connection, through any jump hosts, over one gated socket.
//!
//! The library drives a connection from a task of its own and only queues what it is given. So
//! dropping a connection resets its socket, and nothing queued can leave afterwards.

use std::sync::{Arc, Mutex};

use russh::client::{self, Config, Handle, KeyboardInteractiveAuthResponse as Dialogue, Msg};
use russh::keys::{Algorithm, HashAlg, PrivateKeyWithHashAlg, PublicKeyOrCertificate};
use russh::{Channel, MethodKind, Preferred};
use sealpoint_core::gate::Gate;
use sealpoint_core::limits::{KIB, SSH_KEEPALIVE, SSH_SCAN_WAIT};
use sealpoint_core::name::Invalid;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::secret::Secrets;
use sealpoint_core::ssh::{Destination, SshTarget};
use sealpoint_core::sync::hold;
use sealpoint_core::text;
use tokio::io::{AsyncRead, AsyncWrite};

use super::key::{HostKey, Login};
use crate::dial::dial;
use crate::progress::{Progress, Stage};
use crate::refusal::{failed, unauthorized, unreached, unusable};
use crate::socket::SocketHandle;

/// Rounds of a keyboard-interactive login, in only one of which the password is given.
const DIALOGUE_ROUNDS: usize = 4;

pub struct Connection {
    pub socket: SocketHandle,
    /// The jump hosts and then the target.
    hops: Vec<Handle<Pinned>>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.socket.abort();
    }
}

impl Connection {
    /// `route` is the jump hosts and then the target. Each is checked against its own key, and is
    /// offered only its own secret.
    pub async fn open(
        route: &[&SshTarget],
        secrets: &Secrets,
        progress: &Progress,
    ) -> Result<Self, Refusal> {
        let logins = route.iter().map(|hop| login(hop, secrets)).collect::<Result<Vec<_>, _>>()?;
        let mut hops = route.iter().zip(logins);
        let (first, login) = hops.next().ok_or_else(|| unusable("it has no host"))?;
        progress.reach(Stage::Connecting);
        let socket = dial(&first.to.origin, progress.lease()).await?.acknowledging_at_once();
        let mut connection = Self { socket: socket.handle(), hops: Vec::new() };
        progress.reach(Stage::LoggingIn);
        connection.hops.push(log_in(socket, first, login).await?);
        for (hop, login) in hops {
            let (host, port) = (hop.to.host(), hop.to.origin.port.into());
            let tunnel = connection.last()?.channel_open_direct_tcpip(host, port, "127.0.0.1", 0);
            let tunnel = tunnel.await.map_err(|why| {
                unreached(format!("The jump host could not connect to {}: {why}.", hop.to))
            })?;
            connection.hops.push(log_in(tunnel.into_stream(), hop, login).await?);
        }
        Ok(connection)
    }

    fn last(&self) -> Result<&Handle<Pinned>, Refusal> {
        self.hops.last().ok_or_else(|| unusable("it has no host"))
    }

    /// A channel on which nothing has been asked yet. Getting one shows that the server still listens.
    pub async fn channel(&self) -> Result<Channel<Msg>, Refusal> {
        let opened = self.last()?.channel_open_session().await;
        opened.map_err(|why| failed(format!("The server opened no session: {why}.")))
    }
}

fn login(hop: &SshTarget, secrets: &Secrets) -> Result<Login, Refusal> {
    let name = &hop.secret;
    let secret = secrets.get(name).ok_or_else(|| unusable(format!("there is no secret {name}")))?;
    Login::read(secret.expose(), None).map_err(|why| unusable(why.about(name).to_string()))
}

/// Accepts one host key or none, and notes which the server showed.
pub struct Pinned {
    key: Option<HostKey>,
    shown: Arc<Mutex<Option<HostKey>>>,
}

impl client::Handler for Pinned {
    type Error = russh::Error;

    async fn check_server_key(
        &mut self,
        shown: &PublicKeyOrCertificate,
    ) -> Result<bool, Self::Error> {
        let PublicKeyOrCertificate::PublicKey { key, .. } = shown else { return Ok(false) };
        let shown = Some(HostKey::of(key));
        hold(&self.shown).clone_from(&shown);
        Ok(shown == self.key)
    }
}

/// Asks for the kinds of `wanted` first. Others stay on offer, so that a change can be reported.
fn config(wanted: &[HostKey]) -> Arc<Config> {
    let family = |algorithm: &Algorithm| match algorithm {
        Algorithm::Rsa { .. } => Algorithm::Rsa { hash: None },
        other => other.clone(),
    };
    let mut kinds = Preferred::DEFAULT.key.to_vec();
    kinds.retain(|kind| *kind != Algorithm::Rsa { hash: None });
    kinds.sort_by_key(|kind| !wanted.iter().any(|key| family(&key.0.algorithm()) == family(kind)));
    Arc::new(Config {
        preferred: Preferred { key: kinds.into(), ..Preferred::DEFAULT },
        keepalive_interval: Some(SSH_KEEPALIVE),
        window_size: 1024 * KIB as u32,
        channel_buffer_size: 16,
        ..Config::default()
    })
}

async fn log_in(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    hop: &SshTarget,
    login: Login,
) -> Result<Handle<Pinned>, Refusal> {
    let (to, pinned) = (&hop.to, HostKey::parse(&hop.host_key).map_err(unusable)?);
    let broke = |why: russh::Error| {
        let why = text::clip(&why.to_string(), 300);
        unreached(format!("The SSH handshake with {to} failed: {why}."))
    };
    let shown = Arc::default();
    let handler = Pinned { key: Some(pinned.clone()), shown: Arc::clone(&shown) };
    let connected =
        client::connect_stream(config(std::slice::from_ref(&pinned)), stream, handler).await;
    if let Some(shown) = hold(&shown).take().filter(|shown| *shown != pinned) {
        let (shown, pinned) = (shown.fingerprint(), pinned.fingerprint());
        let message = format!(
            "{to} shows the host key {shown}, but {pinned} is pinned. No credential was offered. If \
             the change is expected, the user pins the new key (sp action edit --host-key)."
        );
        return Err(Refusal::new(Code::HostKeyChanged, message));
    }
    let mut handle = connected.map_err(broke)?;
    let (accepted, what) = match login {
        Login::Key(key) => (with_key(&mut handle, &to.user, *key).await, "key"),
        Login::Password(password) => {
            (with_password(&mut handle, &to.user, &password).await, "password")
        }
    };
    match accepted.map_err(broke)? {
        true => Ok(handle),
        false if handle.is_closed() => Err(broke(russh::Error::Disconnect)),
        false => {
            let secret = &hop.secret;
            Err(unauthorized(format!(
                "{to} refused authentication with the {what} in the secret {secret}."
            )))
        }
    }
}

async fn with_key(
    handle: &mut Handle<Pinned>,
    user: &str,
    key: russh::keys::PrivateKey,
) -> Result<bool, russh::Error> {
    // Never SHA-1, whatever the server says that it takes.
    let hash = match key.algorithm() {
        Algorithm::Rsa { .. } => {
            handle.best_supported_rsa_hash().await?.flatten().or(Some(HashAlg::Sha256))
        }
        _ => None,
    };
    let key = PrivateKeyWithHashAlg::new(Arc::new(key), hash);
    Ok(handle.authenticate_publickey(user, key).await?.success())
}

/// Gives the password once, in whichever of the two ways the server takes it.
async fn with_password(
    handle: &mut Handle<Pinned>,
    user: &str,
    password: &str,
) -> Result<bool, russh::Error> {
    let client::AuthResult::Failure { remaining_methods: ways, .. } =
        handle.authenticate_none(user).await?
    else {
        return Ok(true);
    };
    if ways.contains(&MethodKind::Password) {
        return Ok(handle.authenticate_password(user, password).await?.success());
    }
    if !ways.contains(&MethodKind::KeyboardInteractive) {
        return Ok(false);
    }
    let mut unspent = Some(password);
    let mut said = handle.authenticate_keyboard_interactive_start(user, None).await?;
    for _ in 0..DIALOGUE_ROUNDS {
        let Dialogue::InfoRequest { prompts, .. } = &said else { break };
        let answers = match (prompts.as_slice(), unspent.take_if(|_| !prompts.is_empty())) {
            ([], _) => Vec::new(),
            ([prompt], Some(password)) if !prompt.echo => vec![password.to_owned()],
            _ => break,
        };
        said = handle.authenticate_keyboard_interactive_respond(answers).await?;
    }
    Ok(matches!(said, Dialogue::Success))
}

/// Asks a server for its host key, preferring the kinds in `known`. No credential is involved.
pub fn scan(to: &Destination, known: &[HostKey]) -> Result<HostKey, Invalid> {
    let shown = Arc::<Mutex<Option<HostKey>>>::default();
    let ask = async {
        // The socket wants a lease, and this one grants nothing.
        let gate = Gate::locked();
        let admitted = gate.admit(gate.unlock(|_| ()))?;
        let socket = dial(&to.origin, admitted.lease()).await?;
        let handler = Pinned { key: None, shown: Arc::clone(&shown) };
        let ended = client::connect_stream(config(known), socket, handler).await.err();
        let why = ended.map_or_else(String::new, |why| text::clip(&why.to_string(), 300));
        hold(&shown).take().ok_or(unreached(format!("{to} showed no host key: {why}.")))
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|why| Invalid(format!("{to} can't be asked: {why}")))?;
    match runtime.block_on(async { tokio::time::timeout(SSH_SCAN_WAIT, ask).await }) {
        Ok(asked) => asked.map_err(|why| Invalid(format!("{why} Check --to, or give --host-key."))),
        Err(_) => {
            Err(Invalid(format!("{to} did not answer in time; check --to, or give --host-key")))
        }
    }
}
