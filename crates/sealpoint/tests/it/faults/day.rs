//! One trial's home, daemon, owner and agent, and what each of them was told.
//!
//! The owner speaks on the daemon's socket with the data key, as `sp` does once it has the passphrase.

use std::os::unix::net::UnixStream;

use sealpoint_core::change::Change;
use sealpoint_core::op::{Hidden, Op};
use sealpoint_core::reply::{Reply, State};
use sealpoint_core::secret::DataKey;
use sealpoint_core::secret::SecretValue;
use sealpoint_testkit::{Agent, Home, Run, Running, TIMEOUT, eventually};
use sealpoint_wire::frame;
use sealpoint_wire::owner::{Greeting, OwnerRequest};

use super::disk::Disk;
use super::sample::{NEW_PASSPHRASE, NEW_SECRET, Sample, token};
use crate::passphrase::saved;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The daemon starts, and refuses a call.
    Start,
    Unlock,
    Call,
    /// Calls until the log has given itself room.
    Crowd,
    Sign,
    Change,
    Rekey,
    Lock,
    Stop,
    /// `sp secret set` with the daemon stopped.
    SecretSet,
    /// `sp passphrase` with the daemon stopped.
    Passphrase,
}

/// What the owner knows of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Told {
    /// It was refused, or never made.
    #[default]
    No,
    Yes,
    Unknown,
}

pub struct Call {
    pub path: String,
    /// `no`, `yes` or `unknown`, as the agent was told.
    pub executed: String,
    /// What the vault file held at the time.
    pub token: String,
}

pub struct Day<'a> {
    pub sample: &'a Sample,
    pub disk: Disk,
    pub calls: Vec<Call>,
    pub unlocked: Told,
    pub changed: Told,
    pub rekeyed: Told,
    /// Whether the daemon was asked to stop.
    pub stopped: bool,
    open: bool,
    name: String,
    agent: Option<Agent>,
    daemon: Option<Running>,
    pub home: Home,
}

impl<'a> Day<'a> {
    pub fn new(sample: &'a Sample, name: String) -> Self {
        let home = Home::empty();
        Self {
            sample,
            disk: Disk::new(&home, &sample.library, &sample.cached, &sample.durable),
            calls: Vec::new(),
            unlocked: Told::No,
            changed: Told::No,
            rekeyed: Told::No,
            stopped: false,
            open: false,
            name,
            agent: None,
            daemon: None,
            home,
        }
    }

    pub fn take(&mut self, step: Step) {
        match step {
            Step::Start => self.start(),
            Step::Unlock => {
                self.unlocked = self.ask(Op::Unlock { if_locks: None });
                self.open = self.unlocked == Told::Yes;
            }
            Step::Call => self.call(),
            Step::Crowd => (0..12).for_each(|_| self.call()),
            Step::Sign => drop(self.ask(Op::Checkpoint)),
            Step::Change => {
                let (name, value) = ("token".parse().unwrap(), SecretValue::new(NEW_SECRET.into()));
                let change = Change::SetSecret { name, value, confirm: None };
                self.changed = self.ask(Op::Change(vec![change]));
            }
            Step::Rekey => {
                self.rekeyed = self.ask(Op::Rekey {
                    key: Hidden(self.sample.rekeying.key.clone()),
                    slots: self.sample.rekeying.slots.clone(),
                    changes: vec!["change the passphrase".into()],
                    recovered: false,
                });
            }
            Step::Lock => {
                assert_ne!(self.ask(Op::Lock), Told::No, "a lock works on any disk");
                self.open = false;
            }
            Step::Stop => {
                self.ask(Op::Stop);
                self.daemon.as_mut().unwrap().wait();
                (self.open, self.stopped) = (false, true);
            }
            Step::SecretSet => {
                let set = self.home.owner(&["secret", "set", "token"]).stdin(NEW_SECRET);
                self.changed = self.command(set);
            }
            Step::Passphrase => {
                let change = self.home.owner(&["passphrase", "--new-passphrase-file"]);
                self.rekeyed = self.command(change.arg(saved(&self.home, "new", NEW_PASSPHRASE)));
            }
        }
    }

