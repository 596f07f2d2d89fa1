//! The folder of one `tests/clients/busy.py`, which runs on the Python SDK.

use std::fs;
use std::path::PathBuf;

use sealpoint_testkit::Home;

use crate::sdk::installed;

pub struct Busy(PathBuf);

impl Busy {
    /// Adds it as the action `busy`, with the secret `token`.
    pub fn add(home: &Home) -> Self {
        let folder = home.scratch("busy");
        fs::create_dir(&folder).unwrap();
        let add = home.owner(&["action", "add", "mcp", "busy", "--env", "TOKEN=token"]);
        let add = add.args(&["--timeout", "5m", "--"]).arg(installed(".venv/bin/python"));
        add.arg(installed("busy.py")).arg(&folder).ok();
        Self(folder)
    }

    /// The argument `n` of each call so far.
    pub fn started(&self) -> Vec<u64> {
        let started = fs::read_to_string(self.0.join("started")).unwrap_or_default();
        started.lines().map(|n| n.parse().unwrap()).collect()
    }

    pub fn release(&self) {
        fs::write(self.0.join("go"), "").unwrap();
    }
}
