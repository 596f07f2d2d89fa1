//! Who may reach a server: agents by their tokens, workloads by their platform's JWT, and people.
//!
//! Nothing here is secret. Tokens, invitations and logins are random, and only their hashes are kept.

mod change;
pub mod workload;

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

pub use self::change::{EnrolledBy, TeamChange};
use crate::agent::{Remote, RemoteKind};
use crate::id::random;
use crate::name::{AgentName, Invalid, PersonName, ProfileName};
use crate::passkey::Passkey;
use crate::profile::Scope;
use crate::refusal::{Code, Refusal};
use crate::time::{Span, Time};

pub const TOKEN_PREFIX: &str = "spt_";
pub const INVITATION_PREFIX: &str = "spi_";
pub const LOGIN_PREFIX: &str = "spl_";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Team {
    pub tokens: Vec<Token>,
    pub workloads: Vec<Workload>,
    pub people: Vec<Person>,
}

/// The SHA-256 of a random secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Hash([u8; 32]);

/// What is kept of a token, an invitation or a login.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Issued {
    pub hash: Hash,
    pub created: Time,
    pub expires: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub name: AgentName,
    pub issued: Issued,
    pub profile: Option<ProfileName>,
    /// Whose agent it is.
    pub person: Option<PersonName>,
    pub session_card: bool,
}

/// Nobody waits beside a workload, so its sessions raise no card, and it must have a profile.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workload {
    pub name: AgentName,
    pub issuer: String,
    pub audience: String,
    /// Each is `NAME=VALUE`, and all must hold.
    pub claims: Vec<String>,
    pub profile: ProfileName,
    /// Certificates in PEM that are trusted for the issuer instead of the system's roots.
    pub ca: Option<String>,
    /// The issuer's public keys, if the server is not to fetch them.
    pub jwks: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TeamRole {
    Admin,
    Approver,
    Auditor,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Person {
    pub name: PersonName,
    /// Drawn anew when their logins are reset, which ends every sign-in.
    pub id: String,
    pub roles: BTreeSet<TeamRole>,
    pub added: Time,
    /// By this the identity provider's first answer finds them.
    pub email: Option<String>,
    /// The identity provider's issuer and its name for them, from that first answer.
    pub subject: Option<String>,
    pub invitation: Option<Issued>,
    /// One for each `sp login`.
    pub logins: Vec<Issued>,
    pub passkeys: Vec<Passkey>,
}

/// A person whom the host has authenticated. Their roles are looked up at each operation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: PersonName,
    pub id: String,
    pub proof: Proof,
    pub expires: Time,
}

/// What a [`Member`] was authenticated by. It counts only while the person has it, so one that only
/// the manifest knew ends at the unlock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    Login(Hash),
    /// As [`Passkey::key`].
    Passkey(Vec<u8>),
    /// At the identity provider. `email` is the person's at the time, since a new one unbinds the account.
    Account {
        subject: String,
        email: Option<String>,
    },
}

/// A remote agent that the host has authenticated. It holds while its definition stays as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Bearer {
    Token(Token),
    /// `subject` and `expires` are the JWT's.
    Workload {
        workload: Workload,
        subject: String,
        expires: Time,
    },
}

impl Team {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn person(&self, name: &PersonName) -> Option<&Person> {
        self.people.iter().find(|person| person.name == *name)
    }

    /// The token of this value, also if it has expired.
    pub fn token(&self, secret: &str) -> Option<&Token> {
        let hash = Hash::of(secret);
        self.tokens.iter().find(|token| token.issued.hash == hash)
    }

    /// Whose login this is, also if it has expired.
    pub fn login(&self, secret: &str) -> Option<Member> {
        let hash = Hash::of(secret);
        self.people.iter().find_map(|person| {
            let login = person.logins.iter().find(|login| login.hash == hash)?;
            Some(person.member(Proof::Login(hash), login.expires))
        })
    }

    /// Whose invitation this is, if it can still be used.
    pub fn invited(&self, hash: Hash, now: Time) -> Option<&Person> {
        let fits = |invitation: &Issued| invitation.hash == hash && now < invitation.expires;
        self.people.iter().find(|person| person.invitation.as_ref().is_some_and(fits))
    }

    /// `None` once the sign-in has expired or lost its proof, or the person was removed or reset.
    pub fn current(&self, member: &Member, now: Time) -> Option<&Person> {
        let person = self.person(&member.name).filter(|person| person.id == member.id)?;
        (now < member.expires && person.has(&member.proof, now)).then_some(person)
    }

