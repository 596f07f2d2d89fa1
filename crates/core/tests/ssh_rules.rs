//! Holds the rules on commands against what real shells make of the same text.
//!
//! A shell runs each command in a throwaway folder, where the only programs are `ok` and `rm`, and
//! both do nothing but print their arguments.

// A panic is how a test fails.
#![allow(clippy::indexing_slicing, clippy::unwrap_used)]

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use sealpoint_core::rules::Rules;
use sealpoint_core::ssh::rule::judge;
use sealpoint_core::ssh::shell::{self, Word};

const FILES: [&str; 3] = ["a", "ok", "rm"];
const PLAIN: &[&str] = &[" ", " ", " ", "\t", "a", "a", "b", "rm", "é", "-", ":", "%", "^", ","];
const SYNTAX: &[&str] = &[
    "'", "\"", "\\", "\n", "\\\n", "\r", ";", "&&", "|", ">b", "<a", "(", ")", "$", "$x",
    "$(rm a)", "`rm a`", "$'", "${IFS}", "#", "!", "=", "x=", "*", "?", "[a]", "{a,b}", "{", "}",
    "~", ";rm a",
];

/// What each program that ran was given, its own name first.
fn run(shell: &str, command: &str) -> Vec<Vec<String>> {
    let dir = tempfile::tempdir().unwrap();
    let program = "#!/bin/sh\nprintf '%s\\0' \"${0##*/}\" \"$@\"; printf '\\1'\n";
    // A child writes the programs: a file that this process had open could not be run by another
    // test's child.
    let mut install = Command::new("/bin/sh");
    install.args(["-c", r#"for f in a ok rm; do printf %s "$0" > $f; done"#, program]);
    assert!(install.current_dir(&dir).status().unwrap().success());
    for name in ["ok", "rm"] {
        fs::set_permissions(dir.path().join(name), fs::Permissions::from_mode(0o700)).unwrap();
    }
    let mut sh = Command::new(shell);
    sh.args(["-c", command]).current_dir(&dir).stdin(Stdio::null()).env_clear();
    let printed = sh.env("PATH", dir.path()).env("HOME", dir.path()).output().unwrap().stdout;
    assert_eq!(fs::read_dir(&dir).unwrap().count(), FILES.len(), "{command:?} made a file");
    let words = |run: &str| run.split_terminator('\0').map(str::to_owned).collect();
    String::from_utf8_lossy(&printed).split_terminator('\u{1}').map(words).collect()
}

fn commands() -> impl Strategy<Value = String> {
    let piece = || prop_oneof![3 => select(PLAIN), 1 => select(SYNTAX)].prop_map(str::to_owned);
    let quoted = (select(&["'", "\""][..]), prop::collection::vec(piece(), 0..4))
        .prop_map(|(quote, inside)| format!("{quote}{}{quote}", inside.concat()));
    let escaped = select(SYNTAX).prop_map(|syntax| format!("\\{syntax}"));
    let rest = prop::collection::vec(prop_oneof![6 => piece(), 2 => quoted, 1 => escaped], 0..6);
    let starts =
        &["ok ", "ok ", "ok a", "o'k' ", "rm ", "\\r\"m\" ", "./rm ", "r? ", "x=a rm ", " "];
    (select(&starts[..]), rest).prop_map(|(start, rest)| format!("{start}{}", rest.concat()))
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
    let plain = |command: &str| -> Option<Vec<String>> {
        let words = shell::words(command)?.into_iter().map(|word| match word {
            Word::Plain(word) => Some(word),
            Word::Expanding => None,
        });
        words.collect::<Option<Vec<_>>>().filter(|words| ["ok", "rm"].contains(&&*words[0]))
    };
    check(|command| plain(command).is_some(), |command, ran| ran == [plain(command).unwrap()]);
}

#[test]
fn allowed_command_runs_one_program_and_that_as_the_rule_says() {
    let rules = rules(&["ok *", "rm a*"], &[]);
    check(
        |command| judge(&rules, command).is_ok(),
        |_, ran| match ran {
            [words] => words[0] == "ok" || words.len() == 2 && words[1].starts_with('a'),
            _ => false,
        },
    );
}

#[test]
fn command_that_asks_nobody_never_runs_what_confirm_names() {
    let rules = rules(&["*"], &["rm a"]);
    check(
        |command| judge(&rules, command).is_ok_and(|asking| asking.is_empty()),
        |_, ran| !ran.iter().any(|words| words.starts_with(&["rm".into(), "a".into()])),
    );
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
