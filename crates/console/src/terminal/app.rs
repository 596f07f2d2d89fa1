//! What the full-screen console knows, and its dealings with the daemon.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ratatui::style::Style;
use sealpoint_blueprint::preset::Preset;
use sealpoint_client::{Client, Local, Locked};
use sealpoint_core::id::CardId;
use sealpoint_core::inventory::Inventory;
use sealpoint_core::op::OpError;
use sealpoint_core::rate_limit::LimitState;
use sealpoint_core::reply::{Session, State};
use sealpoint_core::secret::{DataKey, Passphrase};

use super::PassphraseSource;
use super::calls::Calls;
use super::cards::Cards;
use super::form::Form;
use super::forms::{self, Purpose};
use super::link::{self, Link, Pending};
use super::style::{BAD, GOOD, PLAIN};
use super::tabs::Tab;
use super::work::{self, Answer, News, Outcome, Step};

const NOTICE_TIME: Duration = Duration::from_secs(8);
/// How long the page waits for the daemon before it is drawn with what is known.
const ANSWER_WAIT: Duration = Duration::from_millis(20);

pub struct App<'a> {
    pub link: &'a Link,
    /// Requests that the daemon has yet to answer, oldest first.
    asked: VecDeque<Pending<Answer>>,
    /// How many of those the owner asked for.
    pub outcomes_due: usize,
    locking: Option<Pending<Result<Locked, OpError>>>,
    /// How the latest lock went, unless it simply locked.
    lock_report: Option<String>,
    /// A lock replaces this, which calls off an unlock that has not begun.
    unlocking: Arc<()>,
    pub from_file: Option<Arc<PassphraseSource>>,
    /// The owner came with a key, which asks outside the full screen.
    pub has_key: bool,
    pub wants_key: bool,
    pub state: State,
    /// Why the home is in quarantine.
    pub quarantine: Option<String>,
    /// What is wrong in the cluster, and whether that keeps this replica closed.
    pub trouble: Option<String>,
    pub is_cut_off: bool,
    /// The passphrase has changed since this console showed it.
    pub signed_out: bool,
    pub cards: Cards,
    pub calls: Calls,
    pub sessions: Vec<Session>,
    pub limits: Vec<LimitState>,
    /// `None` unless the vault is open.
    pub inventory: Option<Inventory>,
    revision: Option<u64>,
    /// A call has ended since the inventory was fetched, so its last uses may be behind.
    has_new_uses: bool,
    pub tab: Tab,
    /// The id of the chosen row.
    pub chosen: Option<String>,
    pub overlay: Option<Overlay>,
    pub pending: Option<Held>,
    pub notice: Option<(String, Style, Instant)>,
    pub leaving: bool,
    /// The daemon has agreed that leaving does not lock.
    pub detached: bool,
}

/// A key that answers or revokes. It counts once a pause has followed it.
pub struct Held {
    pub key: char,
    pub due: Instant,
    /// The card that it answers.
    pub card: Option<CardId>,
}

pub enum Overlay {
    Presets { presets: Vec<Preset>, chosen: String },
    Form(Form),
}

impl<'a> App<'a> {
    pub fn new(link: &'a Link, from_file: Option<Arc<PassphraseSource>>) -> Self {
        Self {
            link,
            asked: VecDeque::new(),
            outcomes_due: 0,
            locking: None,
            lock_report: None,
            unlocking: Arc::default(),
            from_file,
            has_key: false,
            wants_key: false,
            state: State::Open,
            quarantine: None,
            trouble: None,
            is_cut_off: false,
            signed_out: false,
            cards: Cards::default(),
            calls: Calls::default(),
            sessions: Vec::new(),
            limits: Vec::new(),
            inventory: None,
            revision: None,
            has_new_uses: false,
            tab: Tab::Calls,
            chosen: None,
            overlay: None,
            pending: None,
            notice: None,
            leaving: false,
            detached: false,
        }
    }

    pub fn open(&mut self, form: Form) {
        self.overlay = Some(Overlay::Form(form));
    }

    /// Whether the vault is open, and this console has its rights.
    pub fn can_act(&self) -> bool {
        self.state == State::Open && !self.signed_out
    }

    pub fn is_daemon_silent(&self) -> bool {
        self.asked.front().is_some_and(Pending::is_slow) || self.link.events.is_silent()
    }

    pub fn say(&mut self, sentence: impl Into<String>, style: Style) {
        self.notice = Some((sentence.into(), style, Instant::now()));
    }

    fn start(&mut self, job: impl FnOnce(&Client) -> Outcome + Send + 'static) {
        self.outcomes_due += 1;
        self.asked.push_back(self.link.start(|daemon| Answer::Outcome(job(daemon))));
    }

