//! Reads which refs a git push changes, from the start of what git sends to `git-receive-pack`.
//!
//! The format is in git's `gitprotocol-pack`, under "Reference Update Request and Packfile Transfer".
//! The reading is strict: whatever a server might read differently gives no [`Push`].

use std::fmt;

use crate::text;

/// The media type of a push over HTTP, and how its path ends.
pub const PUSH_TYPE: &str = "application/x-git-receive-pack-request";
pub const PUSH_PATH: &str = "/git-receive-pack";
/// An empty list of updates. git sends it ahead of a large push, to try its credentials.
pub const PROBE: &[u8] = b"0000";
/// Why the refs of a push are not known.
pub(crate) const UNREADABLE: &str = "it is a git push that can't be read: signed, compressed, cut \
                                     short, with too many refs, or not in git's own form";
pub(crate) const NOT_BY_GIT: &str = "a push is read only when git makes it under `sp run`";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Push {
    /// At least one.
    pub updates: Vec<RefUpdate>,
    /// From `git push --push-option`. Servers act on them, for example by merging.
    pub options: Vec<String>,
    /// Whether objects follow.
    pub has_pack: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefUpdate {
    pub name: String,
    /// Object ids in hexadecimal. All zeros stand for no object.
    pub old: String,
    pub new: String,
}

impl Push {
    /// `start` may end anywhere in the pack. `None` also for a signed push.
    pub fn read(mut start: &[u8]) -> Option<Self> {
        let (mut updates, mut has_options) = (Vec::new(), false);
        for mut line in section(&mut start)? {
            if updates.is_empty() {
                if line.strip_prefix("shallow ").is_some_and(is_object_id) {
                    continue;
                }
                let (update, capabilities) = line.split_once('\0').unwrap_or((line, ""));
                has_options = capabilities.split_whitespace().any(|name| name == "push-options");
                line = update;
            }
            updates.push(RefUpdate::read(line)?);
        }
        let options = if has_options { section(&mut start)? } else { Vec::new() };
        let options = options.into_iter().map(str::to_owned).collect();
        let has_pack = start.starts_with(b"PACK");
        let is_whole = !updates.is_empty() && (has_pack || start.is_empty());
        is_whole.then_some(Self { updates, options, has_pack })
    }

    /// A card's lines on what the title leaves out.
    pub(crate) fn details(&self) -> Vec<String> {
        let updates = self.updates.iter().filter(|update| update.verb() == "update");
        let updates = updates.map(|RefUpdate { name, old, new }| {
            format!("{} goes from {old:.8} to {new:.8}, perhaps by force", text::line(name))
        });
        let options = self.options.iter().map(|it| format!("push option: {}", text::line(it)));
        let pack = self.has_pack.then(|| "NOT SHOWN: the commits and files that it sends".into());
        updates.chain(options).chain(pack).collect()
    }
}

impl RefUpdate {
    fn read(line: &str) -> Option<Self> {
        let (old, rest) = line.split_once(' ')?;
        let (new, name) = rest.split_once(' ')?;
        let is_name = !name.is_empty() && !name.contains(|c: char| c == ' ' || c.is_control());
        let is_valid = is_name && is_object_id(old) && is_object_id(new) && old.len() == new.len();
        is_valid.then(|| Self { name: name.into(), old: old.into(), new: new.into() })
    }

    /// `create`, `update` or `delete`. Only the server can tell whether an update is forced.
    pub fn verb(&self) -> &'static str {
        let is_none = |id: &str| id.bytes().all(|digit| digit == b'0');
        match (is_none(&self.old), is_none(&self.new)) {
            (_, true) => "delete",
            (true, false) => "create",
            (false, false) => "update",
        }
    }
}

impl fmt::Display for RefUpdate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb(), self.name)
    }
}

impl fmt::Display for Push {
    /// Deletions come first, so that they are the last to be cut from a short text.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut updates: Vec<_> = self.updates.iter().collect();
        updates.sort_by_key(|update| update.verb() != "delete");
        f.write_str(&text::listed(updates))
    }
}

/// Whether this is the command that git runs on an SSH server in order to push.
pub fn is_push_command(command: &str) -> bool {
    let words: Vec<_> = command.split_whitespace().take(2).collect();
    matches!(words.as_slice(), ["git-receive-pack", ..] | ["git", "receive-pack"])
}

