//! Recognises the commands of a git push.
//!
//! git names its refs only after the server has listed its own. So on an action with rules on refs a
//! push is two calls: one that reads that list and gets no input, and one whose arguments hold the
//! updates, and which is judged by them.

use super::{SshRequest, rule, shell};
use crate::git::{self, Push};
use crate::limits::CARD_BYTES;
use crate::refs::Effect;
use crate::refusal::Refusal;
use crate::rules::{Rules, Ruling};

pub enum PushStep {
    Advertisement,
    Updates(Push),
}

impl SshRequest {
    /// Makes a streamed command one of a push's two calls, if it is git's own and can be read.
    pub(crate) fn split_push(&mut self) {
        if git::pushed_repository(&self.command).is_none() {
            return;
        }
        if self.stdin.is_empty() {
            (self.stdin, self.push) = (git::PROBE.to_vec(), Some(PushStep::Advertisement));
        } else if self.stdin.len() <= CARD_BYTES {
            self.push = Push::read(&self.stdin).map(PushStep::Updates);
        }
    }

    pub fn is_advertisement(&self) -> bool {
        matches!(self.push, Some(PushStep::Advertisement))
    }

    /// Whether the front door's stream may follow `stdin`. In a push, only the rest of a pack may.
    pub fn takes_stream(&self) -> bool {
        match &self.push {
            None => self.streamed,
            Some(PushStep::Advertisement) => false,
            Some(PushStep::Updates(push)) => push.has_pack,
        }
    }

    /// The command, with the refs of a push.
    pub fn label(&self) -> String {
        match &self.push {
            None => self.command.clone(),
            Some(PushStep::Advertisement) => format!("{} (only lists refs)", self.command),
            Some(PushStep::Updates(push)) => format!("{} ({push})", self.command),
        }
    }

    /// A list of refs tells no more than a fetch. Where that needs no card, the card is left to the
    /// call that names the updates.
    pub fn judged_by(&self, rules: &Rules) -> Result<Ruling, Refusal> {
        let ruling = rule::judge(rules, &self.command)?;
        if !self.is_advertisement() || !ruling.asks() {
            return Ok(ruling);
        }
        let fetch = rule::judge(rules, &self.command.replacen("receive-pack", "upload-pack", 1));
        Ok(fetch.ok().filter(|fetch| !fetch.asks()).unwrap_or(ruling))
    }

    pub(crate) fn effect_on_refs(&self) -> Effect {
        match (&self.push, git::pushed_repository(&self.command)) {
            (Some(PushStep::Advertisement), _) => Effect::None,
            (Some(PushStep::Updates(push)), _) => Effect::Push(push.clone()),
            (None, Some(_)) if self.streamed => Effect::Unknown(git::UNREADABLE),
            (None, Some(_)) if self.stdin.is_empty() => Effect::None,
            (None, Some(_)) => Effect::Unknown(git::NOT_BY_GIT),
            (None, None) => effect_of_line(&self.command),
        }
    }
}

/// Of a command line that is not git's own for a push.
fn effect_of_line(line: &str) -> Effect {
    let Ok(commands) = shell::commands(line) else {
        return Effect::Unknown("it is not made of plain commands, so it may run git-receive-pack");
    };
    let may_receive = |words: &Vec<shell::Word>| {
        let Some(program) = words.first() else { return false };
        // A word may be a script for another shell, with quotes of its own.
        let names_it = |word: &shell::Word| {
            word.text.replace(['\'', '"', '\\'], "").to_ascii_lowercase().contains("receive-pack")
        };
        let is_git = program.text.rsplit('/').next() == Some("git");
        program.expands
            || is_git && words.iter().any(|word| word.expands)
            || program.text != "git-upload-pack" && words.iter().any(names_it)
    };
    match commands.iter().any(may_receive) {
        true => Effect::Unknown("it may run git-receive-pack in another form than git's own"),
        false => Effect::None,
    }
}
