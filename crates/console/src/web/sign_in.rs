//! A sign-in: a connection that the daemon treats as a console, and the key to the journals.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sealpoint_core::id::random;
use sealpoint_core::limits::{CONSOLE_SIGN_INS, CONSOLE_SILENCE};
use sealpoint_core::secret::{DataKey, JournalKey};
use sealpoint_core::sync::hold;
use sealpoint_os::clock;
use sealpoint_passkey::Enrolment;
use sealpoint_wire::owner::{Connection, Inventory, Order, Reply, Request, View};
use subtle::ConstantTimeEq;

use super::Site;
use super::problem::{Handled, Problem};

/// A connection to the daemon.
pub struct Line(Connection);

impl Line {
    pub fn to(site: &dyn Site) -> Handled<Self> {
        site.connect().map(Self).map_err(Problem::refused)
    }

    pub fn ask(&mut self, key: Option<&DataKey>, request: Request) -> Handled<Reply> {
        match self.0.ask(&Order::new(key, request)) {
            Ok(Reply::Failed { message, .. }) => Err(Problem::refused(message)),
            Ok(Reply::NeedsProof(what)) => Err(Problem::needs_proof(&what)),
            Ok(Reply::SignedOut) | Err(_) => Err(Problem::signed_out()),
            Ok(reply) => Ok(reply),
        }
    }
}

pub struct SignIn {
    line: Mutex<Line>,
    pub journal_key: JournalKey,
    /// As of the sign-in, which is all that a locked daemon can tell.
    pub inventory: Inventory,
    /// Calls that have ended since then.
    pub calls: AtomicU64,
    pub enrolment: Mutex<Option<Enrolment>>,
}

impl SignIn {
    pub fn begin(mut line: Line, key: Option<&DataKey>, answer: Option<String>) -> Handled<Self> {
        let Reply::SignedIn(journal_key, inventory) = line.ask(key, Request::SignIn(answer))?
        else {
            return Err(Problem::unexpected());
        };
        let (calls, enrolment) = Default::default();
        Ok(Self { line: Mutex::new(line), journal_key, inventory, calls, enrolment })
    }

    pub fn ask(&self, key: Option<&DataKey>, request: Request) -> Handled<Reply> {
        hold(&self.line).ask(key, request)
    }

    pub fn view(&self) -> Handled<View> {
        let Reply::View(view) = self.ask(None, Request::View)? else {
            return Err(Problem::unexpected());
        };
        self.calls.fetch_add(view.calls.len() as u64 + view.missed, Ordering::Relaxed);
        Ok(view)
    }

    /// Whether the daemon still honours it.
    pub fn holds(&self) -> bool {
        self.view().is_ok()
    }
}

/// Values under random tokens, oldest first. One that nobody has asked for in a while is forgotten.
pub struct Tokens<T>(Mutex<VecDeque<Held<T>>>);

struct Held<T> {
    token: String,
    /// As time since boot, which counts sleep too.
    used: Duration,
    value: T,
}

impl<T> Default for Tokens<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Held<T> {
    fn answers_to(&self, token: &str) -> bool {
        self.is_fresh() && self.token.as_bytes().ct_eq(token.as_bytes()).into()
    }

    fn is_fresh(&self) -> bool {
        clock::since_boot().saturating_sub(self.used) < CONSOLE_SILENCE
    }
}

impl<T> Tokens<T> {
    pub fn add(&self, value: T) -> String {
        let (mut all, token) = (hold(&self.0), hex::encode(random::<32>()));
        if all.len() == CONSOLE_SIGN_INS {
            all.pop_front();
        }
        all.push_back(Held { token: token.clone(), used: clock::since_boot(), value });
        token
    }

    pub fn get(&self, token: &str) -> Option<T>
    where
        T: Clone,
    {
        let mut all = hold(&self.0);
        let held = all.iter_mut().find(|held| held.answers_to(token))?;
        held.used = clock::since_boot();
        Some(held.value.clone())
    }

    pub fn take(&self, token: &str) -> Option<T> {
        let mut all = hold(&self.0);
        let at = all.iter().position(|held| held.answers_to(token))?;
        all.remove(at).map(|held| held.value)
    }

    pub fn keep(&self, stays: impl Fn(&T) -> bool) {
        hold(&self.0).retain(|held| held.is_fresh() && stays(&held.value));
    }
}
