//! Gateways that speak HTTP and that the drill starts, the kinds of finding, and targets that hang.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sealpoint_testkit::{Run, binary, until};
use serde_json::json;

use super::{Bench, WINDOW, python, text};

fn repository(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(file)
}

/// The guide's target file, with the test gateway and its `flags` as the reader's own.
fn from_the_guide(flags: &str) -> Bench {
    let (bench, guide) = (Bench::empty(), repository("docs/guides/drill.md"));
    let guide = fs::read_to_string(guide).unwrap();
    let target = guide.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    assert!(target.lines().count() <= 10);
    fs::write(bench.path("target.toml"), target).unwrap();
    let script = format!(
        "#!/bin/sh\ncase $1 in\nlock) : > locked;;\nunlock) /bin/rm locked;;\n\
         serve) shift; exec '{}' -IS '{}' \"$@\" {flags};;\nesac\n",
        python(),
        repository("tests/gateway/web.py").display()
    );
    fs::write(bench.path("my-gateway"), script).unwrap();
    fs::set_permissions(bench.path("my-gateway"), fs::Permissions::from_mode(0o755)).unwrap();
    bench.set("window", json!(WINDOW));
    bench
}

#[test]
fn each_planted_fault_gets_its_kind_and_each_sound_gateway_passes() {
    let repeat = Run::program(python()).arg(repository("tests/gateway/repeat.py"));
    repeat.arg(binary()).arg("1").env("PATH", std::env::var_os("PATH").unwrap()).ok();
}

#[test]
fn report_names_the_call_and_the_change_and_an_accepted_kind_fails_nothing() {
    let bench = from_the_guide("--fault resends-lost");
    let drill = |kind: &str| bench.drill(&["lost-reply", "half-line"]).args(&["--accept", kind]);
    drill("lek").exits(2).says("the kinds are");
    drill("leak").exits(1).says("FAIL: lost-reply: duplicate: ").says("Send a call once");
    let (report, call) = (bench.report(), bench.call_in(1, "failed"));
    let finding = &report["cases"][1]["findings"][0];
    assert_eq!((&finding["call"], &finding["at"]), (&call["id"], &call["arrivals"][1]));
    assert_eq!((&report["version"], &finding["kind"]), (&json!(1), &json!("duplicate")));
    assert_eq!(bench.named("cases", "not_applicable"), ["half-line"]);
    assert!(bench.evidence("junit.xml").contains(r#"type="duplicate">"#));

    drill("duplicate").ok().says("1 accepted finding");
    assert_eq!(bench.named("checks", "accepted"), ["fresh_arrives_once"]);
    let junit = bench.evidence("junit.xml");
    assert!(junit.contains("<system-out>duplicate, accepted: ") && !junit.contains("<failure"));
    bench.leaves_nothing();
}

#[test]
fn fan_out_that_proves_nothing_is_no_pass_and_stops_no_later_case() {
    let bench = from_the_guide("--fault limits-rate");
    bench.drill(&["fan-out", "lost-reply"]).exits(2).says("20 of 20 calls did not arrive");
    assert_eq!(bench.named("cases", "inconclusive"), ["fan-out"]);
    assert_eq!(bench.named("cases", "pass"), ["lost-reply"]);

    bench.drill(&["half-line"]).exits(2);
    assert!(bench.evidence("junit.xml").contains("<error message=\"none of the chosen"));
}

#[test]
fn receiver_answers_as_told_over_tls_and_finds_the_credential_in_the_query() {
    let bench = from_the_guide("--key-in-query --ca \"$(echo \"$TMPDIR\"/*/receiver-ca.pem)\"");
    bench.set("receiver.tls", json!(true));
    bench.set("receiver.status", json!(201));
    bench.set("receiver.body", json!("made {id}"));
    bench.drill(&["agent-exits"]).exits(2).says("`credential_in`");
    bench.set("receiver.credential_in", json!("query:key"));
    bench.drill(&["agent-exits"]).ok();
    let fresh = bench.call("fresh");
    assert_eq!(text(&fresh["answer"]), format!("HTTP 201 made {}", text(&fresh["id"])));

    bench.drill(&["agent-exits"]).args(&["--window", "1ms"]).exits(2).says("too short");
    assert_eq!(bench.named("checks", "pass"), [""; 0]);
}

#[test]
fn process_that_the_drill_inherits_from_its_shell_lives_on() {
    let bench = from_the_guide("");
    let script = r#"(while [ -d "$0" ] && [ ! -e "$0/go" ]; do /bin/sleep 0.1; done; : > "$0/alive") \
        >/dev/null 2>&1 & exec "$@""#;
    let shell = Run::program("/bin/sh").args(&["-c", script]).arg(bench.path("")).arg(binary());
    let drill = bench.drill_with(shell, &["half-line"]);
    drill.arg("--target").arg(bench.path("target.toml")).exits(2).says("none of the chosen");
    fs::write(bench.path("go"), "").unwrap();
    until("the shell's other process to go on", || bench.path("alive").exists());
    bench.leaves_nothing();
}

#[test]
fn token_in_the_target_file_is_not_kept_and_bad_toml_names_its_key() {
    let (bench, token) = (from_the_guide(""), "q7Zk2vXw9LmP4sRt");
    bench.set("headers", json!([format!("X-Token: {token}")]));
    bench.set("setup", json!(["/bin/sh", "-c", format!("echo refused {token}; exit 1")]));
    bench.drill(&["agent-exits"]).exits(2).says("refused [REDACTED]");
    assert!(!bench.evidence("report.json").contains(token));

    fs::write(bench.path("target.toml"), "window = \"1s\"\ntool = fetch\n").unwrap();
    bench.drill(&[]).exits(2).says("line 2: ").says("(at \"tool\")");
}

#[test]
fn target_that_hangs_ends_in_time_and_leaves_no_process() {
    let escapes = "/usr/bin/setsid /bin/sleep 600 & exec /bin/sleep 600";
    let hangs = json!(["/bin/sh", "-c", escapes, "{id}"]);
    std::thread::scope(|scope| {
        for (key, said) in [
            ("start", "not ready within 3s"),
            ("ready", "`ready` did not end within 3s"),
            ("setup", "within 3s"),
            ("agent", "within 3s"),
            ("", "within 3s"),
        ] {
            let hangs = hangs.clone();
            scope.spawn(move || {
                let bench = from_the_guide("--fault silent");
                bench.set("timeout", json!("3s"));
                if key == "agent" {
                    bench.remove("http");
                }
                if !key.is_empty() {
                    bench.set(key, hangs);
                }
                bench.drill(&[]).exits(2).says(said);
                bench.leaves_nothing();
            });
        }
    });
}
