//! libpq's password file.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sealpoint_core::limits::MIB;
use sealpoint_core::text;
use sealpoint_os::file;
use zeroize::Zeroizing;

use crate::Address;
use crate::address::Host;

pub const VARIABLE: &str = "PGPASSFILE";
const FILE_BYTES: usize = MIB;

type Secret = Zeroizing<Vec<u8>>;

/// The variable comes first, since the URL's file may have been that of another machine.
pub fn files(address: &Address) -> Vec<PathBuf> {
    let named = std::env::var_os(VARIABLE).filter(|file| !file.is_empty()).map(PathBuf::from);
    let usual = std::env::home_dir().filter(|_| named.is_none()).map(|home| home.join(".pgpass"));
    [named, address.get("passfile").map(PathBuf::from), usual].into_iter().flatten().collect()
}

/// The password and the file that has it, or why the first file gives none.
pub fn find(
    address: &Address,
    host: &Host,
    database: &str,
    user: &str,
) -> Result<(Secret, PathBuf), String> {
    let port = host.port.to_string();
    let wanted = |name| [name, port.as_str(), database, user];
    let mut names = vec![host.name.as_str()];
    names.extend(host.socket().map(|_| "localhost"));
    let mut first = None;
    for path in files(address) {
        let found = read_private(&path).and_then(|bytes| {
            // Like libpq, this takes a file in any encoding that extends ASCII.
            let decoded = text::decode(&bytes);
            let bytes = decoded.as_ref().map_or(bytes.as_slice(), |text| text.as_bytes());
            let mut lines = bytes.split(|byte| *byte == b'\n');
            let found = lines.find_map(|line| names.iter().find_map(|it| entry(line, wanted(*it))));
            found.ok_or_else(|| {
                let fields = wanted(host.name.as_str()).map(|field| field.replace(':', "\\:"));
                format!("{} has no line {}:PASSWORD; add it", path.display(), fields.join(":"))
            })
        });
        match found {
            Ok(password) => return Ok((password, path)),
            Err(why) => first = first.or(Some(why)),
        }
    }
    Err(first.unwrap_or_else(|| format!("{VARIABLE} is not set")))
}

/// A file that others can't read. One that root owns may be shared with a group, as a mounted secret is.
pub fn read_private(path: &Path) -> Result<Secret, String> {
    let shown = path.display();
    let unread = |why| format!("{shown} can't be read ({why}); check its path and its owner");
    let about = path.metadata().map_err(unread)?;
    if !about.is_file() {
        return Err(format!("{shown} is not a regular file; name one that is"));
    }
    if about.mode() & if about.uid() == 0 { 0o037 } else { 0o077 } != 0 {
        return Err(format!("{shown} is open to other users; run chmod 600 on it"));
    }
    file::start_of(path, FILE_BYTES).map(Zeroizing::new).map_err(unread)
}

/// The password in `line`, if the fields before it are those that are wanted.
fn entry(line: &[u8], wanted: [&str; 4]) -> Option<Secret> {
    let mut rest = line.strip_suffix(b"\r").unwrap_or(line);
    for value in wanted {
        rest = match rest.strip_prefix(b"*:") {
            Some(after) => after,
            None => Some(field(rest)).filter(|(it, _)| it.as_slice() == value.as_bytes())?.1,
        };
    }
    Some(field(rest).0).filter(|password| !password.is_empty())
}

/// The first field without its escapes, and what follows its colon.
fn field(line: &[u8]) -> (Secret, &[u8]) {
    let (mut field, mut bytes) = (Zeroizing::new(Vec::with_capacity(line.len())), line.iter());
    while let Some(byte) = bytes.next().filter(|byte| **byte != b':') {
        field.push(*if *byte == b'\\' { bytes.next().unwrap_or(byte) } else { byte });
    }
    (field, bytes.as_slice())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_read_as_libpq_reads_it() {
        for (line, password) in [
            (r"\:\:1:5432:d:u:a\:b\\c", Some(r"a:b\c")),
            ("*:*:*:*: a b \r", Some(" a b ")),
            ("*:*:*:u:a:comment", Some("a")),
            (r"*:*:*:u:a\", Some(r"a\")),
            ("#*:*:*:*:a", None),
            (r"\*:*:*:*:a", None),
            ("*:543:*:*:a", None),
            ("*:*:*:U:a", None),
            ("*:*:*:u", None),
        ] {
            let found = entry(line.as_bytes(), ["::1", "5432", "d", "u"]);
            assert_eq!(
                found.as_ref().map(|it| it.as_slice()),
                password.map(str::as_bytes),
                "{line}"
            );
        }
    }
}
