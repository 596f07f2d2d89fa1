//! `/login`: takes a person to the identity provider, and back to the console or to `sp login`.
//!
//! A sign-in ends in a code, which counts only with the verifier of whoever began it. That may be the
//! person's agent, which can read the browser's history. So the console's code, which is in an address,
//! goes only to a browser that began at the console, and a terminal's is only shown on a page.

use std::sync::Arc;

use http::header::{COOKIE, LOCATION, SET_COOKIE};
use http::{HeaderMap, HeaderValue, StatusCode};
use sealpoint_core::op::OpError;
use sealpoint_core::team::{EnrolledBy, Hash, Issued, Member, Person, Proof, Team};
use sealpoint_core::text::{self, quoted};
use sealpoint_core::time::{Span, Time};
use sealpoint_wire::owner::{LOGIN_HEADER, SUBPROTOCOL};
use url::form_urlencoded;

use super::attempt::{ATTEMPT_LASTS, Attempt, Purpose};
use super::codes::{CODE_LASTS, Vouched};
use super::elsewhere;
use super::provider::{CALLBACK, Provider, form, refusal};
use crate::exchange::{Denied, Peer, Reply, Request, bearer_token, content};
use crate::{Shared, websocket};

/// For this long, someone whom the provider has removed can go on.
const PROVIDER_LOGIN_LASTS: Span = Span::seconds(12 * 3600);
const BROWSER_COOKIE: &str = "__Host-sealpoint-login";
const PAGE_HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", "default-src 'none'; frame-ancestors 'none'"),
    ("cross-origin-opener-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

pub fn serves(path: &str) -> bool {
    matches!(path, "/login" | CALLBACK | "/login/ready" | "/login/enrol")
}

pub fn offers_sign_in(shared: &Shared) -> bool {
    Provider::of(shared).is_some()
}

pub async fn respond(shared: &Shared, peer: &Peer, request: Request) -> Result<Reply, Denied> {
    let query = request.uri().query().unwrap_or_default().to_owned();
    let path = request.uri().path().to_owned();
    let mut reply = match path.as_str() {
        "/login/ready" => return provider(shared).and_then(|_| acknowledge(request)),
        "/login/enrol" => return enrol(shared, peer, request).await,
        CALLBACK => finish(shared, peer, request.headers(), &query).await,
        _ => begin(shared, request.headers(), &query).await,
    };
    for (name, value) in PAGE_HEADERS {
        reply.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    Ok(reply)
}

fn provider(shared: &Shared) -> Result<Provider<'_>, Denied> {
    Provider::of(shared).ok_or_else(|| match shared.hosted.engine.epoch() {
        Some(_) => Denied::new(StatusCode::NOT_FOUND, "this server has no identity provider"),
        None => Denied::new(StatusCode::CONFLICT, "the vault is locked; sign in once it is open"),
    })
}

async fn begin(shared: &Shared, headers: &HeaderMap, query: &str) -> Reply {
    let challenge = |name: &str| field(query, name)?.parse::<Hash>().ok();
    let (purpose, challenge) = match (challenge("challenge"), challenge("terminal")) {
        (Some(challenge), None) => (Purpose::Console, challenge),
        (None, Some(challenge)) => (Purpose::Terminal, challenge),
        _ => return failed(Purpose::Terminal, "this link is not whole; copy all of it"),
    };
    let is_our_page = headers.get("sec-fetch-site").is_some_and(|site| site == "same-origin");
    if purpose == Purpose::Console && !is_our_page {
        return failed(purpose, "a sign-in must begin on the console's own page");
    }
    let sent = to_provider(shared, purpose, challenge).await;
    sent.unwrap_or_else(|why| failed(purpose, &why))
}

async fn to_provider(shared: &Shared, purpose: Purpose, challenge: Hash) -> Result<Reply, String> {
    let provider = provider(shared).map_err(|denied| denied.reason)?;
    let attempt = Attempt::begin(&shared.identity.key, &provider.settings, purpose, challenge);
    let attempt = attempt.ok_or("the server's clock is wrong")?;
    let mut reply = redirect(&provider.link(&attempt).await?);
    let (value, lasts) = (attempt.secret("browser"), ATTEMPT_LASTS.as_secs());
    let cookie = format!(
        "{BROWSER_COOKIE}={value}; Max-Age={lasts}; Path=/; Secure; HttpOnly; SameSite=Lax"
    );
    reply.headers_mut().extend(HeaderValue::try_from(cookie).map(|it| (SET_COOKIE, it)));
    Ok(reply)
}

async fn finish(shared: &Shared, peer: &Peer, headers: &HeaderMap, query: &str) -> Reply {
    let provider = match provider(shared) {
        Ok(provider) => provider,
        Err(denied) => return failed(Purpose::Terminal, &denied.reason),
    };
    let state = field(query, "state").unwrap_or_default();
    let Some(attempt) = elsewhere::resume(shared, &state).await else {
        peer.guessed().await;
        return failed(Purpose::Terminal, "the server doesn't know this sign-in; begin again");
    };
    match vouch(shared, &provider, &attempt, headers, query).await {
        Ok((_, code)) if attempt.purpose == Purpose::Console => {
            redirect(&format!("{}/#code={code}", shared.url))
        }
        Ok((member, code)) => page(format!(
            "Your code for sp login is\n\n    {code}\n\n\
             Type it only into an sp login that you started yourself, within {}.\n\
             It lets that command act as {} at {}.\n\n\
             If an agent or a person sent you this link, close this page and give them nothing.\n",
            Span(CODE_LASTS),
            member.name,
            shared.url
        )),
        Err(why) => {
            peer.guessed().await;
            failed(attempt.purpose, &why)
        }
    }
}

/// Who has signed in, and their code.
async fn vouch(
    shared: &Shared,
    provider: &Provider<'_>,
    attempt: &Attempt,
    headers: &HeaderMap,
    query: &str,
) -> Result<(Member, String), String> {
    if Time::now().since(attempt.began) > ATTEMPT_LASTS {
        return Err(format!("a sign-in may take {}; begin again", Span(ATTEMPT_LASTS)));
    }
    if field(query, "iss").is_some_and(|named| named != provider.settings.issuer) {
        return Err("the answer came from another identity provider".into());
    }
    let code = field(query, "code");
    let code = code.ok_or_else(|| refusal(&field(query, "error").unwrap_or_default()))?;
    let account = provider.account(attempt, &code).await?;
    let (subject, team) = (provider.subject(&account), shared.hosted.engine.team());
    let known = team.people.iter().find(|person| person.subject.as_ref() == Some(&subject));
    let person = match known {
        Some(person) => person,
        None => newcomer(&team, &provider.verified_email(&account).await?).inspect_err(|why| {
            shared.identity.note("sign_in_failed", &format!("refused {subject}: {why}"))
        })?,
    };
    let proof = Proof::Account { subject: subject.clone(), email: person.email.clone() };
    let member = person.member(proof, Time::now().plus(PROVIDER_LOGIN_LASTS.0));
    let vouched = Vouched { member: member.clone(), subject };
    let is_new = elsewhere::spend(shared, &member.name, account.logged_in).await;
    let code =
        is_new.then(|| shared.identity.codes.issue(attempt, vouched, account.logged_in)).flatten();
    // Last, so that the provider's code and the login are used up. Whoever began has the cookie.
    if !browser_cookie(headers).is_some_and(|value| attempt.has("browser", value)) {
        return Err("that sign-in did not begin in this browser; begin again".into());
    }
    Ok((member, code.ok_or("that login at the provider has been used (auth_time); try again")?))
}

fn newcomer<'a>(team: &'a Team, email: &str) -> Result<&'a Person, String> {
    let by_email = team.people.iter().find(|it| it.email.as_deref() == Some(email));
    let by_name = || team.people.iter().find(|it| it.email.is_none() && it.name.as_str() == email);
    match by_email.or_else(by_name) {
        Some(person) if person.subject.is_none() => Ok(person),
        Some(Person { name, .. }) => Err(format!(
            "{name} is known by another account of the identity provider; an admin can run \
             sp person edit {name} --reset"
        )),
        None => Err(format!("nobody here has the address {}; ask an admin", quoted(email))),
    }
}

