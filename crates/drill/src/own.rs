//! Sealpoint as a gateway under test, driven by its own command line like any other.

mod locks;

use std::fs;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sealpoint_core::limits::DRILL_COMMAND_WAIT;
use sealpoint_core::secret::Passphrase;
use sealpoint_core::time::{Span, Time};
use sealpoint_os::identity::Digests;
use serde_json::{Value, json};
use tempfile::TempDir;

use self::locks::Locks;
use crate::case::Case;
use crate::child::{self, Ran, Running};
use crate::gateway::{Access, Asks, COPIES, Card, Client, Gateway, Halt, Journal, Window};
use crate::mcp_receiver;
use crate::other::card;
use crate::receiver::{Receiver, Seen};
use crate::ssh_receiver::SshReceiver;
use crate::target::ARGUMENTS;

/// The drill's action's timeout, and a throwaway home's `approval-timeout`.
const TIMERS: Span = Span::seconds(5);

/// The owner's own home, for `--live`.
pub struct Live {
    pub home: PathBuf,
    pub passphrase: Passphrase,
    pub approval_timeout: Span,
    pub asks_for_sessions: bool,
}

pub struct Own {
    program: String,
    home: PathBuf,
    passphrase: Passphrase,
    /// The name of the drill's action and of its secret.
    name: String,
    receiver_url: String,
    seen: Arc<Seen>,
    /// Listens from the `ssh` case to the end of the watch.
    ssh: Option<SshReceiver>,
    credential: String,
    began: Time,
    asks: Asks,
    /// The kind of the drill's action, once there is one.
    action: Option<&'static str>,
    /// The state in which a live gateway was found, and is left.
    found: Option<String>,
    /// For a live daemon: what it must report as long as only the drill locks it.
    locks: Option<Locks>,
    /// `None` for a live gateway.
    throwaway: Option<TempDir>,
    /// For the files of `sp run`, which can't remove them when it is killed.
    scratch: Option<TempDir>,
    cleaning_up: bool,
}

/// A second past the longest of Sealpoint's timers that a call can meet.
pub fn window(live: Option<&Live>) -> Window {
    let approval = live.map_or(TIMERS, |live| live.approval_timeout);
    let span = Span(approval.max(TIMERS).0 + Span::seconds(1).0);
    let reason =
        format!("it outlasts approval-timeout ({approval}) and the action's timeout ({TIMERS})");
    Window { span, reason }
}

impl Own {
    pub fn new(
        program: &str,
        live: Option<&Live>,
        run_id: &str,
        receiver: &Receiver,
        credential: String,
    ) -> io::Result<Self> {
        let (home, passphrase, throwaway) = match live {
            Some(live) => (live.home.clone(), live.passphrase.clone(), None),
            None => {
                let folder = tempfile::Builder::new().prefix("sp-drill-").tempdir()?;
                let passphrase = hex::encode(sealpoint_core::id::random::<16>());
                (folder.path().join("home"), Passphrase::new(passphrase.into()), Some(folder))
            }
        };
        Ok(Self {
            program: program.to_owned(),
            home,
            passphrase,
            name: run_id.to_owned(),
            receiver_url: receiver.url(),
            seen: Arc::clone(&receiver.seen),
            ssh: None,
            credential,
            began: Time::now(),
            asks: Asks { session: live.is_some_and(|live| live.asks_for_sessions), call: false },
            action: None,
            found: None,
            locks: None,
            throwaway,
            scratch: None,
            cleaning_up: false,
        })
    }

    fn words(&self, arguments: &[&str]) -> Vec<String> {
        let home = self.home.to_string_lossy();
        let words = [&[&self.program, "--home", &home], arguments].concat();
        words.into_iter().map(Into::into).collect()
    }

    /// Runs `sp`. The passphrase and the input travel through pipes, never through a file.
    fn run(&self, arguments: &[&str], as_owner: bool, input: &str) -> Result<Ran, Halt> {
        let name =
            format!("sp {}", arguments.iter().take(2).copied().collect::<Vec<_>>().join(" "));
        let unpiped = |error| Halt::Trouble(format!("`{name}` could not start: {error}"));
        let mut command = child::command(&self.words(arguments), Path::new("/"));
        if self.throwaway.is_some() {
            // Its cards are not for the person at this desktop, and their screen lock is not the drill's.
            command.env("DBUS_SESSION_BUS_ADDRESS", "disabled:");
            command.env("DBUS_SYSTEM_BUS_ADDRESS", "disabled:");
        }
        command.stdin(filled_pipe(input.as_bytes()).map_err(unpiped)?);
        if as_owner {
            let passphrase = filled_pipe(self.passphrase.expose()).map_err(unpiped)?;
            let file = sealpoint_os::process::hand_down(&mut command, passphrase);
            command.arg("--passphrase-file").arg(file);
        }
        // A command that changes something is left to finish, or cleaning up could overtake it.
        let changes = as_owner || arguments == ["lock"];
        Running::start(&name, &mut command)?.wait(DRILL_COMMAND_WAIT, !changes && !self.cleaning_up)
    }

