//! Separates credentials from values that replies hold anyway, and that redaction would only damage.
//!
//! Its lists and limits are not those of [`crate::token`]. That takes any doubtful value for a token,
//! which here would blank out ordinary words in every reply.

use std::net::{IpAddr, SocketAddr};

use super::matcher::SHORTEST;
use crate::words::{camel_words, is_in, runs, words};

/// From this length on, a value is redacted even if it is all letters or all hexadecimal digits.
const SHORTEST_OF_ONE_KIND: usize = 8;
/// Numbers with fewer digits are ports, counts, dates and timestamps.
const FEWEST_DIGITS: usize = 12;
/// An unused value that is a single word up to this length is taken for one from the dictionary.
const LONGEST_COMMON_WORD: usize = 11;
/// The longest word, and the longest pair of words, that a server's names may share with a secret.
const LONGEST_PLAIN_WORD: usize = 13;
const LONGEST_PLAIN_PAIR: usize = 16;
/// A value of so few different bytes is filler, such as `xxxxxxxx`, unless it is very long.
const FILLER_VARIETY: usize = 3;
const LONGEST_FILLER: usize = 40;
/// A longer value is always redacted.
const LONGEST_ORDINARY: usize = 512;

/// Common values that the rules on length and shape would let through.
const COMMON: &str = "administrator authentication authorization base64 changeme123 cloudflare \
    configuration documentation elasticsearch en_us.utf-8 environment experimental http/1.1 \
    iso-8859-1 latin1 notifications oauth2 password1 password123 python3 sha256 sha384 sha512 \
    sqlite3 utf8mb4 x86_64 aarch64 accounts anonymous application attachment available cassandra \
    changeit changeme clickhouse customer customers dashboard database developer development \
    disabled document download external frontend generated important internal keycloak kubernetes \
    localhost minioadmin operator optional password personal placeholder platform postgres \
    postgresql preferred production rabbitmq readonly readwrite redacted replication required \
    resource security services settings sqlserver standard supabase superuser template temporary \
    terraform testtest undefined username webmaster whatever wordpress workspace";
const ALPHABETS: [&str; 2] = ["01234567890123456789", "0123456789abcdefghijklmnopqrstuvwxyz"];
/// How paths, media types, time zones, cloud regions and the names of models begin.
const ORDINARY_STARTS: &str = "/ ./ ../ ~/ application/ audio/ image/ text/ video/ africa/ america/ \
    asia/ australia/ etc/ europe/ pacific/ af- ap- asia- ca- eu- europe- me- sa- us- claude- \
    gemini- gpt- text-embedding-";
/// How the names of hosts end, beside a country's two letters.
const DOMAINS: &str = "app biz cloud com dev edu example gov info internal lan local localhost net \
    org site svc tech test xyz";

const CREDENTIAL_WORDS: &str = "auth authorization bearer pass pat pin pw pwd session sig";
/// The same, for words that people also run together, as in `apikey`.
const CREDENTIAL_ENDINGS: &str = "cookie credential key passphrase passwd password secret \
    signature token";
const SETTING_WORDS: &str = "account addr address algorithm app arn audience branch bucket catalog \
    channel cluster collection database dataset db dbname dir directory domain driver email \
    endpoint env environment file folder format from host hostname id image index issuer lang \
    language level locale mode model name namespace org organization origin owner path port \
    prefix profile project provider queue region repo repository role schema scope sender server \
    service source stage table tag timezone title topic type tz uid uri url user username \
    version warehouse workspace zone";

/// Whether `secret` is distinct enough from ordinary text to be redacted from results.
pub fn is_redacted(secret: &[u8]) -> bool {
    let secret = secret.trim_ascii();
    if secret.len() > LONGEST_ORDINARY {
        return true;
    }
    !is_short(secret) && !is_filler(secret) && !str::from_utf8(secret).is_ok_and(is_ordinary)
}

/// Whether this is a variable such as `S3_BUCKET=shop-uploads`, whose value alone could pass for a
/// password. It is redacted only if an action uses it.
pub fn is_setting(name: &str, value: &[u8]) -> bool {
    let Ok(value) = str::from_utf8(value.trim_ascii()) else { return false };
    let is_one_word = value.len() <= LONGEST_COMMON_WORD
        && value.bytes().all(|byte| byte.is_ascii_alphabetic())
        && camel_words(value).count() == 1
        && is_word(value);
    if is_one_word && role(name) != Role::Credential {
        return true;
    }
    if name.contains(char::is_lowercase) || role(name) != Role::Setting || holds_login(value) {
        return false;
    }
    let is_id = name.ends_with("_ID") && !name.split('_').any(|it| role(it) == Role::Credential);
    is_id || is_words(value)
}

/// Whether `text` is a word, or two as in `read_only`, without digits or capitals inside.
pub fn is_plain_word(text: &str) -> bool {
    let is_plain = |word: &str| {
        word.len() <= LONGEST_PLAIN_WORD
            && matches!(word.as_bytes(), [first, rest @ ..]
                if first.is_ascii_alphabetic() && rest.iter().all(u8::is_ascii_lowercase))
            && is_word(word)
    };
    text.len() <= LONGEST_PLAIN_PAIR && text.splitn(2, ['_', '-']).all(is_plain)
}

