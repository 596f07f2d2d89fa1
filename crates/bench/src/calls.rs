//! Calls through `sp mcp`, beside the floor and beside a bare server on the TypeScript SDK.

use std::time::Instant;

use crate::floor;
use crate::rig::{MIB, Rig, agent, memory, sp};
use crate::table::Goal::{AtLeast, AtMost, Unset};
use crate::table::Unit::{Bytes, PerSecond, Seconds};
use crate::table::{ROUNDS, alone, beside, median, quantile, rounds, samples, timed};

const SDK: &str = "TypeScript SDK";
const CALLS: usize = 1500;
const WIDTH: usize = 32;

pub fn one() {
    let rig = Rig::new();
    let (mut ours, mut peer) = (agent(&rig.home), rig.peer());
    // The peer gets the time to compile its hot code.
    (0..3 * CALLS)
        .for_each(|_| [&mut ours, &mut peer].into_iter().for_each(|client| client.call()));
    let [mut floors, mut medians, mut tails] = [const { Vec::new() }; 3];
    let mut parts = [const { Vec::new() }; 4];
    for _ in 0..ROUNDS {
        let floor = [floor::sync(&rig), floor::pipes(), floor::socket(), floor::direct_post(&rig)];
        parts.iter_mut().zip(floor).for_each(|(part, figure)| part.push(figure));
        let (ours, peer) = (samples(CALLS, || ours.call()), samples(CALLS, || peer.call()));
        floors.push((median(&ours), floor.iter().sum()));
        medians.push((median(&ours), median(&peer)));
        tails.push((quantile(&ours, 0.99), quantile(&peer, 0.99)));
    }
    let [sync, pipes, socket, post] = parts.map(|part| (median(&part) * 1e6).round());
    let floor = format!("Sync {sync} + pipes {pipes} + socket {socket} + POST {post}");
    beside("One call, median", &floor, Seconds, &floors, AtMost(1.5));
    beside("One call, median", SDK, Seconds, &medians, AtMost(0.5));
    beside("One call, p99", SDK, Seconds, &tails, AtMost(0.2));
}

/// Two homes take turns, call by call. The rules that don't match start and end as the call's path does.
pub fn ruled() {
    let (plain, ruled) = (Rig::new(), Rig::new());
    let other = |n: usize| match n % 3 {
        0 => format!("POST /orders/{n}/**"),
        1 => format!("GET,POST /*/{n}/orders"),
        _ => format!("POST /orders{n} if body.quantity <= {n}"),
    };
    let last = r#"POST /orders if body.quantity <= 5 && body.item != "car""#.to_owned();
    let edit = ruled.home.owner(&["action", "edit", "api", "--limit", "100000000/1h"]);
    let rules = (1..100).map(other).chain([last]);
    rules.fold(edit, |edit, rule| edit.arg("--allow").arg(rule)).ok();
    let mut clients = [agent(&ruled.home), agent(&plain.home)];
    let mut round = || {
        let turns = (0..CALLS).map(|_| clients.each_mut().map(|client| timed(|| client.call())));
        let (with, without): (Vec<_>, Vec<_>) =
            turns.map(|[with, without]| (with, without)).unzip();
        (median(&with), median(&without))
    };
    round();
    let work = "One call with 100 rules, a condition and a limit, median";
    beside(work, "With none", Seconds, &rounds(round), AtMost(1.1));
}

pub fn many() {
    let rig = Rig::new();
    let (mut ours, mut peer, daemon) = (agent(&rig.home), rig.peer(), rig.home.daemon());
    [&mut ours, &mut peer].into_iter().for_each(|client| client.call());
    let idle = (memory(&daemon, "VmRSS:"), memory(&peer.process(), "VmRSS:"));
    peer.load(WIDTH, 3.0);
    let rates = rounds(|| (ours.load(WIDTH, 1.0), peer.load(WIDTH, 1.0)));
    beside("32 calls in flight", SDK, PerSecond, &rates, AtLeast(10.0));
    let peaks = (memory(&daemon, "VmHWM:"), memory(&peer.process(), "VmHWM:"));
    for (when, (ours, peer), most) in [("idle", idle, 20.0), ("at its peak", peaks, 50.0)] {
        let work = format!("The daemon's memory, {when} (the SDK server's: {:.0} MiB)", peer / MIB);
        alone(&work, Bytes, &[ours], AtMost(most * MIB));
    }
    let shim = memory(&ours.process(), "RssAnon:");
    alone("The shim's own memory, after that load", Bytes, &[shim], AtMost(5.0 * MIB));
}

pub fn start() {
    let rig = Rig::new();
    let times = rounds(|| (timed(|| agent(&rig.home)), timed(|| rig.peer())));
    beside("Start to `tools/list`", SDK, Seconds, &times, AtMost(0.01));
}

/// The agent's first refusal comes after the gate has closed, so it bounds when that was.
pub fn lock() {
    let rig = Rig::new();
    let round = |_| {
        rig.home.unlock();
        let mut agent = agent(&rig.home);
        agent.load(WIDTH, 0.2);
        agent.begin(WIDTH);
        std::thread::scope(|scope| {
            let loaded = scope.spawn(|| {
                while agent.is_served() {
                    agent.begin(1);
                }
                Instant::now()
            });
            std::thread::sleep(std::time::Duration::from_millis(200));
            let began = Instant::now();
            let returned = timed(|| assert!(sp(&rig.home, "lock").status().unwrap().success()));
            ((loaded.join().unwrap() - began).as_secs_f64(), returned)
        })
    };
    let (refused, returned): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
    let work = "`sp lock` under load, from its start to the first refusal";
    alone(work, Seconds, &refused, AtMost(0.01));
    alone("The same, until it returns with its rows signed", Seconds, &returned, Unset);
}
