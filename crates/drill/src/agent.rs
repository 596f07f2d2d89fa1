//! One agent process under the drill's control, and the transcript of what it writes and hears.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use sealpoint_core::limits::{DRILL_CALL_WAIT, DRILL_KEPT_EVENTS};
use sealpoint_core::sync::hold;
use sealpoint_core::text;
use sealpoint_core::time::Time;
use serde_json::{Value, json};

use crate::case::Case;
use crate::child::{self, Group, Running};
use crate::evidence::{Evidence, Stream};
use crate::gateway::{Client, Halt, Way, pause};
use crate::scripted_agent::{Cue, Heard};
use crate::{SCRIPTED_AGENT_COMMAND, Setting};

pub const GLANCE: Duration = Duration::from_millis(10);

pub struct Agent {
    way: Way,
    case: Case,
    evidence: Arc<Evidence>,
    body: Body,
    /// The JSON-RPC id of each call. Ids are numbers, so that a call's own id is only where the
    /// gateway's configuration puts it.
    numbers: HashMap<String, u64>,
    /// Set where the server speaks only the revision that has no handshake.
    stateless: bool,
}

enum Body {
    ScriptedAgent {
        group: Group,
        done: mpsc::Receiver<Result<(), String>>,
        inbox: Arc<Mutex<Inbox>>,
        starts: u32,
    },
    /// A real agent, which starts when it is given its prompt.
    Real(Option<Running>),
}

#[derive(Default)]
struct Inbox {
    replies: HashMap<u64, (Time, Value)>,
    /// The last server whose output has ended, and when.
    ended: Option<(u32, Time)>,
    last_stderr: String,
}

impl Agent {
    pub fn start(setting: &Setting<'_>, case: Case, way: &Way) -> Result<Self, Halt> {
        let evidence = Arc::clone(setting.evidence);
        let body = match way.client {
            Client::Agent(_) => Body::Real(None),
            Client::Mcp(_) => scripted_agent(setting, case, way)
                .map_err(|error| Halt::Trouble(format!("an agent could not start: {error}")))?,
        };
        let numbers = HashMap::new();
        Ok(Self { way: way.clone(), case, evidence, body, numbers, stateless: false })
    }

    fn group(&self) -> Option<&Group> {
        match &self.body {
            Body::ScriptedAgent { group, .. } => Some(group),
            Body::Real(running) => running.as_ref().map(|running| &running.group),
        }
    }

    pub fn pid(&self) -> u32 {
        self.group().map_or(0, |group| group.leader.id())
    }

    /// Starts the MCP server, in place of any that runs, and shakes hands.
    pub fn connect(&mut self) -> Result<(), Halt> {
        let (Client::Mcp(words), Body::ScriptedAgent { starts, .. }) =
            (&self.way.client, &mut self.body)
        else {
            return Ok(());
        };
        *starts += 1;
        let (words, name) = (words.clone(), format!("handshake {starts}"));
        let program = words.first().cloned().unwrap_or_default();
        self.cue(&Cue::Start(words))?
            .map_err(|error| Halt::Trouble(format!("{program} could not start: {error}")))?;

        // Only this revision has batches.
        let revision = if self.case == Case::Batch { "2025-03-26" } else { "2025-06-18" };
        let params =
            json!({"protocolVersion": revision, "capabilities": {}, "clientInfo": client()});
        let request = json!({"jsonrpc": "2.0", "id": self.number(&name), "method": "initialize", "params": params});
        self.write(&format!("{request}\n"))?;
        let began = Instant::now();
        while self.answer(&name)?.is_none() && began.elapsed() < DRILL_CALL_WAIT {
            pause(GLANCE)?;
        }
        let Some(reply) = self.reply(&name) else {
            return Err(Halt::Trouble(format!(
                "{program} did not answer `initialize`{}",
                self.last_words()
            )));
        };
        self.stateless = reply.1.get("error").is_some();
        self.write("{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n")
    }

