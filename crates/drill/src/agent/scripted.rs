//! Starts the process that plays an agent, and takes in what it hears.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;
use std::sync::{Arc, Mutex, mpsc};

use sealpoint_core::limits::DRILL_KEPT_EVENTS;
use sealpoint_core::sync::hold;
use sealpoint_core::time::Time;
use serde_json::Value;

use super::{Inbox, Process, note};
use crate::case::Case;
use crate::child::{self, Group};
use crate::gateway::Access;
use crate::scripted_agent::Heard;
use crate::{Context, SCRIPTED_AGENT_COMMAND};

/// Replies with a higher id are not kept.
const MOST_REQUESTS: u64 = 256;

pub(super) fn start(
    context: &Context<'_>,
    case: Case,
    access: &Access,
    inbox: &Arc<Mutex<Inbox>>,
) -> std::io::Result<Process> {
    let mut command =
        child::command(&[context.program.clone(), SCRIPTED_AGENT_COMMAND.into()], &access.folder);
    let mut group = Group::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
    let (output, pid) = (group.leader.stdout.take(), group.leader.id());
    let (finished, done) = mpsc::channel();
    let (evidence, heard) = (Arc::clone(context.evidence), Arc::clone(inbox));
    std::thread::Builder::new().spawn(move || {
        let note = |event: &str, text: &str| note(&evidence, case, pid, event, text);
        output.map(|output| listen(output, &heard, &finished, note))
    })?;
    Ok(Process::Scripted(group, done))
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
                    if let Some(number) = number.filter(|number| *number < MOST_REQUESTS) {
                        hold(inbox).replies.entry(number).or_insert((Time::now(), reply));
                    }
                }
            }
        }
    }
}
