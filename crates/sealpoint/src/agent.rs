//! `sp agent`: puts together the `sp run --sandbox` that a coding agent needs, and runs or prints it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::builder::Resettable;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, Parser};
use sealpoint_setup::agent::{Agent, Launch};
use sealpoint_store::Home;
use serde_json::json;

use crate::cli::Cli;
use crate::run::RunCommand;
use crate::{Done, output};

#[derive(Args)]
pub struct AgentCommand {
    client: Agent,
    /// Print the `sp run` command that this stands for, and start nothing
    #[arg(long)]
    print: bool,
    #[command(flatten)]
    flags: RunFlags,
    /// Arguments for the agent
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
}

impl AgentCommand {
    pub fn run(self, home: Option<PathBuf>, json: bool) -> Done {
        let is_chosen = home.is_some();
        let home = Home::resolve(home)?;
        let launch = Launch::prepare(self.client, &home, &self.flags.variables)?;
        launch.notices.iter().for_each(|notice| output::say(&format!("sp: {notice}")));

        let mut words = vec![launch.sp.into(), "run".into(), "--sandbox".into()];
        if is_chosen {
            words.extend(["--home".into(), home.dir().into()]);
        }
        // The owner's flags come last, so that their variables win.
        words.extend(launch.flags.into_iter().chain(self.flags.words));
        words.extend(["--".into(), launch.program.into()]);
        words.extend(self.arguments);
        if self.print { print(&words, json) } else { Cli::parse_from(words).run() }
    }
}

fn print(words: &[OsString], json: bool) -> Done {
    let words: Option<Vec<_>> = words.iter().map(|word| word.to_str()).collect();
    let words =
        words.ok_or_else(|| usage!("a path or an argument is not UTF-8; leave out --print"))?;
    if json {
        output::json(&json!({"command": words}));
    } else {
        let line = shlex::try_join(words).map_err(|why| usage!("it can't be quoted: {why}"))?;
        output::verbatim(&format!("{line}\n"));
    }
    Ok(())
}

/// Whichever flags `sp run` has, checked as it checks them and kept as words to pass on.
#[derive(Default)]
struct RunFlags {
    words: Vec<OsString>,
    /// The values of `--env`.
    variables: Vec<OsString>,
}

impl RunFlags {
    fn all() -> Vec<Arg> {
        let run = RunCommand::augment_args(Command::new("run"));
        let flags = run.get_arguments().filter(|flag| !flag.is_positional()).cloned();
        let implied = |flag: Arg| if flag.get_id() == "sandbox" { flag.hide(true) } else { flag };
        flags.map(|flag| implied(flag.requires(Resettable::Reset))).collect()
    }
}

impl Args for RunFlags {
    fn augment_args(command: Command) -> Command {
        command.args(Self::all())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for RunFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Self::default();
        for flag in Self::all() {
            let id = flag.get_id().as_str();
            if id == "sandbox" || matches.value_source(id) != Some(ValueSource::CommandLine) {
                continue;
            }
            let name = OsString::from(format!("--{}", flag.get_long().unwrap_or(id)));
            for values in matches.get_raw_occurrences(id).into_iter().flatten() {
                let values = values.filter(|_| flag.get_action().takes_values());
                match &*values.map(OsString::from).collect::<Vec<_>>() {
                    [value] if value.as_bytes().starts_with(b"-") => {
                        given.words.push([&*name, value].join("=".as_ref()));
                    }
                    values => given.words.extend([&name].into_iter().chain(values).cloned()),
                }
            }
        }
        given.variables.extend(matches.get_raw("env").into_iter().flatten().map(OsString::from));
        Ok(given)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}
