//! Messages between replicas: the data key, questions and answers.
//!
//! Each is signed by its sender and sealed to a key that its recipient forgets at the next lock. The
//! database can drop or delay one. It can't read, change, redirect or repeat it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use sealpoint_audit::{PublicKeys, Signer, Statement};
use sealpoint_core::cluster::{Held, ReplicaId, Roster};
use sealpoint_core::id::{Epoch, random};
use sealpoint_core::limits::MIB;
use sealpoint_core::op::{Hidden, OpError};
use sealpoint_core::secret::DataKey;
use sealpoint_core::sync::hold;
use sealpoint_engine::ports::Answerer;
use sealpoint_postgres::Database;
use sealpoint_vault::MessageKey;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use zeroize::Zeroizing;

use crate::Identity;

const PURPOSE: &str = "message";
const MESSAGE_BYTES: usize = 32 * MIB;
/// Questions that are being answered at once. A further one gets no answer.
const ANSWERING: usize = 64;

#[derive(Serialize, Deserialize)]
struct Message {
    from: ReplicaId,
    /// The recipient's key, and the sender's for the answer.
    #[serde(with = "hex")]
    to_key: Vec<u8>,
    #[serde(with = "hex")]
    from_key: Vec<u8>,
    /// Tells the sender's processes apart. Each counts its messages from 1.
    process: Epoch,
    number: u64,
    body: Body,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    Key(Held, Hidden<DataKey>),
    Question { id: u64, topic: String, question: Value },
    Answer { id: u64, answer: Value },
}

pub type Answers = mpsc::Receiver<(ReplicaId, Value)>;

pub struct Messages {
    id: ReplicaId,
    signer: Signer,
    process: Epoch,
    /// With the last number. Held until a message is stored, so that they arrive in order.
    sending: Mutex<(Database, u64)>,
    /// With the last number from each process that has written to it.
    receiving: Mutex<(MessageKey, HashMap<Epoch, u64>)>,
    answerers: Mutex<HashMap<&'static str, Answerer>>,
    answering: AtomicUsize,
    questions: AtomicU64,
    waiting: Mutex<HashMap<u64, mpsc::Sender<(ReplicaId, Value)>>>,
}

impl Messages {
    pub fn new(identity: &Identity) -> Self {
        Self {
            id: identity.id.clone(),
            signer: identity.signer(),
            process: Epoch::fresh(),
            sending: Mutex::new((Database::new(&identity.database), 0)),
            receiving: Mutex::new((MessageKey::fresh(), HashMap::new())),
            answerers: Mutex::default(),
            answering: AtomicUsize::new(0),
            questions: AtomicU64::new(u64::from_le_bytes(random())),
            waiting: Mutex::default(),
        }
    }

    pub fn public_key(&self) -> Vec<u8> {
        hold(&self.receiving).0.public()
    }

    /// Nothing that was sent so far can be read any more.
    pub fn replace_key(&self) {
        *hold(&self.receiving) = (MessageKey::fresh(), HashMap::new());
    }

    pub fn send(&self, to: &ReplicaId, to_key: &[u8], body: Body) -> Result<(), OpError> {
        let (from, from_key, process) = (self.id.clone(), self.public_key(), self.process);
        let (database, number) = &mut *hold(&self.sending);
        *number += 1;
        let message =
            Message { from, to_key: to_key.to_vec(), from_key, process, number: *number, body };
        // A buffer that grows would leave copies of the data key.
        let mut json = Zeroizing::new(Vec::with_capacity(1024));
        serde_json::to_writer(&mut *json, &message).map_err(OpError::refused)?;
        if json.len() > MESSAGE_BYTES {
            return Err(OpError::refused("that is too large to pass to another replica"));
        }
        let signed = Zeroizing::new(Statement::write(&self.signer, PURPOSE, &json));
        Ok(database.send(to.as_str(), &MessageKey::seal(to_key, &signed)?)?)
    }

    /// Passes on a question or an answer, and returns a key. Anything else is dropped.
    pub fn receive(self: &Arc<Self>, sealed: &[u8], roster: &Roster) -> Option<(Held, DataKey)> {
        let Message { from, from_key, body, .. } = self.open(sealed, roster)?;
        match body {
            Body::Key(held, Hidden(key)) => return Some((held, key)),
            Body::Answer { id, answer } => drop(hold(&self.waiting).get(&id)?.send((from, answer))),
            Body::Question { id, topic, question } => {
                // A replica without a server lacks some topics, and must not leave the asker waiting.
                let answerer = hold(&self.answerers).get(&*topic).cloned();
                let slot = Answering::take(self)?;
                let _ = std::thread::Builder::new().name("answer".into()).spawn(move || {
                    let answer = answerer.map_or(Value::Null, |it| it(&from, question));
                    slot.messages().send(&from, &from_key, Body::Answer { id, answer })
                });
            }
        }
        None
    }

    fn open(&self, sealed: &[u8], roster: &Roster) -> Option<Message> {
        let (key, last_numbers) = &mut *hold(&self.receiving);
        let signed = key.open(sealed)?;
        let statement = Statement::read(&signed)?;
        let message: Message = serde_json::from_slice(statement.body).ok()?;
        let sender = PublicKeys::deserialize(&roster.member(&message.from)?.keys).ok()?;
        if message.to_key != key.public() || !statement.is_by(&sender, PURPOSE) {
            return None;
        }
        let last = last_numbers.entry(message.process).or_default();
        (message.number > *last).then(|| *last = message.number).map(|()| message)
    }

    pub fn answer(&self, topic: &'static str, answerer: Answerer) {
        hold(&self.answerers).insert(topic, answerer);
    }

    /// Runs `ask` with the id of a new question, and the answers to it.
    pub fn asking<T>(&self, ask: impl FnOnce(u64, Answers) -> T) -> T {
        let (id, (sender, answers)) =
            (self.questions.fetch_add(1, Ordering::SeqCst), mpsc::channel());
        hold(&self.waiting).insert(id, sender);
        let asked = ask(id, answers);
        hold(&self.waiting).remove(&id);
        asked
    }

    pub fn awaits_answers(&self) -> bool {
        !hold(&self.waiting).is_empty()
    }
}

struct Answering(Arc<Messages>);

impl Answering {
    fn take(messages: &Arc<Messages>) -> Option<Self> {
        let others = messages.answering.fetch_add(1, Ordering::SeqCst);
        Some(Self(Arc::clone(messages))).filter(|_| others < ANSWERING)
    }

    fn messages(&self) -> &Messages {
        &self.0
    }
}

impl Drop for Answering {
    fn drop(&mut self) {
        self.0.answering.fetch_sub(1, Ordering::SeqCst);
    }
}
