//! What the replicas tell each other of a stock client's session. The engine shares its rights.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Instant;

use sealpoint_core::agent::Client;
use sealpoint_core::sync::hold;
use sealpoint_core::team::Hash;
use sealpoint_mcp::message::Id;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::sessions::{Key, shared_key};
use crate::Shared;
use crate::peers::Topic;

/// The latest ends of sessions and cancellations, together.
const REMEMBERED_ENDS: usize = 8192;

pub static SESSION: Topic<(Key, Asked), Known> = Topic::new("mcp", answer);

#[derive(Serialize, Deserialize)]
pub enum Asked {
    Find,
    End,
    /// By the ids of requests, as JSON.
    Cancel(Vec<String>),
}

#[derive(Serialize, Deserialize)]
pub enum Known {
    Running(Option<Client>),
    /// Its client has ended it, and has made no request under its id since.
    Ended,
}

/// Sessions and requests that their clients have ended, and when this replica heard of that.
#[derive(Default)]
pub struct Ends(Mutex<VecDeque<(Hash, Instant)>>);

impl Ends {
    fn note(&self, name: Hash) {
        let mut all = hold(&self.0);
        all.retain(|(other, _)| *other != name);
        if all.len() >= REMEMBERED_ENDS {
            all.pop_front();
        }
        all.push_back((name, Instant::now()));
    }

    pub fn take(&self, name: Hash) -> Option<Instant> {
        let mut all = hold(&self.0);
        let at = all.iter().position(|(other, _)| *other == name)?;
        all.remove(at).map(|(_, when)| when)
    }
}

pub fn request_name(key: &Key, id: &Id) -> Hash {
    Hash::of(&format!("{} {}", shared_key(key), id.json()))
}

/// Does it here, and then on the other replicas.
pub async fn everywhere(shared: &Shared, key: Key, asked: Asked) {
    obey(shared, &key, &asked);
    SESSION.ask(shared, None, (key, asked)).await;
}

fn answer(shared: &Shared, (key, asked): (Key, Asked)) -> Option<Known> {
    obey(shared, &key, &asked)
}

fn obey(shared: &Shared, key: &Key, asked: &Asked) -> Option<Known> {
    let (all, engine) = (&shared.mcp, &shared.hosted.engine);
    let ends = engine.cluster().map(|_| &all.ends);
    match asked {
        Asked::Find => {
            let ended = all.ends.take(shared_key(key)).map(|_| Known::Ended);
            return all.find(key).map(|link| Known::Running(link.client())).or(ended);
        }
        Asked::End => {
            all.end(key);
            engine.forget_shared(shared_key(key));
            ends?.note(shared_key(key));
        }
        Asked::Cancel(ids) => {
            let link = all.find(key);
            for id in ids.iter().filter_map(|id| Id::of(serde_json::from_str::<&RawValue>(id).ok()))
            {
                // Its call may still wait for the answer to `Find`.
                ends.into_iter().for_each(|ends| ends.note(request_name(key, &id)));
                link.iter().for_each(|link| link.cancel_request(&id));
            }
        }
    }
    None
}
