//! A client that asks for long results and does not read them.

use std::io::{BufRead, BufReader, Write};

use sealpoint_core::limits::MIB;
use sealpoint_testkit::{Answer, mcp, until};
use serde_json::{Value, json};

use crate::upstream::{Counting, open_home};

fn image(id: usize) -> Value {
    mcp::call(id, "up__work", json!({"do": "image", "bytes": 4_000_000}))
}

#[test]
fn shim_stays_small_and_passes_a_cancellation_on_while_its_results_go_unread() {
    const CALLS: usize = 24;
    let home = open_home();
    let server = Counting::add(&home, "up", &["--timeout", "10m"]);
    let (input, mut writer) = std::io::pipe().unwrap();
    let (unread, output) = std::io::pipe().unwrap();
    let shim = home.sp(&["mcp"]).spawn_on(input, output);
    let mut send = |message: Value| writer.write_all(&mcp::line(&message)).unwrap();
    send(mcp::call("hangs", "up__work", json!({"do": "hang"})));
    server.wait_for("tools/call");
    // Two results fill the shim.
    (0..2).map(image).for_each(&mut send);
    until("two results", || {
        home.journal("activity").iter().filter(|row| row["executed"] == "yes").count() >= 3
    });
    (2..CALLS).map(image).for_each(&mut send);
    send(mcp::notification("notifications/cancelled", json!({"requestId": "hangs"})));
    server.wait_for("notifications/cancelled");
    until("every call's end", || {
        let rows = home.journal("activity");
        rows.iter().filter(|row| row["tool"] == "up__work" && row["executed"] != "unknown").count()
            >= CALLS
    });
    assert!(shim.process().peak_memory() < 64 * MIB, "{}", shim.process().peak_memory());

    drop(writer);
    assert_eq!(BufReader::new(unread).split(b'\n').count(), CALLS);
}

#[test]
fn results_of_one_batch_are_bounded_and_those_that_are_dropped_say_so() {
    let home = open_home();
    Counting::add(&home, "up", &["--timeout", "10m"]);
    let mut agent = home.agent();
    agent.send(&(0..12).map(image).collect());
    let answers = agent.message(Value::is_array);
    let answers = answers.as_array().unwrap().iter().cloned().map(Answer);
    let (whole, dropped): (Vec<_>, Vec<_>) = answers.partition(|answer| answer.code().is_none());
    assert!(whole.len() <= 8 && whole.len() + dropped.len() == 12, "{}", whole.len());
    let dropped = dropped.iter().find(|answer| answer.text().contains("batch")).unwrap();
    dropped.failed("too_large", "yes");
}