/// The person whose code the console's page has brought back.
pub async fn redeem(shared: &Shared, code: &str, verifier: &str) -> Result<Member, Denied> {
    admit(shared, take(shared, Purpose::Console, code, verifier).await?, None).await
}

/// The bearer token is `CODE.VERIFIER`. A WebSocket that opens says that the login is stored.
async fn enrol(shared: &Shared, peer: &Peer, request: Request) -> Result<Reply, Denied> {
    let proof = bearer_token(request.headers()).and_then(|proof| proof.split_once('.'));
    let login = request.headers().get(LOGIN_HEADER);
    let login = login.and_then(|hash| hash.to_str().ok()?.parse::<Hash>().ok());
    let incomplete = || Denied::unauthorized("This takes a code and a login; see sp login.");
    let ((code, verifier), login) = proof.zip(login).ok_or_else(incomplete)?;
    let vouched = take(shared, Purpose::Terminal, code, verifier).await;
    match vouched {
        Ok(_) => peer.known(),
        Err(_) => peer.guessed().await,
    }
    let (vouched, reply) = (vouched?, acknowledge(request)?);
    admit(shared, vouched, Some(Issued::of(login, PROVIDER_LOGIN_LASTS))).await.map(|_| reply)
}

async fn take(
    shared: &Shared,
    purpose: Purpose,
    code: &str,
    verifier: &str,
) -> Result<Vouched, Denied> {
    let wrong = "That code is wrong, used up, too old or from another sign-in. Try again.";
    elsewhere::take(shared, purpose, code, verifier)
        .await
        .ok_or_else(|| Denied::unauthorized(wrong))
}

