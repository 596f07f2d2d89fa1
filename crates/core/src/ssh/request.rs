//! The arguments of `ssh_exec`, parsed into a command.

use std::sync::Arc;
use std::time::Duration;

use super::SshTarget;
use super::push::PushStep;
use crate::action::{Action, Actions, Target};
use crate::arguments::{Given, from_base64, invalid, peek, unwrapped};
use crate::call::Shown;
use crate::limits::{COMMAND_BYTES, KIB, RECORDED_CHARS, SSH_HOPS};
use crate::name::Invalid;
use crate::refusal::{Code, Refusal};
use crate::{git, text};

const NAMES: [&str; 5] = ["action", "command", "stdin", "stdin_base64", "timeout_s"];
const UNKNOWN_REFS: &str = "NOT SHOWN: the refs of this git push. Over SSH, git names them only after \
                            the command has started, so it may create, update or delete any.";

pub struct SshRequest {
    pub command: String,
    pub stdin: Vec<u8>,
    /// Asked for by the agent. It can only shorten the action's timeout.
    pub timeout: Option<Duration>,
    /// Its input flows from the front door while it runs.
    pub streamed: bool,
    /// Set only on an action with rules on refs.
    pub push: Option<PushStep>,
}

impl SshRequest {
    /// Also gives the action that the arguments name.
    pub(crate) fn read(json: &str) -> Result<(Option<String>, Self), Refusal> {
        let json = unwrapped(json)?;
        let given = Given::read(&json)?;
        given.check_names(&NAMES)?;
        // An empty command would ask for a login shell, which reads commands from `stdin`.
        let command = given.text("command")?.filter(|command| !command.trim().is_empty());
        let command = command.ok_or_else(|| invalid("Give `command`, such as \"uptime\"."))?;
        if command.contains('\0') {
            return Err(invalid("A command can't hold a NUL character."));
        }
        if command.len() > COMMAND_BYTES {
            let message =
                format!("A command has {} KiB at most; use `stdin`.", COMMAND_BYTES / KIB);
            return Err(Refusal::new(Code::TooLarge, message));
        }
        let stdin = match (given.text("stdin")?, given.text("stdin_base64")?) {
            (Some(_), Some(_)) => return Err(invalid("Give `stdin` or `stdin_base64`, not both.")),
            (None, Some(encoded)) => from_base64("stdin_base64", &encoded)?,
            (plain, None) => plain.unwrap_or_default().into_bytes(),
        };
        let timeout = given.text("timeout_s")?.map(|seconds| {
            let span = seconds.parse().ok().and_then(|s| Duration::try_from_secs_f64(s).ok());
            span.filter(|span| !span.is_zero())
                .ok_or_else(|| invalid("`timeout_s` must be a positive number of seconds."))
        });
        let action = given.text("action")?;
        let timeout = timeout.transpose()?;
        Ok((action, Self { command, stdin, timeout, streamed: false, push: None }))
    }

    pub(crate) fn shown(&self, target: &SshTarget) -> Result<Shown, Refusal> {
        let via = target.via.as_ref().map(|via| format!(" via {via}")).unwrap_or_default();
        let start = text::line(&format!("ssh {}{via}", target.to));
        let summary =
            text::clip(&format!("{start}: {}", text::line(&self.command)), RECORDED_CHARS);
        let mut shown = Shown { summary, lines: vec![start] };
        shown.add_block("command", self.command.as_bytes())?;
        match &self.push {
            Some(PushStep::Advertisement) => {
                shown.lines.push("This only lists the refs, before a git push.".into());
                return Ok(shown);
            }
            Some(PushStep::Updates(push)) => {
                let title = text::line(&push.to_string());
                let summary = format!("a git push: {title}, by {}", shown.summary);
                shown.summary = text::clip(&summary, RECORDED_CHARS);
                shown.lines.insert(0, format!("git push: {title}"));
                shown.lines.extend(push.details());
                return Ok(shown);
            }
            None => {}
        }
        if !self.stdin.is_empty() {
            shown.add_content("standard input", None, &self.stdin)?;
        }
        shown.lines.extend(
            self.streamed.then(|| "NOT SHOWN: its standard input, which is a stream".into()),
        );
        if self.streamed && git::is_push_command(&self.command) {
            shown.lines.push(UNKNOWN_REFS.into());
        }
        Ok(shown)
    }
}

/// The action and the command, as far as the arguments give them.
pub(crate) fn summarize(json: &str) -> (Option<String>, Option<String>) {
    peek(&unwrapped(json).unwrap_or(json.into()), "action", "command")
}

/// The jump hosts on the way to `action`, nearest to us first.
pub fn jumps(action: &Action, actions: &Actions) -> Result<Vec<Arc<Action>>, Invalid> {
    let (mut jumps, mut last) = (Vec::new(), action);
    while let Target::Ssh(target) = &last.target
        && let Some(via) = &target.via
    {
        let wrong = |what: &str| Invalid(format!("{} goes through {via}, {what}", last.name));
        let jump = actions.get(via).filter(|jump| matches!(jump.target, Target::Ssh(_)));
        let jump = jump.ok_or_else(|| wrong("so that must be an SSH action"))?;
        if jumps.len() == SSH_HOPS {
            return Err(wrong(&format!("which makes a circle or more than {SSH_HOPS} jumps")));
        }
        jumps.insert(0, Arc::clone(jump));
        last = jump;
    }
    Ok(jumps)
}
