//! Limits, profiles, conditions and rules on refs in the console's lists.

use serde_json::json;

use super::console;
use crate::summary::{failing_on_broken, night};

#[test]
fn limits_profiles_and_settings_are_listed_and_follow_the_calls() {
    let receiver = failing_on_broken();
    let (home, mut agent) = night(&receiver);
    home.configure("notify-url", &format!("{}/hidden-topic", receiver.url()));
    let tmux = console(&home);
    tmux.expect("limit_reached").expect("6 Settings").press("2").expect("(profile night)");
    tmux.press("3").press("Down").expect("body.amount <= 50").expect("refs/heads/agent/**");
    tmux.press("5").expect("20 of 100").expect("994 of 1000");
    agent.http(json!({"action": "shop", "path": "/orders"})).ok();
    tmux.expect("993 of 1000").press("6").expect("unattended").expect("shop: 1000/1h");
    assert!(!tmux.press("End").expect("notify-url").screen().contains("hidden-topic"));
}