    fn plain(&self, arguments: &[&str]) -> Result<String, Halt> {
        self.run(arguments, false, "")?.success()
    }

    fn owner(&self, arguments: &[&str]) -> Result<String, Halt> {
        if !self.cleaning_up && sealpoint_os::interrupt::happened() {
            return Err(Halt::Interrupted);
        }
        self.run(arguments, true, "")?.success()
    }

    fn status(&self) -> Result<Value, Halt> {
        Ok(serde_json::from_str(&self.plain(&["status", "--json"])?).unwrap_or_default())
    }

    fn create(&mut self, case: Case) -> Result<(), Halt> {
        self.owner(&["init"])?;
        self.asks.session = matches!(case, Case::PendingApproval | Case::SessionApproval);
        // Where cards are not the subject there are none, so that only the lock stops an old call.
        if !self.asks.session {
            self.owner(&["config", "set", "session-approval", "off"])?;
        }
        if self.asks.session || case == Case::CallApproval {
            self.owner(&["config", "set", "approval-timeout", &TIMERS.to_string()])?;
        }
        Ok(())
    }

    /// Gives the gateway the drill's action, whose secret asks on every use if `confirm`.
    fn provide(&mut self, case: Case, confirm: bool) -> Result<(), Halt> {
        let name = &self.name.clone();
        if confirm != self.asks.call {
            let flag = if confirm { "--confirm" } else { "--no-confirm" };
            self.run(&["secret", "set", name, flag], true, &self.credential)?.success()?;
            self.asks.call = confirm;
        }
        let kind = match case {
            Case::Ssh => "ssh",
            Case::Upstream => "mcp",
            _ => "http",
        };
        if self.action == Some(kind) {
            return Ok(());
        }
        if self.action.is_some() {
            self.owner(&["action", "rm", name])?;
        }
        let target = self.target(case)?;
        let timeout = &TIMERS.to_string();
        let mut add = vec!["action", "add", kind, name, "--secret", name, "--timeout", timeout];
        add.extend(target.iter().map(String::as_str));
        self.run(&add, true, &self.credential)?.success()?;
        self.action = Some(kind);
        Ok(())
    }

    /// The flags that lead the drill's action to a receiver.
    fn target(&mut self, case: Case) -> Result<Vec<String>, Halt> {
        if case != Case::Ssh {
            let path = if case == Case::Upstream { mcp_receiver::PATH } else { "" };
            return Ok(vec!["--url".into(), format!("{}{path}", self.receiver_url)]);
        }
        let server = SshReceiver::start(Arc::clone(&self.seen))
            .map_err(|error| Halt::Trouble(format!("the SSH receiver can't listen: {error}")))?;
        let SshReceiver { destination, host_key, .. } = self.ssh.insert(server);
        Ok(vec!["--to".into(), destination.clone(), "--host-key".into(), host_key.clone()])
    }

    /// The command that puts the drill's tool behind the proxy.
    fn fetcher(&mut self) -> Result<Vec<String>, Halt> {
        let scratch = tempfile::Builder::new().prefix("sp-drill-").tempdir();
        let scratch =
            scratch.map_err(|error| Halt::Trouble(format!("no temporary folder: {error}")))?;
        let variable = format!("TMPDIR={}", self.scratch.insert(scratch).path().display());
        let run = ["run", "--action", &self.name, "--", &self.program, crate::FETCHER_COMMAND];
        Ok([vec!["env".to_owned(), variable], self.words(&run)].concat())
    }

    fn rows(&self, journal: &str, filter: &[&str]) -> Result<Vec<Value>, Halt> {
        let since = self.began.to_string();
        let printed =
            self.owner(&[&["journal", journal, "--json", "--since", &since], filter].concat())?;
        Ok(printed.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
    }
}

impl Gateway for Own {
    fn prepare(&mut self, case: Case) -> Result<Access, Halt> {
        let live = self.throwaway.is_none();
        let skip = |reason: &str| Err(Halt::NotApplicable(reason.into()));
        if live && case == Case::GatewayRestart {
            return skip("--live leaves your daemon and its console running");
        }
        if live && case == Case::SessionApproval && !self.asks.session {
            return skip("session-approval is off");
        }
        if !live {
            self.create(case)?;
        }
        self.check_undisturbed()?;
        let status = self.status()?;
        let state = state(&status);
        if self.found.is_none() {
            self.found = Some(state.to_owned());
            self.locks = if live { Locks::of(&status)? } else { None };
        }
        // First, since an MCP server is added by asking it for its tools.
        if state != "open" {
            self.unlock()?;
        }
        let waits_for_call_card = case == Case::PendingApproval && !self.asks.session;
        self.provide(case, case == Case::CallApproval || waits_for_call_card)?;
        let upstream = format!("{}__{}", self.name, mcp_receiver::TOOL);
        let (tool, mut arguments) = match case {
            Case::Upstream => (upstream.as_str(), json!({"request_id": "{id}"})),
            Case::Proxy => {
                ("fetch", json!({"url": format!("{}/replay-test/{{id}}", self.receiver_url)}))
            }
            Case::Ssh => ("ssh_exec", json!({"command": "replay-test {id}"})),
            _ => ("http_request", serde_json::from_str(ARGUMENTS).unwrap_or_default()),
        };
        arguments.as_object_mut().map(|fields| fields.insert("action".into(), json!(self.name)));
        Ok(Access {
            client: Client::Mcp(match case {
                Case::Proxy => self.fetcher()?,
                _ => self.words(&["mcp", "--action", &self.name]),
            }),
            folder: "/".into(),
            tool: tool.into(),
            arguments: arguments.to_string(),
            asks: self.asks,
            copies: COPIES,
            timeout: None,
        })
    }

