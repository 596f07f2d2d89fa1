//! `sp`, the command line.

#[macro_use]
mod exit;

mod action;
mod agent;
mod approvals;
mod audit;
mod backup;
mod blueprint;
mod browser;
mod cli;
mod cluster;
mod config;
mod confined;
mod console;
mod daemon;
mod doctor;
mod drill;
mod gateway;
mod generate;
mod init;
mod job;
mod journal;
mod key;
mod lifecycle;
mod login;
mod output;
mod owner;
mod passkey;
mod passphrase;
mod person;
mod profile;
mod progress;
mod prompt;
mod rules;
mod run;
mod run_flags;
mod run_socket;
mod secret;
mod serve;
mod session;
mod setup;
mod ssh_key;
mod text_file;
mod token;
mod trust;
mod up;
mod workload;

use std::process::ExitCode;

use clap::Parser;

use self::cli::Context;
use self::exit::{Done, Failure};
use self::owner::Owner;

fn main() -> ExitCode {
    let ran = run::stand_in_for_ssh().unwrap_or_else(|| cli::Cli::parse().run());
    ran.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
