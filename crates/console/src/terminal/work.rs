//! What the full-screen console asks of the daemon. All of this runs on the link's thread.

use std::collections::BTreeMap;
use std::io;

use sealpoint_core::card::Card;
use sealpoint_core::id::CardId;
use sealpoint_core::secret::DataKey;
use sealpoint_wire::owner::{
    Connection, Inventory, Order, Reply, Request, Session, State, Status, View,
};

use super::cards::Wanted;
use super::forms::Steps;
use super::link::{ask, other_version};

pub enum Answer {
    News(Box<News>),
    /// The passphrase has changed, and the console may know no more than this.
    SignedOut(Status),
    Outcome(Outcome),
}

pub struct News {
    pub view: View,
    pub sessions: Vec<Session>,
    pub inventory: Option<Inventory>,
    pub cards: BTreeMap<CardId, Card>,
}

/// How something that the owner asked for has ended, with what to say about it.
pub enum Outcome {
    Done(String),
    /// A later step failed, and the first one stays.
    Partly(String),
    Failed(String),
    NeedsProof(String),
}

pub fn news(daemon: &mut Connection, wanted: &Wanted, with_inventory: bool) -> io::Result<Answer> {
    let view = match ask(daemon, Request::View)? {
        Reply::View(view) => view,
        Reply::SignedOut => {
            let Reply::Status(status) = ask(daemon, Request::Status)? else {
                return Err(other_version());
            };
            return Ok(Answer::SignedOut(status));
        }
        _ => return Err(other_version()),
    };
    let mut news = News { view, sessions: Vec::new(), inventory: None, cards: BTreeMap::new() };
    if let Reply::Sessions(sessions) = ask(daemon, Request::Sessions)? {
        news.sessions = sessions;
    }
    if with_inventory
        && news.view.status.state == State::Open
        && let Reply::Inventory(inventory) = ask(daemon, Request::Inventory)?
    {
        news.inventory = Some(inventory);
    }
    for id in wanted.among(&news.view.cards) {
        if let Reply::Card(Some(card)) = ask(daemon, Request::Card(id.clone()))? {
            news.cards.insert(id, *card);
        }
    }
    Ok(Answer::News(Box::new(news)))
}

/// `key` is the proof for the first step.
pub fn carry_out(
    daemon: &mut Connection,
    mut key: Option<DataKey>,
    steps: Steps,
) -> io::Result<Outcome> {
    let mut so_far = None;
    for (request, done) in steps {
        let reply = daemon.ask(&Order::new(key.take().as_ref(), request))?;
        match (outcome(reply, done), so_far) {
            (Outcome::Done(done), _) => so_far = Some(done),
            // The action stays, and the agent finds it when it looks again.
            (Outcome::Failed(why), Some(done)) => {
                return Ok(Outcome::Partly(format!("{done} But {why}.")));
            }
            (other, _) => return Ok(other),
        }
    }
    Ok(Outcome::Done(so_far.unwrap_or_default()))
}

pub fn outcome(reply: Reply, done: String) -> Outcome {
    match reply {
        Reply::Failed { message, .. } => Outcome::Failed(message),
        Reply::SignedOut => Outcome::Failed("the passphrase was changed".into()),
        Reply::NeedsProof(what) => Outcome::NeedsProof(what),
        _ => Outcome::Done(done),
    }
}
