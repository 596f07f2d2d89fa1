//! Rules on commands, as an agent meets them. The core crate holds them against a real `sh`.

use serde_json::json;

use super::{assert_says, exec, served};

#[test]
fn shell_syntax_does_not_slip_past_allow() {
    let (sshd, home) = served(&["--allow", "echo *", "--allow", "cat logs/*", "--deny", "echo no"]);
    let mut agent = home.agent();
    for command in [
        "touch trace",
        "echo a; touch trace",
        "echo a\ntouch trace",
        "echo $(touch trace)",
        "echo \"`touch trace`\"",
        "echo a > trace",
        "PATH=. echo a",
        "cat logs/../passwd",
        "cat logs/a passwd",
        "e'c'ho \\no more",
    ] {
        exec(&mut agent, command).refused("not_allowed");
    }
    assert_says(&exec(&mut agent, "echo a | cat").refused("not_allowed"), "this is about \"cat\"");
    assert_says(&exec(&mut agent, "cat logs/*").refused("not_allowed"), "spelled out");
    assert_eq!(sshd.connections(), 0);
    assert_eq!(exec(&mut agent, "echo 'a; $(b)'").ok()["stdout"], "a; $(b)\n");
}

#[test]
fn card_shows_the_command_with_its_input_and_substitutions_always_ask() {
    let (sshd, home) = served(&["--confirm", "tee *"]);
    let mut agent = home.agent();
    exec(&mut agent, "true").ok();
    let hidden = agent.begin("ssh_exec", json!({"command": "$(echo touch) trace"}));
    home.deny(&home.card("call"));
    agent.answer(hidden).refused("call_denied");

    let call = agent.begin("ssh_exec", json!({"command": "tee -a trace", "stdin": "the input"}));
    let card = home.card("call");
    for fact in [&sshd.destination(), "tee -a trace", "the input"] {
        assert!(card["call"]["lines"].to_string().contains(fact), "no {fact} in {card}");
    }
    assert!(!sshd.path("trace").exists());
    home.approve(&card);
    agent.answer(call).ok();
    assert_eq!(sshd.read("trace"), "the input");
}

#[test]
fn rule_with_an_operator_is_rejected() {
    let (_sshd, home) = served(&[]);
    home.owner(&["action", "edit", "box", "--allow", "ls | wc"]).exits(2).says("one plain command");
}
