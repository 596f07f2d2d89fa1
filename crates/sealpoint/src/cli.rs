//! The commands, and the flags that all of them take.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use clap::{Parser, Subcommand};
use sealpoint_client::{Client, Local};
use sealpoint_remote::ServerUrl;
use sealpoint_store::Home;

use crate::login::{Login, unless_forgotten};
use crate::{
    Done, action, approvals, audit, backup, blueprint, config, console, daemon, doctor, drill,
    generate, init, journal, lifecycle, output, passkey, passphrase, run, secret, session, setup,
    trust, up,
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
    /// Use this key from `sp key list` in place of the passphrase [env: SP_KEY]
    #[arg(id = KEY_OPTION, long = "key", global = true, value_name = "NAME", help_heading = GLOBAL)]
    key: Option<String>,
    /// Read the key's PIN from a file and not from the terminal
    #[arg(long, global = true, value_name = "FILE", help_heading = GLOBAL)]
    pin_file: Option<PathBuf>,
    #[command(flatten)]
    server: ServerFlags,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args, Clone, Default)]
pub struct ServerFlags {
    /// Use a team's server and not this machine's vault [env: SP_SERVER]
    #[arg(id = "server_url", long = "server", global = true, value_name = "URL", help_heading = GLOBAL)]
    pub url: Option<ServerUrl>,
    /// Trust these certificates for the server, and not the system's roots [env: SP_SERVER_CA]
    #[arg(id = "server_ca", long = "server-ca", global = true, value_name = "FILE", help_heading = GLOBAL)]
    pub ca: Option<PathBuf>,
}

impl ServerFlags {
    /// The flag overrides the variable, and an empty variable names no server.
    pub fn url(&self) -> Done<Option<ServerUrl>> {
        let usual = std::env::var_os("SP_SERVER").filter(|it| !it.is_empty() && self.url.is_none());
        let usual = usual.map(|it| it.to_string_lossy().parse::<ServerUrl>()).transpose();
        Ok(self.url.clone().or(usual.map_err(|why| usage!("SP_SERVER is unusable: {why}"))?))
    }

    pub fn ca(&self) -> Option<PathBuf> {
        let usual = std::env::var_os("SP_SERVER_CA").filter(|it| !it.is_empty());
        self.ca.clone().or(usual.map(PathBuf::from))
    }
}

/// The server that a command was given.
#[derive(Clone)]
pub struct ChosenServer {
    pub url: ServerUrl,
    /// Only the flag overrides a login's sealed CA. The variable's file may be an agent's to write.
    pub ca_flag: Option<PathBuf>,
    /// Set by [`Login::open`].
    pub login: Arc<OnceLock<Login>>,
}

/// A command with a `--key` of its own gives it this id, and so replaces the global one.
pub const KEY_OPTION: &str = "key_option";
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
    Init,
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
    /// As `daemon`, and also serve remote agents and a team's people over HTTPS
    Serve(crate::serve::ServeCommand),
    /// Run several replicas on PostgreSQL: make a cluster, add or remove a replica, or see them
    #[command(subcommand)]
    Cluster(crate::cluster::ClusterCommand),
    /// Add, list or revoke the tokens of remote agents
    #[command(subcommand)]
    Token(crate::token::TokenCommand),
    /// Add, list or remove the CI jobs and pods that show their platform's own JWT
    #[command(subcommand)]
    Workload(crate::workload::WorkloadCommand),
    /// Add, list, edit or remove a team's people
    #[command(subcommand)]
    Person(crate::person::PersonCommand),
    /// Log in at a team's server, with an invitation or through its identity provider
    Login(crate::login::LoginCommand),
    /// End your login at the server that --server names
    Logout(crate::login::LogoutCommand),
    /// Store, list or remove secrets
    #[command(subcommand)]
    Secret(secret::SecretCommand),
    /// Add, list, show, edit, remove or test actions
    #[command(subcommand)]
    Action(action::ActionCommand),
    /// Add, edit, show, list or remove profiles, which narrow what a session may do
    #[command(subcommand)]
    Profile(crate::profile::ProfileCommand),
    /// Try rules on a call or on past calls, or have some suggested; sends nothing
    #[command(subcommand)]
    Rules(crate::rules::RulesCommand),
    /// Read or change a setting
    #[command(subcommand)]
    Config(config::ConfigCommand),
    /// List the cards that wait for your answer
    Approvals,
    /// Say yes to one card
    Approve(approvals::Approve),
    /// Say no to one card
    Deny {
        /// The card, from `sp approvals`
        id: String,
        /// Tell the agent why
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// List running sessions and their grants, or end one
    #[command(subcommand)]
    Session(session::SessionCommand),
    /// Add, list or remove programs that are admitted without a card
    #[command(subcommand)]
    Trust(trust::TrustCommand),
    /// List or remove passkeys; `sp console` enrols them
    #[command(subcommand)]
    Passkey(passkey::PasskeyCommand),
    /// Read the record of calls, sessions or events
    Journal(journal::JournalCommand),
    /// Verify the audit log, print its checkpoint, archive old rows, or accept a break
    #[command(subcommand)]
    Audit(audit::AuditCommand),
    /// Print the actions, profiles, settings, people and workloads as TOML, without any secret's value
    Export,
    /// Make the vault match a file from `sp export`
    Apply(blueprint::Apply),
    /// Change the passphrase, or replace a forgotten one with the recovery code
    Passphrase(passphrase::PassphraseCommand),
    /// Add, list or remove keys that stand in for the passphrase: a TPM, or an age identity
    #[command(subcommand)]
    Key(crate::key::KeyCommand),
    /// Write the vault, the audit log and the recordings to one encrypted file
    Backup(backup::Backup),
    /// Make a home from a backup; it comes up locked
    Restore(backup::Restore),
    /// Find what is wrong with this set-up, and say how to mend it
    Doctor {
        /// Ask for the passphrase, and also find rules that can never match and secrets that expire
        #[arg(long, visible_alias = "secrets")]
        rules: bool,
    },
    /// Write shell completions, man pages or a systemd user unit
    #[command(subcommand)]
    Generate(generate::GenerateCommand),
    /// Start Claude Code, Codex, Gemini CLI or opencode in the sandbox, with Sealpoint's tools
    Agent(crate::agent::AgentCommand),
    /// Serve MCP on standard input and output; an agent's client starts this
    Mcp(session::FrontDoor),
    /// Run a command behind the proxy, so that curl, git and SDKs get their access and no secret
    Run(run::RunCommand),
    /// Run one command on a throwaway vault made from an export, for CI and cron
    Job(crate::job::JobCommand),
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
    /// Only the flag; see [`Self::key_name`].
    pub key: Option<String>,
    pub pin_file: Option<PathBuf>,
    pub server: Option<ChosenServer>,
}

