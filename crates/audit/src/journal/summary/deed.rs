//! What a call may have changed, in words that similar calls share.

use sealpoint_core::git::{self, PUSH_PATH};
use sealpoint_core::stream::{PROXY_REQUEST, SSH_STREAM};
use sealpoint_core::text;
use sealpoint_core::tool::{HTTP_REQUEST, SSH_EXEC};

/// Paths that differ only after this many segments count as one.
const PATH_SEGMENTS: usize = 6;
/// A segment this long that has a digit is taken for an id.
const ID_CHARS: usize = 8;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Deed {
    Write(String),
    /// One text for each ref.
    Push(Vec<String>),
}

/// `None` for a call that only reads, as far as its row tells. No row tells that of a command or
/// of an upstream tool.
pub(super) fn of(tool: &str, target: &str) -> Option<Deed> {
    match tool {
        HTTP_REQUEST | PROXY_REQUEST => request(target),
        SSH_STREAM if git::is_push_command(target) => ssh_push(target),
        SSH_STREAM | SSH_EXEC => command(target),
        _ => tool.contains("__").then(|| Deed::Write(target.to_owned())),
    }
}

/// Its refs are known only on an action that has rules on refs.
fn ssh_push(target: &str) -> Option<Deed> {
    let (command, note) = target.rsplit_once(" (").unwrap_or((target, ""));
    let repository = command.split_once("receive-pack ").map_or(command, |(_, rest)| rest);
    let repository = repository.trim_matches('\'');
    match note {
        "only lists refs)" => None,
        _ => push(repository, note)
            .or(Some(Deed::Push(vec![format!("unknown refs in {repository}")]))),
    }
}

/// `note` is what a target has after its bracket, and may be clipped.
fn push(repository: &str, note: &str) -> Option<Deed> {
    let updates = note.strip_suffix(')').unwrap_or(note).split(", ");
    let each = updates.map(|update| format!("{update} in {repository}"));
    matches!(note.split_once(' ')?.0, "create" | "update" | "delete")
        .then(|| Deed::Push(each.collect()))
}

fn command(line: &str) -> Option<Deed> {
    let mut words = line.split_whitespace();
    let start: Vec<_> = words.by_ref().take(2).collect();
    let more = if words.next().is_some() { " …" } else { "" };
    let is_fetch = matches!(start.as_slice(), ["git-upload-pack", _] | ["git", "upload-pack"]);
    let is_alone = !line.contains([';', '&', '|', '$', '`', '>', '\n']);
    (!(is_fetch && is_alone)).then(|| Deed::Write(start.join(" ") + more))
}

fn request(target: &str) -> Option<Deed> {
    let (method, rest) = target.split_once(' ')?;
    let (path, note) = rest.split_once(" (").unwrap_or((rest, ""));
    if matches!(method, "GET" | "HEAD" | "OPTIONS")
        || (method == "POST" && path.ends_with("/git-upload-pack"))
    {
        return None;
    }
    if let Some(push) = path.strip_suffix(PUSH_PATH).and_then(|repository| push(repository, note)) {
        return Some(push);
    }
    let (origin, path) = match path.strip_prefix('/') {
        Some(path) => (String::new(), path),
        None => {
            let (scheme, rest) = path.split_once("://").unwrap_or(("", path));
            let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
            (format!("{scheme}://{host}"), path)
        }
    };
    let mut segments = path.split('/').map(|it| if is_id(it) { "*" } else { it });
    let mut kept: Vec<_> = segments.by_ref().take(PATH_SEGMENTS).collect();
    kept.extend(segments.next().map(|_| "**"));
    Some(Deed::Write(text::target_line(&format!("{method} {origin}/{}", kept.join("/")), None)))
}

fn is_id(segment: &str) -> bool {
    let digits = segment.bytes().filter(u8::is_ascii_digit).count();
    let is_encoded = segment.contains('%');
    digits > 0 && !is_encoded && (digits == segment.len() || segment.len() >= ID_CHARS)
}
