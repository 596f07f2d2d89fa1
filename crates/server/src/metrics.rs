//! `/healthz` and `/metrics`. Anyone may read them, so every label's value comes from an enum.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Mutex;
use std::sync::atomic::Ordering;
use std::time::Duration;

use http::StatusCode;
use sealpoint_core::call_end::CallEnd;
use sealpoint_core::refusal::Code;
use sealpoint_core::reply::State;
use sealpoint_core::sync::hold;
use serde_json::json;

use crate::exchange::{Reply, content};
use crate::{Shared, log, peers};

/// In seconds. A call's time includes its wait for a card.
const BUCKETS: [f64; 11] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rebuff {
    Displaced,
    Slow,
    Handshake,
    Guess,
    Full,
}

/// How often strangers were turned away.
#[derive(Default)]
pub struct Rebuffs(Mutex<BTreeMap<Rebuff, u64>>);

impl Rebuffs {
    pub fn count(&self, why: Rebuff) {
        *hold(&self.0).entry(why).or_default() += 1;
    }

    pub fn all(&self) -> [(&'static str, u64); 5] {
        let counts = hold(&self.0);
        [
            ("displaced", Rebuff::Displaced),
            ("slow", Rebuff::Slow),
            ("handshake", Rebuff::Handshake),
            ("wrong_secret", Rebuff::Guess),
            ("full", Rebuff::Full),
        ]
        .map(|(name, why)| (name, counts.get(&why).copied().unwrap_or(0)))
    }
}

#[derive(Clone, Default)]
pub struct Calls {
    ends: Vec<((CallEnd, Option<Code>), u64)>,
    within: [u64; BUCKETS.len()],
    seconds: f64,
}

impl Calls {
    pub fn count(&mut self, end: CallEnd, code: Option<Code>, took: Duration) {
        match self.ends.iter_mut().find(|(kind, _)| *kind == (end, code)) {
            Some((_, count)) => *count += 1,
            None => self.ends.push(((end, code), 1)),
        }
        self.seconds += took.as_secs_f64();
        for (count, most) in self.within.iter_mut().zip(BUCKETS) {
            *count += u64::from(took.as_secs_f64() <= most);
        }
    }
}

/// Prometheus's text format.
#[derive(Default)]
struct Page {
    text: String,
    family: &'static str,
}

impl Page {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> &mut Self {
        self.family = name;
        self.text += &format!("# HELP sealpoint_{name} {help}\n# TYPE sealpoint_{name} {kind}\n");
        self
    }

    /// `rest` follows the family's name: a suffix, labels, or nothing.
    fn sample(&mut self, rest: &str, value: impl Display) -> &mut Self {
        self.text += &format!("sealpoint_{}{rest} {value}\n", self.family);
        self
    }
}

/// A locked server must stay in the load balancer, to refuse calls for good. A replica that can't serve
/// for another reason must not.
pub fn health(shared: &Shared) -> Reply {
    let (state, is_fit) = (shared.hosted.engine.status().state, peers::hindrance(shared).is_none());
    let status = if is_fit { "ok" } else { "unavailable" };
    let mut reply =
        content("application/json", json!({"status": status, "state": state}).to_string() + "\n");
    if !is_fit {
        *reply.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    }
    reply
}

pub fn report(shared: &Shared) -> Reply {
    let (status, mut page) = (shared.hosted.engine.status(), Page::default());
    page.family("vault_state", "gauge", "1 for the state that the vault is in.");
    for state in [State::Open, State::Locked, State::Quarantined] {
        page.sample(&format!("{{state=\"{state}\"}}"), u8::from(state == status.state));
    }
    let load = shared.hosted.engine.load();
    page.family("sessions", "gauge", "Running sessions.").sample("", load.sessions);
    page.family("cards", "gauge", "Cards that wait for an answer.").sample("", load.cards);
    if let Some(cluster) = shared.hosted.engine.cluster() {
        page.family("replica_healthy", "gauge", "0 while it can't serve, unless for a lock.");
        page.sample("", u8::from(peers::hindrance(shared).is_none()));
        let others = cluster.peers();
        let open = others.iter().filter(|peer| peer.is_open).count();
        page.family("replica_peers", "gauge", "Other replicas that run.");
        page.sample("{state=\"open\"}", open).sample("{state=\"locked\"}", others.len() - open);
        page.family("replica_leases_lost_total", "counter", "Leases that it could not renew.");
        page.sample("", shared.leases_lost.load(Ordering::Relaxed));
    }

    let Calls { ends, within, seconds } = hold(&shared.calls).clone();
    page.family("calls_total", "counter", "Calls that have ended.");
    for ((end, code), count) in &ends {
        let code = code.map_or("none".to_owned(), |code| code.to_string());
        page.sample(&format!("{{outcome=\"{end}\",code=\"{code}\"}}"), count);
    }
    page.family("call_duration_seconds", "histogram", "From a call's arrival to its end.");
    for (count, most) in within.iter().zip(BUCKETS) {
        page.sample(&format!("_bucket{{le=\"{most}\"}}"), count);
    }
    let all: u64 = ends.iter().map(|(_, count)| count).sum();
    page.sample("_bucket{le=\"+Inf\"}", all).sample("_sum", seconds).sample("_count", all);

    let ((strangers, known), room) = (shared.crowd.counts(), shared.crowd.room);
    page.family("connections", "gauge", "Open connections.");
    page.sample("{caller=\"stranger\"}", strangers).sample("{caller=\"known\"}", known);
    page.family("connections_limit", "gauge", "The most connections that may be open.");
    page.sample("{caller=\"stranger\"}", room.strangers).sample("{caller=\"known\"}", room.known);
    page.family(
        "strangers_refused_total",
        "counter",
        "Callers turned away before they were known.",
    );
    for (reason, count) in shared.crowd.rebuffs.all() {
        page.sample(&format!("{{reason=\"{reason}\"}}"), count);
    }
    if let Some(end) = shared.tls.as_ref().and_then(|tls| tls.expiry()) {
        page.family("certificate_expiry_timestamp_seconds", "gauge", "When the certificate ends.");
        page.sample("", end.0.as_second());
    }
    page.family("log_lines_lost_total", "counter", "Lines that standard error did not take.");
    page.sample("", log::lost());
    content("text/plain; version=0.0.4; charset=utf-8", page.text)
}
