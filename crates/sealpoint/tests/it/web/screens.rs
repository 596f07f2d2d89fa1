//! The journals, recordings, the vault's forms and the chain's status.

use std::fs;

use sealpoint_testkit::{Home, Receiver};
use serde_json::json;

use super::{Browser, Kind, serve};

#[test]
fn empty_vault_says_what_to_do_and_its_forms_make_a_working_action() {
    let (receiver, home) = (Receiver::http(), Home::initialized());
    home.configure("session-approval", "off");
    home.unlock();
    let console = serve(&home);
    let mut page = Browser::signed_in(Kind::CHROMIUM, &console);
    page.press("2").sees("No calls yet").photograph("activity-empty");
    page.press("3").sees("No sessions yet").press("5").sees("No recordings yet");
    page.press("?")
        .sees("Go to a screen")
        .photograph("keys")
        .press("Escape")
        .misses("Go to a screen");
    page.press("6").sees("No actions yet").sees("No secrets yet").photograph("vault-empty");

    page.click("Add an action").fill("Name", "shop").fill("Base URL", "ftp://shop");
    page.fill("Secret's name", "shop-key")
        .fill("Value of", "k-123")
        .fill("Sent as", "header:X-Key");
    page.click("Add").sees("https://").photograph("add-action");
    page.fill("Base URL", &receiver.url()).click("Add").sees("Added shop");
    home.agent().post("/orders").ok();
    assert_eq!(receiver.only().header("x-key"), Some("k-123"));

    page.click("Add an action").then("choose", &["Preset", "github"]).fill("Value of", "ghp_123");
    page.photograph("add-preset").click("Add").sees("api.github.com").photograph("vault");
    assert_eq!(page.run("return /k-123|ghp_123/.test(document.body.innerHTML)"), false);
    page.click("Remove the secret shop-key").sees("These actions will fail: shop").click("Remove");
    page.sees("Removed shop-key")
        .click("Remove the action shop")
        .click("Remove")
        .sees("Removed shop.");
    home.owner(&["action", "show", "shop"]).exits(1);
    page.assert_clean(&console);
}

#[test]
fn journals_page_search_and_show_recordings_and_a_damaged_chain() {
    let receiver = Receiver::http();
    let (_sshd, home) = crate::ssh::served(&[]);
    home.add_action("api", &receiver, &[]);
    let mut agent = home.agent();
    agent.post("/needle").ok();
    (0..100).for_each(|n| drop(agent.post(&format!("/hay/{n}")).ok()));
    home.lock();
    agent.post("/while-locked").refused("vault_locked");
    home.unlock();
    agent.call("ssh_exec", json!({"command": r"printf 'one\n\033[2J<b>two</b>\n'"})).ok();

    let console = serve(&home);
    let mut page = Browser::signed_in(Kind::CHROMIUM, &console);
    page.press("2").sees("vault locked").misses("/needle").photograph("activity");
    let drawn = "return ['refused', 'locked', 'open'].map((c) => document.querySelectorAll(`rect.${c}`).length)";
    assert_eq!(page.run(drawn), json!([1, 1, 2]));
    agent.post("/live").ok();
    page.sees("/live").click("Show older").sees("/needle");
    page.press("/").fill("Search", "NEEDLE").misses("/hay/").sees("/needle");
    page.fill("Search", "no such text").sees("Nothing matches").press("Escape");

    page.press("5").sees("exit 0").misses("/live").press("j").press("Enter");
    page.sees("\\u{1b}[2J<b>two</b>").photograph("recording").press("Escape").misses("Output");
    page.press("3").sees("running").sees("unlocked").photograph("sessions");
    page.press("4").sees("add action api").photograph("events");
    page.press("7").sees("verified");

    let segment = home.dir().join("audit/0000000000000001.log");
    let mut bytes = fs::read(&segment).unwrap();
    let second_row = bytes.iter().position(|byte| *byte == b'\n').unwrap() + 1;
    bytes[second_row] ^= 1;
    fs::write(&segment, bytes).unwrap();
    page.click("Verify again").sees("row 2 was changed").photograph("chain-fails");
    page.assert_clean(&console);
}
