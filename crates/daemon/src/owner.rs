//! One connection on the owner socket. Each has a thread, so no flood of calls delays a lock.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use sealpoint_os::lock::WriterLock;
use sealpoint_os::socket::Peer;
use sealpoint_store::{Home, Store};
use sealpoint_wire::owner::{Greeting, Order, Reply};
use sealpoint_wire::{PROTOCOL, frame};

use crate::gateway::Gateway;
use crate::orders::{Caller, Declined, Line};
use crate::serve::Controls;

pub fn serve(gateway: &Arc<Gateway>, controls: &Controls, stream: &UnixStream) {
    let Some(peer) = Peer::of(stream).ok().filter(Peer::is_us) else { return };
    let mut caller = Caller::new(gateway, Some(Line { stream, peer, controls }));
    let _ = converse(gateway, &mut caller, stream);
    caller.leave();
}

fn converse(gateway: &Gateway, caller: &mut Caller<'_>, stream: &UnixStream) -> io::Result<()> {
    frame::send(stream, &Greeting { protocol: PROTOCOL, epoch: gateway.gate.epoch() })?;
    loop {
        // A command that has stalled gives up its place.
        let timeout = caller.timeout();
        stream.set_read_timeout(timeout)?;
        stream.set_write_timeout(timeout)?;
        let reply = match frame::receive(stream) {
            Ok(order) => caller.obey(order),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return frame::send(stream, &Reply::from(Declined::bad_input(error)));
            }
            Err(error) => return Err(error),
        };
        frame::send(stream, &reply)?;
    }
}

/// Carries out one order in this process while no daemon runs. It can't open the gate.
pub fn stand_in(home: &Home, lock: WriterLock, order: Order) -> Reply {
    let gateway = match Store::open(home, lock) {
        Ok(store) => Gateway::locked(home, store),
        Err(error) => return Declined::from(error).into(),
    };
    let reply = Caller::new(&gateway, None).obey(order);
    gateway.log.close();
    reply
}
