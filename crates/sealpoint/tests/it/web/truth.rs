//! What the page says when the log is broken, the connection is lost or the daemon is frozen.

use std::fs;

use sealpoint_testkit::{Home, Receiver};

use super::{Browser, Kind, serve};

const SEGMENT: &str = "audit/0000000000000001.log";

in_both_browsers!(lost_connection_keeps_the_sign_in_and_a_frozen_daemon_is_locked);

/// Changes a byte of the second row, or changes it back.
fn flip(home: &Home) {
    let segment = home.dir().join(SEGMENT);
    let mut bytes = fs::read(&segment).unwrap();
    let second_row = bytes.iter().position(|byte| *byte == b'\n').unwrap() + 1;
    bytes[second_row] ^= 1;
    fs::write(&segment, bytes).unwrap();
}

#[test]
fn broken_log_shows_its_place_the_way_out_and_the_journals() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.agent().post("/before").ok();
    home.stop();
    flip(&home);
    let console = serve(&home);
    let mut page = Browser::signed_in(Kind::CHROMIUM, &console);
    page.sees("row 2 was changed").sees("(0000000000000001.log, line 2)").sees("sp audit accept");
    page.assert_accessible().photograph("broken").press("2").sees("/before");

    home.owner(&["audit", "accept"]).ok();
    page.press("7").sees("verified").misses("sp audit accept");
}

#[test]
fn banner_follows_the_last_verification_and_security_follows_the_setting() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let console = serve(&home);
    let mut page = Browser::signed_in(Kind::CHROMIUM, &console);
    page.press("7").sees("verified").sees("No program asks first").assert_usable("security");
    home.configure("session-approval", "ask");
    page.sees("Every program asks first");
    home.lock();
    page.sign_in().sees("verified");
    flip(&home);
    page.click("Verify again").sees("The audit log fails verification");
    flip(&home);
    page.click("Verify again").sees("verified").misses("fails verification");
}

fn lost_connection_keeps_the_sign_in_and_a_frozen_daemon_is_locked(kind: Kind) {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut console = serve(&home);
    let mut page = Browser::signed_in(kind, &console);
    console.process.process().freeze();
    page.sees("no connection").sees("The vault may be open").misses("stopped").sees("Sign out");
    console.process.process().thaw();
    page.misses("no connection").press("4").sees("sign in");

    let daemon = home.daemon();
    daemon.freeze();
    page.sees("The daemon does not answer").photograph("frozen").click("Lock");
    page.sees("The daemon did not answer and was killed").sees("Sealpoint has stopped");
    daemon.wait_for_exit();
    console.process.wait().exits(0);
}
