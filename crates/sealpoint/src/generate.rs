//! `sp generate`.

use crate::cli::Context;
use crate::exit::{Done, Failure};

#[derive(clap::Args)]
pub struct GenerateCommand {}

impl GenerateCommand {
    pub fn run(self, _: &Context) -> Done {
        Err(Failure::usage("this version lacks the command"))
    }
}