/// The repository, if `command` is a push exactly as git writes it, which no shell reads otherwise.
pub fn pushed_repository(command: &str) -> Option<&str> {
    let word =
        command.strip_prefix("git")?.strip_prefix(['-', ' '])?.strip_prefix("receive-pack ")?;
    let quoted = word.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
    let fits = |c: char| match quoted {
        Some(_) => !c.is_control() && !"'\\!".contains(c),
        None => c.is_ascii_alphanumeric() || "/._-".contains(c),
    };
    Some(quoted.unwrap_or(word))
        .filter(|path| !path.is_empty() && !path.starts_with('-') && path.chars().all(fits))
}

/// Whether `input` is all that git sends when it has no update: a flush, after any `shallow` lines.
pub fn has_no_updates(mut input: &[u8]) -> bool {
    let is_shallow = |line: &&str| line.starts_with("shallow ");
    input.is_empty() || section(&mut input).is_some_and(|lines| lines.iter().all(is_shallow))
}

/// What the client asks of the server, also in a push that can't be read.
pub fn capabilities(mut start: &[u8]) -> Vec<&str> {
    let mut lines = std::iter::from_fn(|| {
        let (line, rest) = start.split_at_checked(line_length(start.get(..4)?)?)?;
        start = rest;
        str::from_utf8(line.get(4..)?).ok()
    });
    let listed = lines.find_map(|line| line.split_once('\0'));
    listed.map(|(_, names)| names.split_whitespace().collect()).unwrap_or_default()
}

/// The length that four hexadecimal digits give a line, with themselves. 0 ends a section.
pub fn line_length(digits: &[u8]) -> Option<usize> {
    let mut length = [0; 2];
    hex::decode_to_slice(digits, &mut length).ok()?;
    Some(u16::from_be_bytes(length).into())
}

/// The repository and the ref updates in the target of a push over HTTP, which may be clipped.
pub(crate) fn pushed(target: &str) -> Option<(&str, &str)> {
    let (path, refs) = target.strip_prefix("POST ")?.split_once(" (")?;
    let repository = path.strip_suffix(PUSH_PATH).filter(|path| !path.contains(' '))?;
    let is_update = matches!(refs.split_once(' ')?.0, "create" | "update" | "delete");
    is_update.then(|| (repository, refs.strip_suffix(')').unwrap_or(refs)))
}

fn is_object_id(id: &str) -> bool {
    matches!(id.len(), 40 | 64) && id.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Takes the lines up to the next `0000`. Each starts with its length, in four hexadecimal digits.
fn section<'a>(input: &mut &'a [u8]) -> Option<Vec<&'a str>> {
    let mut lines = Vec::new();
    loop {
        let (digits, rest) = input.split_at_checked(4)?;
        let length = line_length(digits)?;
        if length == 0 {
            *input = rest;
            return Some(lines);
        }
        let (line, rest) = rest.split_at_checked(length.checked_sub(4)?)?;
        lines.push(str::from_utf8(line.strip_suffix(b"\n").unwrap_or(line)).ok()?);
        *input = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(text: &str) -> String {
        let text = text.replace('A', &"a".repeat(40)).replace('Z', &"0".repeat(40));
        format!("{:04x}{text}", text.len() + 4)
    }

    #[test]
    fn updates_and_options_are_read_up_to_the_pack() {
        let lines = ["shallow A\n", "Z A refs/a\0 push-options", "A A refs/b\n", "A Z refs/c"];
        let body = format!("{}0000{}0000PACK", lines.map(line).concat(), line("ci.skip"));
        let push = Push::read(body.as_bytes()).unwrap();
        assert_eq!(push.to_string(), "delete refs/c, create refs/a, update refs/b");
        assert_eq!(push.options, ["ci.skip"]);
        assert!((0..body.len() - 4).all(|end| Push::read(&body.as_bytes()[..end]).is_none()));
    }

    #[test]
    fn what_a_server_might_read_differently_is_no_push() {
        let (first, second) = (line("Z A refs/a"), line("A Z refs/b"));
        for body in [
            "0000".to_owned(),
            format!("0000{second}0000"),
            format!("{first}0000{second}0000"),
            format!("{first}0001{second}0000"),
            format!("{first}{}0000", line("A Z refs/b\0x")),
            format!("{}0000", line("Z A refs/a\nA Z refs/b")),
            format!("{}{first}0000", line("push-cert\0")),
        ] {
            assert_eq!(Push::read(body.as_bytes()), None, "{body}");
        }
    }
}
