//! Measures the `sp` beside this program, in turns with each peer. `scripts/bench` runs it.

// A measurement that can't be made must stop the run, and never yield a figure.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod calls;
mod client;
mod cluster;
mod crowd;
mod floor;
mod http;
mod log;
mod proxy;
mod remote;
mod rig;
mod sandbox;
mod setup;
mod soak;
mod ssh;
mod table;

use std::process::ExitCode;

/// The parts, and whether each runs unasked.
const PARTS: [(&str, fn(), bool); 18] = [
    ("call", calls::one, true),
    ("rules", calls::ruled, true),
    ("load", calls::many, true),
    ("start", calls::start, true),
    ("proxy", proxy::run, true),
    ("ssh", ssh::run, true),
    ("sandbox", sandbox::start, true),
    ("lock", calls::lock, true),
    ("fairness", crowd::fairness, true),
    ("verify", log::verify, true),
    ("long-log", log::long, false),
    ("actions", crowd::actions, false),
    ("export", crowd::export, false),
    ("setup", setup::memory, false),
    ("agents", crowd::agents, false),
    ("remote", remote::run, false),
    ("cluster", cluster::run, false),
    ("soak", soak::run, false),
];

fn main() -> ExitCode {
    let asked: Vec<String> = std::env::args().skip(1).collect();
    if let Some(unknown) = asked.iter().find(|name| PARTS.iter().all(|(part, ..)| part != name)) {
        let parts = PARTS.map(|part| part.0).join(", ");
        eprintln!("there is no part {unknown}; the parts are {parts}");
        return ExitCode::from(2);
    }
    table::heading();
    for (name, part, unasked) in PARTS {
        if asked.iter().any(|wanted| wanted == name) || (asked.is_empty() && unasked) {
            part();
        }
    }
    ExitCode::SUCCESS
}
