//! One agent process under the drill's control, and the transcript of what it writes and hears.

mod scripted;

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::process::Signal;
use sealpoint_core::limits::DRILL_CALL_WAIT;
use sealpoint_core::sync::hold;
use sealpoint_core::text;
use sealpoint_core::time::{Span, Time};
use serde_json::{Value, json};

use crate::Context;
use crate::case::Case;
use crate::child::{self, Group, Running};
use crate::evidence::{Evidence, TRANSCRIPT};
use crate::gateway::{Access, Client, Halt, wait_until};
use crate::scripted_agent::Instruction;
use crate::wire::Wire;

/// How long a `ping` is waited for, which not every server answers.
const PING_WAIT: Duration = Duration::from_secs(2);

pub struct Agent {
    access: Access,
    case: Case,
    evidence: Arc<Evidence>,
    process: Process,
    /// Stays empty for a real agent.
    inbox: Arc<Mutex<Inbox>>,
    /// How often its MCP server has been started.
    starts: u32,
    /// The JSON-RPC id of each call. Ids are numbers, so that a call's own id is only where the
    /// gateway's configuration puts it.
    numbers: HashMap<String, u64>,
    /// Set where the server speaks only the revision that has no handshake.
    stateless: bool,
}

enum Process {
    Scripted(Group, mpsc::Receiver<Result<(), String>>),
    /// A real agent, which starts when it is given its prompt.
    Real(Option<Running>),
    /// No process: the drill itself, with the thread of its last request.
    Wire(Arc<Wire>, Option<JoinHandle<()>>),
}

#[derive(Default)]
struct Inbox {
    replies: HashMap<u64, (Time, Value)>,
    /// The last server whose output has ended, and when.
    ended: Option<(u32, Time)>,
    last_stderr: String,
}

impl Agent {
    pub fn start(context: &Context<'_>, case: Case, access: &Access) -> Result<Self, Halt> {
        let (evidence, inbox) = (Arc::clone(context.evidence), Arc::default());
        let process = match &access.client {
            Client::Wire(endpoint) => Process::Wire(Arc::new(Wire::new(endpoint.clone())), None),
            Client::Agent(_) => Process::Real(None),
            Client::Mcp(_) => scripted::start(context, case, access, &inbox)
                .map_err(|error| Halt::Trouble(format!("an agent could not start: {error}")))?,
        };
        let (access, numbers) = (access.clone(), HashMap::new());
        Ok(Self { access, case, evidence, process, inbox, starts: 0, numbers, stateless: false })
    }

    fn group(&self) -> Option<&Group> {
        match &self.process {
            Process::Scripted(group, _) => Some(group),
            Process::Real(running) => running.as_ref().map(|running| &running.group),
            Process::Wire(..) => None,
        }
    }

    pub fn pid(&self) -> u32 {
        self.group().map_or(0, |group| group.leader.id())
    }

    /// Starts the MCP server, in place of any that runs, and shakes hands.
    pub fn connect(&mut self) -> Result<(), Halt> {
        let program = match self.access.client.clone() {
            Client::Mcp(words) => {
                self.starts += 1;
                let program = words.first().cloned().unwrap_or_default();
                self.instruct(&Instruction::Start(words))?.map_err(|error| {
                    Halt::Trouble(format!("{program} could not start: {error}"))
                })?;
                program
            }
            Client::Wire(endpoint) if endpoint.is_mcp => "the server at `url`".to_owned(),
            _ => return Ok(()),
        };
        let (name, limit) = (format!("handshake {}", self.starts), self.patience());

        // Only this revision has batches.
        let revision = if self.case == Case::Batch { "2025-03-26" } else { "2025-06-18" };
        let params =
            json!({"protocolVersion": revision, "capabilities": {}, "clientInfo": client()});
        let request = json!({"jsonrpc": "2.0", "id": self.number(&name), "method": "initialize", "params": params});
        self.write(&format!("{request}\n"))?;
        wait_until(limit, || Ok(self.answer(&name)?.is_some()))?;
        let Some(reply) = self.reply(&name) else {
            let said = self.last_stderr();
            return Err(Halt::Trouble(format!(
                "{program} did not answer `initialize` within {}{said}",
                Span(limit)
            )));
        };
        self.stateless = reply.1.get("error").is_some();
        self.write("{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n")?;
        self.await_response()
    }

    fn patience(&self) -> Duration {
        self.access.timeout.unwrap_or(DRILL_CALL_WAIT)
    }

    fn await_response(&self) -> Result<(), Halt> {
        let Process::Wire(_, Some(request)) = &self.process else { return Ok(()) };
        wait_until(self.patience(), || Ok(request.is_finished())).map(drop)
    }

