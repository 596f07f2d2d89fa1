//! The console as plain lines: shows calls as they end, and one card at a time to answer with a key.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sealpoint_core::action::Action;
use sealpoint_core::card::Card;
use sealpoint_core::id::CardId;
use sealpoint_core::limits::{CARD_READING_TIME, KEY_PAUSE};
use sealpoint_core::secret::SecretValue;
use sealpoint_core::{proposal, text};
use sealpoint_os::interrupt;
use sealpoint_os::terminal::{END_OF_INPUT, INTERRUPT, Keys, ask_hidden};
use sealpoint_wire::owner::{Activity, Connection, Order, Reply, Request, State, View};

use super::{REFRESH, tabs};

/// Calls that end while a card is up are told afterwards, so that they can't scroll it away.
const HELD_LINES: usize = 200;

/// Why the console has returned.
pub enum Leave {
    Quit,
    /// The owner wants to unlock, which takes the passphrase again.
    Unlock,
    /// The owner has read what was printed, and a full screen may now cover it. With the
    /// latest calls that were printed.
    Onward(Vec<Activity>),
}

pub struct Lines<'a> {
    daemon: &'a mut Connection,
    /// `None` without a terminal; cards are then answered with `sp approve`.
    keys: Option<Keys>,
    state: State,
    asking: Option<Asking>,
    /// The cards that have been printed, where there are no keys to answer them with.
    printed: Vec<CardId>,
    held: Vec<String>,
    missed: u64,
    latest: Vec<Activity>,
}

struct Asking {
    card: CardId,
    proposal: Option<Arc<Action>>,
    needs_passkey: bool,
    /// When keys begin to count. `None` once they do.
    arms: Option<Instant>,
}

impl<'a> Lines<'a> {
    /// `daemon` must have been made a console.
    pub fn new(daemon: &'a mut Connection, state: State) -> Self {
        let (keys, printed, held) = (Keys::take().ok(), Vec::new(), Vec::new());
        Self { daemon, keys, state, asking: None, printed, held, missed: 0, latest: Vec::new() }
    }

    /// With `onward`, the Enter key leaves for the full screen.
    pub fn run(mut self, onward: bool) -> io::Result<Leave> {
        if self.keys.is_some() {
            // A signal must not leave the terminal mute.
            interrupt::catch();
        }
        if onward {
            self.keys.iter().for_each(Keys::discard);
            say("Once you have saved the recovery code, press Enter for the full console.")?;
        }
        while !interrupt::happened() {
            let Reply::View(view) = self.ask(Request::View)? else {
                return Err(io::Error::other("the daemon is of another version"));
            };
            self.show(view)?;
            match self.lone_key() {
                Some(b'q' | INTERRUPT | END_OF_INPUT) => return Ok(Leave::Quit),
                Some(b'u') if self.state != State::Open => return Ok(Leave::Unlock),
                Some(b'l') => drop(self.ask(Request::Lock)?),
                Some(key @ (b'y' | b'n')) => self.answer(key == b'y')?,
                Some(b'\r' | b'\n') if onward => return Ok(Leave::Onward(self.latest)),
                _ => {}
            }
        }
        Ok(Leave::Quit)
    }

    fn ask(&mut self, request: Request) -> io::Result<Reply> {
        self.daemon.ask(&Order::new(None, request))
    }

    fn show(&mut self, view: View) -> io::Result<()> {
        if self.asking.take_if(|asking| !view.cards.contains(&asking.card)).is_some() {
            say("  That card is gone: answered elsewhere, expired or withdrawn.")?;
        }
        self.latest.extend_from_slice(&view.calls);
        self.latest.drain(..self.latest.len().saturating_sub(HELD_LINES));
        let room = HELD_LINES.saturating_sub(self.held.len());
        self.held.extend(view.calls.iter().take(room).map(call_line));
        self.missed += view.missed + view.calls.len().saturating_sub(room) as u64;
        if self.asking.is_some() {
            return self.arm();
        }
        self.held.drain(..).try_for_each(|line| say(&line))?;
        match std::mem::take(&mut self.missed) {
            0 => {}
            more => say(&format!("… and {more} more calls; sp journal activity has them all."))?,
        }
        if std::mem::replace(&mut self.state, view.status.state) != self.state {
            let hint = if self.keys.is_some() { "Press u to unlock." } else { "Run sp unlock." };
            say(&match (self.state, view.status.reason) {
                (State::Open, _) => "The vault is open.".to_owned(),
                (_, Some(reason)) => format!("In quarantine: {reason}. See sp status."),
                (_, None) => format!("The vault is locked. {hint}"),
            })?;
        }
        self.printed.retain(|card| view.cards.contains(card));
        if let Some(next) = view.cards.into_iter().find(|card| !self.printed.contains(card))
            && let Reply::Card(Some(card)) = self.ask(Request::Card(next))?
        {
            self.present(&card)?;
        }
        Ok(())
    }

