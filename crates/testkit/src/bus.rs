//! A private `dbus-daemon`, and stand-ins for the desktop's services on it.

use std::collections::HashMap;
use std::future::poll_fn;
use std::io::{PipeReader, Read};
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use tempfile::TempDir;
use tokio::runtime::{self, Runtime};
use zbus::connection::Builder;
use zbus::export::futures_core::Stream;
use zbus::export::serde::Serialize;
use zbus::message::Type;
use zbus::{
    Connection, DynamicType, Fd, Message, MessageStream, ObjectPath, OwnedVariant, Variant,
};

use crate::process::Process;
use crate::run::{Run, Running};
use crate::tools::with_tools;
use crate::wait::{eventually, until};

pub const NOTIFICATIONS: &str = "org.freedesktop.Notifications";
pub const LOGIND: &str = "org.freedesktop.login1";

/// It starts no service, and anyone may own a name on it.
const CONFIG: &str = r#"<busconfig><listen>unix:path=SOCKET</listen><auth>EXTERNAL</auth>
<policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
</policy></busconfig>"#;

/// Dropping a bus kills it.
pub struct Bus {
    daemon: Running,
    dir: TempDir,
}

impl Bus {
    pub fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let config = CONFIG.replace("SOCKET", dir.path().join("bus").to_str().unwrap());
        std::fs::write(dir.path().join("config"), config).unwrap();
        Self { daemon: Self::daemon(&dir), dir }
    }

    fn daemon(dir: &TempDir) -> Running {
        // It is unpacked where OpenSSH is, on a machine that lacks it.
        let run = with_tools(Run::program("dbus-daemon")).current_dir(dir.path());
        let daemon = run.args(&["--nofork", "--print-address", "--config-file=config"]).spawn();
        until("dbus-daemon to listen", || {
            assert!(daemon.process().is_alive(), "dbus-daemon: {}", daemon.stderr());
            daemon.stdout().contains("unix:")
        });
        daemon
    }

    pub fn restart(&mut self) {
        self.daemon.process().kill();
        let _ = std::fs::remove_file(self.dir.path().join("bus"));
        self.daemon = Self::daemon(&self.dir);
    }

    pub fn address(&self) -> String {
        format!("unix:path={}", self.dir.path().join("bus").display())
    }

    pub fn process(&self) -> Process {
        self.daemon.process()
    }

    /// Makes this both the session bus and the system bus of `run`.
    pub fn serving(&self, run: Run) -> Run {
        run.env("DBUS_SESSION_BUS_ADDRESS", self.address())
            .env("DBUS_SYSTEM_BUS_ADDRESS", self.address())
    }

    /// A peer that owns `names`, and answers as a notification server and as logind.
    pub fn peer(&self, names: &[&str]) -> Peer {
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (seen, address) = (Arc::<Mutex<Seen>>::default(), self.address());
        let connection = runtime.block_on(async {
            let stream = Builder::address(address.as_str()).build_message_stream().await.unwrap();
            let connection = Connection::from(&stream);
            tokio::spawn(serve(stream, Arc::clone(&seen)));
            connection
        });
        let peer = Peer { connection, seen, runtime };
        names.iter().for_each(|name| drop(peer.ask_bus("RequestName", &(*name, 4u32))));
        peer
    }
}

#[derive(Clone, Debug)]
pub struct Notification {
    pub number: u32,
    pub title: String,
    pub body: String,
    /// Keys and labels in turn.
    pub buttons: Vec<String>,
    pub millis: i32,
    pub closed: bool,
}

#[derive(Default)]
struct Seen {
    notifications: Vec<Notification>,
    /// `what` and `mode`, and the other end of what the caller holds.
    inhibitors: Vec<(String, PipeReader)>,
    sessions_asked_about: Vec<String>,
    deaf: bool,
    calls: usize,
}

/// Dropping a peer takes it off the bus.
pub struct Peer {
    connection: Connection,
    seen: Arc<Mutex<Seen>>,
    runtime: Runtime,
}

impl Peer {
    fn ask_bus(&self, method: &str, body: &(impl Serialize + DynamicType)) -> Message {
        let bus = Some("org.freedesktop.DBus");
        let call = self.connection.call_method(bus, "/org/freedesktop/DBus", bus, method, body);
        self.runtime.block_on(call).unwrap()
    }

    /// Broadcasts `INTERFACE.MEMBER`, and returns once the bus has passed it on.
    pub fn signal(&self, path: &str, name: &str, body: &(impl Serialize + DynamicType)) {
        self.emit(None, path, name, body);
    }

    /// As `signal`, addressed to each connection in turn, which no match rule filters.
    pub fn signal_each(&self, path: &str, name: &str, body: &(impl Serialize + DynamicType)) {
        let names: Vec<String> = self.ask_bus("ListNames", &()).body().deserialize().unwrap();
        for peer in names.iter().filter(|peer| peer.starts_with(':')) {
            self.emit(Some(peer), path, name, body);
        }
    }