    /// Asks for `step`, and will say how it went.
    pub fn take(&mut self, step: Step, done: String) {
        self.say("Waiting for the daemon…", PLAIN);
        self.start(|daemon| work::carry_out(daemon, None, vec![(step, done)]));
    }

    pub fn detach(&mut self) {
        self.start(|daemon| daemon.detach().map_or_else(Outcome::from, |()| Outcome::Detached));
    }

    /// Takes in what the daemon has answered. Returns whether there is a new card.
    pub fn refresh(&mut self) -> io::Result<bool> {
        self.notice.take_if(|(_, _, since)| since.elapsed() > NOTICE_TIME);
        self.poll_lock(Duration::ZERO);
        if self.asked.is_empty() {
            let wanted = self.cards.wanted();
            let is_behind = self.has_new_uses && self.tab == Tab::Secrets;
            let revision = self.revision.filter(|_| !is_behind);
            let events = Arc::clone(&self.link.events);
            let news = move |daemon: &Client| work::news(daemon, &events, &wanted, revision);
            self.asked.push_back(self.link.start(move |daemon| Answer::News(news(daemon))));
        }
        let mut new_card = false;
        while let Some(oldest) = self.asked.front()
            && let Some(answer) = oldest.wait(ANSWER_WAIT)?
        {
            self.asked.pop_front();
            match answer {
                Answer::News(news) => new_card |= self.take_in(*news?),
                Answer::Outcome(outcome) => self.conclude(outcome),
            }
        }
        Ok(new_card)
    }

    fn take_in(&mut self, News { view, inventory, cards }: News) -> bool {
        self.trouble = view.status.trouble();
        self.is_cut_off = view.status.state == State::Locked && view.status.problem.is_some();
        self.enter(view.status.state, view.signed_out);
        self.quarantine = view.status.reason;
        self.calls.missed += view.missed;
        self.has_new_uses |= !view.calls.is_empty();
        self.calls.add(view.calls, self.tab == Tab::Calls && self.chosen.is_some());
        // The rest of this view predates the owner's latest request, and would seem to undo it.
        if !self.asked.is_empty() {
            return false;
        }
        self.sessions = view.sessions;
        self.limits = view.limits;
        if inventory.is_some() {
            self.inventory = inventory;
            self.revision = view.revision;
            self.has_new_uses = false;
        }
        self.cards.update(view.cards, cards)
    }

    fn enter(&mut self, state: State, signed_out: bool) {
        if (state, signed_out) == (self.state, self.signed_out) {
            return;
        }
        self.state = state;
        self.signed_out = signed_out;
        self.inventory = None;
        self.limits.clear();
        self.revision = None;
        self.cards = Cards::default();
        if signed_out {
            self.calls = Calls::default();
            self.sessions.clear();
        }
        let now = match state {
            _ if signed_out => "This console is signed out.",
            State::Open => "The vault is open.",
            State::Quarantined => "The home is in quarantine.",
            State::Locked if self.is_cut_off => "This replica is closed.",
            State::Locked | State::Stopped => "The vault is locked.",
        };
        self.say(now, if self.can_act() { GOOD } else { PLAIN });
        match &mut self.overlay {
            Some(Overlay::Form(form)) => form.forget_passphrase(),
            _ => self.overlay = None,
        }
    }

    /// Does not queue behind the link, which a daemon that hangs would block.
    pub fn lock(&mut self) -> io::Result<()> {
        self.overlay = None;
        self.unlocking = Arc::default();
        if self.locking.is_none() {
            let gateway = self.link.gateway.clone();
            self.locking = Some(Pending::apart(move || gateway.lock())?);
            if self.state == State::Open {
                self.say("Locking…", PLAIN);
            }
        }
        Ok(())
    }

    fn poll_lock(&mut self, most: Duration) {
        let Some(Ok(Some(locked))) = self.locking.as_ref().map(|lock| lock.wait(most)) else {
            return;
        };
        self.locking = None;
        self.lock_report = link::lock_report(locked);
        if let Some(report) = self.lock_report.clone() {
            self.say(report, BAD);
        }
    }

    /// Waits for a lock that is under way, and returns what to print once the screen is gone.
    pub fn final_lock_report(&mut self) -> Option<String> {
        self.poll_lock(Duration::MAX);
        self.lock_report.take()
    }

    pub fn unlock(&mut self, typed: Option<Passphrase>) {
        let from_file = self.from_file.clone();
        self.sign_in(move |local| {
            let unread = || OpError::refused("the passphrase file can't be read");
            Ok(local.key(&typed.or_else(|| from_file?()).ok_or_else(unread)?, "up")?)
        });
    }

