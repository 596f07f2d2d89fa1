//! The one-time codes of people for whom the provider has vouched. Each person has one at most.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use sealpoint_core::id::random;
use sealpoint_core::name::PersonName;
use sealpoint_core::sync::hold;
use sealpoint_core::team::{Hash, Member};
use sealpoint_core::time::Time;
use serde::{Deserialize, Serialize};

use super::attempt::{Attempt, Purpose};

pub const CODE_LASTS: Duration = Duration::from_secs(5 * 60);

#[derive(Default)]
pub struct Codes(Mutex<BTreeMap<PersonName, Latest>>);

struct Latest {
    made: Time,
    logged_in: Time,
    /// `None` once it is used, and on the other replicas.
    code: Option<Code>,
}

struct Code {
    hash: Hash,
    purpose: Purpose,
    challenge: Hash,
    vouched: Vouched,
}

#[derive(Serialize, Deserialize)]
pub struct Vouched {
    pub member: Member,
    /// As `Person::subject`.
    pub subject: String,
}

impl Codes {
    /// False if that login at the provider has served before. Whoever has copied the cookie which it
    /// left in the browser could otherwise use it too, for as long as it counts as fresh.
    pub fn spend(&self, name: PersonName, logged_in: Time) -> bool {
        let (mut all, made) = (hold(&self.0), Time::now());
        all.retain(|_, it| made.since(it.made) < CODE_LASTS);
        let is_new = all.get(&name).is_none_or(|latest| latest.logged_in < logged_in);
        if is_new {
            all.insert(name, Latest { made, logged_in, code: None });
        }
        is_new
    }

    /// For the login that was spent last.
    pub fn issue(&self, attempt: &Attempt, vouched: Vouched, logged_in: Time) -> Option<String> {
        let mut all = hold(&self.0);
        let latest = all.get_mut(&vouched.member.name).filter(|it| it.logged_in == logged_in)?;
        let typed = [(); 4].map(|()| hex::encode(random::<2>())).join("-");
        let (purpose, challenge) = (attempt.purpose, attempt.challenge);
        latest.code = Some(Code { hash: hash(&typed), purpose, challenge, vouched });
        Some(typed)
    }

    /// A code that is shown with the wrong verifier is used up too.
    pub fn take(&self, purpose: Purpose, code: &str, verifier: &str) -> Option<Vouched> {
        let (mut all, hash) = (hold(&self.0), hash(code));
        let (code, made) = all
            .values_mut()
            .find_map(|it| Some((it.code.take_if(|it| it.hash == hash)?, it.made)))?;
        let is_theirs = code.purpose == purpose && code.challenge == Hash::of(verifier);
        (is_theirs && Time::now().since(made) < CODE_LASTS).then_some(code.vouched)
    }
}

fn hash(typed: &str) -> Hash {
    Hash::of(&typed.replace('-', "").to_ascii_lowercase())
}
