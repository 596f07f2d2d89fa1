//! Faults of the disk, the process and the clock, injected from outside the binary.
//! `docs/contributing/testing.md` describes the method.

mod clock;
mod commands;
mod day;
mod disk;
mod judge;
pub mod mounts;
mod sample;
mod stall;
mod sweep;

use std::path::{Path, PathBuf};

use sealpoint_testkit::{Home, Run};

/// Builds `tests/faults/NAME.c` as a library to preload.
pub fn library(name: &str, beside: &Home) -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../tests/faults/{name}.c"));
    let built = beside.scratch(&format!("{name}.so"));
    let cc = Run::program("cc").env("PATH", std::env::var_os("PATH").unwrap());
    let flags = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o"];
    cc.args(&flags).arg(&built).arg(source).ok();
    built
}
