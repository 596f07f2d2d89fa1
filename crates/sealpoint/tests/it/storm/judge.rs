//! Holds the receiver's arrivals against when each call was written, its answer, and the log.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use sealpoint_testkit::{Home, Output, Run};
use serde_json::Value;

use super::agent::Call;

/// The owner's own visits. All that an epoch sent lies before its `CLOSED`.
pub const FLUSH: &str = "/owner/flush";
pub const CLOSED: &str = "/owner/closed";

impl Call {
    fn written_while_locked(&self) -> bool {
        self.written.0 == self.written.1 && self.written.0.is_multiple_of(2)
    }

    /// The last epoch, counted from 1, whose unlock had begun when the call was written.
    fn last_epoch(&self) -> usize {
        self.written.1.div_ceil(2)
    }

    fn said(&self, executed: &str) -> bool {
        self.executed.as_deref() == Some(executed)
    }
}

/// One in `share` of the calls must have arrived, and as many must have been written while locked.
pub fn judge(calls: &[Call], paths: &[String], home: &Home, share: usize) {
    let mut arrivals = HashMap::<&str, Vec<usize>>::new();
    for (closed, paths) in paths.split(|path| path == CLOSED).enumerate() {
        for path in paths.iter().filter(|path| *path != FLUSH) {
            arrivals.entry(path).or_default().push(closed + 1);
        }
    }
    let journal = at_length(home.owner(&["journal", "activity", "--json"])).exits(0).stdout;
    let rows = journal.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let allowed: HashSet<_> = rows
        .filter(|row| row["decision"] == "allowed" && row["executed"] != "no")
        .map(|row| row["target"].as_str().unwrap().replace("POST ", ""))
        .collect();

    let epochs = |call: &Call| arrivals.get(call.path.as_str()).map_or(&[][..], Vec::as_slice);
    let arrived = |call: &Call| !epochs(call).is_empty();
    let count = |what: &str, which: &dyn Fn(&Call) -> bool| {
        let found: Vec<_> = calls.iter().filter(|call| which(call)).collect();
        println!("{:>7} {what}", found.len());
        found
    };
    count("calls", &|_| true);
    let locked = count("written while locked", &Call::written_while_locked);
    let sent = count("arrived", &arrived);
    count("answered as not run", &|call| call.said("no"));
    count("answered as unknown", &|call| call.said("unknown"));
    count("lost their shim", &|call| call.executed.is_none());

    let mut faults = Vec::new();
    let mut forbid = |what: &str, which: &dyn Fn(&Call) -> bool| {
        faults.extend(count(what, which).first().map(|call| {
            let (path, written, epochs) = (&call.path, call.written, epochs(call));
            format!("{what}: first {path}, written in phases {written:?}, in epochs {epochs:?}")
        }));
    };
    forbid("stale arrivals", &|call| {
        epochs(call).iter().any(|epoch| call.written_while_locked() || *epoch > call.last_epoch())
    });
    forbid("duplicates", &|call| epochs(call).len() > 1);
    forbid("arrivals without a row", &|call| arrived(call) && !allowed.contains(&call.path));
    forbid("false answers", &|call| call.said(if arrived(call) { "no" } else { "yes" }));
    assert!(faults.is_empty(), "{faults:#?}");
    assert_eq!(arrivals.len(), sent.len(), "something arrived that no agent wrote");
    assert!(locked.len().min(sent.len()) >= calls.len() / share, "the storm proved too little");

    let report = at_length(home.sp(&["audit", "verify", "--json"])).exits(0).json();
    println!("{} rows verify, with {} unclean stops", report["rows"], report["unclean_stop_count"]);
}

/// Reading a long storm's log can outlast the kit's timeout.
fn at_length(command: Run) -> Output {
    let mut running = command.spawn();
    while running.process().is_alive() {
        std::thread::sleep(Duration::from_millis(20));
    }
    running.wait()
}
