//! Sealpoint as a gateway under test, driven by its own command line like any other.

mod locks;
mod served;

use std::fs;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use sealpoint_core::limits::DRILL_COMMAND_WAIT;
use sealpoint_core::secret::Passphrase;
use sealpoint_core::time::{Span, Time};
use sealpoint_os::identity::Digests;
use serde_json::{Value, json};
use tempfile::TempDir;

use self::locks::Locks;
use self::served::Served;
pub use self::served::Server;
use crate::case::Case;
use crate::child::{self, Ran, Running};
use crate::evidence::Evidence;
use crate::gateway::{Access, Asks, COPIES, Card, Client, Gateway, Halt, Journal, Right, Window};
use crate::other::card;
use crate::receiver::{Receiver, Seen};
use crate::relay::Relay;
use crate::ssh_receiver::SshReceiver;
use crate::target::ARGUMENTS;
use crate::{Context, mcp_receiver};

/// The drill's action's timeout, and a throwaway home's `approval-timeout`.
const TIMERS: Span = Span::seconds(5);
/// What a case may take beyond its windows, and the most that a run may. They set a token's expiry.
const CASE_ALLOWANCE: Duration = Duration::from_secs(120);
const LONGEST_RUN: Duration = Duration::from_secs(30 * 24 * 3600);
/// So that no variable of the person's leads a command to another server than the one under test.
const NO_SERVER: [&str; 3] = ["SP_SERVER", "SP_SERVER_CA", "SP_TOKEN_FILE"];

/// The owner's own home, for `--live`.
pub struct Live {
    pub home: PathBuf,
    pub passphrase: Passphrase,
    pub approval_timeout: Span,
    pub asks_for_sessions: bool,
    /// If `sp serve` runs it. The drill's agents then call as remote ones.
    pub server: Option<Server>,
}