    /// Makes a call, which must run if and only if the vault is open. For a disk that works.
    pub fn probe(&mut self) {
        if self.agent.is_some() {
            self.call();
            let call = self.calls.last().unwrap();
            assert_eq!(call.executed, if self.open { "yes" } else { "no" }, "the next call");
        }
    }

    pub fn is_running(&self) -> bool {
        self.connect().is_some()
    }

    pub fn kill(&mut self) {
        if let Some(daemon) = self.daemon.take() {
            self.disk.kill(&daemon.process());
            assert!(!daemon.stderr().contains("disk.c"), "{}", daemon.stderr());
        }
        self.open = false;
    }

    /// A new daemon must open the home as it is, and serve the agent that outlived the last.
    pub fn recover(&mut self) {
        self.stopped = false;
        self.take(Step::Start);
        self.take(Step::Unlock);
        assert_eq!(self.unlocked, Told::Yes, "the unlock after a restart");
        self.probe();
    }

    fn start(&mut self) {
        let daemon = self.disk.under(self.home.sp(&["daemon"])).spawn();
        eventually("the daemon to listen or die", || {
            (self.connect().is_some() || !daemon.process().is_alive()).then_some(())
        });
        self.daemon = Some(daemon);
        // Under a shell, since each daemon would otherwise hash this large test program.
        let shim = self.home.sp(&["mcp"]);
        self.agent.get_or_insert_with(|| Agent::with_own_process(shim).0.initialized());
        self.call();
    }

    fn call(&mut self) {
        // Long, so that its row spans sectors.
        let path = format!("/{}/{}/{}", self.name, self.calls.len(), "x".repeat(450));
        let token = token(&self.sample.open(self.home.dir()).0);
        let answer = self.agent.as_mut().unwrap().post(&path);
        let executed = answer.structured()["error"]["executed"].as_str().unwrap_or("yes").into();
        let sent = executed == "yes";
        assert!(self.open || !sent, "a call ran while the vault was locked");
        // Whatever the agent was told, nothing may arrive from a locked vault.
        let executed = if self.open { executed } else { "no".into() };
        self.calls.push(Call { path, executed, token });
    }

    fn connect(&self) -> Option<UnixStream> {
        connect(self.home.dir())
    }

    fn ask(&self, op: Op) -> Told {
        let key = self.sample.open(self.home.dir()).1;
        let key = key.as_ref().unwrap_or(&self.sample.key);
        match self.connect().and_then(|daemon| ask(&daemon, key, op)) {
            None => Told::Unknown,
            Some(Reply::Failed(error)) => failure(&error.to_string()),
            Some(Reply::Status(status)) if status.state == State::Open => Told::No,
            Some(_) => Told::Yes,
        }
    }

    fn command(&self, command: Run) -> Told {
        let ended = self.disk.under(command).output();
        assert!(!ended.stderr.contains("disk.c"), "{}", ended.stderr);
        match ended.code {
            Some(0) => Told::Yes,
            Some(_) => failure(&ended.stderr),
            None => Told::Unknown,
        }
    }
}

fn failure(message: &str) -> Told {
    assert!(message.contains("os error"), "no cause in: {message}");
    if message.contains("did not confirm") { Told::Unknown } else { Told::No }
}

pub fn connect(home: &std::path::Path) -> Option<UnixStream> {
    let stream = UnixStream::connect(home.join("owner.sock")).ok()?;
    stream.set_read_timeout(Some(TIMEOUT)).ok()?;
    frame::receive::<Greeting>(&stream).ok().map(|_| stream)
}

pub fn ask(daemon: &UnixStream, key: &DataKey, op: Op) -> Option<Reply> {
    frame::send(daemon, &OwnerRequest::new(Some(key), op))
        .and_then(|()| frame::receive(daemon))
        .ok()
}
