//! The console as plain lines: shows calls as they end, and one card at a time to answer with a key.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sealpoint_client::Client;
use sealpoint_core::card::{Card, CardKind};
use sealpoint_core::grant::Terms;
use sealpoint_core::id::CardId;
use sealpoint_core::limits::{CARD_READING_TIME, KEY_PAUSE};
use sealpoint_core::op::OpError;
use sealpoint_core::reply::{Activity, State, Status, View};
use sealpoint_core::secret::{DataKey, SecretValue};
use sealpoint_core::time::Span;
use sealpoint_core::{proposal, text};
use sealpoint_os::interrupt;
use sealpoint_os::terminal::{END_OF_INPUT, INTERRUPT, Keys};

use super::link::{self, Link};
use super::{GAP, REFRESH, TOO_SOON, UNLOCK_THERE, ask_value, tabs, work};
use crate::card;

/// Calls that end while a card is up are printed afterwards, so that they can't scroll it away.
const HELD_LINES: usize = 200;
/// How long a grant lasts that one key gives.
const GRANT: Span = Span::seconds(15 * 60);

/// Why the console has returned.
pub enum Leave {
    Quit,
    /// The owner leaves, and the daemon has agreed not to lock.
    Detached,
    /// The owner wants to unlock or to sign in, which takes the passphrase again.
    Unlock,
    /// The owner has read what was printed, and a full screen may now cover it. With the
    /// latest calls that were printed.
    Onward(Vec<Activity>),
}

pub struct Lines<'a> {
    link: &'a Link,
    /// `None` without a terminal; cards are then answered with `sp approve`.
    keys: Option<Keys>,
    state: State,
    /// What was last said to be wrong in the cluster.
    trouble: Option<String>,
    /// The passphrase has changed since this console showed it.
    signed_out: bool,
    asking: Option<Asking>,
    /// When a card last vanished while the owner may have been about to answer it.
    vanished: Option<Instant>,
    /// The cards that have been printed, and that no key here can answer or answer again.
    printed: Vec<CardId>,
    held: Vec<String>,
    missed: u64,
    latest: Vec<Activity>,
}

struct Asking {
    card: Card,
    /// When keys begin to count. `None` once they do.
    arms: Option<Instant>,
}

impl Asking {
    /// Why that answer can't count now.
    fn obstacle(&self, yes: bool, grants: bool) -> Option<&'static str> {
        if self.arms.is_some() {
            Some(TOO_SOON)
        } else if yes && self.card.needs_passkey {
            Some("Only your passkey can approve it, in sp console.")
        } else if grants && self.card.similar().is_none() {
            Some("It offers no grant of similar calls.")
        } else {
            None
        }
    }
}

impl<'a> Lines<'a> {
    pub fn new(link: &'a Link) -> Self {
        Self {
            link,
            keys: None,
            state: State::Open,
            trouble: None,
            signed_out: false,
            asking: None,
            vanished: None,
            printed: Vec::new(),
            held: Vec::new(),
            missed: 0,
            latest: Vec::new(),
        }
    }

    /// `key` answers a [`Leave::Unlock`]. With `onward`, the Enter key leaves for the full screen.
    pub fn run(&mut self, key: Option<DataKey>, onward: bool) -> io::Result<Leave> {
        self.keys = Keys::take().ok();
        let left = self.serve(key, onward);
        self.keys = None;
        match left {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(Leave::Quit),
            left => left,
        }
    }

    fn serve(&mut self, key: Option<DataKey>, onward: bool) -> io::Result<Leave> {
        if self.keys.is_some() {
            // A signal must not leave the terminal without echo.
            interrupt::catch();
        }
        if let Some(key) = key {
            let unlocks = self.state != State::Open;
            if let Err(why) =
                self.await_job(move |daemon| link::sign_in(daemon, &key, unlocks, None))?
            {
                say(&format!("Not done: {why}."))?;
            }
        }
        if onward {
            self.keys.iter().for_each(Keys::discard);
            say("Once you have saved the recovery code, press Enter for the full console.")?;
        }
        let mut silent = false;
        while !interrupt::happened() {
            let (view, is_new) = self.link.events.take()?;
            if view.signed_out && self.link.is_remote() {
                return Err(io::Error::other("your login has ended"));
            } else if view.signed_out {
                self.show_signed_out(view.status)?;
            } else {
                self.show(view)?;
            }
            if is_new {
                self.follow_session()?;
            }
            let was_silent = std::mem::replace(&mut silent, self.link.events.is_silent());
            if silent && !was_silent {
                say(self.link.silence())?;
            }
            match self.lone_key() {
                Some(b'q' | INTERRUPT | END_OF_INPUT) => return Ok(Leave::Quit),
                Some(b'u') if self.link.is_remote() => {}
                Some(b'u') if self.state != State::Open || self.signed_out => {
                    return Ok(Leave::Unlock);
                }
                Some(b'l') => self.lock()?,
                Some(b'd') => match self.await_job(Client::detach)? {
                    Ok(()) => return Ok(Leave::Detached),
                    Err(why) => say(&format!("Not done: {why}."))?,
                },
                Some(key @ (b'y' | b'n' | b's')) => self.answer(key)?,
                Some(b'\r' | b'\n') if onward => {
                    return Ok(Leave::Onward(std::mem::take(&mut self.latest)));
                }
                _ => {}
            }
        }
        Ok(Leave::Quit)
    }

