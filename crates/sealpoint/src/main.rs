//! `sp`, the command line.

mod action;
mod approvals;
mod audit;
mod cli;
mod config;
mod drill;
mod exit;
mod init;
mod journal;
mod lifecycle;
mod link;
mod output;
mod owner;
mod prompt;
mod secret;
mod session;
mod ssh_key;
mod up;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match cli::Cli::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}
