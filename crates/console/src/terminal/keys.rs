//! What each key does.
//!
//! A key answers a card only if it stands alone: the card was on screen for its reading time with
//! nothing typed but scrolling, and a pause follows. So a key that is held down, a paste, and words
//! typed into the wrong window answer nothing.

use std::io;
use std::time::Instant;

use sealpoint_blueprint::preset;
use sealpoint_core::card::{Card, CardKind};
use sealpoint_wire::owner::{Request, State};

use super::app::{App, Overlay};
use super::errand;
use super::input::Key;
use super::look::{BAD, PLAIN};
use super::tabs::{self, Tab};

const NOT_ALONE: &str =
    "That key came too soon, or with others. Read the card, then press it once.";

pub fn can_grant(card: &Card) -> bool {
    card.kind == CardKind::Call && !card.rules.is_empty()
}

impl App<'_> {
    /// `fresh` says that no other key has come since the page was drawn.
    pub fn press(&mut self, key: Key, fresh: bool) -> io::Result<()> {
        if self.pending.take().is_some() {
            self.deck.disturb();
        }
        if self.tab == Tab::Calls
            && self.overlay.is_none()
            && let Some(front) = &mut self.deck.front
        {
            if front.scroll(&key) {
                return Ok(());
            }
            if let Key::Char(answer @ ('y' | 'n' | 't' | 'Y' | 'N' | 'T')) = key {
                if front.armed && fresh {
                    self.pending = Some(answer.to_ascii_lowercase());
                    return Ok(());
                }
                self.say(NOT_ALONE, PLAIN);
            }
        }
        self.deck.disturb();
        match (key, self.overlay.take()) {
            (Key::Ctrl('c' | 'd'), _) => self.leaving = true,
            (Key::Ctrl('l'), _) => self.lock()?,
            (Key::Escape, Some(_)) => {}
            (key, Some(Overlay::Form(mut form))) => {
                if form.press(&key) {
                    self.submit(form)?;
                } else {
                    self.overlay = Some(Overlay::Form(form));
                }
            }
            (Key::Char('q' | 'Q'), _) => self.leaving = true,
            (Key::Char('l' | 'L'), _) => self.lock()?,
            (Key::Enter, Some(Overlay::Presets { presets, chosen })) => {
                let preset = presets.iter().find(|preset| preset.name == chosen);
                self.overlay = Some(Overlay::Form(match (preset, &self.inventory) {
                    (Some(preset), Some(inventory)) => errand::preset(preset, inventory),
                    _ => errand::action(),
                }));
            }
            (key, Some(Overlay::Presets { presets, chosen })) => {
                let chosen = tabs::presets(&presets).moved(Some(&chosen), &key).unwrap_or(chosen);
                self.overlay = Some(Overlay::Presets { presets, chosen });
            }
            (key, None) => self.browse(&key, fresh)?,
        }
        Ok(())
    }

    fn browse(&mut self, key: &Key, fresh: bool) -> io::Result<()> {
        let is_open = self.state == State::Open;
        match (key, self.tab) {
            (Key::Char(digit @ '1'..='4'), _) => self.go(*digit as usize - '1' as usize),
            (Key::Tab, tab) => self.go(tab as usize + 1),
            (Key::BackTab, tab) => self.go(tab as usize + Tab::ALL.len() - 1),
            (Key::Char('u' | 'U'), _) if !is_open && self.keyholder.needs_typing() => {
                self.overlay = Some(Overlay::Form(errand::unlock()));
            }
            (Key::Char('u' | 'U'), _) if !is_open => {
                if let Err(why) = self.unlock(None)? {
                    self.say(format!("Not done: {why}."), BAD);
                }
            }
            (Key::Char('a'), Tab::Secrets) if is_open => {
                self.overlay = Some(Overlay::Form(errand::secret()));
            }
            (Key::Char('a'), Tab::Calls | Tab::Actions) if is_open => {
                self.overlay = Some(match preset::all() {
                    presets if presets.is_empty() => Overlay::Form(errand::action()),
                    presets => Overlay::Presets { presets, chosen: String::new() },
                });
            }
            (Key::Char('r'), Tab::Sessions) if fresh => self.pending = Some('r'),
            (Key::Enter, Tab::Calls) => self.deck.gap = None,
            (Key::Left | Key::Right, Tab::Calls) => self.deck.turn(*key == Key::Right),
            (Key::Escape, Tab::Calls) => self.chosen = None,
            (Key::Escape, _) => self.go(0),
            _ => {
                let moved = tabs::list(self).moved(self.chosen.as_deref(), key);
                self.chosen = moved.or(self.chosen.take());
            }
        }
        Ok(())
    }

    fn go(&mut self, place: usize) {
        self.tab = Tab::ALL.into_iter().cycle().nth(place).unwrap_or(Tab::Calls);
        self.deck.gap = None;
        let first = tabs::list(self).moved(None, &Key::Home);
        self.chosen = first.filter(|_| self.tab != Tab::Calls);
    }

    /// Nothing was typed in the moments up to `now`.
    pub fn quiet(&mut self, now: Instant) -> io::Result<()> {
        match self.pending.take() {
            Some('r') => self.revoke()?,
            Some(key) => self.answer(key)?,
            None => self.deck.quiet(now),
        }
        Ok(())
    }

    fn revoke(&mut self) -> io::Result<()> {
        let chosen = self.chosen.as_deref();
        let Some(session) = self.sessions.iter().find(|it| Some(it.session_id.as_str()) == chosen)
        else {
            self.say("No session is chosen. Choose one with ↑ and ↓.", PLAIN);
            return Ok(());
        };
        let done = format!("Revoked the session of {}.", session.agent.name());
        self.order(Request::Revoke(session.session_id.clone()), &done)
    }

    /// A card that has come to the front since the key was pressed is not armed.
    fn answer(&mut self, key: char) -> io::Result<()> {
        let Some(front) = self.deck.front.as_ref().filter(|front| front.armed) else {
            return Ok(());
        };
        let (card, id) = (&front.card, front.card.id.clone());
        let said = |verb| match card.kind {
            CardKind::Session => format!("{verb} the session of {}.", card.agent.name()),
            CardKind::Call | CardKind::Credential => format!("{verb}: {}", card.call.summary),
        };
        let (approved, denied) = (said("Approved"), said("Denied"));
        match (key, &card.proposal) {
            ('n', _) => {
                self.deck.answered(&id);
                self.order(Request::Deny(id), &denied)?;
            }
            _ if card.needs_passkey => {
                self.say("Only your passkey can approve this. Run sp console and touch it.", BAD);
            }
            _ if !front.end_seen => {
                self.say("There is more to this card. Scroll to its end first.", BAD)
            }
            ('t', _) if can_grant(card) => self.overlay = Some(Overlay::Form(errand::grant(card))),
            ('t', _) => {
                self.say("Only a call that a rule asks about can be approved for a time.", PLAIN)
            }
            (_, Some(action)) => {
                self.overlay = Some(Overlay::Form(errand::credential(card, action)))
            }
            (_, None) => {
                self.deck.answered(&id);
                self.order(Request::Approve { card: id, actions: None, grant: None }, &approved)?;
            }
        }
        Ok(())
    }
}
