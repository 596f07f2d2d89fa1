//! A connection to a message bus that hears only the services it was made for.
//!
//! Any peer can address a signal to us, and the bus applies no match rule to those. So a signal
//! counts only if its sender owns one of the services' names at that moment.

use std::collections::HashMap;
use std::env;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sealpoint_core::sync::hold;
use serde::Serialize;
use tokio::sync::{mpsc, watch};
use tokio::task::AbortHandle;
use tokio::time::timeout;
use zbus::connection::Builder;
use zbus::export::futures_core::Stream;
use zbus::message::{Flags, Type};
use zbus::{Address, Connection, DynamicType, Message, MessageStream};

/// How long a bus or a service on it may take over one answer.
const BUS_WAIT: Duration = Duration::from_secs(5);
/// The pauses between attempts to reach a bus double from the first to the second.
const BUS_RETRY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(300));
/// Signals that wait to be handled. Further ones are dropped.
const BUS_SIGNALS: usize = 1024;

const THE_BUS: &str = "org.freedesktop.DBus";

/// An interface of an object of a service.
#[derive(Clone, Copy)]
pub struct Object<'a> {
    pub service: &'a str,
    pub path: &'a str,
    pub interface: &'a str,
}

pub enum Event {
    Signal(Message),
    /// A service started, stopped or was replaced, and so lost its state.
    Handover {
        had_owner: bool,
    },
}

pub struct Bus {
    connection: Connection,
    events: mpsc::Receiver<Event>,
    filter: AbortHandle,
}

/// The connection that owns each service's name; empty for none.
type Owners = Arc<Mutex<HashMap<String, String>>>;

/// Only what the environment names, so that a daemon started without a desktop finds none.
pub fn session_address() -> Option<Address> {
    match env::var("DBUS_SESSION_BUS_ADDRESS") {
        Ok(list) => local(&list),
        Err(_) => {
            env::var("XDG_RUNTIME_DIR").ok().filter(|dir| dir.starts_with('/'))?;
            Address::session().ok()
        }
    }
}

pub fn system_address() -> Option<Address> {
    env::var("DBUS_SYSTEM_BUS_ADDRESS").map_or_else(|_| Address::system().ok(), |list| local(&list))
}

/// The first Unix socket in a list of addresses. Other transports leave the machine or run a program.
fn local(list: &str) -> Option<Address> {
    list.split(';').filter(|one| one.starts_with("unix:")).find_map(|one| one.parse().ok())
}

/// Runs `work` on a connection, and again on a new one when that is lost. A change in `wanted`
/// cuts the pause between two attempts short.
pub async fn serve<T>(
    address: Option<Address>,
    services: &[&str],
    mut wanted: watch::Receiver<T>,
    mut work: impl AsyncFnMut(&mut Bus, &mut watch::Receiver<T>) -> Option<()>,
) {
    let Some(address) = address else { return };
    let (shortest, longest) = BUS_RETRY;
    let mut pause = shortest;
    loop {
        if let Ok(Some(mut bus)) = timeout(BUS_WAIT, Bus::connect(address.clone(), services)).await
        {
            pause = shortest;
            work(&mut bus, &mut wanted).await;
        }
        if let Ok(Err(_)) = timeout(pause, wanted.changed()).await {
            return;
        }
        pause = longest.min(pause * 2);
    }
}

impl Bus {
    async fn connect(address: Address, services: &[&str]) -> Option<Self> {
        let messages = Builder::address(address).build_message_stream().await.ok()?;
        let (connection, owners) = (Connection::from(&messages), Owners::default());
        let (sender, events) = mpsc::channel(BUS_SIGNALS);
        let names = services.iter().map(|name| (*name).to_owned()).collect();
        let filter = tokio::spawn(filter_signals(messages, names, Arc::clone(&owners), sender));
        let bus = Self { connection, events, filter: filter.abort_handle() };
        for service in services {
            bus.listen(THE_BUS, &format!("member='NameOwnerChanged',arg0='{service}'")).await?;
            if let Some(reply) = bus.call(the_bus(), "GetNameOwner", service).await {
                let owner: String = reply.body().deserialize().ok()?;
                // A handover that was heard meanwhile is no older than this answer.
                hold(&owners).entry((*service).to_owned()).or_insert(owner);
            }
        }
        Some(bus)
    }

    /// Asks for the signals of `service` that match `rule`.
    pub async fn listen(&self, service: &str, rule: &str) -> Option<()> {
        let rule = format!("type='signal',sender='{service}',{rule}");
        self.call(the_bus(), "AddMatch", &rule).await.map(drop)
    }

    /// `None` once the connection is lost.
    pub async fn next(&mut self) -> Option<Event> {
        self.events.recv().await
    }

    /// The reply; `None` for an error or for silence.
    pub async fn call(
        &self,
        Object { service, path, interface }: Object<'_>,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Option<Message> {
        let call = self.connection.call_method(Some(service), path, Some(interface), method, body);
        timeout(BUS_WAIT, call).await.ok()?.ok()
    }

    /// A call that awaits no reply, and starts no service that isn't running.
    pub async fn post(
        &self,
        Object { service, path, interface }: Object<'_>,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Option<()> {
        let call = Message::method_call(path, method).destination(service).interface(interface);
        let call = call.with_flags(Flags::NO_REPLY_EXPECTED | Flags::NO_AUTO_START);
        let call = call.build(body).ok()?;
        let written = async {
            self.connection.send(&call).await?;
            self.connection.flush().await
        };
        timeout(BUS_WAIT, written).await.ok()?.ok()
    }
}

impl Drop for Bus {
    fn drop(&mut self) {
        self.filter.abort();
    }
}

fn the_bus() -> Object<'static> {
    Object { service: THE_BUS, path: "/org/freedesktop/DBus", interface: THE_BUS }
}

/// The interface and the name of a signal.
pub fn named(signal: &Message) -> (String, String) {
    let header = signal.header();
    let interface = header.interface().map(ToString::to_string).unwrap_or_default();
    (interface, header.member().map(ToString::to_string).unwrap_or_default())
}

/// Never waits for the reader of `events`: a stream that isn't read stops the replies too.
async fn filter_signals(
    mut messages: MessageStream,
    services: Vec<String>,
    owners: Owners,
    events: mpsc::Sender<Event>,
) {
    while let Some(Ok(message)) = poll_fn(|cx| Pin::new(&mut messages).poll_next(cx)).await {
        let sender = message.header().sender().map(ToString::to_string);
        let Some(sender) = sender.filter(|_| message.message_type() == Type::Signal) else {
            continue;
        };
        if sender != THE_BUS {
            if hold(&owners).values().any(|owner| *owner == sender) {
                let _ = events.try_send(Event::Signal(message));
            }
        } else if named(&message).1 == "NameOwnerChanged"
            && let Ok((name, old, new)) = message.body().deserialize::<(String, String, String)>()
            && services.contains(&name)
        {
            hold(&owners).insert(name, new);
            let _ = events.try_send(Event::Handover { had_owner: !old.is_empty() });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_unix_socket_counts_as_a_bus() {
        for other in ["", "disabled:", "tcp:host=bus.invalid,port=1", "unixexec:path=/bin/true"] {
            assert!(local(other).is_none(), "{other}");
        }
        let second = local("tcp:host=bus.invalid,port=1;unix:path=/a/bus").unwrap();
        assert_eq!(second.to_string(), "unix:path=/a/bus");
    }
}
