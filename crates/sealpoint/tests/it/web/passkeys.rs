//! Passkeys, on Chromium's virtual authenticator.

use sealpoint_testkit::{Home, PASSPHRASE, Postgres, Receiver, Reply, until};
use serde_json::{Value, json};

use super::{Browser, Kind, serve};

impl Browser {
    pub(super) fn enrol(&mut self) -> &mut Self {
        self.press("7").sees("No passkeys yet").click("Enrol a passkey");
        self.fill("Name", "Blue key")
            .fill("Passphrase", PASSPHRASE)
            .photograph("enrol")
            .click("Enrol");
        self.sees("Enrolled Blue key")
    }

    /// Runs `script` with a `request` under the page's sign-in, if it has one, and a passkey's `touch`.
    /// Gives its result or its error.
    pub(super) fn asks(&mut self, script: &str) -> Value {
        self.run(&format!(
            "const plain = window.fetch;
            const headers = await new Promise((seen) => window.fetch = (url, init) => {{
                window.fetch = plain;
                seen(init.headers);
                return plain(url, init);
            }});
            const request = async (name, body = {{}}) => {{
                const reply = await fetch(`/api/${{name}}`, {{method: 'POST', headers, body: JSON.stringify(body)}});
                const answer = await reply.json();
                if (!reply.ok) throw new Error(answer.error);
                return answer;
            }};
            const touch = async ({{options}}) => JSON.stringify(await navigator.credentials.get(
                {{publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(options)}}));
            try {{ return await ({script}); }} catch (error) {{ return error.message; }}"
        ))
    }
}

#[track_caller]
pub(super) fn assert_refused(result: Value, why: &str) {
    assert!(result.as_str().is_some_and(|error| error.contains(why)), "{result}");
}

#[test]
fn with_verify_only_a_touch_for_that_very_card_approves_it() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    home.owner(&["config", "set", "session-approval", "verify"]).exits(2).says("passkey");
    let console = serve(&home);
    let mut page = Browser::signed_in(Kind::CHROMIUM, &console);
    page.enrol();
    home.configure("session-approval", "verify");
    home.owner(&["passkey", "rm", "Blue key"]).exits(2).says("session-approval verify");

    let (mut agent, mut other) = (home.agent(), home.agent());
    let call = agent.begin_post("/wanted");
    let wanted = home.card("session")["id"].clone();
    other.begin_post("/unwanted");
    until("both cards", || home.cards().len() == 2);
    let unwanted = home.cards()[1]["id"].clone();

    home.owner(&["approve", wanted.as_str().unwrap()]).exits(1).says("passkey");
    assert_refused(page.asks(&format!("request('approve', {{id: {wanted}}})")), "passkey");
    let touched = format!("await touch(await request('touch', {{id: {wanted}}}))");
    let moved = format!("request('approve', {{id: {unwanted}, touch: {touched}}})");
    assert_refused(page.asks(&moved), "something else");
    let old = page.asks(&touched);
    page.asks(&format!("request('touch', {{id: {unwanted}}})"));
    assert_refused(
        page.asks(&format!("request('approve', {{id: {unwanted}, touch: {old}}})")),
        "not accepted",
    );
    assert!(receiver.paths().is_empty());

    page.press("1").sees("/wanted").photograph("card-passkey").click("Approve with passkey");
    agent.answer(call).ok();
    assert_eq!(receiver.paths(), ["/wanted"]);
    assert_eq!(home.sessions()[0]["admitted_by"], "passkey");
}

#[test]
fn a_touch_approves_another_replicas_card() {
    let (receiver, db) = (Receiver::http(), Postgres::start());
    let a = Home::asking(&receiver);
    a.join(&db.url());
    let b = a.replica("b");
    b.start();
    a.unlock();
    let console = serve(&a);
    let mut page = Browser::signed_in(Kind::CHROMIUM, &console);
    page.enrol();
    a.configure("session-approval", "verify");

    let mut agent = b.agent();
    let call = agent.begin_post("/wanted");
    let card = a.card("session");
    a.owner(&["approve", card["id"].as_str().unwrap()]).exits(1).says("passkey");
    page.press("1").sees("/wanted").sees("on replica b").click("Approve with passkey");
    page.sees("Approved");
    agent.answer(call).ok();
    assert_eq!(a.sessions()[0]["admitted_by"], "passkey");
}