/// What a name says of its value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Credential,
    Setting,
    Unknown,
}

/// The last word decides: `TOKEN_URL` is a setting, and `dbPassword` a credential.
pub fn role(name: &str) -> Role {
    let word = words(name).last().unwrap_or_default();
    let singular = word.strip_suffix(['s', 'S']).unwrap_or(word);
    let is_among = |list| is_in(list, word) || is_in(list, singular);
    if is_among(CREDENTIAL_WORDS) || CREDENTIAL_ENDINGS.split(' ').any(|end| ends(singular, end)) {
        Role::Credential
    } else if is_among(SETTING_WORDS) {
        Role::Setting
    } else {
        Role::Unknown
    }
}

/// Whether `text` has at least `length` letters and digits in a row that are no word and no number.
pub fn has_random_run(text: &str, length: usize) -> bool {
    runs(text).any(|run| run.len() >= length && !is_word(run))
}

/// Whether `text` is only words and numbers, and the punctuation of names and addresses.
pub fn is_words(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric() || " -_.,:;/@+=?&~<>[]{}\"".contains(c);
    text.chars().all(plain) && runs(text).all(is_word)
}

fn is_short(value: &[u8]) -> bool {
    let of_one_kind =
        value.iter().all(u8::is_ascii_alphabetic) || value.iter().all(u8::is_ascii_hexdigit);
    value.len() < if of_one_kind { SHORTEST_OF_ONE_KIND } else { SHORTEST }
}

fn is_filler(value: &[u8]) -> bool {
    let firsts =
        value.iter().enumerate().filter(|(at, byte)| !value.iter().take(*at).any(|b| b == *byte));
    value.len() <= LONGEST_FILLER && firsts.take(FILLER_VARIETY + 1).count() <= FILLER_VARIETY
}

fn is_ordinary(value: &str) -> bool {
    if is_number(value) || is_in(COMMON, value) || ALPHABETS.iter().any(|it| it.contains(value)) {
        return true;
    }
    if !is_words(value) || holds_login(value) {
        return false;
    }
    let is_short_name = value.len() < SHORTEST_OF_ONE_KIND && runs(value).count() > 1;
    is_short_name
        || is_address(value)
        || value.starts_with(['[', '{']) && value.ends_with([']', '}'])
        || ORDINARY_STARTS.split(' ').any(|start| starts(value, start))
}

/// A number, a version, a date or an IP address.
fn is_number(value: &str) -> bool {
    let numeric = |c: char| c.is_ascii_digit() || ".,:-+/ ".contains(c);
    let is_small = value.bytes().filter(u8::is_ascii_digit).count() < FEWEST_DIGITS;
    is_small && value.strip_prefix('v').unwrap_or(value).chars().all(numeric)
        || value.parse::<IpAddr>().is_ok()
        || value.parse::<SocketAddr>().is_ok()
}

/// A URL, a host with or without its port, or an e-mail address.
fn is_address(value: &str) -> bool {
    let (host, port) = value.rsplit_once(':').unwrap_or((value, "0"));
    let is_country =
        |domain: &str| domain.len() == 2 && domain.bytes().all(|b| b.is_ascii_lowercase());
    let is_domain = |(_, last)| is_country(last) || is_in(DOMAINS, last);
    let in_domain = host.rsplit_once('.').is_some_and(is_domain);
    value.contains("://") || port.parse::<u16>().is_ok() && (in_domain || host == "localhost")
}

/// Whether `text` holds a password as `user:password@host` does, or as `token=…` does.
fn holds_login(text: &str) -> bool {
    let after_scheme = text.split_once("://").map_or(text, |(_, rest)| rest);
    let mut names = text.split_inclusive(['=', ':']).filter(|piece| piece.ends_with(['=', ':']));
    after_scheme.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'))
        || names.any(|name| role(name) == Role::Credential)
}

/// An abbreviation, a number, or pronounceable letters with a few digits after them.
fn is_word(run: &str) -> bool {
    let letters = run.trim_end_matches(|c: char| c.is_ascii_digit());
    let can_be_spoken = |word: &str| {
        let mut consonants = word.split(|c| "aeiouyAEIOUY".contains(c));
        (2..=18).contains(&word.len())
            && word.bytes().all(|byte| byte.is_ascii_alphabetic())
            && consonants.all(|row| row.len() <= 4)
    };
    match letters.len() {
        _ if run.len() <= 5 => true,
        0 => run.len() <= 20,
        length => run.len() - length <= 4 && camel_words(letters).all(can_be_spoken),
    }
}

fn starts(text: &str, start: &str) -> bool {
    text.get(..start.len()).is_some_and(|have| have.eq_ignore_ascii_case(start))
}

fn ends(text: &str, end: &str) -> bool {
    let have = text.len().checked_sub(end.len()).and_then(|at| text.get(at..));
    have.is_some_and(|have| have.eq_ignore_ascii_case(end))
}