    fn emit(
        &self,
        to: Option<&str>,
        path: &str,
        name: &str,
        body: &(impl Serialize + DynamicType),
    ) {
        let (interface, member) = name.rsplit_once('.').unwrap();
        let signal = self.connection.emit_signal(to, path, interface, member, body);
        self.runtime.block_on(signal).unwrap();
        self.ask_bus("GetId", &());
    }

    /// From now on it answers no call.
    pub fn hang(&self) {
        self.seen.lock().unwrap().deaf = true;
    }

    pub fn calls(&self) -> usize {
        self.seen.lock().unwrap().calls
    }

    /// All that were ever shown, each as it was last replaced.
    pub fn notifications(&self) -> Vec<Notification> {
        self.seen.lock().unwrap().notifications.clone()
    }

    /// Waits for the notification that came as the `number`th.
    #[track_caller]
    pub fn notification(&self, number: u32) -> Notification {
        let find = || self.notifications().into_iter().find(|shown| shown.number == number);
        eventually("a notification", find)
    }

    pub fn press(&self, number: u32, button: &str) {
        let name = "org.freedesktop.Notifications.ActionInvoked";
        self.signal("/org/freedesktop/Notifications", name, &(number, button));
    }

    /// `WHAT MODE` of each inhibitor that is still held.
    pub fn inhibitors(&self) -> Vec<String> {
        let inhibitors = &mut self.seen.lock().unwrap().inhibitors;
        inhibitors.retain_mut(|(_, pipe)| pipe.read(&mut [0]).is_err());
        inhibitors.iter().map(|(kind, _)| kind.clone()).collect()
    }

    /// The object of a session that belongs to `uid`.
    pub fn session_of(uid: u32) -> String {
        format!("/org/freedesktop/login1/session/u{uid}")
    }

    pub fn sessions_asked_about(&self) -> Vec<String> {
        self.seen.lock().unwrap().sessions_asked_about.clone()
    }

    pub fn hint_locked(&self, session: &str, locked: bool) {
        let changed = HashMap::from([("LockedHint", Variant::new(locked))]);
        let body = ("org.freedesktop.login1.Session", changed, Vec::<String>::new());
        self.signal(session, "org.freedesktop.DBus.Properties.PropertiesChanged", &body);
    }
}

async fn serve(mut stream: MessageStream, seen: Arc<Mutex<Seen>>) {
    let connection = Connection::from(&stream);
    while let Some(Ok(call)) = poll_fn(|cx| Pin::new(&mut stream).poll_next(cx)).await {
        if call.message_type() == Type::MethodCall {
            let reply = seen.lock().unwrap().answer(&call);
            if let Some(reply) = reply {
                let _ = connection.send(&reply).await;
            }
        }
    }
}

type Notify =
    (String, u32, String, String, String, Vec<String>, HashMap<String, OwnedVariant>, i32);

impl Seen {
    fn answer(&mut self, call: &Message) -> Option<Message> {
        self.calls += 1;
        let (header, arguments) = (call.header(), call.body());
        let reply = Message::method_return(&header);
        let reply = match header.member().filter(|_| !self.deaf)?.as_str() {
            "Notify" => {
                let (_, replaces, _, title, body, buttons, _, millis): Notify =
                    arguments.deserialize().unwrap();
                let next = u32::try_from(self.notifications.len()).unwrap() + 1;
                let number = if replaces == 0 { next } else { replaces };
                self.notifications.retain(|old| old.number != number);
                let shown = Notification { number, title, body, buttons, millis, closed: false };
                self.notifications.push(shown);
                reply.build(&number)
            }
            "CloseNotification" => {
                let number: u32 = arguments.deserialize().unwrap();
                self.notifications.iter_mut().find(|old| old.number == number)?.closed = true;
                return None;
            }
            "Inhibit" => {
                let (what, _, _, mode): (&str, &str, &str, &str) = arguments.deserialize().unwrap();
                let (ours, theirs) = std::io::pipe().unwrap();
                rustix::io::ioctl_fionbio(&ours, true).unwrap();
                self.inhibitors.push((format!("{what} {mode}"), ours));
                reply.build(&Fd::from(std::os::fd::OwnedFd::from(theirs)))
            }
            "Get" => {
                let asked: (&str, &str) = arguments.deserialize().unwrap();
                assert_eq!(asked, ("org.freedesktop.login1.Session", "User"));
                let session = header.path()?.to_string();
                let uid: u32 = session.rsplit_once("/u")?.1.parse().ok()?;
                self.sessions_asked_about.push(session);
                let user = ObjectPath::try_from(format!("/org/freedesktop/login1/user/_{uid}"));
                reply.build(&Variant::new((uid, user.unwrap())))
            }
            _ => return None,
        };
        Some(reply.unwrap())
    }
}
