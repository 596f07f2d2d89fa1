//! What the full-screen console knows, and its dealings with the daemon.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use ratatui::style::Style;
use sealpoint_blueprint::preset::Preset;
use sealpoint_core::secret::Passphrase;
use sealpoint_wire::owner::{
    Activity, Connection, Inventory, Order, Reply, Request, Session, State,
};

use super::Keyholder;
use super::deck::Deck;
use super::errand::{self, Errand};
use super::form::Form;
use super::look::{BAD, GOOD, PLAIN};
use super::tabs::Tab;

/// Older calls are in the journal only.
const KEPT_CALLS: usize = 200;
const NOTICE_TIME: Duration = Duration::from_secs(8);
/// An inventory can hold megabytes of tool definitions, so it is not fetched at every refresh.
const INVENTORY_AGE: Duration = Duration::from_secs(1);

pub struct App<'a> {
    daemon: &'a mut Connection,
    pub keyholder: &'a dyn Keyholder,
    pub state: State,
    pub deck: Deck,
    /// Newest first, each with its number.
    pub calls: VecDeque<(u64, Activity)>,
    pub missed: u64,
    pub sessions: Vec<Session>,
    /// `None` unless the vault is open.
    pub inventory: Option<Inventory>,
    inventory_taken: Option<Instant>,
    pub tab: Tab,
    /// The id of the chosen row.
    pub chosen: Option<String>,
    pub overlay: Option<Overlay>,
    /// A key that answers or revokes. It counts once a pause has followed it.
    pub pending: Option<(char, Instant)>,
    pub notice: Option<(String, Style, Instant)>,
    pub leaving: bool,
}

pub enum Overlay {
    Presets { presets: Vec<Preset>, chosen: String },
    Form(Form),
}

impl<'a> App<'a> {
    pub fn new(daemon: &'a mut Connection, keyholder: &'a dyn Keyholder) -> Self {
        Self {
            daemon,
            keyholder,
            state: State::Open,
            deck: Deck::default(),
            calls: VecDeque::new(),
            missed: 0,
            sessions: Vec::new(),
            inventory: None,
            inventory_taken: None,
            tab: Tab::Calls,
            chosen: None,
            overlay: None,
            pending: None,
            notice: None,
            leaving: false,
        }
    }

    fn ask(&mut self, request: Request) -> io::Result<Reply> {
        self.daemon.ask(&Order::new(None, request))
    }

    pub fn say(&mut self, sentence: impl Into<String>, style: Style) {
        self.notice = Some((sentence.into(), style, Instant::now()));
    }

    /// Makes a request, and says how it went.
    pub fn order(&mut self, request: Request, done: &str) -> io::Result<()> {
        match self.ask(request)? {
            Reply::Failed { message, .. } => self.say(format!("Not done: {message}."), BAD),
            _ => self.say(done, PLAIN),
        }
        Ok(())
    }

    /// Returns whether there is a new card.
    pub fn refresh(&mut self) -> io::Result<bool> {
        let Reply::View(view) = self.ask(Request::View)? else {
            return Err(io::Error::other("the daemon is of another version"));
        };
        self.notice.take_if(|(_, _, since)| since.elapsed() > NOTICE_TIME);
        if std::mem::replace(&mut self.state, view.status.state) != self.state {
            self.changed_state();
        }
        if view.status.reason.is_some() {
            self.say("In quarantine. sp status says why, and what to do.", BAD);
        }
        self.missed += view.missed;
        self.list(view.calls);

        if let Reply::Sessions(mut sessions) = self.ask(Request::Sessions)? {
            // New ones go last, so that no row moves.
            sessions.sort_by_key(|session| session.started);
            self.sessions = sessions;
        }
        if self.state == State::Open
            && self.inventory_taken.is_none_or(|taken| taken.elapsed() > INVENTORY_AGE)
            && let Reply::Inventory(inventory) = self.ask(Request::Inventory)?
        {
            (self.inventory, self.inventory_taken) = (Some(inventory), Some(Instant::now()));
        }
        let daemon = &mut *self.daemon;
        self.deck.update(view.cards, |id| {
            Ok(match daemon.ask(&Order::new(None, Request::Card(id.clone())))? {
                Reply::Card(card) => card.map(|card| *card),
                _ => None,
            })
        })
    }

    pub fn list(&mut self, calls: Vec<Activity>) {
        for call in calls {
            let number = self.calls.front().map_or(0, |(newest, _)| newest + 1);
            self.calls.push_front((number, call));
        }
        self.calls.truncate(KEPT_CALLS);
    }

    fn changed_state(&mut self) {
        (self.inventory, self.inventory_taken, self.deck) = (None, None, Deck::default());
        let is_open = self.state == State::Open;
        let now = match self.state {
            State::Open => "The vault is open.",
            State::Quarantined => "The home is in quarantine.",
            State::Locked | State::Stopped => "The vault is locked.",
        };
        self.say(now, if is_open { GOOD } else { PLAIN });
        match &mut self.overlay {
            Some(Overlay::Form(form)) => {
                form.wipe();
                (form.void, form.error) =
                    (true, Some(format!("{now} Press Esc to close this form.")));
            }
            _ => self.overlay = None,
        }
    }

    pub fn lock(&mut self) -> io::Result<()> {
        self.overlay = None;
        if let Reply::Failed { message, .. } = self.ask(Request::Lock)? {
            self.refresh()?;
            self.say(format!("Not finished: {message}."), BAD);
        }
        Ok(())
    }

    /// The inner error says why the vault stays locked.
    pub fn unlock(&mut self, typed: Option<&Passphrase>) -> io::Result<Result<(), String>> {
        Ok(match self.keyholder.key(typed) {
            Ok(key) => match self.daemon.ask(&Order::new(Some(&key), Request::Unlock))? {
                Reply::Failed { message, .. } => Err(message),
                _ => Ok(()),
            },
            Err(why) => Err(why),
        })
    }

    /// A form that fails comes back, with the reason and with what was typed.
    pub fn submit(&mut self, mut form: Form) -> io::Result<()> {
        let outcome = if let (Errand::Unlock, [field]) = (&form.errand, form.fields.as_slice()) {
            let typed = Passphrase::new(field.text().as_bytes().to_vec());
            form.wipe();
            self.unlock(Some(&typed))?
        } else {
            self.carry_out(&form)?
        };
        match (outcome, form.errand.card()) {
            (Ok(()), Some(card)) => self.deck.answered(card),
            (Ok(()), None) => {}
            (Err(why), _) => {
                form.error = Some(format!("Not done: {why}."));
                self.overlay = Some(Overlay::Form(form));
            }
        }
        Ok(())
    }

    fn carry_out(&mut self, form: &Form) -> io::Result<Result<(), String>> {
        let steps = match self.inventory.as_ref().map(|inventory| errand::steps(form, inventory)) {
            Some(Ok(steps)) => steps,
            Some(Err(invalid)) => return Ok(Err(invalid.0)),
            None => return Ok(Err("the vault is locked".into())),
        };
        self.inventory_taken = None;
        for (number, (request, done)) in steps.into_iter().enumerate() {
            match self.ask(request)? {
                Reply::Failed { message, .. } if number == 0 => return Ok(Err(message)),
                // The action stays, and the agent finds it when it looks again.
                Reply::Failed { message, .. } => self.say(format!("{done} But {message}."), BAD),
                _ => self.say(done, GOOD),
            }
        }
        Ok(Ok(()))
    }
}
