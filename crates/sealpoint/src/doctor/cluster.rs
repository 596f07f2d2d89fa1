//! Whether a replica reaches its database, and the others run.

use sealpoint_cluster::membership;
use sealpoint_store::Home;

use super::Check;
use crate::cluster::state_of;

const NAME: &str = "cluster";

pub fn check(home: &Home) -> Vec<Check> {
    if !home.is_replica() {
        return Vec::new();
    }
    let overview = match membership::overview(home) {
        Ok(overview) => overview,
        Err(why) => {
            let message = format!("This replica refuses every call: {why}.");
            let fix = format!("Check the database, and its URL in {}.", home.replica().display());
            return vec![Check::problem(NAME, message, fix)];
        }
    };
    if overview.is_removed() {
        let message = "This replica was removed from its cluster, and refuses every call.";
        let fix =
            "Stop it and delete its home. `sp cluster add` on another replica makes a new one.";
        return vec![Check::problem(NAME, message, fix)];
    }
    let found = overview.replicas.iter().filter_map(|(id, status)| {
        let (name, state) = (id.name(), state_of(status.as_ref()));
        let problem = status.as_ref().and_then(|status| status.problem.as_ref());
        match (state, problem) {
            ("new" | "stopped" | "silent", _) if *id != overview.own => Some(Check::note(
                NAME,
                format!("The replica {name} is {state}. After a failover, the others wait for it."),
                format!("Start it, or run `sp cluster rm {name}`."),
            )),
            ("closed", Some(why)) => Some(Check::problem(
                NAME,
                format!("The replica {name} can't serve: {why}."),
                "See `sp cluster status`, and that replica's log.",
            )),
            _ => None,
        }
    });
    Check::all_or_ok(found.collect(), NAME, "The database answers, and the other replicas run.")
}
