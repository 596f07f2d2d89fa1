//! The credentials inside a secret that is a URL, a connection string, JSON or a whole file.
//!
//! One lenient reader of names and values serves them all. Unlike a parser from a library, it leaves
//! no copy that isn't wiped.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use zeroize::Zeroizing;

use super::Wiped;
use super::escapes::{BACKSLASH, PERCENT};
use super::ordinary::{Role, has_random_run, is_redacted, is_words, role};

/// Values within values, such as a URL in JSON in base64.
const DEPTH: usize = 4;
/// The credentials of one secret that are found in every encoding. Further ones count as lines.
const CREDENTIALS: usize = 32;
/// The lines of one secret that are found.
const LINES: usize = 2048;
/// How many random characters in a row make a credential of a value whose name says nothing, and of
/// a segment in a URL's path.
const RANDOM_IN_VALUE: usize = 8;
const RANDOM_IN_PATH: usize = 16;
const SHORTEST_LINE: usize = 12;
/// Anything longer before a '=' is base64 before its padding.
const LONGEST_NAME: usize = 40;

#[derive(Default)]
pub struct Parts {
    pub credentials: Vec<Wiped>,
    /// The lines of a key, which are found only as they are written.
    pub lines: Vec<Wiped>,
    weak_password: bool,
}

/// Whether `secret` holds a login whose password is too short or too common to be found on its own.
pub fn holds_weak_password(secret: &[u8]) -> bool {
    parts(secret).weak_password
}

pub fn parts(secret: &[u8]) -> Parts {
    let mut parts = Parts::default();
    let Ok(text) = str::from_utf8(secret) else { return parts };
    parts.within(text, DEPTH);
    // The ASCII runs survive any change of character set.
    if !text.is_ascii() && !text.contains(['\n', '=', ':']) {
        let ascii = text.split(|c: char| !c.is_ascii());
        ascii.filter(|run| has_random_run(run, RANDOM_IN_VALUE)).for_each(|run| parts.add(run));
    }
    parts
}

impl Parts {
    fn add(&mut self, credential: &str) {
        let credential = credential.trim().as_bytes();
        if !is_redacted(credential) || self.credentials.iter().any(|have| **have == credential) {
            return;
        }
        if self.credentials.len() < CREDENTIALS {
            self.credentials.push(credential.to_vec().into());
        } else {
            self.add_line(credential);
        }
    }

    fn add_line(&mut self, line: &[u8]) {
        if self.lines.len() < LINES {
            self.lines.push(line.to_vec().into());
        }
    }

    fn within(&mut self, text: &str, depth: usize) {
        let Some(depth) = depth.checked_sub(1) else { return };
        if let Some((scheme, rest)) = url(text) {
            return self.in_url(scheme, rest, depth);
        }
        let mut decoded = Zeroizing::new(Vec::with_capacity(text.len() + 3));
        if STANDARD.decode_vec(text, &mut decoded).is_ok() {
            return str::from_utf8(&decoded).into_iter().for_each(|it| self.within(it, depth));
        }
        // A key on one line, as variables hold them.
        if text.starts_with("-----")
            && let Some(unescaped) = BACKSLASH.undo(text.as_bytes())
        {
            return str::from_utf8(&unescaped).into_iter().for_each(|it| self.within(it, depth));
        }
        if let Some(password) = login(text) {
            self.field(Role::Credential, password, depth);
        }
        for (name, value) in (Fields { rest: text, name: "" }).filter(|(_, value)| *value != text) {
            if name.is_empty() && text.contains('\n') && url(value).is_none() {
                if value.len() >= SHORTEST_LINE && has_random_run(value, RANDOM_IN_VALUE) {
                    self.add_line(value.as_bytes());
                }
                continue;
            }
            let unescaped = BACKSLASH.undo(value.as_bytes());
            let unescaped = unescaped.as_ref().and_then(|it| str::from_utf8(it).ok());
            for value in unescaped.into_iter().chain([value]) {
                self.field(role(name), value, depth);
            }
        }
    }

