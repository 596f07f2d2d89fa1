//! Many actions, many agents, and a modest agent beside a greedy one.

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use sealpoint_core::id::CallId;
use sealpoint_testkit::Home;

use crate::client::{BODY, Client};
use crate::rig::{MIB, Rig, agent, memory, sp};
use crate::table::Goal::{AtMost, Unset};
use crate::table::Unit::{Bytes, PerSecond, Seconds};
use crate::table::{alone, beside, latency, rounds, timed};

const ACTIONS: usize = 1000;
const AGENTS: usize = 500;
/// For one session.
const MOST_IN_FLIGHT: usize = 256;

pub fn actions() {
    let (few, many) = (Rig::new(), Rig::new());
    let mut blueprint = many.home.owner(&["export"]).ok().text();
    for number in 1..ACTIONS {
        write!(blueprint, "\n[actions.api{number}]\nkind = \"http\"\nurl = \"https://api{number}.example.com\"\nsecret = \"token\"\n").unwrap();
    }
    std::fs::write(many.home.scratch("actions.toml"), blueprint).unwrap();
    many.home.owner(&["apply"]).arg(many.home.scratch("actions.toml")).ok();

    let compare = |work: &str, measure: &dyn Fn(&Rig) -> f64| {
        let times = rounds(|| (measure(&many), measure(&few)));
        beside(&format!("{work}, 1,000 actions"), "One action", Seconds, &times, Unset);
    };
    let call = |rig: &Rig, which: String| {
        let arguments = format!(r#"{{{which},"body":{BODY}}}"#);
        let mut agent = agent(&rig.home).calling("http_request", &arguments, "ord_1042");
        latency(500, || agent.call())
    };
    compare("One call by the action's name", &|rig| {
        call(rig, r#""action":"api","path":"/orders""#.into())
    });
    compare("One call by its URL", &|rig| {
        call(rig, format!(r#""url":"http://127.0.0.1:{}/orders""#, rig.target))
    });
    compare("Start to `tools/list`", &|rig| timed(|| agent(&rig.home)));
    compare("Unlock", &|rig| {
        rig.home.lock();
        timed(|| rig.home.unlock())
    });
}

/// Each action has a secret of its own.
pub fn export() {
    let homes = [10 * ACTIONS, ACTIONS, 0].map(|count| {
        let home = Home::fresh();
        let mut blueprint = home.owner(&["export"]).ok().text();
        let give = |command: &[&str], text: String| {
            std::fs::write(home.scratch("given"), text).unwrap();
            home.owner(command).arg(home.scratch("given")).ok();
        };
        for first in (0..count).step_by(ACTIONS) {
            let line = |number| format!("TOKEN_{number}={}\n", CallId::fresh());
            give(&["secret", "import"], (first..first + ACTIONS).map(line).collect());
        }
        for number in 0..count {
            write!(blueprint, "\n[actions.api{number}]\nkind = \"http\"\nurl = \"https://api{number}.example.com\"\nsecret = \"TOKEN_{number}\"\nheader = [\"X-Team: {number}\"]\n").unwrap();
        }
        give(&["apply"], blueprint);
        home
    });
    let export = |home: &Home| {
        let mut export = sp(home, "export");
        export.arg("--passphrase-file").arg(home.passphrase_file());
        latency(3, || assert!(export.status().unwrap().success()))
    };
    let times = rounds(|| homes.each_ref().map(export));
    let whole: Vec<_> = times.iter().map(|[many, few, _]| (*many, *few)).collect();
    beside("`sp export`, 10,000 actions and secrets", "1,000", Seconds, &whole, AtMost(10.0));
    let added: Vec<_> = times.iter().map(|[many, few, none]| (many - none, few - none)).collect();
    beside("The same, less an empty vault's export", "1,000", Seconds, &added, Unset);
}

pub fn agents() {
    let rig = Rig::new();
    let mut agents: Vec<Client> = (0..AGENTS).map(|_| agent(&rig.home)).collect();
    let mut all_at_once = || {
        timed(|| {
            agents.iter_mut().for_each(|agent| agent.begin(1));
            agents.iter_mut().for_each(Client::succeeds);
        })
    };
    let rates: Vec<_> = (0..50).map(|_| AGENTS as f64 / all_at_once()).collect();
    alone("500 agents, each with a call in flight", PerSecond, &rates, Unset);
    peak_memory(&rig, 50.0);
    let round = |_| {
        let times = (timed(|| rig.home.lock()), timed(|| rig.home.unlock()));
        // No healthy agent may be refused as stale.
        all_at_once();
        times
    };
    let (locks, unlocks): (Vec<_>, Vec<_>) = (0..5).map(round).unzip();
    alone("`sp lock` with them", Seconds, &locks, Unset);
    alone("`sp unlock` with them", Seconds, &unlocks, Unset);
}

pub fn fairness() {
    let rig = Rig::new();
    let long = rig.home.scratch("long");
    std::fs::write(long, "A line of a long reply, much as any other.\n".repeat(100_000)).unwrap();
    let long = agent(&rig.home).calling("http_request", r#"{"path":"/long"}"#, "next_offset");
    let loads = [
        ("256 small calls in flight", MOST_IN_FLIGHT, agent(&rig.home)),
        ("40 replies of 4 MB in flight", 40, long),
    ];
    let mut modest = agent(&rig.home);
    for (load, width, mut greedy) in loads {
        let round = || {
            let alone = latency(500, || modest.call());
            let done = AtomicBool::new(false);
            std::thread::scope(|scope| {
                greedy.begin(width);
                scope.spawn(|| {
                    while !done.load(Ordering::Relaxed) {
                        greedy.succeeds();
                        greedy.begin(1);
                    }
                    (0..width).for_each(|_| greedy.succeeds());
                });
                let crowded = latency(500, || modest.call());
                done.store(true, Ordering::Relaxed);
                (crowded, alone)
            })
        };
        let work = format!("One call beside an agent with {load}, median");
        beside(&work, "Alone", Seconds, &rounds(round), AtMost(3.0));
    }
    peak_memory(&rig, 150.0);
}

fn peak_memory(rig: &Rig, most_mib: f64) {
    let peak = memory(&rig.home.daemon(), "VmHWM:");
    alone("The daemon's memory with them, at its peak", Bytes, &[peak], AtMost(most_mib * MIB));
}