    fn present(&mut self, card: &Card) -> io::Result<()> {
        say("")?;
        crate::card::lines(card).iter().try_for_each(|line| say(line))?;
        if self.keys.is_none() {
            self.printed.push(card.id.clone());
            return say(&format!("  sp approve {0}   or   sp deny {0}", card.id));
        }
        let arms = Some(Instant::now() + CARD_READING_TIME);
        let (proposal, needs_passkey) = (card.proposal.clone(), card.needs_passkey);
        self.asking = Some(Asking { card: card.id.clone(), proposal, needs_passkey, arms });
        io::stdout().write_all(b"\x07").and_then(|()| io::stdout().flush())
    }

    /// A key that was pressed before the card could be read must not answer it.
    fn arm(&mut self) -> io::Result<()> {
        if let (Some(asking), Some(keys)) = (&mut self.asking, &self.keys)
            && asking.arms.take_if(|at| *at <= Instant::now()).is_some()
        {
            keys.discard();
            say(if asking.needs_passkey {
                "  Approve it with your passkey in sp console, or press n."
            } else {
                "  Allow? Press y or n."
            })?;
        }
        Ok(())
    }

    fn answer(&mut self, yes: bool) -> io::Result<()> {
        let Some(Asking { card, proposal, .. }) =
            self.asking.take_if(|asking| asking.arms.is_none() && !(yes && asking.needs_passkey))
        else {
            return Ok(());
        };
        if let Some(action) = proposal.filter(|_| yes) {
            // Without an answer the card stays, and is shown again.
            let Ok(typed) = ask_hidden(&format!("  Value for {}: ", action.name)) else {
                return Ok(());
            };
            let changes =
                proposal::changes(Arc::unwrap_or_clone(action), &SecretValue::new(typed.to_vec()));
            if let Reply::Failed { message, .. } = self.ask(Request::Change(changes))? {
                return say(&format!("  Not done: {message}."));
            }
            say("  Added the action and its secret.")?;
        }
        let (request, done) = if yes {
            (Request::Approve { card, actions: None, grant: None }, "Approved.")
        } else {
            (Request::Deny(card), "Denied.")
        };
        match self.ask(request)? {
            Reply::Failed { message, .. } => say(&format!("  Not done: {message}.")),
            _ => say(&format!("  {done}")),
        }
    }

    /// A key that answers or unlocks counts only if a pause or Enter follows, and no rest of a word.
    fn lone_key(&mut self) -> Option<u8> {
        let key = self.key(REFRESH)?;
        match matches!(key, b'y' | b'n' | b'u').then(|| self.key(KEY_PAUSE)).flatten() {
            None | Some(b'\r' | b'\n') => Some(key),
            Some(next @ (INTERRUPT | END_OF_INPUT | b'l' | b'q')) => Some(next),
            Some(_) => {
                self.asking
                    .iter_mut()
                    .for_each(|asking| asking.arms = Some(Instant::now() + KEY_PAUSE));
                None
            }
        }
    }

    /// Waits a moment for a key. A terminal that is gone counts as leaving.
    fn key(&mut self, wait: Duration) -> Option<u8> {
        let Some(keys) = &mut self.keys else {
            std::thread::sleep(wait);
            return None;
        };
        let wait = Timespec::try_from(wait).ok()?;
        let ready = poll(&mut [PollFd::new(keys, PollFlags::IN)], Some(&wait)).ok()?;
        (ready > 0).then(|| keys.read().map_or(END_OF_INPUT, |key| key.to_ascii_lowercase()))
    }
}

fn call_line(call: &Activity) -> String {
    let (time, ended) = (tabs::local(call.time, "%T"), tabs::result(call));
    let action = call.action.as_ref().unwrap_or(&call.tool);
    let target = text::clip(call.target.as_deref().unwrap_or_default(), 120);
    format!("{time}  {ended:<16} {}  {action}  {target}", call.agent)
}

fn say(line: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", text::line(line.trim_end()))
}
