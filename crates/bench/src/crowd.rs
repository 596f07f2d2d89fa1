//! Many actions, many agents, and a modest agent beside a greedy one.

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::client::{BODY, Client};
use crate::rig::{MIB, Rig, agent, memory};
use crate::table::Reach::{AtMost, Unset};
use crate::table::Unit::{Bytes, PerSecond, Seconds};
use crate::table::{ROUNDS, alone, beside, median, samples, timed};

const ACTIONS: usize = 1000;
const AGENTS: usize = 500;
/// All that one session may have in flight.
const GREED: usize = 256;

pub fn actions() {
    let (few, many) = (Rig::new(), Rig::new());
    let mut blueprint = many.home.owner(&["export"]).ok().text();
    for number in 1..ACTIONS {
        write!(blueprint, "\n[actions.api{number}]\nkind = \"http\"\nurl = \"https://api{number}.example.com\"\nsecret = \"token\"\n").unwrap();
    }
    std::fs::write(many.home.scratch("actions.toml"), blueprint).unwrap();
    many.home.owner(&["apply"]).arg(many.home.scratch("actions.toml")).ok();

    let compare = |work: &str, measure: &dyn Fn(&Rig) -> f64| {
        let rounds: Vec<_> = (0..ROUNDS).map(|_| (measure(&many), measure(&few))).collect();
        beside(&format!("{work}, 1,000 actions"), "One action", Seconds, &rounds, Unset);
    };
    let call = |rig: &Rig, which: String| {
        let arguments = format!(r#"{{{which},"body":{BODY}}}"#);
        let mut agent = agent(&rig.home).calling("http_request", &arguments, "ord_1042");
        median(&samples(500, || agent.call()))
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
    alone(
        "The daemon's memory with them, at its peak",
        Bytes,
        &[memory(&rig.home.daemon(), "VmHWM:")],
        AtMost(50.0 * MIB),
    );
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
    let greeds = [
        ("256 small calls in flight", GREED, agent(&rig.home)),
        (
            "40 replies of 4 MB in flight",
            40,
            agent(&rig.home).calling("http_request", r#"{"path":"/long"}"#, "next_offset"),
        ),
    ];
    let mut modest = agent(&rig.home);
    for (greed, width, mut greedy) in greeds {
        let round = |_| {
            let alone = median(&samples(500, || modest.call()));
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
                let crowded = median(&samples(500, || modest.call()));
                done.store(true, Ordering::Relaxed);
                (crowded, alone)
            })
        };
        let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
        beside(
            &format!("One call beside an agent with {greed}, median"),
            "Alone",
            Seconds,
            &rounds,
            AtMost(3.0),
        );
    }
    alone(
        "The daemon's memory with them, at its peak",
        Bytes,
        &[memory(&rig.home.daemon(), "VmHWM:")],
        AtMost(150.0 * MIB),
    );
}
