//! An MCP client that writes raw bytes, so that a test decides exactly what is written and when.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, RecvTimeoutError};

use serde_json::{Value, json};

use crate::mcp::{self, Answer};
use crate::process::Process;
use crate::run::{Output, Run, Running};
use crate::wait::TIMEOUT;

/// Dropping an agent kills its shim.
pub struct Agent {
    started: Running,
    shim: Process,
    input: Option<File>,
    output: mpsc::Receiver<Vec<u8>>,
    /// Messages that arrived while the test waited for another.
    unclaimed: VecDeque<Value>,
    last_id: u64,
}

impl Agent {
    /// Starts `shim` on pipes, as most clients do. There is no handshake yet.
    pub fn on_pipes(shim: Run) -> Self {
        let (read, write) = std::io::pipe().unwrap();
        Self::on_input(shim, read, Some(write.into()))
    }

    /// As `on_pipes`, but the shim's parent is a process of its own, which a test can kill.
    #[track_caller]
    pub fn with_own_process(shim: Run) -> (Self, Process) {
        let script = r#"exec 3<&0; "$@" <&3 3<&- & echo "{\"shim\": $!}"; wait $!"#;
        let mut agent = Self::on_pipes(shim.under_shell(script));
        let pid = agent.message(|message| message["shim"].is_u64())["shim"].as_u64().unwrap();
        agent.shim = Process::find(pid.try_into().unwrap()).expect("a running shim");
        let parent = agent.started.process();
        (agent, parent)
    }

    /// Starts `shim` with one socket for input and output, much as Node does.
    pub fn on_socket(shim: Run) -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let end = |socket: &UnixStream| OwnedFd::from(socket.try_clone().unwrap());
        Self::new(shim.spawn_on(end(&theirs), end(&theirs)), Some(end(&ours)), ours)
    }

    /// Starts `shim` on an input that the test made, such as a file or a pipe with a past.
    pub fn on_input(shim: Run, input: impl Into<OwnedFd>, writer: Option<OwnedFd>) -> Self {
        let (output, theirs) = std::io::pipe().unwrap();
        Self::new(shim.spawn_on(input.into(), theirs), writer, output)
    }

    fn new(started: Running, input: Option<OwnedFd>, output: impl Read + Send + 'static) -> Self {
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            let mut lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(line))
        });
        let input = input.map(File::from);
        let shim = started.process();
        Self { started, shim, input, output: lines, unclaimed: VecDeque::new(), last_id: 1_000_000 }
    }

    /// Shakes hands. Ids that the agent picks itself start above a million.
    #[track_caller]
    pub fn initialized(mut self) -> Self {
        self.send(&mcp::initialize("handshake", "2025-06-18"));
        let reply = self.reply("handshake");
        assert!(reply["result"].is_object(), "{reply}");
        self.send(&mcp::notification("notifications/initialized", json!({})));
        self
    }

    pub fn shim(&self) -> Process {
        self.shim.clone()
    }

    /// Calls a tool and waits for its answer.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Answer {
        let id = self.begin(tool, arguments);
        self.answer(id)
    }

    /// Calls `http_request` and waits for its answer.
    #[track_caller]
    pub fn http(&mut self, arguments: Value) -> Answer {
        self.call("http_request", arguments)
    }

    /// Posts to `path` on the only action and waits for the answer.
    #[track_caller]
    pub fn post(&mut self, path: &str) -> Answer {
        let id = self.begin_post(path);
        self.answer(id)
    }

    /// Writes a call and returns its id, for `answer`.
    pub fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        self.last_id += 1;
        self.send(&mcp::call(self.last_id, tool, arguments));
        self.last_id
    }

    pub fn begin_post(&mut self, path: &str) -> u64 {
        self.last_id += 1;
        self.send(&mcp::post(self.last_id, path));
        self.last_id
    }

    /// Sends any request and waits for the whole response.
    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        self.send(&mcp::request(self.last_id, method, params));
        self.reply(self.last_id)
    }

    /// Returns once the shim has read all that was written before.
    #[track_caller]
    pub fn ping(&mut self) {
        let reply = self.request("ping", json!({}));
        assert!(reply["result"].is_object(), "{reply}");
    }

    pub fn send(&mut self, message: &Value) {
        self.write(mcp::line(message));
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        let written = self.input.as_ref().expect("an open input").write_all(bytes.as_ref());
        written.unwrap_or_else(|error| panic!("{error}; the shim said: {}", self.started.stderr()));
    }

    /// A second handle on the shim's input, for a thread that may block.
    pub fn writer(&self) -> File {
        self.input.as_ref().expect("an open input").try_clone().unwrap()
    }

    #[track_caller]
    pub fn answer(&mut self, id: impl Into<Value>) -> Answer {
        Answer(self.reply(id))
    }

    #[track_caller]
    pub fn reply(&mut self, id: impl Into<Value>) -> Value {
        let id = id.into();
        self.message(|message| message.get("id") == Some(&id))
    }

    /// The oldest message that is `wanted`. Others are kept for later.
    #[track_caller]
    pub fn message(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        if let Some(place) = self.unclaimed.iter().position(&wanted) {
            return self.unclaimed.remove(place).unwrap();
        }
        loop {
            match self.receive() {
                Some(message) if wanted(&message) => return message,
                Some(message) => self.unclaimed.push_back(message),
                None => panic!("the shim ended early: {}", self.context()),
            }
        }
    }

    pub fn close_input(&mut self) {
        if let Some(input) = self.input.take() {
            // The reading thread holds a socket open; on a pipe this fails and the drop suffices.
            let _ = rustix::net::shutdown(&input, rustix::net::Shutdown::Write);
        }
    }

    /// Ends the input, expects the shim to exit with 0, and returns every message not yet claimed.
    #[track_caller]
    pub fn finish(mut self) -> Vec<Value> {
        self.close_input();
        while let Some(message) = self.receive() {
            self.unclaimed.push_back(message);
        }
        self.exit().exits(0);
        std::mem::take(&mut self.unclaimed).into()
    }

    /// Waits for the shim to exit.
    #[track_caller]
    pub fn exit(&mut self) -> Output {
        self.started.wait()
    }

    #[track_caller]
    fn receive(&mut self) -> Option<Value> {
        match self.output.recv_timeout(TIMEOUT) {
            Ok(line) => {
                Some(serde_json::from_slice(&line).expect("only JSON on the shim's output"))
            }
            Err(RecvTimeoutError::Disconnected) => None,
            Err(RecvTimeoutError::Timeout) => panic!("the shim fell silent: {}", self.context()),
        }
    }

    fn context(&self) -> String {
        let latest: Vec<_> = self.unclaimed.iter().rev().take(5).map(Value::to_string).collect();
        format!("latest unclaimed {latest:?}, stderr {:?}", self.started.stderr())
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.shim.kill();
    }
}
