//! Asks a server for its host key. No credential is involved.

use std::sync::Arc;

use russh::client;
use sealpoint_core::gate::Gate;
use sealpoint_core::limits::SSH_SCAN_WAIT;
use sealpoint_core::name::Invalid;
use sealpoint_core::ssh::Destination;
use sealpoint_core::sync::hold;

use super::algorithms;
use super::connection::{Pinned, connect};
use super::key::{HostKey, Shown};
use crate::refusal::unreached;

/// Prefers the kinds in `known`.
pub fn scan(
    to: &Destination,
    proxy_command: Option<&str>,
    known: &[HostKey],
    asks_for_certificate: bool,
) -> Result<Shown, Invalid> {
    let ask = async {
        // The socket wants a lease, and this one grants nothing.
        let gate = Gate::locked();
        let admitted = gate.admit(gate.unlock(|_| ()))?;
        let (socket, proxy) = connect(to, proxy_command, admitted.lease(), None).await?;
        let handler = Pinned::default();
        let shown = Arc::clone(&handler.shown);
        let config = algorithms::config(known, asks_for_certificate);
        let ended = client::connect_stream(config, socket, handler).await.err();
        let why = ended.as_ref().map(algorithms::explain).unwrap_or_default();
        let failure = unreached(format!("{to} showed no host key: {why}."));
        let shown = hold(&shown).take();
        shown.ok_or_else(|| proxy.iter().fold(failure, |failure, it| it.explain(failure)))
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