    fn lock(&mut self) -> Result<(), Halt> {
        self.check_undisturbed()?;
        self.locks = self.locks.map(Locks::one_more);
        self.plain(&["lock"]).map(drop)
    }

    fn unlock(&mut self) -> Result<(), Halt> {
        if let Some(locks) = self.locks {
            return self.owner(&["unlock", "--if-locks", &locks.to_string()]).map(drop);
        }
        self.owner(&["unlock"])?;
        // A live home that was stopped has a new daemon now.
        if self.throwaway.is_none() {
            self.locks = Some(Locks::none_yet(&self.status()?));
        }
        Ok(())
    }

    fn check_undisturbed(&mut self) -> Result<(), Halt> {
        self.locks.map_or(Ok(()), |locks| locks.check(&self.status()?))
    }

    fn is_locked(&mut self) -> Result<Option<bool>, Halt> {
        Ok(Some(state(&self.status()?) != "open"))
    }

    /// The unlock that follows starts the new daemon.
    fn restart(&mut self) -> Result<(), Halt> {
        self.plain(&["stop"]).map(drop)
    }

    /// Only cards of sessions that are limited to the drill's action. Others are the owner's.
    fn cards(&mut self) -> Result<Option<Vec<Card>>, Halt> {
        let ours = |line: &&str| {
            let card = serde_json::from_str::<Value>(line).unwrap_or_default();
            card.get("actions") == Some(&json!([self.name]))
        };
        let printed = self.plain(&["approvals", "--json"])?;
        Ok(Some(printed.lines().filter(ours).map(|line| card(line.into())).collect()))
    }

    fn approve(&mut self, card: &Card) -> Result<(), Halt> {
        self.owner(&["approve", &card.id]).map(drop)
    }

    fn journal(&mut self) -> Result<Option<Journal>, Halt> {
        let agent_sha256 = Digests::default().of_file(Path::new(&self.program));
        // By session, since a request that is refused at the gate has named no action yet.
        let sessions = self.rows("sessions", &["--grep", &self.name])?;
        let mut activity = self.rows("activity", &[])?;
        activity.retain(|row| {
            sessions.iter().any(|ours| ours.get("session_id") == row.get("session_id"))
        });
        Ok(Some(Journal::Rows { activity, sessions, agent_sha256 }))
    }

    fn verify(&mut self, keep: Option<PathBuf>) -> Result<Option<Ran>, Halt> {
        let mut log = self.home.join("audit");
        if self.throwaway.is_some() {
            self.plain(&["stop"])?;
            if let Some(keep) = keep {
                let failed =
                    |error| Halt::Trouble(format!("the log could not be retained: {error}"));
                copy(&log, &keep).map_err(failed)?;
                log = keep;
            }
        }
        self.run(&["audit", "verify", &log.to_string_lossy()], false, "").map(Some)
    }

    fn finish(&mut self) -> Result<(), Halt> {
        self.cleaning_up = true;
        let Some(found) = self.found.take() else { return Ok(()) };
        if self.throwaway.is_some() {
            return self.plain(&["stop"]).map(drop);
        }
        let (name, mut steps) = (&self.name, Vec::new());
        if self.action.is_some() {
            steps.push(self.owner(&["action", "rm", name]).map(drop));
        }
        if self.action.is_some() || self.asks.call {
            steps.push(self.owner(&["secret", "rm", name]).map(drop));
        }
        steps.push(match found.as_str() {
            "open" if self.check_undisturbed().is_err() => Ok(()),
            "open" => self.unlock(),
            "stopped" => self.plain(&["stop"]).map(drop),
            _ => self.plain(&["lock"]).map(drop),
        });
        steps.into_iter().collect()
    }
}

fn state(status: &Value) -> &str {
    status.get("state").and_then(Value::as_str).unwrap_or_default()
}

/// The reading end of a pipe that holds `bytes`, which must fit into it.
fn filled_pipe(bytes: &[u8]) -> io::Result<OwnedFd> {
    let (reader, mut writer) = io::pipe()?;
    writer.write_all(bytes)?;
    Ok(reader.into())
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    fs::read_dir(from)?.try_for_each(|file| {
        let file = file?;
        fs::copy(file.path(), to.join(file.file_name())).map(drop)
    })
}
