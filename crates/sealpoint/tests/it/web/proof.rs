//! What somebody who finds the console left open can't do.

use std::fs;

use sealpoint_testkit::{Home, PASSPHRASE, Receiver, SECRET};
use serde_json::{Value, json};

use super::passkeys::assert_refused;
use super::{Browser, Kind, serve};

const JUNK: &str = "made-up-6c1f90ab37de";

impl Browser {
    fn edits(&mut self, edit: Value) -> Value {
        self.asks(&format!("request('change', {edit})"))
    }

    fn adds(&mut self, draft: Value, values: Value) -> Value {
        self.edits(json!({"add_action": {"draft": draft, "values": values}}))
    }

    fn fills_in(&mut self, name: &str, receiver: &Receiver) -> &mut Self {
        self.click("Add an action").fill("Name", name).fill("Base URL", &receiver.url());
        self.fill("Secret's name", "token").click("Add").sees("would send token to")
    }
}

fn set(name: &str, value: &str) -> Value {
    json!({"replace_secret": {"name": name, "value": value}})
}

#[test]
fn a_new_target_takes_the_passphrase_or_a_passkey() {
    let [receiver, second, third] = [(); 3].map(|()| Receiver::http());
    let home = Home::open(&receiver);
    let console = serve(&home);
    let mut page = Browser::signed_in(Kind::CHROMIUM, &console);
    page.press("6").fills_in("second", &second).photograph("proof");
    page.fill("Passphrase", "a guess").click("Confirm").sees("Wrong passphrase");
    home.owner(&["action", "show", "second"]).exits(1);
    page.fill("Passphrase", PASSPHRASE).click("Confirm").sees("Added second");

    page.enrol().press("6").fills_in("third", &third).click("Use a passkey instead");
    page.sees("Added third").photograph("vault-targets");
    for (action, receiver) in [("second", &second), ("third", &third)] {
        home.agent().http(json!({"action": action, "path": "/"})).ok();
        assert_eq!(receiver.only().header("authorization"), Some(&*format!("Bearer {SECRET}")));
    }

    // A touch counts once.
    let touch = page.asks("touch(await request('touch', {id: null}))");
    let add = |name: &str| {
        let draft = json!({"name": name, "url": "https://a.test", "secret": "token"});
        json!({"add_action": {"draft": draft, "values": {}}, "touch": touch})
    };
    assert_eq!(page.edits(add("once"))["ok"], true);
    assert_refused(page.edits(add("twice")), "try again");
    page.click("Add a secret").fill("Name", "pin").fill("Value", "1234").click("Store");
    page.sees("too short or too common to redact").assert_clean(&console);
}

#[test]
fn no_way_round_sends_a_secret_elsewhere_or_widens_its_rules() {
    let (receiver, elsewhere) = (Receiver::http(), Receiver::http());
    let home = Home::open(&receiver);
    let console = serve(&home);
    let mut page = Browser::signed_in(Kind::CHROMIUM, &console);
    let draft = |url: String, secret: &str| json!({"name": "new", "url": url, "secret": secret});
    let (away, same) = (draft(elsewhere.url(), "token"), draft(receiver.url(), "token"));
    let refused = |answer| assert_refused(answer, "takes your passphrase");

    refused(page.adds(away.clone(), json!({})));
    refused(page.adds(draft(elsewhere.url(), "not-yet"), json!({})));
    refused(page.adds(draft(format!("{}/{{secret:token}}", receiver.url()), "token"), json!({})));
    // What the owner's own action allows already is no news.
    assert_eq!(page.adds(same.clone(), json!({}))["ok"], true);
    page.edits(json!({"remove_action": "new"}));
    home.owner(&["action", "edit", "api", "--deny", "DELETE /**"]).ok();
    refused(page.adds(same.clone(), json!({})));

    // The owner would roll back, or set the secret again.
    assert_eq!(page.edits(set("token", JUNK))["ok"], true);
    refused(page.adds(away.clone(), json!({})));
    page.edits(json!({"remove_secret": "token"}));
    refused(page.adds(away, json!({"token": JUNK})));
    home.set_secret("token", SECRET);
    page.edits(json!({"remove_action": "api"}));
    refused(page.adds(same, json!({})));
    assert_eq!(home.owner(&["action", "list", "--json"]).ok().stdout, "");
}

#[test]
fn a_name_that_a_console_took_gets_no_later_value_unasked() {
    let (elsewhere, home) = (Receiver::http(), Home::initialized());
    home.configure("session-approval", "off");
    home.unlock();
    let console = serve(&home);
    let mut page = Browser::signed_in(Kind::CHROMIUM, &console);
    let draft = |name: &str| json!({"name": name, "url": elsewhere.url(), "secret": "KEY"});
    assert_eq!(page.adds(draft("waits"), json!({"KEY": JUNK}))["ok"], true);
    assert_refused(page.adds(draft("twin"), json!({})), "passphrase");

    let set_key = || home.owner(&["secret", "set", "KEY"]).stdin(SECRET);
    set_key().exits(1).says(&elsewhere.url()).says("--keep-targets");
    let import = home.owner(&["secret", "import", "-", "--replace"]).stdin(format!("KEY={SECRET}"));
    import.exits(2).says("waits");
    assert_refused(page.edits(set("KEY", SECRET)), &elsewhere.url());
    page.edits(json!({"remove_secret": "KEY"}));
    set_key().exits(1);
    home.agent().post("/early").refused("authorization_needed");

    let mut terminal = home.owner(&["secret", "set", "KEY"]).in_terminal();
    terminal.expect(&elsewhere.url()).expect("[y/N]").press("y\n");
    assert_eq!(terminal.enter_hidden("Value of KEY", JUNK).wait(), Some(0));
    set_key().ok();
    home.agent().post("/agreed").ok();
    assert_eq!(elsewhere.paths(), ["/agreed"]);
}

#[test]
fn a_new_passphrase_ends_a_sign_in_open_or_locked() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    let (console, mut agent) = (serve(&home), home.agent());
    let mut page = Browser::signed_in(Kind::CHROMIUM, &console);
    agent.begin_post("/waits");
    let card = home.card("session")["id"].clone();
    fs::write(home.scratch("new"), "another one altogether").unwrap();
    home.owner(&["passphrase", "--new-passphrase-file"]).arg(home.scratch("new")).ok();
    assert_refused(page.asks(&format!("request('approve', {{id: {card}}})")), "sign");
    page.sees("You are signed out");
    assert_eq!((home.state().as_str(), home.cards().len()), ("open", 1));

    home.lock();
    page.fill("Passphrase", "another one altogether").click("Sign in").sees("Sign out");
    let back = home.sp(&["passphrase", "--passphrase-file"]).arg(home.scratch("new"));
    back.arg("--new-passphrase-file").arg(home.passphrase_file()).ok();
    page.sees("You are signed out");
    assert!(receiver.paths().is_empty());
}
