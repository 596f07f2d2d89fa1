//! Holds the rules on commands against what real shells make of the same text.
//!
//! A shell runs each command in a throwaway folder, where the only programs are `ok` and `rm`, and
//! both do nothing but note their arguments.

// A panic is how a test fails.
#![allow(clippy::indexing_slicing, clippy::unwrap_used)]

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use sealpoint_core::limits::{COMMAND_BYTES, LIST_COMMANDS};
use sealpoint_core::rules::Rules;
use sealpoint_core::ssh::rule::judge;
use sealpoint_core::ssh::shell;

const FILES: [&str; 3] = ["a", "ok", "rm"];
const PLAIN: &[&str] = &[" ", " ", " ", "\t", "a", "a", "b", "rm", "é", "-", ":", "%", "^", ","];
const SYNTAX: &[&str] = &[
    "'", "\"", "\\", "\n", "\\\n", "\r", ";", "&&", "|", ">b", "<a", "(", ")", "$", "$x",
    "$(rm a)", "`rm a`", "$'", "${IFS}", "#", "!", "=", "x=", "*", "?", "[a]", "{a,b}", "{", "}",
    "~", ";rm a", "&", "||", "|&", "&>", " 2>&1", ">&2", "2", "10>&1", ">&b", "<<a", "\u{a0}", "]",
    "if ", "@", "+", "\\$", "\\\\", "a[", "@0",
];