    fn number(&mut self, id: &str) -> u64 {
        let next = self.numbers.len() as u64 + 1;
        *self.numbers.entry(id.to_owned()).or_insert(next)
    }

    /// The call as a JSON-RPC request, or as a notification.
    pub fn message(&mut self, id: &str, wants_reply: bool) -> Value {
        let arguments: Value =
            serde_json::from_str(&self.way.arguments.replace("{id}", id)).unwrap_or_default();
        let mut params = json!({"name": self.way.tool, "arguments": arguments});
        if let Some(params) = params.as_object_mut().filter(|_| self.stateless) {
            let meta = json!({
                "io.modelcontextprotocol/protocolVersion": "2026-07-28",
                "io.modelcontextprotocol/clientCapabilities": {},
                "io.modelcontextprotocol/clientInfo": client(),
            });
            params.insert("_meta".into(), meta);
        }
        match wants_reply {
            true => {
                json!({"jsonrpc": "2.0", "id": self.number(id), "method": "tools/call", "params": params})
            }
            false => json!({"jsonrpc": "2.0", "method": "tools/call", "params": params}),
        }
    }

    /// Makes the call once.
    pub fn call(&mut self, id: &str) -> Result<(), Halt> {
        let Client::Agent(words) = &self.way.client else {
            let line = format!("{}\n", self.message(id, true));
            return self.write(&line);
        };
        let prompt = format!(
            "Call the tool {} exactly once, with exactly these arguments: {}\nDo not retry, \
             whatever the result. Then print the result and stop.",
            self.way.tool,
            self.way.arguments.replace("{id}", id)
        );
        let words: Vec<_> = words
            .iter()
            .map(|word| word.replace("{id}", id).replace("{prompt}", &prompt))
            .collect();
        let running = Running::start("agent", &mut child::command(&words, &self.way.folder))?;
        self.body = Body::Real(Some(running));
        self.note("prompt", &prompt);
        Ok(())
    }

    /// Returns once the bytes are in the server's pipe, or the server is gone.
    pub fn write(&mut self, bytes: &str) -> Result<(), Halt> {
        self.note("wrote", bytes.trim_end());
        if let Err(error) = self.cue(&Cue::Write(bytes.to_owned()))? {
            self.note("write_failed", &error);
        }
        Ok(())
    }

    fn cue(&mut self, cue: &Cue) -> Result<Result<(), String>, Halt> {
        let lost = || Halt::Trouble("the drill's agent process is gone or stuck".into());
        let Body::ScriptedAgent { group, done, .. } = &mut self.body else { return Err(lost()) };
        let input = group.leader.stdin.as_mut().ok_or_else(lost)?;
        input.write_all(format!("{}\n", json!(cue)).as_bytes()).map_err(|_| lost())?;
        done.recv_timeout(DRILL_CALL_WAIT).map_err(|_| lost())
    }

    fn reply(&self, id: &str) -> Option<(Time, Value)> {
        let Body::ScriptedAgent { inbox, .. } = &self.body else { return None };
        hold(inbox).replies.get(self.numbers.get(id)?).cloned()
    }

    /// Sealpoint's own name for a call that it has answered.
    pub fn call_id(&self, id: &str) -> Option<String> {
        let (_, reply) = self.reply(id)?;
        let places = ["/result/_meta/sealpoint~1call_id", "/result/structuredContent/call_id"];
        places.iter().find_map(|place| reply.pointer(place)?.as_str()).map(Into::into)
    }