pub struct Own {
    program: String,
    home: PathBuf,
    passphrase: Passphrase,
    /// The name of the drill's action and secret, and on a server of its token and profile.
    name: String,
    evidence: Arc<Evidence>,
    served: Option<Served>,
    /// How long its token lasts.
    lasts: Span,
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
        context: &Context<'_>,
        live: Option<&Live>,
        receiver: &Receiver,
        credential: String,
        cases: usize,
    ) -> io::Result<Self> {
        let a_case = context.window.span.0.min(LONGEST_RUN) * 2 + CASE_ALLOWANCE;
        let lasts = (a_case.as_secs() * (cases as u64 + 1)).min(LONGEST_RUN.as_secs());
        let (home, passphrase, throwaway) = match live {
            Some(live) => (live.home.clone(), live.passphrase.clone(), None),
            None => {
                let folder = tempfile::Builder::new().prefix("sp-drill-").tempdir()?;
                let passphrase = hex::encode(sealpoint_core::id::random::<16>());
                (folder.path().join("home"), Passphrase::new(passphrase.into()), Some(folder))
            }
        };
        Ok(Self {
            program: context.program.clone(),
            home,
            passphrase,
            name: context.evidence.run_id.clone(),
            evidence: Arc::clone(context.evidence),
            served: live.and_then(|live| live.server.clone()).map(Served::running).transpose()?,
            lasts: Span::seconds(lasts),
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

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = child::command(&self.words(arguments), Path::new("/"));
        command.envs(NO_SERVER.map(|name| (name, "")));
        if self.throwaway.is_some() {
            // Its cards are not for the person at this desktop, and their screen lock is not the drill's.
            command.env("DBUS_SESSION_BUS_ADDRESS", "disabled:");
            command.env("DBUS_SYSTEM_BUS_ADDRESS", "disabled:");
        }
        command
    }

    /// Runs `sp`. The passphrase and the input travel through pipes, never through a file.
    fn run(&self, arguments: &[&str], as_owner: bool, input: &str) -> Result<Ran, Halt> {
        let name =
            format!("sp {}", arguments.iter().take(2).copied().collect::<Vec<_>>().join(" "));
        let unpiped = |error| Halt::Trouble(format!("`{name}` could not start: {error}"));
        let mut command = self.command(arguments);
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
        self.asks.session =
            matches!(case, Case::PendingApproval | Case::SessionApproval | Case::Revoked);
        // Where cards are not the subject there are none, so that only the lock stops an old call.
        if !self.asks.session {
            self.owner(&["config", "set", "session-approval", "off"])?;
        }
        if self.asks.session || case == Case::CallApproval {
            self.owner(&["config", "set", "approval-timeout", &TIMERS.to_string()])?;
        }
        if matches!(case, Case::Remote | Case::Revoked) {
            self.serve()?;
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

    /// The agent's MCP server: `sp mcp`, or the drill's tool behind the proxy.
    fn front_door(&mut self, case: Case, relay: Option<&Relay>) -> Result<Vec<String>, Halt> {
        let way = self.served.as_ref().map(|served| served.way(relay)).transpose()?;
        let (mut variables, mut flags) = way.unwrap_or_default();
        variables.extend(NO_SERVER.map(|name| format!("{name}=")));
        if case == Case::Proxy {
            let scratch = tempfile::Builder::new().prefix("sp-drill-").tempdir();
            let scratch =
                scratch.map_err(|error| Halt::Trouble(format!("no temporary folder: {error}")))?;
            variables.push(format!("TMPDIR={}", self.scratch.insert(scratch).path().display()));
            flags.extend(["--", &self.program, crate::FETCHER_COMMAND].map(String::from));
        }
        let door = if case == Case::Proxy { "run" } else { "mcp" };
        let door = self.words(&[door, "--action", &self.name]);
        Ok([vec!["env".to_owned()], variables, door, flags].concat())
    }

    /// The cards or sessions in a list that are limited to the drill's action. Others are
    /// the owner's.
    fn own_lines(&self, arguments: &[&str]) -> Result<Vec<Value>, Halt> {
        let printed = self.plain(arguments)?;
        let all = printed.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        Ok(all.filter(|it| it.get("actions") == Some(&json!([self.name]))).collect())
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
        if live && case == Case::Remote && self.served.is_none() {
            return skip("this daemon serves no remote agents");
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
        let waits_for_call_card =
            matches!(case, Case::PendingApproval | Case::Revoked) && !self.asks.session;
        self.provide(case, case == Case::CallApproval || waits_for_call_card)?;
        self.issue_token()?;
        let relayed = self.served.as_mut().filter(|_| matches!(case, Case::Remote | Case::Revoked));
        let relay = relayed.map(Served::relay).transpose()?;
        let token = self.served.as_ref().map(|_| Right::Token);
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
            client: Client::Mcp(self.front_door(case, relay.as_deref())?),
            folder: "/".into(),
            tool: tool.into(),
            arguments: arguments.to_string(),
            asks: self.asks,
            copies: COPIES,
            timeout: None,
            relay,
            rights: [Right::Sessions].into_iter().chain(token).collect(),
        })
    }

    fn lock(&mut self) -> Result<(), Halt> {
        self.check_undisturbed()?;
        self.locks = self.locks.map(Locks::one_more);
        self.plain(&["lock"])?;
        if let Some(locks) = self.locks {
            self.locks = Some(locks.settled(&self.status()?));
        }
        Ok(())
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

    fn revoke(&mut self, right: Right) -> Result<(), Halt> {
        if right == Right::Token {
            return self.revoke_token();
        }
        let sessions = self.own_lines(&["session", "list", "--json"])?;
        // The newest first, since that one's card is running out.
        let mut ids = sessions.iter().rev().filter_map(|it| it.get("session_id")?.as_str());
        ids.try_for_each(|id| self.plain(&["session", "revoke", id]).map(drop))
    }

    fn reissue(&mut self) -> Result<(), Halt> {
        self.issue_token()
    }

    fn cards(&mut self) -> Result<Option<Vec<Card>>, Halt> {
        let cards = self.own_lines(&["approvals", "--json"])?;
        Ok(Some(cards.iter().map(|line| card(line.to_string())).collect()))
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
        let token = self.served.as_ref().map(|_| self.name.clone());
        Ok(Some(Journal::Rows { activity, sessions, agent_sha256, token }))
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
        let mut steps = vec![self.leave_server()];
        let name = &self.name;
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
