//! A sign-in: a connection that the daemon treats as a console, and the key to the journals.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sealpoint_client::{Client, Events};
use sealpoint_core::id::random;
use sealpoint_core::inventory::Inventory;
use sealpoint_core::limits::{CONSOLE_SIGN_INS, CONSOLE_SILENCE};
use sealpoint_core::reply::View;
use sealpoint_core::secret::{DataKey, JournalKey};
use sealpoint_core::sync::hold;
use sealpoint_os::clock;
use sealpoint_passkey::Enrolment;
use subtle::ConstantTimeEq;

use super::problem::{Handled, Problem};

pub struct SignIn {
    pub daemon: Client,
    pub events: Arc<Events>,
    pub journal_key: JournalKey,
    /// As of the sign-in, which is all that a locked daemon can tell.
    pub inventory: Inventory,
    /// Counts the requests for a journal. Each ends the search of the one before it.
    pub searches: AtomicU64,
    pub enrolment: Mutex<Option<Enrolment>>,
}

impl SignIn {
    pub fn begin(daemon: Client, key: Option<&DataKey>, touch: Option<String>) -> Handled<Self> {
        let events = daemon.events()?;
        let (journal_key, inventory) = daemon.with_key(key).with_touch(touch).sign_in()?;
        let (searches, enrolment) = Default::default();
        // A timeout would close the connection, and so end the sign-in of a daemon that only stalls.
        let daemon = daemon.without_timeout();
        Ok(Self { daemon, events, journal_key, inventory, searches, enrolment })
    }

    pub fn view(&self) -> Handled<View> {
        let view = self.events.take().ok().map(|(view, _)| view);
        view.filter(|view| !view.signed_out).ok_or_else(Problem::signed_out)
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
