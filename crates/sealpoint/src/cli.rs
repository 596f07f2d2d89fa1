//! The commands, and the flags that all of them take.

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use sealpoint_client::Local;
use sealpoint_store::Home;

use crate::exit::{Done, Failure};
use crate::{
    action, approvals, audit, backup, blueprint, config, console, daemon, doctor, drill, generate,
    init, journal, lifecycle, output, passkey, passphrase, run, secret, session, setup, trust, up,
};

/// A credential vault and action gateway for AI agents.
///
/// A locked vault ends a call; it never postpones it. Start with `sp up`.
#[derive(Parser)]
#[command(name = "sp", version, max_term_width = 100)]
pub struct Cli {
    /// The data folder [default: $XDG_DATA_HOME/sealpoint]
    #[arg(long, global = true, env = "SP_HOME", value_name = "DIR", help_heading = GLOBAL)]
    home: Option<PathBuf>,
    /// Print one JSON object, or JSON Lines for a list
    #[arg(long, global = true, help_heading = GLOBAL)]
    json: bool,
    /// Read the passphrase from a file and not from the terminal
    #[arg(long, global = true, value_name = "FILE", help_heading = GLOBAL)]
    passphrase_file: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

const GLOBAL: &str = "Options of every command";

#[derive(Subcommand)]
enum Command {
    /// Create the vault if need be, open it, and stay to show calls and answer cards
    Up,
    /// Serve the web console on this machine
    Console(console::ConsoleCommand),
    /// Register Sealpoint with an agent's client
    Setup(setup::SetupCommand),
    /// Create the vault
    Init(init::InitCommand),
    /// Open the vault, starting the daemon if needed
    Unlock(lifecycle::Unlock),
    /// Lock the vault. Calls end; none is kept for later
    Lock,
    /// Lock the vault and stop the daemon
    Stop,
    /// Say whether the vault is open, locked, stopped or quarantined
    Status,
    /// Run the daemon in the foreground, locked
    Daemon(daemon::DaemonCommand),
    /// Store, list or remove secrets
    #[command(subcommand)]
    Secret(secret::SecretCommand),
    /// Add, list, show, edit, remove or test actions
    #[command(subcommand)]
    Action(action::ActionCommand),
    /// Read or change a setting
    #[command(subcommand)]
    Config(config::ConfigCommand),
    /// List the cards that wait for your answer
    Approvals,
    /// Say yes to one card
    Approve(approvals::Approve),
    /// Say no to one card
    Deny(approvals::Deny),
    /// List or revoke running sessions
    #[command(subcommand)]
    Session(session::SessionCommand),
    /// Add, list or remove programs that are admitted without a card
    Trust(trust::TrustCommand),
    /// List or remove passkeys; `sp console` enrols them
    #[command(subcommand)]
    Passkey(passkey::PasskeyCommand),
    /// Read the record of calls, sessions or events
    Journal(journal::JournalCommand),
    /// Verify the audit log, print its checkpoint, archive old rows, or accept a break
    #[command(subcommand)]
    Audit(audit::AuditCommand),
    /// Print the actions and settings as TOML, without any secret's value
    Export(blueprint::Export),
    /// Make the actions and settings match a file from `sp export`
    Apply(blueprint::Apply),
    /// Change the passphrase, or replace a forgotten one with the recovery code
    Passphrase(passphrase::PassphraseCommand),
    /// Write the vault, the audit log and the recordings to one encrypted file
    Backup(backup::Backup),
    /// Make a home from a backup; it comes up locked
    Restore(backup::Restore),
    /// Find what is wrong with this set-up, and say how to mend it
    Doctor(doctor::DoctorCommand),
    /// Write shell completions, man pages or a systemd user unit
    Generate(generate::GenerateCommand),
    /// Serve MCP on standard input and output; an agent's client starts this
    Mcp(session::Mcp),
    /// Run a command behind the proxy, so that curl, git and SDKs get their access and no secret
    Run(run::RunCommand),
    #[command(name = sealpoint_os::sandbox::COMMAND, hide = true)]
    Confine(run::Confine),
    /// Prove with an outside observer that a gateway forgets locked calls
    Drill(drill::DrillCommand),
    #[command(name = sealpoint_drill::SCRIPTED_AGENT_COMMAND, hide = true)]
    DrillAgent,
    #[command(name = sealpoint_drill::FETCHER_COMMAND, hide = true)]
    DrillFetcher,
    #[command(name = sealpoint_os::keeper::COMMAND, hide = true)]
    Keep(lifecycle::Keep),
}

#[derive(Clone)]
pub struct Context {
    pub home: Home,
    pub json: bool,
    pub passphrase_file: Option<PathBuf>,
}

impl Context {
    pub fn local(&self) -> Local {
        local(self.home.clone())
    }
}

pub fn local(home: Home) -> Local {
    // Once an operation may have had an effect, the exit status must tell of that and not of the output.
    Local { home, embedded: sealpoint_daemon::embedded, before_change: output::changed }
}

impl Cli {
    pub fn run(self) -> Done {
        let Self { home, json, passphrase_file, command } = self;
        // These need no home, and the daemon must be able to see what a front door or an agent is.
        let command = match command {
            Command::Mcp(mcp) => return mcp.run(home),
            Command::DrillAgent => return drill::play(sealpoint_drill::scripted_agent::play),
            Command::DrillFetcher => return drill::play(sealpoint_drill::fetcher::serve),
            Command::Keep(keep) => return keep.run(),
            Command::Run(run) => return run.run(home),
            Command::Confine(confine) => return confine.run(),
            command => command,
        };
        sealpoint_os::memory::harden().map_err(|error| {
            Failure::usage(format!("this process's memory could not be protected: {error}"))
        })?;
        sealpoint_os::process::survive_file_size_limit();
        let cx = &Context { home: Home::resolve(home)?, json, passphrase_file };
        if let Err(error) = cx.home.recover() {
            output::warn(&format!("an interrupted restore can't be cleared away yet: {error}"));
        }
        match command {
            Command::Up => up::run(cx),
            Command::Init(command) => command.run(cx),
            Command::Unlock(command) => command.run(cx),
            Command::Lock => lifecycle::lock(cx),
            Command::Stop => lifecycle::stop(cx),
            Command::Status => lifecycle::status(cx),
            Command::Daemon(command) => command.run(cx),
            Command::Secret(command) => command.run(cx),
            Command::Action(command) => command.run(cx),
            Command::Config(command) => command.run(cx),
            Command::Approvals => approvals::list(cx),
            Command::Approve(command) => command.run(cx),
            Command::Deny(command) => command.run(cx),
            Command::Session(command) => command.run(cx),
            Command::Journal(command) => {
                output::end_with_reader();
                command.run(cx)
            }
            Command::Audit(command) => command.run(cx),
            Command::Console(command) => command.run(cx),
            Command::Setup(command) => {
                // Its changes are to files of others, and all its output is a report of them.
                output::changed();
                command.run(cx)
            }
            Command::Trust(command) => command.run(cx),
            Command::Passkey(command) => command.run(cx),
            Command::Export(command) => command.run(cx),
            Command::Apply(command) => command.run(cx),
            Command::Passphrase(command) => command.run(cx),
            Command::Backup(command) => command.run(cx),
            Command::Restore(command) => command.run(cx),
            Command::Doctor(command) => command.run(cx),
            Command::Generate(command) => command.run(cx),
            Command::Drill(command) => command.run(cx),
            Command::Mcp(_)
            | Command::DrillAgent
            | Command::DrillFetcher
            | Command::Keep(_)
            | Command::Run(_)
            | Command::Confine(_) => Ok(()),
        }
    }
}
