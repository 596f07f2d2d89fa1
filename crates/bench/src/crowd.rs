//! Many actions, many agents, and one greedy agent among modest ones.

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::client::{BODY, Client};
use crate::rig::{MIB, Rig, agent, memory};
use crate::table::Reach::{AtMost, Unset};
use crate::table::Unit::{Bytes, PerSecond, Seconds};
use crate::table::{ROUNDS, alone, beside, median, quantile, samples, timed};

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
    greed(&rig);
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

fn greed(rig: &Rig) {
    let (mut modest, mut greedy, done) =
        (agent(&rig.home), agent(&rig.home), AtomicBool::new(false));
    let waits = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                greedy.load(GREED, 1.0);
            }
        });
        let waits = samples(1000, || modest.call());
        done.store(true, Ordering::Relaxed);
        waits
    });
    for (which, share) in [("median", 0.5), ("worst of 1,000", 1.0)] {
        let work = format!("One call beside an agent with 256 in flight, {which}");
        alone(&work, Seconds, &[quantile(&waits, share)], Unset);
    }
}
