//! Any gateway, driven by the commands of its target file.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sealpoint_core::text;

use crate::case::Case;
use crate::child::{self, Group, Ran, Running};
use crate::gateway::{Access, Card, Client, Gateway, Halt, Journal, pause};
use crate::target::{Step, Target};

pub struct Other {
    target: Target,
    /// What each placeholder stands for.
    values: [(&'static str, String); 3],
    /// The steps' process groups, which may hold the gateway itself.
    started: Vec<Group>,
    cleaning_up: bool,
}

impl Other {
    pub fn new(target: Target, receiver_url: String, credential: String, run_id: String) -> Self {
        let values =
            [("{receiver_url}", receiver_url), ("{credential}", credential), ("{run_id}", run_id)];
        Self { target, values, started: Vec::new(), cleaning_up: false }
    }

    pub fn set_up(&mut self) -> Result<(), Halt> {
        let url = self.fill("{receiver_url}");
        let request = format!(
            "Give the gateway an action for {url} with a throwaway credential, and unlock it"
        );
        self.act("setup", &request, "")
    }

    fn fill(&self, word: &str) -> String {
        self.values.iter().fold(word.to_owned(), |word, (name, value)| word.replace(name, value))
    }

    fn filled(&self, words: &[String]) -> Vec<String> {
        words.iter().map(|word| self.fill(word)).collect()
    }

    fn start(&self, name: &str, words: &[String], card: &str) -> Result<Running, Halt> {
        let words: Vec<_> = self.filled(words).iter().map(|w| w.replace("{card}", card)).collect();
        Running::start(name, &mut child::command(&words, &self.target.folder))
    }

    /// Does a step that changes the gateway, if the file has it.
    fn act(&mut self, name: &str, request: &str, card: &str) -> Result<(), Halt> {
        match self.target.steps.get(name) {
            None => Ok(()),
            Some(Step::Ask) => ask(request),
            Some(Step::Run(words)) => {
                let running = self.start(name, words, card)?;
                let ran = running.wait(!self.cleaning_up)?;
                self.started.push(running.group);
                ran.success().map(drop)
            }
        }
    }

    fn query(&self, name: &str) -> Result<Option<Ran>, Halt> {
        let Some(Step::Run(words)) = self.target.steps.get(name) else { return Ok(None) };
        self.start(name, words, "")?.wait(true).map(Some)
    }

    fn lines(&self, name: &str) -> Result<Option<Vec<String>>, Halt> {
        let Some(printed) = self.query(name)?.map(Ran::success).transpose()? else {
            return Ok(None);
        };
        Ok(Some(printed.lines().filter(|line| !line.trim().is_empty()).map(Into::into).collect()))
    }

    fn obstacle(&self, case: Case) -> Option<&'static str> {
        let Target { client, steps, asks, .. } = &self.target;
        let by_prompt = matches!(case, Case::AgentExits | Case::NetworkCut | Case::GatewayRestart);
        Some(match case {
            Case::Ssh | Case::Upstream | Case::Proxy => {
                "a target file describes one tool; this case is for Sealpoint's own"
            }
            _ if matches!(client, Client::Agent(_)) && !by_prompt => {
                "this needs control of the MCP connection, which a real agent keeps to itself"
            }
            Case::GatewayRestart if !steps.contains_key("restart") => "the target has no `restart`",
            Case::PendingApproval if !asks.session && !asks.call => "the target has no `asks`",
            Case::SessionApproval if !asks.session => "the target's `asks` has no \"session\"",
            Case::CallApproval if !asks.call => "the target's `asks` has no \"call\"",
            _ => return None,
        })
    }
}

impl Gateway for Other {
    fn prepare(&mut self, case: Case) -> Result<Access, Halt> {
        if let Some(reason) = self.obstacle(case) {
            return Err(Halt::NotApplicable(reason.into()));
        }
        if self.is_locked()? == Some(true) {
            self.unlock()?;
        }
        let Target { client, folder, tool, arguments, asks, .. } = &self.target;
        let client = match client {
            Client::Mcp(words) => Client::Mcp(self.filled(words)),
            Client::Agent(words) => Client::Agent(self.filled(words)),
        };
        let (folder, tool, arguments) = (folder.clone(), tool.clone(), self.fill(arguments));
        Ok(Access { client, folder, tool, arguments, asks: *asks })
    }

    fn lock(&mut self) -> Result<(), Halt> {
        self.act("lock", "Lock the gateway", "")
    }

    fn unlock(&mut self) -> Result<(), Halt> {
        self.act("unlock", "Unlock the gateway, and approve nothing", "")
    }

    fn is_locked(&mut self) -> Result<Option<bool>, Halt> {
        Ok(self.query("is_locked")?.map(|ran| ran.succeeded))
    }

    fn restart(&mut self) -> Result<(), Halt> {
        self.act("restart", "Restart the gateway, and leave it locked", "")
    }

    fn cards(&mut self) -> Result<Option<Vec<Card>>, Halt> {
        Ok(self.lines("approvals")?.map(|lines| lines.into_iter().map(card).collect()))
    }

    fn approve(&mut self, card: &Card) -> Result<(), Halt> {
        self.act("approve", &format!("Approve this: {}", text::clip(&card.line, 200)), &card.id)
    }

    fn journal(&mut self) -> Result<Option<Journal>, Halt> {
        Ok(self.lines("journal")?.map(Journal::Lines))
    }

    fn verify(&mut self, _: Option<PathBuf>) -> Result<Option<Ran>, Halt> {
        self.query("verify")
    }

    fn finish(&mut self) -> Result<(), Halt> {
        self.cleaning_up = true;
        let torn_down = self.act("teardown", "Remove the drill's action from the gateway", "");
        // A gateway that was not set up for the drill is its owner's, also after a restart.
        if !matches!(self.target.steps.get("setup"), Some(Step::Run(_))) {
            self.started.drain(..).for_each(Group::spare);
        }
        self.started.clear();
        torn_down
    }
}

/// A card is known by the `id` of a line of JSON, or else by the line's first word.
pub fn card(line: String) -> Card {
    let json = serde_json::from_str::<serde_json::Value>(&line).unwrap_or_default();
    let id = match json.get("id") {
        Some(id) => id.as_str().map_or_else(|| id.to_string(), Into::into),
        None if json.is_object() => line.clone(),
        None => line.split_whitespace().next().unwrap_or_default().to_owned(),
    };
    Card { id, line }
}

fn ask(request: &str) -> Result<(), Halt> {
    let _ = write!(io::stderr(), "\n{}, then press Enter. ", text::line(request));
    let input = rustix::stdio::stdin();
    let (mut byte, moment) = ([0], Timespec::try_from(Duration::from_millis(50)).ok());
    while byte != *b"\n" {
        pause(Duration::ZERO)?;
        if poll(&mut [PollFd::new(&input, PollFlags::IN)], moment.as_ref()).is_ok_and(|n| n > 0)
            && rustix::io::read(input, &mut byte) != Ok(1)
        {
            return Err(Halt::Trouble("an \"ask\" step needs a person at standard input".into()));
        }
    }
    Ok(())
}
