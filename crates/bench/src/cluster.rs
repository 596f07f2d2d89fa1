//! One and three replicas on a PostgreSQL that syncs each commit, beside the file store.

use std::thread;

use sealpoint_testkit::{Home, Postgres, until};

use crate::client::Client;
use crate::rig::{Rig, agent, memory, sp};
use crate::table::Goal::{AtMost, Unset};
use crate::table::Unit::{Bytes, Count, PerSecond, Seconds};
use crate::table::{alone, beside, median, rounds, samples, timed};

const CALLS: usize = 500;
const WIDTH: usize = 32;
/// About what one call's two rows take.
const ROW_BYTES: usize = 1500;

/// The median time of one small insert, as pgbench measures it.
fn commit(database: &Postgres) -> f64 {
    let insert = format!("INSERT INTO floor (row) VALUES ('{}'::bytea)", "x".repeat(ROW_BYTES));
    median(&database.time_each(&insert, CALLS))
}

/// All at once, each with its share of the calls in flight.
fn rate(clients: &mut [Client]) -> f64 {
    let width = WIDTH.div_ceil(clients.len());
    thread::scope(|scope| {
        let loads: Vec<_> =
            clients.iter_mut().map(|it| scope.spawn(move || it.load(width, 1.0))).collect();
        loads.into_iter().map(|load| load.join().unwrap()).sum()
    })
}

fn compare(size: &str, files: &Rig, homes: &[&Home], database: &Postgres) {
    let mut on_files = [agent(&files.home)];
    let mut ours: Vec<_> = homes.iter().map(|home| agent(home)).collect();
    let mut round = || {
        let (replica, file) =
            (samples(CALLS, || ours[0].call()), samples(CALLS, || on_files[0].call()));
        [median(&replica), median(&file), commit(database)]
    };
    round();
    let medians = rounds(round);
    let whole: Vec<_> = medians.iter().map(|[replica, file, _]| (*replica, *file)).collect();
    let added: Vec<_> =
        medians.iter().map(|[replica, file, commit]| (replica - file, *commit)).collect();
    beside(&format!("One call, median, {size}"), "On files", Seconds, &whole, Unset);
    beside("What that adds", "One commit", Seconds, &added, AtMost(1.0));

    let rates = rounds(|| (rate(&mut ours), rate(&mut on_files)));
    beside(&format!("32 calls in flight, {size}"), "On files", PerSecond, &rates, Unset);

    // Each has calls to sign, as after real work.
    let lock = |home: &Home, clients: &mut [Client]| {
        clients.iter_mut().for_each(Client::call);
        let took = timed(|| assert!(sp(home, "lock").status().unwrap().success()));
        home.unlock();
        took
    };
    let locks = rounds(|| (lock(homes[0], &mut ours), lock(&files.home, &mut on_files)));
    beside(&format!("`sp lock`, {size}"), "On files", Seconds, &locks, Unset);
    alone("The same", Seconds, &locks.iter().map(|it| it.0).collect::<Vec<_>>(), AtMost(0.1));
}

/// What the database spends on each call under load, from which its limit follows.
fn cost(homes: &[&Home], database: &Postgres) {
    let mut ours: Vec<_> = homes.iter().map(|home| agent(home)).collect();
    let figure = |sql: &str| database.sql(sql).parse::<f64>().unwrap();
    let used = || {
        let wal = figure("SELECT pg_current_wal_lsn() - '0/0'");
        let tables = figure("SELECT pg_database_size(current_database())");
        [database.cpu_seconds(), wal, tables, figure("SELECT txid_current()")]
    };
    let before = used();
    let calls: f64 = rounds(|| rate(&mut ours)).iter().sum();
    let (loaded, idle) = (used(), timed(|| thread::sleep(std::time::Duration::from_secs(5))));
    let [cpu, wal, tables, commits] = [0, 1, 2, 3].map(|at| (loaded[at] - before[at]) / calls);
    let polling = (database.cpu_seconds() - loaded[0]) / idle / homes.len() as f64;
    alone("PostgreSQL's processor time for each call, under that load", Seconds, &[cpu], Unset);
    alone("The same for each idle replica, each second", Seconds, &[polling], Unset);
    alone("Its commits for 1,000 calls", Count, &[commits * 1000.0], Unset);
    alone("Its write-ahead log for 1,000 calls", Bytes, &[wal * 1000.0], Unset);
    alone("Its tables for 1,000 calls", Bytes, &[tables * 1000.0], Unset);
}

pub fn run() {
    let database = Postgres::with(&["fsync=on", "shared_buffers=128MB"]);
    database.sql("CREATE TABLE floor (id bigserial PRIMARY KEY, row bytea)");
    let (files, first) = (Rig::new(), Rig::new());
    first.home.join(&database.url());
    first.home.unlock();
    compare("one replica", &files, &[&first.home], &database);

    let others = ["b", "c"].map(|name| first.home.replica(name));
    for home in &others {
        home.start();
        until("the replica to open", || home.state() == "open");
    }
    let homes = [&first.home, &others[0], &others[1]];
    compare("three replicas", &files, &homes, &database);
    cost(&homes, &database);
    alone("A replica's memory after that", Bytes, &[memory(&others[0].daemon(), "VmRSS:")], Unset);
}