impl Context {
    /// Also hardens this process, which may go on to hold the data key.
    fn open(
        home: Option<PathBuf>,
        json: bool,
        passphrase_file: Option<PathBuf>,
        key: Option<String>,
        pin_file: Option<PathBuf>,
        flags: &ServerFlags,
    ) -> Done<Self> {
        let chosen = |url| ChosenServer { url, ca_flag: flags.ca.clone(), login: Arc::default() };
        let server = flags.url()?.map(chosen);
        sealpoint_os::memory::harden()
            .map_err(|error| usage!("this process's memory could not be protected: {error}"))?;
        sealpoint_os::process::survive_file_size_limit();
        let home = Home::resolve(home)?;
        if let Err(error) = home.recover() {
            output::warn(&format!("an interrupted restore can't be cleared away yet: {error}"));
        }
        Ok(Self { home, json, passphrase_file, key, pin_file, server })
    }

    pub fn is_remote(&self) -> bool {
        self.server.is_some()
    }

    /// Fails with `--server`. `what` is the subject of the sentence that says so.
    pub fn require_local(&self, what: &str) -> Done {
        self.server.as_ref().map_or(Ok(()), |server| Err(only_local(what, &server.url)))
    }

    /// The server, or else this home's daemon unless it is stopped.
    pub fn daemon(&self) -> Done<Option<Client>> {
        match self.is_remote() {
            true => Ok(Some(Login::open(self)?.client())),
            false => Ok(self.local().daemon()?),
        }
    }

    /// The key that proves the owner, if it is not the passphrase. A flag overrides the variable.
    pub fn key_name(&self) -> Option<String> {
        let usual = std::env::var("SP_KEY").ok();
        self.key.clone().or(usual.filter(|name| !name.is_empty() && self.passphrase_file.is_none()))
    }

    pub fn require_vault(&self) -> Done {
        if self.is_remote() || self.home.has_vault() {
            Ok(())
        } else {
            Err(self.local().no_vault().into())
        }
    }

    pub fn require_open(&self, purpose: &str) -> Done {
        let locked = || refused!("the vault must be open to {purpose}; run `sp unlock`");
        let daemon = self.daemon()?.map(|daemon| daemon.connected()).transpose()?;
        daemon.and_then(|daemon| daemon.epoch()).map(drop).ok_or_else(locked)
    }

    pub fn local(&self) -> Local {
        local(self.home.clone())
    }
}

pub fn local(home: Home) -> Local {
    // Once an operation may have had an effect, lost output must not change the exit status.
    Local { home, embedded: sealpoint_daemon::embedded, before_change: output::changed }
}

fn only_local(what: &str, server: &ServerUrl) -> crate::Failure {
    usage!(
        "{what} works only on the machine that has the vault, and not through {server}; run it \
         there, without --server and with SP_SERVER unset"
    )
}