    fn field(&mut self, role: Role, value: &str, depth: usize) {
        let is_url = url(value).is_some();
        match role {
            Role::Credential => {
                let schemes = ["Bearer ", "Basic ", "Token ", "token "];
                let bare = schemes.iter().find_map(|scheme| value.strip_prefix(scheme));
                self.add(bare.unwrap_or(value));
            }
            Role::Unknown if !is_url && has_random_run(value, RANDOM_IN_VALUE) => self.add(value),
            Role::Setting if !is_url => return,
            Role::Unknown | Role::Setting => {}
        }
        self.within(value, depth);
    }

    fn in_url(&mut self, scheme: &str, rest: &str, depth: usize) {
        let (login, rest) = split_login(rest);
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        self.weak_password |= !password.is_empty() && !is_redacted(password.as_bytes());
        self.add(password);
        self.add_decoded(password, |_| true);
        self.add_decoded(user, |user| has_random_run(user, RANDOM_IN_PATH));

        let (place, parameters) = rest.split_once(['?', ';', '#']).unwrap_or((rest, ""));
        // A webhook has its token in the path, where a database has its name.
        for segment in place.split('/').skip(1).filter(|_| scheme.starts_with("http")) {
            self.add_decoded(segment, |segment| has_random_run(segment, RANDOM_IN_PATH));
        }
        for (name, value) in parameters.split(['&', ';']).filter_map(|it| it.split_once('=')) {
            let decoded = PERCENT.undo(value.as_bytes());
            let decoded = decoded.as_ref().and_then(|it| str::from_utf8(it).ok());
            self.field(role(name), decoded.unwrap_or(value).trim_matches(['{', '}']), depth);
        }
    }

    fn add_decoded(&mut self, piece: &str, is_credential: impl Fn(&str) -> bool) {
        let decoded = PERCENT.undo(piece.as_bytes());
        let piece = decoded.as_ref().and_then(|it| str::from_utf8(it).ok()).unwrap_or(piece);
        if is_credential(piece) {
            self.add(piece);
        }
    }
}

/// The scheme, as in `jdbc:postgresql`, and what follows its slashes.
fn url(text: &str) -> Option<(&str, &str)> {
    let in_scheme = |c: char| c.is_ascii_alphanumeric() || "+-.:".contains(c);
    let (scheme, rest) = text.split_once("://")?;
    (scheme.chars().all(in_scheme) && !rest.contains('\n')).then_some((scheme, rest))
}

/// What stands before a URL's host, and the rest. People leave any character in a password unescaped.
fn split_login(rest: &str) -> (&str, &str) {
    let authority = rest.split(['/', '?', '#', ';']).next().unwrap_or_default();
    let has_no_port = |(_, port): (&str, &str)| port.parse::<u16>().is_err();
    let at = authority
        .rfind('@')
        .or_else(|| rest.find('@').filter(|_| authority.rsplit_once(':').is_some_and(has_no_port)));
    at.and_then(|at| rest.get(..at).zip(rest.get(at + 1..))).unwrap_or(("", rest))
}

/// The password in `user:password`, in Go's `user:password@tcp(host)/db` and in Oracle's
/// `user/password@host`.
fn login(text: &str) -> Option<&str> {
    if text.contains(char::is_whitespace) {
        return None;
    }
    let text = text.strip_prefix("jdbc:oracle:thin:").unwrap_or(text);
    let in_user = |c: char| c.is_ascii_alphanumeric() || "-_.@+".contains(c);
    let after_user = text.trim_start_matches(in_user);
    match after_user.strip_prefix([':', '/'])?.rsplit_once('@') {
        Some((password, _)) => Some(password),
        None => after_user.strip_prefix(':').filter(|password| !is_words(password)),
    }
}

/// Each value in JSON, YAML, TOML, a `.env` or a connection string, with its name if it has one.
struct Fields<'a> {
    rest: &'a str,
    /// It stays for all the values of a list.
    name: &'a str,
}

