//! `sp setup`.

use crate::cli::Context;
use crate::exit::{Done, Failure};

#[derive(clap::Args)]
pub struct SetupCommand {}

impl SetupCommand {
    pub fn run(self, _: &Context) -> Done {
        Err(Failure::usage("this version lacks the command"))
    }
}