    /// While the daemon is silent, the keys that lock and leave still count. Leaving is an
    /// [`io::ErrorKind::Interrupted`].
    fn await_job<T: Send + 'static>(
        &mut self,
        job: impl FnOnce(&Client) -> T + Send + 'static,
    ) -> io::Result<T> {
        let pending = self.link.start(job);
        let mut warned = false;
        loop {
            if let Some(reply) = pending.wait(REFRESH)? {
                return Ok(reply);
            }
            if interrupt::happened() {
                return Err(io::ErrorKind::Interrupted.into());
            }
            if !pending.is_slow() {
                continue;
            }
            if !std::mem::replace(&mut warned, true) {
                say(self.link.silence())?;
            }
            match self.key(Duration::ZERO) {
                Some(b'q' | INTERRUPT | END_OF_INPUT) => {
                    return Err(io::ErrorKind::Interrupted.into());
                }
                Some(b'l') => self.lock()?,
                _ => {}
            }
        }
    }

    fn lock(&self) -> io::Result<()> {
        link::lock_report(self.link.gateway.lock()).map_or(Ok(()), |report| say(&report))
    }

    fn show_signed_out(&mut self, status: Status) -> io::Result<()> {
        self.asking = None;
        if !std::mem::replace(&mut self.signed_out, true) {
            let hint = if self.keys.is_some() { " Press u to sign in again." } else { "" };
            say(&format!("Signed out: the passphrase or the recovery code was changed.{hint}"))?;
        }
        self.show_state(status)
    }

    fn show_state(&mut self, status: Status) -> io::Result<()> {
        let was_troubled = self.trouble.is_some();
        if std::mem::replace(&mut self.trouble, status.trouble()) != self.trouble {
            say(self.trouble.as_deref().unwrap_or("This replica hears the others again."))?;
        }
        let is_news = std::mem::replace(&mut self.state, status.state) != self.state
            || was_troubled && self.trouble.is_none() && self.state != State::Open;
        if !is_news {
            return Ok(());
        }
        let hint = match &self.keys {
            _ if self.link.is_remote() => UNLOCK_THERE,
            Some(_) => "Press u to unlock.",
            None => "Run sp unlock.",
        };
        say(&match (self.state, status.reason) {
            (State::Open, _) => "The vault is open.".to_owned(),
            (_, Some(reason)) => format!("In quarantine: {reason}. See sp status."),
            (_, None) if status.problem.is_some() => "This replica refuses every call.".to_owned(),
            (_, None) => format!("The vault is locked. {hint}"),
        })
    }

    fn show(&mut self, view: View) -> io::Result<()> {
        if std::mem::take(&mut self.signed_out) {
            say("Signed in again.")?;
        }
        if let Some(gone) = self.asking.take_if(|asking| !view.cards.contains(&asking.card.id)) {
            self.vanished = Some(Instant::now());
            say(&format!("  {} is gone: answered elsewhere, expired or withdrawn.", gone.card.id))?;
        }
        self.latest.extend_from_slice(&view.calls);
        self.latest.drain(..self.latest.len().saturating_sub(HELD_LINES));
        let free = HELD_LINES.saturating_sub(self.held.len());
        self.held.extend(view.calls.iter().take(free).map(call_line));
        self.missed += view.missed + view.calls.len().saturating_sub(free) as u64;
        if self.asking.is_some() {
            return self.arm();
        }
        self.held.drain(..).try_for_each(|line| say(&line))?;
        match std::mem::take(&mut self.missed) {
            0 => {}
            more => say(&format!("… and {more} more calls; sp journal activity has them all."))?,
        }
        self.show_state(view.status)?;
        self.printed.retain(|card| view.cards.contains(card));
        if let Some(next) = view.cards.into_iter().find(|card| !self.printed.contains(card))
            && let Ok(Some(card)) = self.await_job(|daemon| daemon.card(next))?
        {
            self.present(&card)?;
        }
        Ok(())
    }

    fn present(&mut self, card: &Card) -> io::Result<()> {
        say("")?;
        card::lines(card).iter().try_for_each(|line| say(line))?;
        if self.keys.is_none() {
            self.printed.push(card.id.clone());
            return card::commands(card, self.link.gateway.url())
                .iter()
                .try_for_each(|line| say(line));
        }
        let arms = Some(Instant::now() + CARD_READING_TIME).max(self.vanished.map(|at| at + GAP));
        self.asking = Some(Asking { card: card.clone(), arms });
        io::stdout().write_all(b"\x07").and_then(|()| io::stdout().flush())
    }

    /// Says when the calls behind a session's card, or the approvals of a call's, have changed.
    fn follow_session(&mut self) -> io::Result<()> {
        let shown = self.asking.as_ref().map(|asking| &asking.card);
        let changing = shown.filter(|it| it.kind == CardKind::Session || it.approvers > 1);
        let Some(id) = changing.map(|it| it.id.clone()) else { return Ok(()) };
        let Ok(Some(card)) = self.await_job(|daemon| daemon.card(id))? else { return Ok(()) };
        if self.asking.as_ref().is_some_and(|it| it.card.call.summary != card.call.summary) {
            return self.present(&card);
        }
        if let Some(asking) = self.asking.as_mut().filter(|it| it.card.count() != card.count())
            && let Some((label, count)) = card.count()
        {
            say(&format!("  {label:<11} {count} now"))?;
            asking.card = card;
        }
        Ok(())
    }

    /// A key that was pressed before the card could be read must not answer it.
    fn arm(&mut self) -> io::Result<()> {
        if let (Some(asking), Some(keys)) = (&mut self.asking, &self.keys)
            && asking.arms.take_if(|at| *at <= Instant::now()).is_some()
        {
            keys.discard();
            say(if asking.card.needs_passkey {
                "  Approve it with your passkey in sp console, or press n."
            } else {
                "  Allow? Press y or n."
            })?;
            if let Some(rule) = asking.card.similar().filter(|_| !asking.card.needs_passkey) {
                say(&format!("  Or press s to allow {rule} for {GRANT}."))?;
            }
        }
        Ok(())
    }

    fn answer(&mut self, key: u8) -> io::Result<()> {
        let (yes, grants) = (key != b'n', key == b's');
        let Some(asking) = self.asking.take() else {
            return say("  No card is on screen, so that key answered nothing.");
        };
        if let Some(why) = asking.obstacle(yes, grants) {
            let said = format!("  {} still waits. {why}", asking.card.id);
            self.asking = Some(asking);
            return say(&said);
        }
        let (name, card) = (card::name(&asking.card), asking.card);
        let grant = grants.then(|| Terms { span: GRANT, only: card.similar().map(str::to_owned) });
        let Card { id: card, proposal, approvers, .. } = card;
        if let Some(action) = proposal.filter(|_| yes) {
            // Without an answer the card stays, and is shown again.
            let typed = ask_value(&format!("  Value for {}: ", action.name));
            // The further lines of a paste must not be taken for keys.
            self.keys.iter().for_each(Keys::discard);
            let Ok(typed) = typed else { return Ok(()) };
            let changes =
                proposal::changes(Arc::unwrap_or_clone(action), &SecretValue::typed(&typed));
            let warning = match self.await_job(|daemon| daemon.change(changes))? {
                Ok(warning) => warning,
                Err(OpError::NeedsProof(_)) => {
                    return say("  Not done: that takes your passphrase; use sp approve.");
                }
                Err(why) => return say(&format!("  Not done: {why}.")),
            };
            say("  Added the action and its secret.")?;
            warning.map_or(Ok(()), |warning| say(&format!("  {warning}.")))?;
        }
        let (about, id) = (work::about(card.clone()), card.clone());
        let answer = move |daemon: &Client| {
            if yes {
                daemon.approve(card, Default::default(), grant)
            } else {
                daemon.deny(card).map(|()| 0)
            }
        };
        let answered = self.await_job(answer)?;
        // It waits for someone else now, and must not hold up the cards behind it.
        if yes && !grants && (approvers > 1 || self.link.is_remote()) {
            self.printed.push(id);
        }
        match answered.map_err(about) {
            Ok(0) => say(&format!("  {} {name}", if yes { "Approved" } else { "Denied" })),
            Ok(more) => say(&format!("  {} Approved {name}", card::waits_for(more))),
            Err(why) => say(&format!("  Not done: {why}.")),
        }
    }

    /// A key that answers, unlocks or detaches counts only if a pause or Enter follows, so typed words don't.
    fn lone_key(&mut self) -> Option<u8> {
        let key = self.key(REFRESH)?;
        match matches!(key, b'y' | b'n' | b's' | b'u' | b'd').then(|| self.key(KEY_PAUSE)).flatten()
        {
            None | Some(b'\r' | b'\n') => Some(key),
            Some(next @ (INTERRUPT | END_OF_INPUT | b'l' | b'q')) => Some(next),
            Some(_) => {
                let asking = self.asking.as_mut()?;
                if asking.arms.is_none() {
                    say(&format!("  {} still waits. {TOO_SOON}", asking.card.id)).ok()?;
                }
                asking.arms = asking.arms.max(Some(Instant::now() + KEY_PAUSE));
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
    let why = text::clip(&tabs::decided_by(call), 60);
    let why = if why.is_empty() { why } else { format!("  ({why})") };
    format!("{time}  {ended:<16} {}  {action}  {target}{why}", tabs::agent(call))
}

fn say(line: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", text::ordered_line(line.trim_end()))
}