impl<'a> Iterator for Fields<'a> {
    type Item = (&'a str, &'a str);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            self.skip(|c| c.is_whitespace() || ",;&[{".contains(c));
            if let Some(rest) = self.rest.strip_prefix([']', '}']) {
                *self = Self { rest, name: "" };
            } else if self.rest.is_empty() {
                return None;
            } else if let Some(rest) = after_public_block(self.rest) {
                self.rest = rest;
            } else if let Some(quoted) = self.quoted() {
                match self.rest.trim_start_matches(' ').strip_prefix([':', '=']) {
                    Some(rest) => *self = Self { rest, name: quoted },
                    None => return Some((self.name, quoted)),
                }
            } else if let Some((name, rest)) = assignment(self.rest) {
                *self = Self { rest, name };
                if let Some(value) = self.assigned() {
                    return Some((std::mem::take(&mut self.name), value));
                }
            } else {
                let word = self.skip(|c| !c.is_whitespace() && !",;]}".contains(c));
                return Some((self.name, word));
            }
        }
    }
}

impl<'a> Fields<'a> {
    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at_checked(length).unwrap_or((self.rest, ""));
        self.rest = rest;
        taken
    }

    fn skip(&mut self, skipped: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest.find(|c| !skipped(c)).unwrap_or(self.rest.len()))
    }

    fn quoted(&mut self) -> Option<&'a str> {
        let quote = self.rest.chars().next().filter(|c| matches!(c, '"' | '\''))?;
        let inner = self.rest.get(1..)?;
        let mut escaped = false;
        let end = inner.find(|c| {
            let closes = c == quote && !escaped;
            escaped = c == '\\' && !escaped;
            closes
        })?;
        self.rest = inner.get(end + 1..)?;
        inner.get(..end)
    }

    /// The value after a bare name. `None` where a list or an object follows.
    fn assigned(&mut self) -> Option<&'a str> {
        if let Some(quoted) = self.quoted() {
            return Some(quoted);
        }
        // ODBC puts a value in braces.
        if let Some((braced, rest)) = self.rest.strip_prefix('{').and_then(|it| it.split_once('}'))
            && !braced.contains('"')
        {
            self.rest = rest;
            return Some(braced);
        }
        if self.rest.starts_with(['[', '{']) {
            return None;
        }
        let is_url = url(self.rest.split(char::is_whitespace).next()?).is_some();
        let ends_value = |(at, mark): &(usize, &str)| match *mark {
            ";" | "\n" => true,
            "&" | "," if is_url => false,
            _ => self.rest.get(at + 1..).and_then(assignment).is_some(),
        };
        let end = self.rest.match_indices([';', '\n', ' ', '&', ',']).find(ends_value);
        Some(self.take(end.map_or(self.rest.len(), |(at, _)| at)).trim_end())
    }
}

/// The name in `name=` or `name:`, and what follows.
fn assignment(text: &str) -> Option<(&str, &str)> {
    let in_name = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let length = text.find(|c| !in_name(c)).filter(|length| (1..=LONGEST_NAME).contains(length))?;
    let (name, rest) = text.split_at_checked(length)?;
    let value = rest.trim_start_matches(' ').strip_prefix(['=', ':'])?;
    let is_padding =
        rest.starts_with('=') && (value.is_empty() || value.starts_with(['=', '\r', '\n']));
    (!is_padding && !value.starts_with("//")).then(|| (name, value.trim_start_matches(' ')))
}

/// What follows a certificate or a public key, whose lines other downloads hold too.
fn after_public_block(text: &str) -> Option<&str> {
    let (label, rest) = text.strip_prefix("-----BEGIN ")?.split_once("-----")?;
    let is_public = label.contains("CERTIFICATE") || label.contains("PUBLIC");
    is_public.then(|| Some(rest.split_once("-----END ")?.1))?
}
