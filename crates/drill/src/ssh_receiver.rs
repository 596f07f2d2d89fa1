//! An SSH server on 127.0.0.1 that runs nothing, and tells the receiver of each command it is given.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use russh::keys::PrivateKey;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::server::{self, Auth, ChannelOpenHandle, Config, Msg, Session};
use russh::{Channel, ChannelId};
use tokio::sync::oneshot;

use crate::receiver::Seen;

/// Serves until it is dropped.
pub struct SshReceiver {
    pub destination: String,
    pub host_key: String,
    _serving: oneshot::Sender<()>,
}

impl SshReceiver {
    pub fn start(seen: Arc<Seen>) -> io::Result<Self> {
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&sealpoint_core::id::random()));
        let host_key = key.public_key().to_openssh().map_err(io::Error::other)?;
        let config = Arc::new(Config {
            keys: vec![key],
            auth_rejection_time: Default::default(),
            ..Config::default()
        });
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let destination = format!("drill@{}", listener.local_addr()?);

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (_serving, dropped) = oneshot::channel();
        let serve = async move {
            tokio::spawn(async move {
                let listener = tokio::net::TcpListener::from_std(listener).ok()?;
                while let Ok((stream, _)) = listener.accept().await {
                    let handler = Connection { seen: Arc::clone(&seen), password: String::new() };
                    tokio::spawn(server::run_stream(Arc::clone(&config), stream, handler));
                }
                Some(())
            });
            dropped.await
        };
        std::thread::Builder::new().spawn(move || runtime.block_on(serve))?;
        Ok(Self { destination, host_key, _serving })
    }
}

struct Connection {
    seen: Arc<Seen>,
    password: String,
}

impl server::Handler for Connection {
    type Error = russh::Error;

    async fn auth_password(&mut self, _: &str, password: &str) -> Result<Auth, Self::Error> {
        password.clone_into(&mut self.password);
        Ok(Auth::Accept)
    }

    async fn channel_open_session(
        &mut self,
        _: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        reply.accept().await;
        Ok(())
    }

    async fn exec_request(
        &mut self,
        channel: ChannelId,
        command: &[u8],
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        self.seen.command(command, self.password.as_bytes());
        session.channel_success(channel)?;
        session.exit_status_request(channel, 0)?;
        session.eof(channel)?;
        session.close(channel)
    }
}