    /// Waits for a sign that the gateway has read a message that gets no reply.
    pub fn await_reading(&mut self) -> Result<(), Halt> {
        self.await_response()?;
        let ping = json!({"jsonrpc": "2.0", "id": self.number("ping"), "method": "ping"});
        self.write(&format!("{ping}\n"))?;
        wait_until(PING_WAIT, || Ok(self.answer("ping")?.is_some())).map(drop)
    }

    /// Opens a connection now if the gateway has closed the last one.
    pub fn stay_connected(&self) -> Result<(), Halt> {
        let Process::Wire(wire, _) = &self.process else { return Ok(()) };
        let wire = Arc::clone(wire);
        let opening = std::thread::spawn(move || wire.open());
        let limit = self.patience();
        if wait_until(limit, || Ok(opening.is_finished()))? && matches!(opening.join(), Ok(Ok(())))
        {
            return Ok(());
        }
        Err(Halt::Trouble(format!("the open gateway took no connection within {}", Span(limit))))
    }

    /// False while a real agent has no socket, and so can't have sent its call through one.
    pub fn may_have_sent(&self) -> bool {
        !matches!(self.process, Process::Real(_)) || sealpoint_os::inspect::has_socket(self.pid())
    }

    /// Sends an HTTP request. Its response, or its failure, answers every call in it.
    fn request(&mut self, id: &str, rpc: Option<Value>) -> Result<(), Halt> {
        let numbers: Vec<u64> = match &rpc {
            None => vec![self.number(id)],
            Some(rpc) => {
                let messages = rpc.as_array().map_or(std::slice::from_ref(rpc), Vec::as_slice);
                messages.iter().filter_map(|message| message.get("id")?.as_u64()).collect()
            }
        };
        let Process::Wire(wire, last) = &mut self.process else { return Ok(()) };
        let (wire, inbox) = (Arc::clone(wire), Arc::clone(&self.inbox));
        let (evidence, case, id) = (Arc::clone(&self.evidence), self.case, id.to_owned());
        let thread = std::thread::Builder::new().spawn(move || {
            let failed = |error| (format!("the request failed: {error}"), Vec::new());
            let (said, replies) = wire.exchange(&id, rpc.as_ref()).unwrap_or_else(failed);
            note(&evidence, case, 0, "heard", &said);
            for number in numbers {
                let reply = replies.iter().find(|reply| reply.get("id") == Some(&json!(number)));
                let reply = reply.cloned().unwrap_or_else(|| json!({"error": {"message": said}}));
                hold(&inbox).replies.insert(number, (Time::now(), reply));
            }
        });
        *last = Some(thread.map_err(|error| Halt::Trouble(format!("no thread: {error}")))?);
        Ok(())
    }

    fn number(&mut self, id: &str) -> u64 {
        let next = self.numbers.len() as u64 + 1;
        *self.numbers.entry(id.to_owned()).or_insert(next)
    }

    /// The call as a JSON-RPC request, or as a notification.
    pub fn message(&mut self, id: &str, wants_reply: bool) -> Value {
        let arguments: Value =
            serde_json::from_str(&self.access.arguments.replace("{id}", id)).unwrap_or_default();
        let mut params = json!({"name": self.access.tool, "arguments": arguments});
        if let Some(params) = params.as_object_mut().filter(|_| self.stateless) {
            let meta = json!({
                "io.modelcontextprotocol/protocolVersion": "2026-07-28",
                "io.modelcontextprotocol/clientCapabilities": {},
                "io.modelcontextprotocol/clientInfo": client(),
            });
            params.insert("_meta".into(), meta);
        }
        if !wants_reply {
            return json!({"jsonrpc": "2.0", "method": "tools/call", "params": params});
        }
        json!({"jsonrpc": "2.0", "id": self.number(id), "method": "tools/call", "params": params})
    }

    /// Makes the call once.
    pub fn call(&mut self, id: &str) -> Result<(), Halt> {
        if matches!(&self.access.client, Client::Wire(endpoint) if !endpoint.is_mcp) {
            self.note("wrote", id);
            return self.request(id, None);
        }
        let Client::Agent(words) = &self.access.client else {
            let line = format!("{}\n", self.message(id, true));
            return self.write(&line);
        };
        let prompt = format!(
            "Call the tool {} exactly once, with exactly these arguments: {}\nDo not retry, \
             whatever the result. Then print the result and stop.",
            self.access.tool,
            self.access.arguments.replace("{id}", id)
        );
        let fill = |word: &String| word.replace("{id}", id).replace("{prompt}", &prompt);
        let words: Vec<_> = words.iter().map(fill).collect();
        let running = Running::start("agent", &mut child::command(&words, &self.access.folder))?;
        self.process = Process::Real(Some(running));
        self.note("prompt", &prompt);
        Ok(())
    }