/// Writes the vault only for a login, and for a person's first sign-in.
async fn admit(shared: &Shared, vouched: Vouched, login: Option<Issued>) -> Result<Member, Denied> {
    let (Vouched { member, subject }, engine) = (vouched, Arc::clone(&shared.hosted.engine));
    let refused = |why: OpError| Denied::new(StatusCode::CONFLICT, why);
    provider(shared)?;
    let team = engine.team();
    let person = team.current(&member, Time::now()).ok_or_else(|| refused(OpError::SignedOut))?;
    if login.is_some() || person.subject.as_ref() != Some(&subject) {
        let (name, by) = (member.name.clone(), EnrolledBy::Subject(subject));
        let stored = tokio::task::spawn_blocking(move || engine.enrol(name, by, login, None));
        stored.await.unwrap_or_else(|why| Err(OpError::refused(why))).map_err(refused)?;
    }
    Ok(member)
}

fn acknowledge(request: Request) -> Result<Reply, Denied> {
    websocket::upgrade(request, SUBPROTOCOL.as_str(), || Ok(tokio::io::empty()))
}

fn field(query: &str, name: &str) -> Option<String> {
    let found = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name);
    found.map(|(_, value)| value.into_owned())
}

fn browser_cookie(headers: &HeaderMap) -> Option<&str> {
    let lines = headers.get_all(COOKIE).iter().filter_map(|it| str::from_utf8(it.as_bytes()).ok());
    let mut cookies = lines.flat_map(|line| line.split(';'));
    cookies.find_map(|cookie| cookie.trim().strip_prefix(BROWSER_COOKIE)?.strip_prefix('='))
}

fn failed(purpose: Purpose, why: &str) -> Reply {
    let why = text::line(why);
    if purpose == Purpose::Console {
        return redirect(&format!("/#{}", form(&[("error", &why)])));
    }
    let mut reply = page(format!("You are not signed in: {why}.\n"));
    *reply.status_mut() = StatusCode::FORBIDDEN;
    reply
}

fn page(text: String) -> Reply {
    content("text/plain; charset=utf-8", text)
}

fn redirect(to: &str) -> Reply {
    let mut reply = page(String::new());
    *reply.status_mut() = StatusCode::SEE_OTHER;
    reply.headers_mut().extend(HeaderValue::try_from(to).map(|to| (LOCATION, to)));
    reply
}
