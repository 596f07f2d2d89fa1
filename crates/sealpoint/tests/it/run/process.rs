//! The command's status, signals and terminal are as they would be without `sp run`.

use sealpoint_testkit::{Home, Process, Run, eventually, until};

fn sh(home: &Home, script: &str) -> Run {
    let run = home.sp(&["run", "--", "/bin/sh", "-c", script]);
    run.env("PATH", "/usr/bin:/bin").env("TMPDIR", home.scratch(""))
}

#[test]
fn input_output_and_status_are_the_commands() {
    let home = Home::empty();
    let output = sh(&home, "cat; echo err >&2; exit 42").stdin("in").exits(42);
    assert_eq!((&*output.stdout, &*output.stderr), ("in", "err\n"));
    assert_eq!(sh(&home, "kill -TERM $$").output().code, None);
    home.sp(&["run", "--", "/no/such/program"]).exits(127);
    home.sp(&["run", "--", "/dev/null"]).exits(126);
}

#[test]
fn signal_reaches_the_command() {
    let home = Home::empty();
    let mut run = sh(&home, "trap 'exit 7' TERM; echo ready; while sleep 0.05; do :; done").spawn();
    until("the trap", || run.stdout().contains("ready"));
    run.process().terminate();
    run.wait().exits(7);
}

#[test]
fn command_dies_with_a_killed_run() {
    let home = Home::empty();
    let run = sh(&home, "echo $$; exec sleep 300").spawn();
    let command = Process::find(eventually("a pid", || run.stdout().trim().parse().ok())).unwrap();
    run.process().kill();
    command.wait_for_exit();
}

#[test]
fn command_has_the_terminal_and_outlives_an_interrupt_that_it_catches() {
    let home = Home::empty();
    let script = "trap 'echo caught' INT; test -t 0 && echo ready; \
                  until [ \"$word\" ]; do read word; done; exit $word";
    let mut terminal = sh(&home, script).in_terminal();
    terminal.expect("ready").press("\x03").press("\n").expect("caught").press("5\n");
    assert_eq!(terminal.wait(), Some(5));
}