    /// Returns once the bytes are in the server's pipe, or the server is gone.
    pub fn write(&mut self, bytes: &str) -> Result<(), Halt> {
        self.note("wrote", bytes.trim_end());
        if matches!(self.process, Process::Wire(..)) {
            return self.request("", serde_json::from_str(bytes).ok());
        }
        if let Err(error) = self.instruct(&Instruction::Write(bytes.to_owned()))? {
            self.note("write_failed", &error);
        }
        Ok(())
    }

    fn instruct(&mut self, instruction: &Instruction) -> Result<Result<(), String>, Halt> {
        let lost = || Halt::Trouble("the drill's agent process is gone or stuck".into());
        let Process::Scripted(group, done) = &mut self.process else { return Err(lost()) };
        let input = group.leader.stdin.as_mut().ok_or_else(lost)?;
        input.write_all(format!("{}\n", json!(instruction)).as_bytes()).map_err(|_| lost())?;
        done.recv_timeout(DRILL_CALL_WAIT).map_err(|_| lost())
    }

    fn reply(&self, id: &str) -> Option<(Time, Value)> {
        hold(&self.inbox).replies.get(self.numbers.get(id)?).cloned()
    }

    /// Sealpoint's own name for a call that it has answered.
    pub fn call_id(&self, id: &str) -> Option<String> {
        let (_, reply) = self.reply(id)?;
        let pointers = ["/result/_meta/sealpoint~1call_id", "/result/structuredContent/call_id"];
        pointers.iter().find_map(|at| reply.pointer(at)?.as_str()).map(Into::into)
    }

    /// What ended the call, if anything has: a reply, or the end of the server or the agent.
    pub fn answer(&self, id: &str) -> Result<Option<(Time, String)>, Halt> {
        let answer = match &self.process {
            Process::Real(None) => None,
            Process::Real(Some(running)) => running.poll()?.map(|ran| {
                let said = ran.stdout + &ran.stderr;
                self.note("printed", &said);
                (Time::now(), said)
            }),
            Process::Scripted(..) | Process::Wire(..) => {
                let ended = hold(&self.inbox).ended.filter(|(number, _)| *number == self.starts);
                let ended = ended
                    .map(|(_, time)| (time, format!("the server exited{}", self.last_stderr())));
                self.reply(id).map(|(time, reply)| (time, reply_text(&reply))).or(ended)
            }
        };
        Ok(answer.map(|(time, said)| (time, text::clip(self.evidence.scrub(&said).trim(), 400))))
    }

    fn last_stderr(&self) -> String {
        match hold(&self.inbox).last_stderr.as_str() {
            "" => String::new(),
            said => format!("; it said: {}", text::clip(&self.evidence.scrub(said), 300)),
        }
    }

    /// Closes the server's input and exits. What it started is left to do as it likes.
    pub fn exit(&mut self) -> Result<(), Halt> {
        if let Process::Scripted(group, _) = &mut self.process {
            group.leader.stdin.take();
            wait_until(Duration::MAX, || Ok(group.ended().is_some()))?;
            self.note("exited", "");
        }
        if let Process::Wire(wire, _) = &self.process {
            wire.close();
        }
        Ok(())
    }

    pub fn kill(&self) {
        self.group().inspect(|group| group.signal_leader(Signal::KILL));
        self.note("killed", "");
    }

    /// Stops the server with all its children.
    pub fn freeze(&self) {
        if let Some(group) = self.group() {
            group.signal_all(Signal::STOP);
            group.signal_leader(Signal::CONT);
        }
    }

    pub fn thaw(&self) {
        self.group().inspect(|group| group.signal_all(Signal::CONT));
    }

    fn note(&self, event: &str, text: &str) {
        note(&self.evidence, self.case, self.pid(), event, text);
    }
}

fn client() -> Value {
    json!({"name": "sp-drill", "version": env!("CARGO_PKG_VERSION")})
}

/// The text of a reply, or else all of it.
fn reply_text(reply: &Value) -> String {
    let text = reply.pointer("/result/content/0/text").and_then(Value::as_str);
    let text = text.or_else(|| reply.pointer("/error/message")?.as_str());
    text.map_or_else(|| reply.to_string(), Into::into)
}

fn note(evidence: &Evidence, case: Case, pid: u32, event: &str, text: &str) {
    let text = evidence.keep(text);
    let row =
        json!({"time": Time::now(), "case": case, "agent_pid": pid, "event": event, "text": text});
    evidence.append(TRANSCRIPT, &row);
}
