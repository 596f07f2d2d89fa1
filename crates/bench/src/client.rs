//! An MCP client that does as little as it can, since it shares the cores with what it measures.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use memchr::memmem;
use sealpoint_testkit::Process;

pub const BODY: &str = r#"{"item":"book","quantity":2}"#;
const INITIALIZE: &str = r#"{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}"#;

pub struct Client {
    child: Child,
    output: BufReader<ChildStdout>,
    ids: usize,
    line: Vec<u8>,
    /// The parameters of a call, and what its answer must hold.
    call: (String, &'static str),
}

impl Client {
    /// Returns once the server has listed its tools.
    pub fn start(server: &mut Command) -> Self {
        let mut child = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::with_capacity(1 << 16, child.stdout.take().unwrap());
        let mut client = Self { child, output, ids: 0, line: Vec::new(), call: Default::default() };
        client.send("initialize", INITIALIZE, 1);
        assert!(client.hears("serverInfo"));
        client.write(b"{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n");
        client.send("tools/list", "{}", 1);
        assert!(client.hears("http_request"));
        let arguments = format!(r#"{{"path":"/orders","body":{BODY}}}"#);
        client.calling("http_request", &arguments, "ord_1042")
    }

    pub fn calling(mut self, tool: &str, arguments: &str, success: &'static str) -> Self {
        self.call = (format!(r#"{{"name":"{tool}","arguments":{arguments}}}"#), success);
        self
    }

    pub fn process(&self) -> Process {
        Process::find(self.child.id()).unwrap()
    }

    pub fn call(&mut self) {
        self.begin(1);
        self.succeeds();
    }

    /// Keeps `width` calls in flight for `seconds`, and gives the calls per second.
    pub fn load(&mut self, width: usize, seconds: f64) -> f64 {
        let (began, mut done) = (Instant::now(), width);
        self.begin(width);
        while began.elapsed().as_secs_f64() < seconds {
            // As many new calls as there are answers at hand.
            let mut answered = 0;
            while answered == 0 || self.output.buffer().contains(&b'\n') {
                self.succeeds();
                answered += 1;
            }
            self.begin(answered);
            done += answered;
        }
        (0..width).for_each(|_| self.succeeds());
        done as f64 / began.elapsed().as_secs_f64()
    }

    pub fn begin(&mut self, count: usize) {
        let params = self.call.0.clone();
        self.send("tools/call", &params, count);
    }

    /// Reads one answer. False for `vault_locked`; any other failure ends the run.
    pub fn is_served(&mut self) -> bool {
        let served = self.hears(self.call.1);
        let is_locked = || memmem::find(&self.line, b"vault_locked").is_some();
        assert!(served || is_locked(), "{}", self.line.escape_ascii());
        served
    }

    pub fn succeeds(&mut self) {
        assert!(self.is_served(), "{}", self.line.escape_ascii());
    }

    fn send(&mut self, method: &str, params: &str, count: usize) {
        let mut lines = Vec::new();
        for id in self.ids + 1..=self.ids + count {
            let line = format_args!(r#""id":{id},"method":"{method}","params":{params}"#);
            writeln!(lines, r#"{{"jsonrpc":"2.0",{line}}}"#).unwrap();
        }
        self.ids += count;
        self.write(&lines);
    }

    fn write(&mut self, bytes: &[u8]) {
        self.child.stdin.as_mut().unwrap().write_all(bytes).unwrap();
    }

    fn hears(&mut self, text: &str) -> bool {
        self.line.clear();
        assert!(self.output.read_until(b'\n', &mut self.line).unwrap() > 0, "the server has ended");
        memmem::find(&self.line, text.as_bytes()).is_some()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
