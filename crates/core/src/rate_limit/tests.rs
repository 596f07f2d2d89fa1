use std::time::Duration;

use super::ledger::COUNTER_BUCKETS;
use super::*;

fn limits(written: &[&str]) -> Limits {
    let mut limits = Limits::default();
    written.iter().for_each(|limit| limits.add(&"api".parse().unwrap(), None, limit));
    limits
}

fn one(limits: &Limits) -> Demand {
    Demand(limits.meters().map(|meter| (Arc::clone(meter), Amount::whole(1))).collect())
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn wall(at: u64) -> Time {
    "2030-01-01T00:00:00Z".parse::<Time>().unwrap().plus(seconds(at))
}

fn clock(boot: &str, uptime: u64, at: u64) -> Clock {
    Clock::new(Some(boot.into()), seconds(uptime), wall(at))
}

#[test]
fn no_period_holds_more_than_the_limit_and_little_is_lost_to_rounding() {
    let limits = limits(&["1000/10s", "4000/1m"]);
    let mut ledger = Ledger::resume(History::default(), &limits, clock("a", 0, 0));
    let tries = (0..24_000).map(|step| Duration::from_millis(step * 5));
    let passed: Vec<_> = tries.filter(|at| ledger.take(&one(&limits), *at).is_ok()).collect();
    for (max, window) in [(1000, 10), (4000, 60)] {
        assert!(passed.windows(max + 1).all(|run| run[max] - run[0] > seconds(window)));
    }
    assert!(passed.len() > 7900, "{}", passed.len());
    let stored = serde_json::to_string(&ledger.counts(seconds(120), wall(120))).unwrap();
    assert!(stored.matches("first").count() <= COUNTER_BUCKETS);
}

#[test]
fn wall_clock_counts_only_between_boots_and_never_backwards() {
    let limits = limits(&["5/1h"]);
    let mut ledger = Ledger::resume(History::default(), &limits, clock("a", 50, 9000));
    let before = ledger.take(&one(&limits), seconds(50)).unwrap();
    let counts = ledger.counts(seconds(50), wall(9000));
    let after = ledger.take(&one(&limits), seconds(50)).unwrap();
    for (boot, uptime, at, used) in [
        ("a", 60, 0, 2.0),
        ("a", 60, 99_000, 2.0),
        ("a", 3651, 0, 0.0),
        ("b", 99_000, 0, 2.0),
        ("b", 1, 12_599, 2.0),
        ("b", 1, 12_601, 0.0),
    ] {
        // A charge's row may follow the counts that hold it.
        let charges = vec![after.clone(), before.clone()];
        let history = History { counts: Some(counts.clone()), charges };
        let resumed = Ledger::resume(history, &limits, clock(boot, uptime, at));
        assert_eq!(resumed.states(&limits, seconds(uptime))[0].used, used, "{boot} {uptime} {at}");
    }
}

#[test]
fn longer_window_keeps_what_was_used() {
    let (short, long) = (limits(&["1/1m"]), limits(&["1/1h"]));
    let mut ledger = Ledger::resume(History::default(), &short, clock("a", 0, 0));
    ledger.take(&one(&short), seconds(0)).unwrap();
    ledger.adopt(&long);
    ledger.counts(seconds(600), wall(600));
    assert!(ledger.check(&one(&long), seconds(600)).unwrap_err().message.contains("in 51m"));
}

#[test]
fn amounts_are_decimal_and_round_up() {
    let of = |number| Amount::of(number).unwrap();
    assert_eq!(of(0.1).plus(of(0.2)), of(0.3));
    assert_eq!(of(1e-300).to_string(), "0.000000000000000001");
    assert_eq!(of(-0.0), Amount::ZERO);
    assert!(of(1e300).plus(of(1e300)) > of(1e20));
    assert!([-0.01, f64::NAN, f64::INFINITY].into_iter().all(|it| Amount::of(it).is_err()));
}
