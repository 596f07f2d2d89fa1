//! The flags of `sp run`, for the commands that start one.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use clap::builder::Resettable;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use sealpoint_core::name::{ActionName, ProfileName};

use crate::run::RunCommand;

/// Whichever flags `sp run` has, checked as it checks them and kept as words to pass on. With
/// `CONFINED`, `--sandbox` goes without saying and is not among them.
#[derive(Default)]
pub struct RunFlags<const CONFINED: bool> {
    pub words: Vec<OsString>,
    /// The values of `--env`.
    pub variables: Vec<OsString>,
    pub profile: Option<ProfileName>,
    pub actions: Vec<ActionName>,
    pub has_sandbox: bool,
    pub has_socket: bool,
}

impl<const CONFINED: bool> RunFlags<CONFINED> {
    fn all() -> Vec<Arg> {
        let run = RunCommand::augment_args(Command::new("run"));
        let flags = run.get_arguments().filter(|it| !it.is_positional() && !it.is_hide_set());
        if !CONFINED {
            return flags.cloned().collect();
        }
        let implied = |flag: Arg| if flag.get_id() == "sandbox" { flag.hide(true) } else { flag };
        flags.cloned().map(|flag| implied(flag.requires(Resettable::Reset))).collect()
    }
}

impl<const CONFINED: bool> Args for RunFlags<CONFINED> {
    fn augment_args(command: Command) -> Command {
        command.args(Self::all())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const CONFINED: bool> FromArgMatches for RunFlags<CONFINED> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Self::default();
        for flag in Self::all() {
            let id = flag.get_id().as_str();
            if (CONFINED && id == "sandbox")
                || matches.value_source(id) != Some(ValueSource::CommandLine)
            {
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
        given.profile = matches.get_one("profile").cloned();
        given
            .actions
            .extend(matches.get_many::<ActionName>("actions").into_iter().flatten().cloned());
        given.has_sandbox = matches.get_flag("sandbox");
        given.has_socket = matches.contains_id("socket");
        Ok(given)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}
