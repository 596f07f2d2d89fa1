//! The vault's forms: they check what the commands check, and keep what was typed.

use sealpoint_testkit::{Home, PASSPHRASE, Receiver, SECRET};
use serde_json::json;

use super::{Browser, Kind, serve};

in_both_browsers!(form_keeps_what_was_typed_and_makes_a_working_action);

fn form_keeps_what_was_typed_and_makes_a_working_action(kind: Kind) {
    let (receiver, home) = (Receiver::http(), Home::initialized());
    home.configure("session-approval", "off");
    home.set_secret("taken", SECRET);
    home.unlock();
    let console = serve(&home);
    let mut page = Browser::signed_in(kind, &console);
    page.press("?").sees("Go to a screen").press("Escape").misses("Go to a screen");
    page.press("6").sees("No actions yet").photograph("vault-empty");

    page.click("Add an action").fill("Name", "shop").fill("Base URL", "ftp://shop");
    page.fill("Sent as", "header:X-Key").click("Add").sees("Base URL: ");
    page.fill("Base URL", &receiver.url()).click("Add").sees("needs a \"Secret's name\"");
    page.fill("Secret's name", "shop-kye").fill("Value of", "\u{feff} k-123 \n");
    page.fill("Secret's name", "taken").sees("The vault has a secret taken").click("Add");
    page.sees("There is a secret taken already").assert_usable("add-action");
    page.fill("Secret's name", "shop-key").fill("Allow", "GET /**").click("Add");
    page.sees("give it to \"Allow\" as well").fill("Allow", "* /**");

    home.lock();
    page.sees("You are signed out")
        .until("document.querySelector('h1').innerText.includes('locked')");
    page.click("Add").sees("what you typed stays here");
    home.unlock();
    page.until("document.querySelector('h1').innerText.includes('open')").click("Add");
    page.sees("Sign in to finish")
        .fill("Passphrase", PASSPHRASE)
        .click("Confirm")
        .sees("Added shop");
    home.agent().post("/orders").ok();
    assert_eq!(receiver.only().header("x-key"), Some("k-123"));

    page.click("Test the action shop").fill("Path", "/tried").fill("Passphrase", PASSPHRASE);
    page.click("Test").sees("It works: HTTP 200").photograph("test").click("Close");
    assert_eq!(receiver.wait_for("/tried").header("x-key"), Some("k-123"));

    page.click("Add an action").then("choose", &["Preset", "github"]).sees("api.github.com");
    page.sees("DELETE").fill("Value of", "ghp_123").photograph("add-preset").click("Add");
    page.sees("Added github. Test it?").click("Close");
    assert_eq!(page.run("return /k-123|ghp_123/.test(document.body.innerHTML)"), false);
    page.click("Remove the secret shop-key").sees("These actions will fail: shop").click("Remove");
    page.sees("missing").assert_usable("vault");
    page.click("Set the secret shop-key").fill("Value", "k-456").click("Store");
    page.sees("would go to").fill("Passphrase", PASSPHRASE).click("Confirm").misses("missing");
    page.click("Remove the action shop").click("Remove").sees("Removed shop.");
    home.owner(&["action", "show", "shop"]).exits(1);
    page.assert_clean(&console);
}

#[test]
fn form_that_is_left_open_keeps_no_passphrase_and_looks_up_nothing_when_signed_out() {
    const NO_PASSPHRASE: &str = "document.querySelector('dialog [type=password]').value === ''";
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.set_secret("spare", "a-value-that-goes-nowhere");
    let console = serve(&home);
    let mut page = Browser::signed_in(Kind::CHROMIUM, &console);
    page.press("6").click("Edit the action api").fill("Base URL", "ftp://shop");
    page.fill("Passphrase", PASSPHRASE).click("Save").sees("Base URL: ").until(NO_PASSPHRASE);

    page.fill("Secret's name", "spare").sees("The vault has a secret spare");
    page.fill("Passphrase", PASSPHRASE);
    home.lock();
    page.sees("You are signed out").until(NO_PASSPHRASE).misses("The vault has a secret");
    home.unlock();
    page.until("document.querySelector('h1').innerText.includes('open')");
    page.fill("Base URL", &receiver.url()).fill("Passphrase", PASSPHRASE);
    page.click("Save").sees("Changed api");

    page.click("Add a secret").fill("Name", "spare").sees("There is a secret of this name");
    home.lock();
    page.sees("You are signed out").misses("There is a secret of this name");
}

#[test]
fn replace_and_edit_refuse_what_would_break_and_keep_the_rest() {
    let receiver = Receiver::http();
    let (_sshd, home) = crate::ssh::served(&[]);
    home.set_secret("token", SECRET);
    let rule = "GET /\u{5d0}/**";
    home.add_action(
        "api",
        &receiver,
        &["--secret", "token", "--header", "X-Team: blue", "--deny", rule, "--timeout", "9s"],
    );
    let key = home.owner(&["secret", "list", "--json"]).ok().json_lines();
    let key = key.iter().find(|it| it["name"] != "token").unwrap()["name"].as_str().unwrap();
    let (console, mut agent) = (serve(&home), home.agent());
    let mut page = Browser::signed_in(Kind::CHROMIUM, &console);

    page.press("6").click("Add a secret").fill("Name", "token").fill("Value", "another-token");
    page.click("Store").sees("Name: there is a secret token already").click("Cancel");
    page.click("Replace the secret token").fill("Value", "   ").click("Replace");
    page.until("document.querySelector('dialog .problem')");
    page.fill("Value", "\n second-token ").click("Replace").sees("Replaced token");
    let public =
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA me@host";
    page.click(&format!("Replace the secret {key}")).fill("Value", public).click("Replace");
    page.sees("public").click("Cancel");
    agent.call("ssh_exec", json!({"command": "true"})).ok();

    let before = home.owner(&["action", "show", "api"]).ok().text();
    page.click("Edit the action api")
        .fill("Ask me about", "DELETE  /**\n")
        .fill("Passphrase", "a guess");
    page.click("Save").sees("Wrong passphrase").photograph("edit-action");
    page.fill("Passphrase", PASSPHRASE).click("Save").sees("Changed api");
    let after = home.owner(&["action", "show", "api"]).ok().text();
    let new = Vec::from_iter(after.lines().filter(|line| !before.contains(line)));
    assert!(matches!(new[..], [line] if line.ends_with("DELETE /**")), "{after}");
    assert_eq!(after.lines().count(), before.lines().count() + 1, "{after}");
    agent.post("/edited").ok();
    assert_eq!(receiver.only().header("authorization"), Some("Bearer second-token"));

    // An edit in a terminal is not undone by a form that was open before it.
    page.click("Edit the action api").fill("Passphrase", PASSPHRASE);
    home.owner(&["action", "edit", "api", "--deny", "PUT /**"]).ok();
    page.click("Save").sees("changed meanwhile").click("Cancel");

    page.click("Edit the secret token").then("check", &["Ask me"]).click("Save").sees("asks you");
    page.click("Edit the secret token").run("document.querySelector('dialog input').click()");
    page.click("Save").sees("This would ask you less often").fill("Passphrase", PASSPHRASE);
    page.click("Confirm").misses("asks you");
    agent.post("/unasked").ok();
}
