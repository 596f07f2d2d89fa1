//! PuTTY's key files. The library reads them once their lines are as PuTTY wrote them.

use russh::keys::PrivateKey;
use zeroize::Zeroizing;

use super::{KeyError, unescaped};

pub const START: &str = "PuTTY-User-Key-File-";
/// In their order. Only an encrypted file of version 3 has the five for its key derivation.
const FIELDS: [&str; 10] = [
    "Encryption:",
    "Comment:",
    "Public-Lines:",
    "Key-Derivation:",
    "Argon2-Memory:",
    "Argon2-Passes:",
    "Argon2-Parallelism:",
    "Argon2-Salt:",
    "Private-Lines:",
    "Private-MAC:",
];

/// `None` if `text` holds no such file.
pub fn read(text: &str, passphrase: Option<&[u8]>) -> Option<Result<PrivateKey, KeyError>> {
    let (_, rest) = text.split_once(START)?;
    // The MAC covers the comment, so a backslash in it stays if the lines are whole.
    let has_lines = rest.trim_end().lines().count() > FIELDS.len() / 2;
    let rest = if has_lines { Zeroizing::new(rest.to_owned()) } else { unescaped(rest) };
    Some(decode(&in_lines(&rest), passphrase))
}

fn decode(file: &str, passphrase: Option<&[u8]>) -> Result<PrivateKey, KeyError> {
    if file.lines().next().is_some_and(|first| first.ends_with("ssh-dss")) {
        return Err(KeyError::Dsa);
    }
    if !file.contains("\nPrivate-MAC: ") {
        return Err(KeyError::CutShort);
    }
    if file.contains("\nEncryption: none\n") {
        return PrivateKey::from_ppk(file, None).map_err(|_| KeyError::Unreadable);
    }
    let passphrase = String::from_utf8_lossy(passphrase.ok_or(KeyError::Protected)?);
    PrivateKey::from_ppk(file, Some(passphrase.into())).map_err(|_| KeyError::WrongPassphrase)
}

fn in_lines(mut rest: &str) -> Zeroizing<String> {
    let mut file = Zeroizing::new(String::with_capacity(rest.len() + 64));
    let mut field = START;
    for next in FIELDS {
        let Some((value, after)) = rest.split_once(next) else { continue };
        match field {
            START => file.extend([field, value.trim(), "\n"]),
            "Public-Lines:" | "Private-Lines:" => {
                file.extend([field, " "]);
                value.split_whitespace().for_each(|line| file.extend([line, "\n"]));
            }
            _ => file.extend([field, " ", value.trim(), "\n"]),
        }
        (field, rest) = (next, after);
    }
    file.extend([field, " "]);
    file.extend(rest.trim_start().chars().take_while(char::is_ascii_hexdigit));
    file.push('\n');
    file
}