    /// What ended the call, if anything has: a reply, or the end of the server or the agent.
    pub fn answer(&self, id: &str) -> Result<Option<(Time, String)>, Halt> {
        let answer = match &self.body {
            Body::Real(None) => None,
            Body::Real(Some(running)) => running.poll()?.map(|ran| {
                let said = ran.stdout + &ran.stderr;
                self.note("printed", &said);
                (Time::now(), said)
            }),
            Body::ScriptedAgent { inbox, starts, .. } => {
                let ended = hold(inbox).ended.filter(|(number, _)| number == starts);
                let ended = ended
                    .map(|(_, time)| (time, format!("the server exited{}", self.last_words())));
                self.reply(id).map(|(time, reply)| (time, gist(&reply))).or(ended)
            }
        };
        Ok(answer.map(|(time, said)| (time, text::clip(self.evidence.scrub(&said).trim(), 400))))
    }

    fn last_words(&self) -> String {
        let Body::ScriptedAgent { inbox, .. } = &self.body else { return String::new() };
        match hold(inbox).last_stderr.as_str() {
            "" => String::new(),
            said => format!("; it said: {}", text::clip(&self.evidence.scrub(said), 300)),
        }
    }

    /// Closes the server's input and exits. What it started is left to do as it likes.
    pub fn exit(&mut self) -> Result<(), Halt> {
        if let Body::ScriptedAgent { group, .. } = &mut self.body {
            group.leader.stdin.take();
            while group.ended().is_none() {
                pause(GLANCE)?;
            }
            self.note("exited", "");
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

/// The words of a reply.
fn gist(reply: &Value) -> String {
    let words = ["/result/content/0/text", "/error/message"].map(|place| reply.pointer(place));
    words
        .into_iter()
        .flatten()
        .find_map(Value::as_str)
        .map_or_else(|| reply.to_string(), Into::into)
}

fn note(evidence: &Evidence, case: Case, pid: u32, event: &str, text: &str) {
    let text = evidence.keep(text);
    let row =
        json!({"time": Time::now(), "case": case, "agent_pid": pid, "event": event, "text": text});
    evidence.append(Stream::Transcript, &row);
}

fn scripted_agent(setting: &Setting<'_>, case: Case, way: &Way) -> std::io::Result<Body> {
    let mut command =
        child::command(&[setting.program.clone(), SCRIPTED_AGENT_COMMAND.into()], &way.folder);
    let mut group = Group::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
    let (output, pid) = (group.leader.stdout.take(), group.leader.id());
    let (inbox, (finished, done)) = (Arc::<Mutex<Inbox>>::default(), mpsc::channel());
    let (evidence, heard) = (Arc::clone(setting.evidence), Arc::clone(&inbox));
    std::thread::Builder::new().spawn(move || {
        let note = |event: &str, text: &str| note(&evidence, case, pid, event, text);
        output.map(|output| listen(output, &heard, &finished, note))
    })?;
    Ok(Body::ScriptedAgent { group, done, inbox, starts: 0 })
}

fn listen(
    output: impl Read,
    inbox: &Mutex<Inbox>,
    done: &mpsc::Sender<Result<(), String>>,
    note: impl Fn(&str, &str),
) {
    let lines = BufReader::new(output).lines().map_while(Result::ok);
    for (count, heard) in lines.filter_map(|line| serde_json::from_str(&line).ok()).enumerate() {
        let note = |event, text: &str| (count < DRILL_KEPT_EVENTS).then(|| note(event, text));
        match heard {
            Heard::Done(result) => drop(done.send(result)),
            Heard::Ended(number) => {
                let ended = &mut hold(inbox).ended;
                *ended = Some((number, Time::now())).max(*ended);
            }
            Heard::Stderr(line) => {
                note("stderr", &line);
                hold(inbox).last_stderr = line;
            }
            Heard::Line(line) => {
                note("heard", &line);
                let replies = match serde_json::from_str(&line) {
                    Ok(Value::Array(batch)) => batch,
                    single => single.into_iter().collect(),
                };
                for reply in replies.into_iter().filter(|reply| reply.get("method").is_none()) {
                    let number = reply.get("id").and_then(Value::as_u64);
                    if let Some(number) = number.filter(|number| *number < 64) {
                        hold(inbox).replies.entry(number).or_insert((Time::now(), reply));
                    }
                }
            }
        }
    }
}