#[test]
fn nothing_that_was_given_without_a_touch_counts_under_verify() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    home.owner(&["action", "edit", "api", "--confirm", "POST /**"]).ok();
    let (console, mut agent) = (serve(&home), home.agent());
    let call = agent.begin_post("/before");
    home.approve(&home.card("session"));
    home.owner(&["approve", home.card("call")["id"].as_str().unwrap(), "--for", "8h"]).ok();
    agent.answer(call).ok();
    home.owner(&["trust", "add", "--session", home.sessions()[0]["session_id"].as_str().unwrap()])
        .ok();

    let mut page = Browser::signed_in(Kind::CHROMIUM, &console);
    page.enrol().press("1");
    home.configure("session-approval", "verify");
    agent.begin_post("/after");
    page.sees("New session").click("Approve with passkey").sees("Confirm a call");

    let draft = json!({"name": "twin", "url": receiver.url(), "secret": "token"});
    assert_refused(
        page.asks(&format!("request('change', {{add_action: {{draft: {draft}, values: {{}}}}}})")),
        "passphrase",
    );
    assert_eq!(receiver.paths(), ["/before"]);
}

#[test]
fn marked_secret_takes_a_touch_at_every_use() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let (console, mut agent) = (serve(&home), home.agent());
    let mut page = Browser::signed_in(Kind::CHROMIUM, &console);
    page.enrol().press("6").click("Edit the secret token").then("check", &["Require a touch"]);
    page.click("Save").sees("needs a passkey");
    // A new value from a console keeps the mark.
    page.click("Replace the secret token").fill("Value", "third").click("Replace");
    page.sees("Replaced token").press("1");

    for path in ["/one", "/two"] {
        let call = agent.begin_post(path);
        let card = home.card("call");
        assert_eq!(card["needs_passkey"], true);
        home.owner(&["approve", card["id"].as_str().unwrap()]).exits(1).says("passkey");
        page.sees(path).click("Approve with passkey");
        agent.answer(call).ok();
    }
    assert_eq!(receiver.wait_for("/two").header("authorization"), Some("Bearer third"));
    assert_eq!(home.row("activity", |row| row["target"] == "POST /two")["approved_by"], "passkey");
}

#[test]
fn passkey_signs_in_but_neither_unlocks_nor_works_from_another_page() {
    let elsewhere = Receiver::http().answering(|_| Reply::json(&json!({})));
    let home = Home::open(&elsewhere);
    let console = serve(&home);
    let mut page = Browser::signed_in(Kind::CHROMIUM, &console);
    page.enrol().click("Sign out").click("Use a passkey").sees("Blue key");
    home.row("events", |row| row["kind"] == "sign_in" && row["by"] == "passkey");

    // Any page on localhost can have the device answer.
    let challenge = page.asks("request('challenge')");
    let answer = page.open(&format!("http://localhost:{}/", elsewhere.port())).run(&format!(
        "const publicKey = PublicKeyCredential.parseRequestOptionsFromJSON({});
        return JSON.stringify(await navigator.credentials.get({{publicKey}}))",
        challenge["options"]
    ));
    let credential = json!({"ceremony": challenge["ceremony"], "answer": answer});
    assert_refused(
        page.open(&console.url).asks(&format!("request('sign-in', {credential})")),
        "works only at",
    );

    // A touch alone, without the device's PIN, is no substitute for the passphrase.
    let touch_only = "request('challenge').then(async ({ceremony, options}) => request('sign-in',
        {ceremony, answer: await touch({options: {...options, userVerification: 'discouraged'}})}))";
    assert_refused(page.asks(touch_only), "not accepted");

    let challenge = page.asks("request('challenge')");
    let answer = page.asks(&format!("touch({challenge})"));
    home.lock();
    let credential = json!({"ceremony": challenge["ceremony"], "answer": answer});
    assert_refused(page.asks(&format!("request('sign-in', {credential})")), "locked");
    assert_eq!(home.state(), "locked");

    assert_eq!(home.owner(&["passkey", "list", "--json"]).ok().json()["origin"], console.url);
    home.owner(&["passkey", "rm", "Blue key"]).ok();
    home.unlock();
    page.click("Use a passkey").sees("No passkey is enrolled");
}