    /// If the key has failed, the passphrase still serves.
    pub fn unlock_by_key(&mut self, opened: Result<DataKey, String>) {
        match opened {
            Ok(key) => self.sign_in(move |_| Ok(key)),
            Err(why) => {
                let mut form = forms::unlock(self.state, None);
                form.error = Some(format!("Not done: {why}."));
                self.open(form);
            }
        }
    }

    /// Signs in, and opens the vault if it is shown as locked.
    fn sign_in(&mut self, key: impl FnOnce(&Local) -> Result<DataKey, OpError> + Send + 'static) {
        let gateway = self.link.gateway.clone();
        let unlocks = self.state != State::Open;
        let wanted = Arc::downgrade(&self.unlocking);
        let sign_in = move |daemon: &Client| {
            let local = gateway.local()?;
            // Counted before the key is derived, so that a lock which comes meanwhile wins.
            let locks = local.client(None).locks()?;
            let key = key(local)?;
            wanted.upgrade().ok_or_else(|| OpError::refused("a lock came meanwhile"))?;
            link::sign_in(daemon, &key, unlocks, Some(locks))
        };
        let done = |()| Outcome::Done("The vault is open.".into());
        self.start(move |daemon| sign_in(daemon).map_or_else(Outcome::from, done));
    }

    /// The form stays until the daemon has answered. If that is a no, it keeps what was typed.
    pub fn submit(&mut self, mut form: Form) {
        if !self.can_act() && !self.link.is_remote() && !matches!(form.purpose, Purpose::Unlock(_))
        {
            let waiting = form.take_waiting().unwrap_or(form);
            return self.open(forms::unlock(self.state, Some(waiting)));
        }
        match self.send(&mut form) {
            Ok(()) => form.sent = true,
            Err(why) => form.error = Some(format!("Not done: {why}.")),
        }
        self.open(form);
    }

    fn send(&mut self, form: &mut Form) -> Result<(), String> {
        // The next outcome must be this form's.
        if self.outcomes_due > 0 {
            return Err("the daemon has yet to answer your last request".into());
        }
        if matches!(form.purpose, Purpose::Unlock(_)) {
            self.unlock(Some(form.take_passphrase()));
            return Ok(());
        }
        let inventory = self.inventory.as_ref().ok_or("the vault is locked")?;
        let steps = forms::steps(form, inventory).map_err(|invalid| invalid.0)?;
        let typed = matches!(form.purpose, Purpose::Prove(_)).then(|| form.take_passphrase());
        let gateway = self.link.gateway.clone();
        let unwrap = move |it: Passphrase| Ok::<_, OpError>(gateway.local()?.key(&it, "up")?);
        self.start(move |daemon| match typed.map(unwrap).transpose() {
            Ok(key) => work::carry_out(daemon, key, steps),
            Err(why) => Outcome::Failed(why.to_string()),
        });
        Ok(())
    }

    fn conclude(&mut self, outcome: Outcome) {
        self.outcomes_due = self.outcomes_due.saturating_sub(1);
        let is_sent = |overlay: &mut Overlay| matches!(overlay, Overlay::Form(form) if form.sent);
        let mut form = match self.overlay.take_if(is_sent) {
            Some(Overlay::Form(form)) => Some(form),
            _ => None,
        };
        form.iter_mut().for_each(|form| form.sent = false);
        if !matches!(outcome, Outcome::Done(_)) {
            self.cards.forget_answers();
        }
        let (said, style) = match (outcome, form) {
            (Outcome::Detached, _) => {
                // A key that locks and leaves has come meanwhile, and wins.
                self.detached = !self.leaving;
                self.leaving = true;
                return;
            }
            (Outcome::Done(said), Some(mut form)) => {
                if let Some(card) = form.purpose.card() {
                    self.cards.answered(card);
                } else if matches!(form.purpose, Purpose::Unlock(_)) {
                    self.overlay = form.take_waiting().map(Overlay::Form);
                }
                (said, GOOD)
            }
            (Outcome::Done(said), None) | (Outcome::Counted(said), _) => (said, GOOD),
            (Outcome::Partly(said), _) => (said, BAD),
            (Outcome::Failed(why), None) => (format!("Not done: {why}."), BAD),
            (Outcome::NeedsProof(what), None) => (format!("Not done. {what}"), BAD),
            (Outcome::Failed(why), Some(mut form)) => {
                form.error = Some(format!("Not done: {why}."));
                return self.open(form);
            }
            (Outcome::NeedsProof(what), Some(form)) => return self.open(forms::prove(what, form)),
        };
        self.say(said, style);
    }
}
