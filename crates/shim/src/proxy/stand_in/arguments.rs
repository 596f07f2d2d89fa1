//! Reads the command lines of `ssh` and `scp`, as far as it takes to find the host and the command.
//!
//! A misreading grants nothing: the daemon judges the host and the command that it is sent.

use std::ffi::OsString;

use crate::proxy::ssh::Place;

/// The options that take a value.
const SSH_VALUED: &str = "BbcDEeFIiJLlmOoPpQRSWw";
const SCP_VALUED: &str = "cDFiJloPSX";
/// With these, `ssh` does something else than to run one command and wait for it.
const NO_COMMAND: &str = "DfGLNOQRsVWw";

#[derive(Clone, Default)]
pub struct Login {
    pub place: Place,
    /// The options that bear on what the host's name means.
    pub options: Vec<String>,
    /// They name a config file, or the host's address, so `~/.ssh/config` is not needed.
    pub has_config: bool,
}

pub struct RemoteCommand {
    pub login: Login,
    pub command: String,
    pub has_input: bool,
}

type Flag<'a> = (char, &'a str);

/// `None` for anything but a command on a host.
pub fn of_ssh(arguments: &[OsString]) -> Option<RemoteCommand> {
    let words: Vec<_> = arguments.iter().map(|word| word.to_str()).collect::<Option<_>>()?;
    let (before, rest, is_ended) = options(&words, SSH_VALUED)?;
    let (place, rest) = rest.split_first()?;
    // Options may follow the host too.
    let (after, command, _) =
        if is_ended { (Vec::new(), rest, true) } else { options(rest, SSH_VALUED)? };
    let has = |flags: &str| before.iter().chain(&after).any(|(flag, _)| flags.contains(*flag));
    if command.is_empty() || has(NO_COMMAND) {
        return None;
    }
    let mut login = Login::default();
    before.iter().for_each(|flag| login.take(*flag));
    match place.strip_prefix("ssh://") {
        Some(url) => login.take_url(url),
        None => login.take_host(place),
    }
    after.iter().for_each(|flag| login.take(*flag));
    Some(RemoteCommand { login, command: command.join(" "), has_input: !has("n") })
}

/// The hosts among its sources and its target.
pub fn of_scp(arguments: &[OsString]) -> Vec<Login> {
    let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy()).collect();
    let words: Vec<_> = words.iter().map(|word| &**word).collect();
    let (flags, files, _) = options(&words, SCP_VALUED).unwrap_or_default();
    let login = |file: &&str| {
        let mut login = Login::default();
        match file.strip_prefix("scp://") {
            Some(url) => login.take_url(url),
            None => login.take_host(host_of_file(file)?),
        }
        for (flag, value) in &flags {
            match flag {
                'P' => login.take(('p', value)),
                'F' | 'o' => login.take((*flag, value)),
                _ => {}
            }
        }
        Some(login)
    };
    files.iter().filter_map(login).collect()
}

/// In `[USER@]HOST:PATH`. A slash before the colon makes it a local file.
fn host_of_file(file: &str) -> Option<&str> {
    let (host, _) = file.split_once("]:").or_else(|| file.split_once(':'))?;
    (!host.is_empty() && !host.contains('/')).then_some(host)
}

/// As `getopt` reads them: the leading options, the other words, and whether `--` came between.
fn options<'a>(
    mut words: &'a [&'a str],
    valued: &str,
) -> Option<(Vec<Flag<'a>>, &'a [&'a str], bool)> {
    let mut flags = Vec::new();
    while let [word, rest @ ..] = words
        && let Some(letters) = word.strip_prefix('-').filter(|letters| !letters.is_empty())
    {
        words = rest;
        if letters == "-" {
            return Some((flags, words, true));
        }
        let mut letters = letters.chars();
        while let Some(flag) = letters.next() {
            if valued.contains(flag) {
                let attached = Some(letters.as_str()).filter(|value| !value.is_empty());
                flags.push((flag, attached.or_else(|| words.split_off_first().copied())?));
                break;
            }
            flags.push((flag, ""));
        }
    }
    Some((flags, words, false))
}

/// For `ssh`, the first value of an option counts.
impl Login {
    fn take(&mut self, (flag, value): Flag<'_>) {
        let (name, setting) = value.split_once(['=', ' ']).unwrap_or_default();
        let setting = setting.trim_start_matches(['=', ' ']);
        match (flag, &*name.to_ascii_lowercase()) {
            ('l', _) => _ = self.place.user.get_or_insert_with(|| value.into()),
            ('p', _) => _ = self.place.port.get_or_insert_with(|| value.into()),
            ('o', "user") => self.take(('l', setting)),
            ('o', "port") => self.take(('p', setting)),
            ('F', _) | ('o', "hostname") => {
                self.has_config = true;
                self.options.extend([format!("-{flag}"), value.into()]);
            }
            ('o' | 'P', _) => self.options.extend([format!("-{flag}"), value.into()]),
            _ => {}
        }
    }

    /// `[USER@]HOST`.
    fn take_host(&mut self, place: &str) {
        let (user, host) = place.rsplit_once('@').unzip();
        user.into_iter().for_each(|user| self.take(('l', user)));
        self.place.host = host.unwrap_or(place).trim_matches(['[', ']']).into();
    }

    /// `[USER@]HOST[:PORT][/PATH]`.
    fn take_url(&mut self, url: &str) {
        let authority = url.split('/').next().unwrap_or_default();
        let with_port = authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
        let (place, port) = with_port.unzip();
        port.into_iter().for_each(|port| self.take(('p', port)));
        self.take_host(place.unwrap_or(authority));
    }
}
