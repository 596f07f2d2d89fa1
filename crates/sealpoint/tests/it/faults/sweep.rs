//! Finds the stages of a day in a clean run, then lives that day again for each fault at each stage.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use sealpoint_core::limits::LOG_PREALLOCATED_BYTES;

use super::day::Day;
use super::day::Step::{self, *};
use super::disk::Fault;
use super::judge::{self, Record};
use super::sample::{Past, Sample};

/// Set, it runs every trial and not a fixed sample.
const ALL: &str = "SP_TEST_ALL_FAULTS";
/// A trial mostly waits.
const AT_ONCE: usize = 4;

#[derive(Debug)]
struct Trial {
    step: usize,
    /// Within the step, from 1.
    stage: usize,
    fault: Fault,
}

/// The trace of each step, when nothing fails.
fn rehearse(sample: &Sample, steps: &[Step]) -> Vec<Vec<String>> {
    let mut day = Day::new(sample, "clean".into());
    let stages = steps.iter().map(|step| {
        let before = day.disk.trace().len();
        day.take(*step);
        day.disk.trace().split_off(before)
    });
    let stages = stages.collect();
    assert_eq!(day.disk.images().len(), 1, "a write went past the library, or was never synced");
    stages
}

fn makes_room(stage: &str) -> bool {
    let bytes: u64 = stage.rsplit(' ').next().unwrap().parse().unwrap();
    stage.starts_with("write") && LOG_PREALLOCATED_BYTES.contains(&bytes)
}

fn trials(steps: &[Step], struck: &[Step], stages: &[Vec<String>]) -> Vec<Trial> {
    let mut trials = Vec::new();
    for (step, stages) in stages.iter().enumerate().filter(|(n, _)| struck.contains(&steps[*n])) {
        println!("{:?}, {} stages: {}", steps[step], stages.len(), stages.join(", "));
        assert!(!stages.is_empty());
        // A crowd's other stages are those of any call.
        let wanted = match steps[step] {
            Crowd => {
                let room = stages.iter().position(|stage| makes_room(stage)).expect("room");
                room - 1..room + 2
            }
            _ => 0..stages.len(),
        };
        for at in wanted {
            let trial = |fault: &Fault| Trial { step, stage: at + 1, fault: *fault };
            trials.extend(Fault::at(&stages[at]).iter().map(trial));
        }
    }
    trials
}

fn live(day: &mut Day, steps: &[Step], trial: &Trial) -> Vec<Record> {
    let (before, rest) = steps.split_at(trial.step);
    before.iter().for_each(|step| day.take(*step));
    day.disk.plan(trial.stage, trial.fault);
    day.take(rest[0]);
    day.disk.mend();
    if !trial.fault.kills() {
        day.probe();
    }
    // After the other faults, the power fails before a later sync can make up for them.
    if trial.fault == Fault::Full && !matches!(rest[0], Start | Stop) {
        rest[1..].iter().for_each(|step| day.take(*step));
        judge::nothing_is_missed_silently(day);
    }
    let survived = !trial.fault.kills() && day.is_running();
    day.kill();
    if survived && day.sample.past == Past::Torn {
        let report = day.home.sp(&["audit", "verify", "--json"]).ok().json();
        assert_ne!(report["unclean_stops"][0]["torn_bytes"].as_u64().unwrap(), 0);
    }
    let mut records = judge::power_cut(day);
    day.recover();
    day.kill();
    records.extend(judge::power_cut(day));
    records
}

/// Runs every `stride`th trial, or all of them, and gives what came of each.
pub fn run_sample<T: Sync, R: Send>(
    trials: &[T],
    stride: usize,
    run: impl Fn(usize, &T) -> R + Sync,
) -> Vec<R> {
    let stride = if std::env::var_os(ALL).is_some() { 1 } else { stride };
    let waiting = Mutex::new(trials.iter().enumerate().step_by(stride));
    let next = || waiting.lock().unwrap().next();
    let results = Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| {
                while let Some((number, trial)) = next() {
                    let result = run(number, trial);
                    results.lock().unwrap().push(result);
                }
            });
        }
    });
    results.into_inner().unwrap()
}

/// Strikes the steps in `struck`. The sample is every `stride`th trial.
fn sweep(past: Past, steps: &[Step], struck: &[Step], stride: usize) {
    let sample = Sample::new(past);
    let trials = trials(steps, struck, &rehearse(&sample, steps));
    let lived = run_sample(&trials, stride, |number, trial| {
        let mut day = Day::new(&sample, number.to_string());
        let records = catch_unwind(AssertUnwindSafe(|| live(&mut day, steps, trial)));
        let (step, hit) = (steps[trial.step], day.disk.struck());
        let name = format!("{:?} in {step:?} at {}: {hit}", trial.fault, trial.stage);
        (name, day.calls, records.ok())
    });

    sample.receiver.wait_until_idle();
    let mut arrived = HashMap::<_, Vec<_>>::new();
    for request in sample.receiver.requests() {
        arrived.entry(request.target.clone()).or_default().push(request);
    }
    let (mut failed, mut missed, mut states) = (Vec::new(), 0, 0);
    for (name, calls, records) in &lived {
        let holds =
            |records: &Vec<_>| catch_unwind(|| judge::arrivals(calls, records, &arrived)).is_ok();
        failed.extend((!records.as_ref().is_some_and(holds)).then_some(name));
        missed += usize::from(name.ends_with("missed"));
        states += records.as_ref().map_or(0, Vec::len);
    }
    println!("{} of {} trials, {missed} missed, {states} disk states", lived.len(), trials.len());
    assert!(failed.is_empty(), "{failed:#?}");
    // Rows that happen to share a write make a step shorter than in the rehearsal.
    assert!(missed * 2 < lived.len(), "most faults never struck");
}

const DAY: &[Step] = &[Start, Unlock, Call, Sign, Change, Rekey, Lock, Stop];

#[test]
fn no_fault_in_an_unlock_or_a_call_lets_anything_out_unrecorded_or_twice() {
    sweep(Past::Closed, DAY, &[Start, Unlock, Call, Sign], 3);
}

#[test]
fn no_fault_in_a_vault_write_loses_a_secret_or_misleads_the_owner() {
    sweep(Past::Closed, DAY, &[Change, Rekey, Lock, Stop], 7);
}

#[test]
fn no_fault_in_a_busy_logs_room_loses_a_row() {
    sweep(Past::Closed, &[Start, Unlock, Crowd, Call, Sign, Stop], &[Crowd, Call, Sign], 7);
}

#[test]
fn no_fault_in_a_command_without_a_daemon_loses_a_secret() {
    sweep(Past::Closed, &[SecretSet], &[SecretSet], 11);
}

#[test]
fn after_any_fault_in_sp_passphrase_the_old_or_the_new_one_opens_the_vault() {
    sweep(Past::Closed, &[Passphrase], &[Passphrase], 23);
}

#[test]
fn no_row_rests_on_what_a_killed_writer_never_synced() {
    sweep(Past::Unsynced, &[Start, Stop], &[Start], 3);
}

#[test]
fn a_second_crash_does_not_turn_a_torn_row_into_damage() {
    sweep(Past::Torn, &[Start, Stop], &[Start], 3);
}

#[test]
fn no_fault_at_the_start_of_a_segment_loses_its_rows() {
    sweep(Past::Filled, &[Start, Stop], &[Start], 11);
}
