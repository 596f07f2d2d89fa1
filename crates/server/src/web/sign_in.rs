//! All that a stranger can ask of the console: to sign in, or to enrol a passkey by invitation.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::StatusCode;
use sealpoint_console::web::exchange::blocking;
use sealpoint_console::web::{Handled, Problem, SignIn, parse};
use sealpoint_core::limits::CLIENT_NAME_CHARS;
use sealpoint_core::passkey::Passkey;
use sealpoint_core::sync::hold;
use sealpoint_core::team::{EnrolledBy, Hash, Member, Person, Proof};
use sealpoint_core::text;
use sealpoint_core::time::Time;
use sealpoint_passkey::{Enrolment, SignIns, check_origin};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Semaphore;

use super::teammate::Visitor;
use super::{REQUESTS_AT_ONCE, SignedIn, elsewhere};
use crate::exchange::Peer;
use crate::peers::Topic;
use crate::{Shared, identity};

pub const REQUESTS: [&str; 5] = ["ways", "challenge", "sign-in", "invitation", "accept"];

const SIGN_IN_LASTS: Duration = Duration::from_secs(12 * 3600);
/// Of all people together. Each keeps a few threads.
const TEAM_SIGN_INS: usize = 256;

/// Only the replica that began a ceremony can end it, and it does so once.
pub static PASSKEY: Topic<[String; 2], Member> =
    Topic::new("passkey", |shared, answer| check(shared, &answer).ok());
pub static ENROLMENT: Topic<[String; 3], Passkey> =
    Topic::new("enrolment", |shared, answer| finish(shared, &answer).ok());

pub struct Ceremonies {
    sign_ins: SignIns,
    /// One for each invited person, by their id.
    enrolments: Mutex<BTreeMap<String, Enrolment>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Credential {
    Passkey { ceremony: String, answer: String },
    Provider { code: String, verifier: String },
}

#[derive(Deserialize)]
struct Invitation {
    invitation: String,
    #[serde(default)]
    device: String,
    #[serde(default)]
    answer: String,
}

impl Ceremonies {
    pub fn new(origin: &str) -> Self {
        Self { sign_ins: SignIns::new(origin.to_owned()), enrolments: Mutex::default() }
    }
}

pub async fn answer(shared: Arc<Shared>, peer: &Peer, name: &str, body: &[u8]) -> Handled {
    let console = &shared.console;
    match name {
        "ways" => Ok(json!({
            "no_passkeys": check_origin(&console.origin).err().map(|why| why.0),
            "provider": identity::offers_sign_in(&shared),
        })),
        "challenge" => {
            let (ceremony, options) = console.ceremonies.sign_ins.begin()?;
            Ok(json!({"ceremony": ceremony, "options": options}))
        }
        "invitation" => begin_enrolment(&shared, peer, parse(body)?).await,
        "accept" => enrol(shared, peer, parse(body)?).await,
        _ => {
            let other = |_| Problem::refused("a server takes a passkey or its identity provider");
            match identify(&shared, parse(body).map_err(other)?).await {
                Ok(member) => admit(shared, peer, member).await,
                Err(wrong) => {
                    peer.guessed().await;
                    Err(wrong)
                }
            }
        }
    }
}

async fn identify(shared: &Arc<Shared>, credential: Credential) -> Handled<Member> {
    match credential {
        Credential::Passkey { ceremony, answer } => {
            let answer = [ceremony, answer];
            let (server, own) = (Arc::clone(shared), answer.clone());
            match blocking(move || check(&server, &own)).await {
                Err(wrong) => PASSKEY.find(shared, answer).await.ok_or(wrong),
                member => member,
            }
        }
        Credential::Provider { code, verifier } => {
            let member = identity::redeem(shared, &code, &verifier).await;
            member.map_err(|denied| Problem::refused(denied.reason))
        }
    }
}

fn check(shared: &Shared, [ceremony, answer]: &[String; 2]) -> Handled<Member> {
    let team = shared.hosted.engine.team();
    let checked = shared.console.ceremonies.sign_ins.check(ceremony, answer, &team.people);
    checked.map(|(person, passkey)| member(person, passkey)).map_err(Problem::refused)
}

fn member(person: &Person, passkey: &Passkey) -> Member {
    person.member(Proof::Passkey(passkey.key.clone()), Time::now().plus(SIGN_IN_LASTS))
}

async fn admit(shared: Arc<Shared>, peer: &Peer, mut member: Member) -> Handled {
    peer.known();
    member.expires = member.expires.min(Time::now().plus(SIGN_IN_LASTS));
    let address = peer.address.to_string();
    blocking(move || {
        let (console, hosted, name) = (&shared.console, &shared.hosted, member.name.clone());
        console.forget_ended();
        if console.sign_ins.count() >= TEAM_SIGN_INS {
            let full = "too many people are signed in; try again in a few minutes, or use sp login";
            return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, full));
        }
        let by_passkey = matches!(member.proof, Proof::Passkey(_));
        let means = if by_passkey { "a passkey" } else { "the identity provider" };
        let did = format!("sign in to the web console with {means}, from {address}");
        let visitor = Visitor { hosted: hosted.clone(), member: member.clone(), address };
        let sign_in = SignIn::of(Arc::new(visitor), hosted.home())?;
        hosted.engine.note_person(&name, did);
        let requests = Arc::new(Semaphore::new(REQUESTS_AT_ONCE));
        let signed_in = Arc::new(SignedIn { member, sign_in, requests });
        let token = console.sign_ins.add_among(signed_in, |other| other.member.name == name);
        Ok(json!({"token": elsewhere::addressed(&shared, token)}))
    })
    .await
}

