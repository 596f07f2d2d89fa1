//! The Summary screen, and limits, profiles and conditions on the other screens.

use sealpoint_testkit::PASSPHRASE;
use serde_json::json;

use super::{Browser, Kind, serve};
use crate::summary::{REFUND_LIMIT, REFUND_RULE, failing_on_broken, night};

#[test]
fn summary_follows_the_calls_on_one_screen_and_an_edit_keeps_an_actions_bounds() {
    let receiver = failing_on_broken();
    let (home, mut agent) = night(&receiver);
    home.configure("notify-url", &format!("{}/hidden-topic", receiver.url()));
    let console = serve(&home);
    let mut page = Browser::signed_in(Kind::CHROMIUM, &console);
    page.sees("within the profile night").press("8").sees("9 calls: 6 sent, 1 failed, 3 refused");
    page.sees("20 of 100 left").sees("PUT /orders/*").sees("limit reached");
    agent.http(json!({"action": "<img src=x>", "path": "/"}));
    page.sees("4 refused").sees("<img src=x>").assert_usable("summary");
    assert_eq!(page.run("return document.documentElement.scrollHeight <= innerHeight"), true);
    page.press("7").sees("notify-url");
    assert_eq!(page.run("return document.body.innerHTML.includes('hidden-topic')"), false);

    let shown = || home.owner(&["action", "show", "shop"]).ok().text();
    let before = shown();
    page.press("6").sees(REFUND_RULE).sees("shop: 1000/1h").sees("refs/heads/agent/**");
    page.click("Edit the action shop").fill("Passphrase", PASSPHRASE).click("Save");
    page.sees("Changed shop");
    assert_eq!(shown(), before);

    let rule = r#"PUT /** if body.to in ["a,  b", 'c']"#;
    page.click("Edit the action shop").fill("Ask me about", rule).fill("Limits", "often");
    page.fill("Passphrase", PASSPHRASE)
        .click("Save")
        .until("document.querySelector('dialog .problem')");
    page.fill("Limits", &format!("{REFUND_LIMIT}\n7/1h PUT /**"))
        .fill("Refs to deny", "delete refs/**");
    page.fill("Passphrase", PASSPHRASE).click("Save").sees("of 7 left");
    let after = shown();
    for kept in [rule, REFUND_RULE, REFUND_LIMIT, "delete refs/**", "refs/heads/agent/**"] {
        assert!(after.contains(kept), "{kept} in {after}");
    }
    home.lock();
    page.sees("You are signed out")
        .sign_in()
        .press("8")
        .sees("20 of 100 left")
        .sees("locked (owner)");
    page.assert_clean(&console);
}