impl Command {
    /// The name of a command that no server carries out, because it takes the data key or the home.
    fn needs_the_home(&self) -> Option<&'static str> {
        Some(match self {
            Self::Init => "init",
            Self::Unlock(_) => "unlock",
            Self::Stop => "stop",
            Self::Daemon(_) => "daemon",
            Self::Serve(_) => "serve",
            Self::Cluster(_) => "cluster",
            Self::Console(_) => "console",
            Self::Trust(_) => "trust",
            Self::Passkey(_) => "passkey",
            Self::Audit(command) => return command.needs_the_home(),
            Self::Passphrase(_) => "passphrase",
            Self::Key(_) => "key",
            Self::Backup(_) => "backup",
            Self::Restore(_) => "restore",
            Self::Doctor { .. } => "doctor",
            Self::Job(_) => "job",
            _ => return None,
        })
    }

    /// `None` for a command that must not wait for a cluster's database, or else whether it reads the log.
    fn reads_log(&self) -> Option<bool> {
        match self {
            Self::Lock | Self::Stop | Self::Status | Self::Daemon(_) | Self::Serve(_) => None,
            Self::Approvals | Self::Deny { .. } | Self::Session(_) => None,
            Self::Restore(_) | Self::Generate(_) | Self::Doctor { .. } => None,
            Self::Journal(_) | Self::Audit(_) | Self::Backup(_) => Some(true),
            Self::Rules(_) | Self::Secret(_) | Self::Cluster(_) => Some(true),
            _ => Some(false),
        }
    }
}

impl Cli {
    pub fn run(self) -> Done {
        let Self { home, json, passphrase_file, key, pin_file, server, command } = self;
        if let Some(name) = command.needs_the_home()
            && let Some(url) = server.url()?
        {
            return Err(only_local(&format!("`sp {name}`"), &url));
        }
        let reads_log = command.reads_log();
        let cx = || {
            let cx = Context::open(home.clone(), json, passphrase_file, key, pin_file, &server)?;
            let wanted = reads_log.filter(|_| !cx.is_remote());
            if let Some(Err(why)) = wanted.map(|log| crate::cluster::catch_up(&cx.home, log)) {
                output::warn(&format!("this replica's copies may be out of date: {why}"));
            }
            Done::Ok(cx)
        };
        match command {
            // These need no home, and stay unhardened so that the daemon can identify them.
            Command::Mcp(door) => door.serve_mcp(home, &server),
            Command::DrillAgent => drill::play(sealpoint_drill::scripted_agent::play),
            Command::DrillFetcher => drill::play(sealpoint_drill::fetcher::serve),
            Command::Keep(command) => command.run(),
            Command::Run(command) => command.run(home, &server),
            Command::Agent(command) => command.run(home, json, &server),
            Command::Job(command) => command.run(home),
            Command::Confine(command) => command.run(),

            Command::Status => match crate::confined::agent_socket(home.clone(), &server) {
                Some(socket) => crate::confined::status(&socket, json),
                None => lifecycle::status(&cx()?),
            },

            Command::Up => up::run(&cx()?),
            Command::Init => init::run(&cx()?),
            Command::Unlock(command) => command.run(&cx()?),
            Command::Lock => lifecycle::lock(&unless_forgotten(cx()?)?),
            Command::Stop => lifecycle::stop(&cx()?),
            Command::Daemon(command) => command.run(&cx()?),
            Command::Serve(command) => command.run(&cx()?),
            Command::Cluster(command) => command.run(&cx()?),
            Command::Token(command) => command.run(&cx()?),
            Command::Workload(command) => command.run(&cx()?),
            Command::Person(command) => command.run(&cx()?),
            Command::Login(command) => command.run(&cx()?, server.ca().as_deref()),
            Command::Logout(command) => command.run(&cx()?),
            Command::Secret(command) => command.run(&cx()?),
            Command::Action(command) => command.run(&cx()?),
            Command::Profile(command) => command.run(&cx()?),
            Command::Rules(command) => command.run(&cx()?),
            Command::Config(command) => command.run(&cx()?),
            Command::Approvals => approvals::list(&unless_forgotten(cx()?)?),
            Command::Approve(command) => command.run(&unless_forgotten(cx()?)?),
            Command::Deny { id, reason } => approvals::deny(&unless_forgotten(cx()?)?, &id, reason),
            Command::Session(command) => command.run(&unless_forgotten(cx()?)?),
            Command::Journal(command) => {
                output::end_with_reader();
                command.run(&cx()?)
            }
            Command::Audit(command) => command.run(&cx()?),
            Command::Console(command) => command.run(&cx()?),
            Command::Setup(command) => {
                // It edits other programs' files, and prints only what it has changed.
                output::changed();
                command.run(&cx()?, &server, home.is_some())
            }
            Command::Trust(command) => command.run(&cx()?),
            Command::Passkey(command) => command.run(&cx()?),
            Command::Export => blueprint::export(&cx()?),
            Command::Apply(command) => command.run(&cx()?),
            Command::Passphrase(command) => command.run(&cx()?),
            Command::Key(command) => command.run(&cx()?),
            Command::Backup(command) => command.run(&cx()?),
            Command::Restore(command) => command.run(&cx()?),
            Command::Doctor { rules } => doctor::run(&cx()?, rules),
            Command::Generate(command) => command.run(&cx()?),
            Command::Drill(command) => command.run(&cx()?, &server),
        }
    }
}
