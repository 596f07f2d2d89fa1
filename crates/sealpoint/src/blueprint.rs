//! `sp export` and `sp apply`.

use crate::cli::Context;
use crate::exit::{Done, Failure};

#[derive(clap::Args)]
pub struct Export {}

impl Export {
    pub fn run(self, _: &Context) -> Done {
        Err(Failure::usage("this version lacks the command"))
    }
}

#[derive(clap::Args)]
pub struct Apply {}

impl Apply {
    pub fn run(self, _: &Context) -> Done {
        Err(Failure::usage("this version lacks the command"))
    }
}