async fn invited(shared: &Shared, peer: &Peer, form: &Invitation) -> Handled<(Person, Hash)> {
    let (engine, hash) = (&shared.hosted.engine, Hash::of(form.invitation.trim()));
    let Some(person) = engine.team().invited(hash, Time::now()).cloned() else {
        peer.guessed().await;
        let why = "that invitation is unknown, used up or has expired; ask an admin for a new one";
        return Err(Problem::refused(why));
    };
    // Before the device makes a key that could not be stored.
    if engine.epoch().is_none() {
        return Err(Problem::refused("the vault is locked; use the invitation once it is open"));
    }
    Ok((person, hash))
}

async fn begin_enrolment(shared: &Shared, peer: &Peer, form: Invitation) -> Handled {
    let (person, _) = invited(shared, peer, &form).await?;
    let (enrolment, options) = Enrolment::for_person(&person, &shared.console.origin)?;
    let team = shared.hosted.engine.team();
    let mut enrolments = hold(&shared.console.ceremonies.enrolments);
    enrolments.retain(|id, _| team.people.iter().any(|it| it.id == *id));
    enrolments.insert(person.id, enrolment);
    Ok(json!({"options": options}))
}

/// `person` is their id.
fn finish(shared: &Shared, [person, answer, device]: &[String; 3]) -> Handled<Passkey> {
    let enrolment = hold(&shared.console.ceremonies.enrolments).remove(person);
    let enrolment =
        enrolment.ok_or_else(|| Problem::refused("no enrolment is under way; try again"))?;
    Ok(enrolment.finish(answer, device, &shared.console.origin)?)
}

/// Only storing the passkey uses the invitation up.
async fn enrol(shared: Arc<Shared>, peer: &Peer, form: Invitation) -> Handled {
    let (person, hash) = invited(&shared, peer, &form).await?;
    let device = text::clip(&text::line(form.device.trim()), CLIENT_NAME_CHARS);
    let device = if device.is_empty() { "Passkey".to_owned() } else { device };
    let answer = [person.id.clone(), form.answer, device];
    let (server, own) = (Arc::clone(&shared), answer.clone());
    let passkey = match blocking(move || finish(&server, &own)).await {
        Ok(passkey) => passkey,
        Err(wrong) => ENROLMENT.find(&shared, answer).await.ok_or(wrong)?,
    };
    let (engine, name, made) =
        (Arc::clone(&shared.hosted.engine), person.name.clone(), passkey.clone());
    blocking(move || Ok(engine.enrol(name, EnrolledBy::Invitation(hash), None, Some(made))?))
        .await?;
    admit(shared, peer, member(&person, &passkey)).await
}