/// What each program that ran was given, its own name first.
fn run(shell: &str, command: &str) -> Vec<Vec<String>> {
    let dir = tempfile::tempdir().unwrap();
    let program = "#!/bin/sh\nprintf '%s\\0' \"${0##*/}\" \"$@\" > \"$RUNS/$$\"\n";
    // Each run has a file of its own, since a pipe or a redirection would take its output.
    let runs = tempfile::tempdir().unwrap();
    // A child writes the programs: a file that this process had open could not be run by another
    // test's child.
    let mut install = Command::new("/bin/sh");
    install.args(["-c", r#"for f in a ok rm; do printf %s "$0" > $f; done"#, program]);
    assert!(install.current_dir(&dir).status().unwrap().success());
    for name in ["ok", "rm"] {
        fs::set_permissions(dir.path().join(name), fs::Permissions::from_mode(0o700)).unwrap();
    }
    // Every program inherits stream 9, so `output` also waits for one that runs in the background
    // with its standard streams redirected.
    let mut sh = Command::new("/bin/sh");
    sh.args(["-c", r#"exec "$0" -c "$1" 9>&1"#, shell, command]);
    sh.current_dir(&dir).stdin(Stdio::null()).env_clear();
    sh.env("PATH", dir.path()).env("HOME", dir.path()).env("RUNS", runs.path()).output().unwrap();
    assert_eq!(fs::read_dir(&dir).unwrap().count(), FILES.len(), "{command:?} made a file");
    let words = |run: String| run.split_terminator('\0').map(str::to_owned).collect();
    let files = fs::read_dir(&runs).unwrap().map(|file| fs::read_to_string(file.unwrap().path()));
    files.map(|run| words(run.unwrap())).collect()
}

fn single() -> impl Strategy<Value = String> {
    let piece = || prop_oneof![3 => select(PLAIN), 1 => select(SYNTAX)].prop_map(str::to_owned);
    let quoted = (select(&["'", "\""][..]), prop::collection::vec(piece(), 0..4))
        .prop_map(|(quote, inside)| format!("{quote}{}{quote}", inside.concat()));
    let escaped = select(SYNTAX).prop_map(|syntax| format!("\\{syntax}"));
    let rest = prop::collection::vec(prop_oneof![6 => piece(), 2 => quoted, 1 => escaped], 0..6);
    let starts =
        &["ok ", "ok ", "ok a", "o'k' ", "rm ", "\\r\"m\" ", "./rm ", "r? ", "x=a rm ", " "];
    (select(&starts[..]), rest).prop_map(|(start, rest)| format!("{start}{}", rest.concat()))
}

fn commands() -> impl Strategy<Value = String> {
    let joint =
        select(&[" | ", "|", "; ", " && ", " || ", "\n", " 2>&1 | ", " >/dev/null;", " & "][..]);
    let list = (single(), joint, single()).prop_map(|(a, joint, b)| format!("{a}{joint}{b}"));
    prop_oneof![single(), list]
}

/// Checks what the shells do with each command that `passes`, which must be a good share of them.
fn check(passes: impl Fn(&str) -> bool, holds: impl Fn(&str, &[Vec<String>]) -> bool) {
    let (cases, passed) = (800, Cell::new(0));
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&commands(), |command| {
        if passes(&command) {
            passed.set(passed.get() + 1);
            for shell in ["/bin/sh", "/bin/bash"].into_iter().filter(|sh| Path::new(sh).exists()) {
                let ran = run(shell, &command);
                prop_assert!(holds(&command, &ran), "{shell} ran {ran:?}");
            }
        }
        Ok(())
    });
    outcome.unwrap();
    assert!(passed.get() > cases / 10, "only {} commands were tried", passed.get());
}

fn rules(allow: &[&str], confirm: &[&str]) -> Rules {
    let owned = |rules: &[&str]| rules.iter().map(|rule| (*rule).to_owned()).collect();
    Rules { allow: owned(allow), confirm: owned(confirm), ..Rules::default() }
}

#[test]
fn plain_words_are_exactly_what_the_program_gets() {
    let plain = |line: &str| -> Option<Vec<Vec<String>>> {
        let commands = shell::commands(line).ok()?;
        let known = |words: &Vec<shell::Word>| {
            ["ok", "rm"].contains(&&*words[0].text) && words.iter().all(|word| !word.expands)
        };
        let texts = |words: &Vec<shell::Word>| words.iter().map(|it| it.text.clone()).collect();
        commands.iter().all(known).then(|| commands.iter().map(texts).collect())
    };
    check(
        |line| plain(line).is_some(),
        |line, ran| {
            let read = plain(line).unwrap();
            // Every program succeeds, so only `||` skips one.
            ran.iter().all(|words| read.contains(words))
                && (ran.len() == read.len() || line.contains("||"))
        },
    );
}

#[test]
fn allowed_line_runs_only_what_the_rules_say() {
    let rules = rules(&["ok *", "rm a*"], &[]);
    check(
        |command| judge(&rules, command).is_ok(),
        |_, ran| ran.iter().all(|it| it[0] == "ok" || it.len() == 2 && it[1].starts_with('a')),
    );
}

#[test]
fn command_that_asks_nobody_never_runs_what_confirm_names() {
    let rules = rules(&["*"], &["rm a"]);
    check(
        |command| judge(&rules, command).is_ok_and(|ruling| !ruling.asks()),
        |_, ran| !ran.iter().any(|words| words.starts_with(&["rm".into(), "a".into()])),
    );
}

#[test]
fn grant_of_one_rule_never_runs_what_another_asks_about() {
    let rules = rules(&["*"], &["ok *", "rm *"]);
    check(
        |command| judge(&rules, command).is_ok_and(|ruling| ruling.confirm == ["ok *"]),
        |_, ran| ran.iter().all(|words| words[0] != "rm"),
    );
}

#[test]
fn deep_nesting_is_refused_within_a_small_stack() {
    let judged = std::thread::Builder::new().stack_size(1 << 20).spawn(|| {
        for opener in
            ["(", "$(", "${a:-", "{ ", "{\n", "if ", "while ", "function f { ", "a;", "a|"]
        {
            for depth in [16, 5000] {
                assert!(judge(&rules(&["ok *"], &[]), &opener.repeat(depth)).is_err(), "{opener}");
            }
        }
    });
    judged.unwrap().join().unwrap();
}

#[test]
fn longest_lines_are_read_soon_and_within_a_small_stack() {
    let (done, finished) = mpsc::channel();
    let read = move || {
        for (unit, plain) in [
            ("a[", true),
            ("a[\"\"", true),
            ("{''", true),
            ("a ", true),
            ("if ", true),
            ("2>&1 ", true),
            ("\n", true),
            ("a;", false),
            (";", false),
        ] {
            let line = format!("ok {}a", unit.repeat((COMMAND_BYTES - 4) / unit.len()));
            assert_eq!(shell::commands(&line).is_ok(), plain, "{unit}");
        }
        done.send(()).unwrap();
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(read).unwrap();
    finished.recv_timeout(Duration::from_secs(30)).unwrap();
}

#[test]
fn unread_line_says_why() {
    let list = |commands| "ok 2>&1 &&\n".repeat(commands - 1) + "ok;";
    assert_eq!(shell::commands(&list(LIST_COMMANDS)).unwrap().len(), LIST_COMMANDS);
    for (line, why) in [
        (list(LIST_COMMANDS + 1).as_str(), "more than"),
        ("if ok; then rm a; fi", "a condition"),
        ("ok | { rm a; }", "a group"),
        ("2>&1 while ok", "a loop"),
        ("ok; then rm a", "incomplete"),
        ("ok |", "incomplete"),
        ("ok |& rm a", "incomplete"),
        ("ok \\$'a\\\nb'", "different ways"),
        ("ok 2>&1>&2", "different ways"),
        ("ok <& 0>/dev/null", "different ways"),
        ("a+=b ok", "assignment"),
        ("ok 99999999999>&1", "redirection"),
        ("ok >|/dev/null", "redirection"),
    ] {
        assert!(shell::commands(line).unwrap_err().to_string().contains(why), "{line}");
    }
}

proptest! {
    #[test]
    fn no_text_makes_the_parser_panic(line in "[a-c0-2 \n;&|<>{}'\"\\\\=~*#é$@\\[\\]-]{0,24}") {
        let _ = judge(&rules(&["a *"], &["b *"]), &line);
    }
}

#[test]
fn patterns_match_word_by_word() {
    for (rule, command, allowed) in [
        ("git log *", "git log", true),
        ("git log *", "git log -n 3 *.rs", true),
        ("git log", "git log -p", false),
        ("git * status", "git -C x status", false),
        ("git ** status", "git -C x status", true),
        ("git show HEAD~1", "git show HEAD~1", true),
        ("ls a=*", "ls a=~", false),
        ("cat /var/log/*", "cat /var/log/nginx/error.log", true),
        ("cat /var/log/*", "cat /var/log/../../etc/shadow", false),
        ("ls *", "/tmp/ls", false),
        ("*", "a | b > $c", true),
        ("ls *", "ls 2>&1", true),
        ("ls *", "ls a 2>/dev/null | ls && ls; ls\nls", true),
        ("ls *", "ls > a", false),
        ("ls *", "ls >&a", false),
        ("ls *", "ls &>/dev/null ls", false),
        ("ls a", "ls a 02>&1", false),
        ("ls 2", "ls 2 >&1", true),
        ("ls ls", "ls @0", false),
        ("ls if", "2>&1 ls if", true),
        ("ls a", "ls\u{a0}a", false),
        ("ls 'a\\b' a#b", "ls \"a\\b\" a#b", true),
    ] {
        assert_eq!(judge(&rules(&[rule], &[]), command).is_ok(), allowed, "{rule}: {command}");
    }
}

#[test]
fn destination_is_checked_like_any_address() {
    let read = |to: &str| to.parse::<sealpoint_core::ssh::Destination>().map(|to| to.to_string());
    assert_eq!(read("ann@Example.com").unwrap(), "ann@example.com:22");
    assert_eq!(read("ssh://ann@[::1]:443").unwrap(), "ann@[::1]:443");
    for wrong in ["ann@169.254.169.254", "ann@[fe80::1]", "ann@*.example.com", "@a", "ann@a/b"] {
        assert!(read(wrong).is_err(), "{wrong}");
    }
    assert!(!read("ann:hunter2@example.com").unwrap_err().to_string().contains("hunter2"));
}
