//! The process that plays an agent. It starts the MCP server and owns its pipes, so that the
//! gateway sees a real parent, and killing it does what killing an agent does.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::thread;

use sealpoint_core::limits::DRILL_MESSAGE_BYTES;
use serde::{Deserialize, Serialize};

/// From the drill, a line each. When they end, the process exits.
#[derive(Serialize, Deserialize)]
pub enum Instruction {
    /// Starts the server, after killing the one that runs.
    Start(Vec<String>),
    Write(String),
}

/// To the drill, a line each.
#[derive(Serialize, Deserialize)]
pub enum Heard {
    /// The last instruction has been carried out. For a write, the bytes are in the server's pipe.
    Done(Result<(), String>),
    Line(String),
    Stderr(String),
    /// The output of the server with this number has ended.
    Ended(u32),
}

pub fn play() {
    let (mut server, mut starts): (Option<Child>, u32) = (None, 0);
    let instructions = io::stdin().lines().map_while(|line| serde_json::from_str(&line.ok()?).ok());
    for instruction in instructions {
        let done = match instruction {
            Instruction::Start(words) => {
                if let Some(mut old) = server.take() {
                    let _ = old.kill().and_then(|()| old.wait());
                }
                starts += 1;
                start(&words, starts).map(|new| server = Some(new))
            }
            Instruction::Write(text) => {
                match server.as_mut().and_then(|server| server.stdin.as_mut()) {
                    Some(input) => input.write_all(text.as_bytes()),
                    None => Err(io::ErrorKind::BrokenPipe.into()),
                }
            }
        };
        emit(&Heard::Done(done.map_err(|error| error.to_string())));
    }
}

fn start(words: &[String], number: u32) -> io::Result<Child> {
    let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut server = command.spawn()?;
    let (stdout, stderr) = (server.stdout.take(), server.stderr.take());
    thread::Builder::new().spawn(move || relay(stderr, Heard::Stderr))?;
    thread::Builder::new().spawn(move || {
        relay(stdout, Heard::Line);
        emit(&Heard::Ended(number));
    })?;
    Ok(server)
}

fn relay(from: Option<impl Read>, kind: fn(String) -> Heard) {
    let Some(mut from) = from.map(BufReader::new) else { return };
    let mut line = Vec::new();
    let most = DRILL_MESSAGE_BYTES as u64;
    while (&mut from).take(most).read_until(b'\n', &mut line).is_ok_and(|count| count > 0) {
        emit(&kind(String::from_utf8_lossy(line.trim_ascii_end()).into_owned()));
        line.clear();
    }
}

fn emit(heard: &Heard) {
    let _ = writeln!(io::stdout(), "{}", serde_json::json!(heard));
}
