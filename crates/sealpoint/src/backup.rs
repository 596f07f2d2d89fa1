//! `sp backup` and `sp restore`.

use crate::cli::Context;
use crate::exit::{Done, Failure};

#[derive(clap::Args)]
pub struct Backup {}

impl Backup {
    pub fn run(self, _: &Context) -> Done {
        Err(Failure::usage("this version lacks the command"))
    }
}

#[derive(clap::Args)]
pub struct Restore {}

impl Restore {
    pub fn run(self, _: &Context) -> Done {
        Err(Failure::usage("this version lacks the command"))
    }
}