    pub fn admits(&self, bearer: &Bearer, now: Time) -> Result<(), Refusal> {
        let is_defined = match bearer {
            Bearer::Token(token) => self.tokens.contains(token),
            Bearer::Workload { workload, .. } => self.workloads.contains(workload),
        };
        if is_defined { bearer.check_expiry(now) } else { Err(bearer.refused("was revoked")) }
    }
}

impl Person {
    pub fn member(&self, proof: Proof, expires: Time) -> Member {
        Member { name: self.name.clone(), id: self.id.clone(), proof, expires }
    }

    fn has(&self, proof: &Proof, now: Time) -> bool {
        match proof {
            Proof::Login(hash) => self.logins.iter().any(|it| it.hash == *hash && now < it.expires),
            Proof::Passkey(key) => self.passkeys.iter().any(|it| it.key == *key),
            Proof::Account { subject, email } => {
                self.email == *email && self.subject.as_ref().is_none_or(|own| own == subject)
            }
        }
    }

    /// Whether the answers that they gave as `before` still count.
    pub fn still_approves(&self, before: &Self) -> bool {
        self.id == before.id && self.roles.contains(&TeamRole::Approver)
    }
}

impl Bearer {
    pub fn name(&self) -> &AgentName {
        match self {
            Self::Token(token) => &token.name,
            Self::Workload { workload, .. } => &workload.name,
        }
    }

    /// Whose sessions it may use. A workload keeps them when its JWT is renewed.
    pub fn owner(&self) -> Hash {
        match self {
            Self::Token(token) => token.issued.hash,
            Self::Workload { workload, subject, .. } => {
                Hash::of(&format!("workload {} {subject}", workload.name))
            }
        }
    }

    pub fn expires(&self) -> Time {
        match self {
            Self::Token(token) => token.issued.expires,
            Self::Workload { expires, .. } => *expires,
        }
    }

    pub fn check_expiry(&self, now: Time) -> Result<(), Refusal> {
        let expires = self.expires();
        if now < expires {
            Ok(())
        } else {
            Err(self.refused(&format!("expired at {:.0}", expires.0)))
        }
    }

    pub fn scope(&self) -> Scope {
        let profile = match self {
            Self::Token(token) => token.profile.clone(),
            Self::Workload { workload, .. } => Some(workload.profile.clone()),
        };
        Scope::of(Vec::new(), profile)
    }

    /// The agent as cards and journals show it. `address` is where it connected from.
    pub fn remote(&self, address: String) -> Remote {
        let (kind, person, subject, session_card) = match self {
            Self::Token(token) => {
                (RemoteKind::Token, token.person.clone(), None, token.session_card)
            }
            Self::Workload { subject, .. } => {
                (RemoteKind::Workload, None, Some(subject.clone()), false)
            }
        };
        Remote {
            name: self.name().to_string(),
            kind,
            person,
            subject,
            session_card,
            address,
            claim: None,
        }
    }

    fn refused(&self, why: &str) -> Refusal {
        let name = self.name();
        Refusal::new(
            Code::SessionDenied,
            format!("The token of {name} {why}. The agent needs a new one."),
        )
    }
}

impl Issued {
    /// A new secret, to be shown once, and what is kept of it.
    pub fn fresh(prefix: &str, lasts: Span) -> (Zeroizing<String>, Self) {
        let secret =
            Zeroizing::new([prefix, &Zeroizing::new(hex::encode(random::<32>()))].concat());
        let issued = Self::of(Hash::of(&secret), lasts);
        (secret, issued)
    }

    pub fn of(hash: Hash, lasts: Span) -> Self {
        let created = Time::now();
        Self { hash, created, expires: created.plus(lasts.0) }
    }
}

impl Hash {
    pub fn of(secret: &str) -> Self {
        Self(Sha256::digest(secret).into())
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for Hash {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

impl FromStr for TeamRole {
    type Err = Invalid;

    fn from_str(word: &str) -> Result<Self, Invalid> {
        match word {
            "admin" => Ok(Self::Admin),
            "approver" => Ok(Self::Approver),
            "auditor" => Ok(Self::Auditor),
            _ => Err(Invalid("a role is admin, approver or auditor".into())),
        }
    }
}

crate::stored_as_text!(Hash);
crate::display_as_serialized!(TeamRole);
