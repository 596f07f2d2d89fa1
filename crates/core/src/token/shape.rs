//! What a single value looks like: a path, a host, words and numbers, or something random.

use std::path::Path;

use super::name::Role;
use super::{Exists, Kind};
use crate::words::{runs, words};

/// How issuers start their tokens.
const PREFIXES: &str = "AIza AKIA ASIA eyJ gho_ ghp_ ghs_ ghu_ github_pat_ glpat- hf_ hvs. npm_ \
                        ntn_ pypi- rk_live_ sk- sk_ whsec_ xapp- xoxb- xoxp-";
/// Model names start so.
const MODELS: &str = "claude codestral command deepseek gemini gemma gpt grok llama mistral \
                      mixtral phi qwen text-embedding whisper";
/// Words and version numbers are shorter than this, and random keys are longer.
const RANDOM_CHARS: usize = 20;
/// Any run of letters and digits up to this long may be an abbreviation, such as `k8s` or `8x22b`.
const ABBREVIATION_CHARS: usize = 5;
/// Dates, sizes and durations have no more digits.
const NUMBER_DIGITS: usize = 10;
/// Under a name that says nothing, more letters than this in one value may be a password.
const LETTERS: usize = 16;
/// Each letter, and those that often follow it in English. About half of random pairs are listed.
const USUAL_PAIRS: &str = "abcdfgiklmnprstuvwxy baeilorsuy cacehiklortuy dadeiorsuy \
                           eabcdefgilmnpqrstuvwxy faefilortu gaeghilnorsu haeiortuy \
                           iabcdefglmnoprstvxz jaeosu kaeis ladeilostuy mabeimopsuy nacdefgiknostuvy \
                           oabcdfgiklmnoprstuvwx paehiloprstu qlu racdegikmnorstuvy sacehiklmopqstuy \
                           taehilorstuy uabcdegilmnprst vaeio waehinos xeipt yenops zaeio";

pub fn judge(role: Role, value: &str, exists: Exists) -> Kind {
    let mut words = value.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
    if words.any(has_prefix) || has_password(value) {
        return Kind::Credential;
    }
    let is_public_id = role == Role::Identifier && is_identifier(value);
    if is_public_id || is_host(value) || is_search_path(value, exists) {
        return Kind::Setting;
    }
    if runs(value).any(|run| run.len() >= RANDOM_CHARS && !is_readable(run)) {
        return Kind::Credential;
    }
    let is_readable = runs(value).all(is_readable) && !is_grouped_code(value);
    match role {
        Role::Setting | Role::Identifier if is_readable => Kind::Setting,
        _ if is_readable && is_usual(value) => Kind::Setting,
        _ => Kind::Unknown,
    }
}

/// Base64 may start with a slash too, but names neither a folder that exists nor a file's type.
pub fn is_path(value: &str, exists: Exists) -> bool {
    let path = Path::new(value);
    if value.contains([' ', ':', '=', ',', ';', '?']) {
        return path.is_absolute() && exists(path);
    }
    let is_here = || path.ancestors().any(|it| it.parent().is_some() && exists(it));
    let has_type = path.extension().is_some_and(|it| it.len() <= ABBREVIATION_CHARS);
    let is_readable = || value.matches('/').count() > 1 && runs(value).all(is_readable);
    (path.is_absolute() && (has_type || is_readable() || is_here()))
        || ["./", "../", "~/"].iter().any(|start| value.starts_with(start))
}

/// A UUID, a hash, a number, or a short code in capitals.
fn is_identifier(value: &str) -> bool {
    let is_code = value.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit());
    value.chars().all(|c| c.is_ascii_hexdigit() || c == '-') || (is_code && value.len() < LETTERS)
}

fn is_search_path(value: &str, exists: Exists) -> bool {
    let folders = value.strip_prefix("unix:").unwrap_or(value);
    folders.split(':').all(|folder| matches!(folder, "" | ".") || is_path(folder, exists))
}

/// As in `Bearer ${TOKEN}`, which the reader fills in itself.
pub fn is_reference(value: &str) -> bool {
    let last = value.split_once(' ').map_or(value, |(_, rest)| rest);
    let variable = last.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    variable.is_some_and(|name| !name.contains(['}', '-']))
}

/// `user:password@host`. People leave a `/` or a `#` in such a password unescaped.
pub fn has_password(value: &str) -> bool {
    let login = value.rsplit_once('@').and_then(|(login, _)| login.split_once(':'));
    login.is_some_and(|(user, password)| {
        let port = password.split_once(['/', '?']).map(|(port, _)| port.parse::<u16>());
        !user.contains(['/', '?'])
            && !matches!(user, "npm" | "jsr")
            && !matches!(port, Some(Ok(_)))
            && !password.is_empty()
            && !is_reference(password)
    })
}

/// As registries spell one: `tool`, `some-tool`, `@scope/tool@1.2`.
pub fn is_package(word: &str) -> bool {
    word.contains(['/', '@', '-', '_']) || word.chars().all(|c| c.is_ascii_lowercase())
}

/// Three words or more and nothing else, as in a passphrase.
pub fn is_phrase(words: &[&str]) -> bool {
    words.len() > 2 && words.iter().all(|word| word.chars().all(char::is_alphanumeric))
}

fn has_prefix(word: &str) -> bool {
    let mut rests = PREFIXES.split(' ').filter_map(|prefix| word.strip_prefix(prefix));
    let is_name = |rest: &str| !rest.contains(|c: char| c.is_ascii_digit()) && rest.contains('_');
    word.len() >= RANDOM_CHARS && rests.any(|rest| !(is_name(rest) && runs(rest).all(is_readable)))
}

/// Pronounceable words, with a number at most.
fn is_readable(run: &str) -> bool {
    let numbers: Vec<_> = run.split(char::is_alphabetic).filter(|it| !it.is_empty()).collect();
    let words: Vec<_> = words(run).collect();
    let letters: usize = words.iter().map(|word| word.len()).sum();
    let is_choppy = words.len() > 1 && letters < 3 * words.len();
    let is_hex = run.len() >= 8 && letters > 1 && run.chars().all(|c| c.is_ascii_hexdigit());
    let is_size = letters == 1 && run.contains('x') && run.len() <= NUMBER_DIGITS;
    run.len() <= ABBREVIATION_CHARS
        || is_size
        || (numbers.len() <= 1
            && run.len() - letters <= if letters > 2 { 4 } else { NUMBER_DIGITS }
            && !is_choppy
            && !is_hex
            && words.iter().all(|word| can_be_spoken(word)))
}

fn can_be_spoken(word: &str) -> bool {
    let is_vowel = |c: char| "aeiouyAEIOUY".contains(c);
    let vowels = word.matches(is_vowel).count();
    let rare = word.matches(|c: char| "jkqvwxz".contains(c.to_ascii_lowercase())).count();
    // Only words that are run together get this long, as in `modelcontextprotocol`.
    let is_compound = || 4 * vowels >= word.len() && 8 * rare <= word.len();
    word.len() <= ABBREVIATION_CHARS + 1
        || (6 * vowels >= word.len()
            && word.split(is_vowel).all(|consonants| consonants.len() <= 5)
            && (word.len() < RANDOM_CHARS || is_compound()))
}

/// Short groups that are random together, as in `7Q2M-X9KD-44TZ`.
fn is_grouped_code(value: &str) -> bool {
    let changes = |run: &&str| {
        let parts = run.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        run.len() >= 4 && parts.count() > 2
    };
    !value.contains('=') && runs(value).filter(changes).count() > 1
}

/// What is a setting under any name: a number, a word or two, a version, a region, a model, a locale.
fn is_usual(value: &str) -> bool {
    let lower = value.to_ascii_lowercase();
    let is_model = lower.split(['/', '.']).any(|it| MODELS.split(' ').any(|m| it.starts_with(m)));
    let words: Vec<_> = words(value).collect();
    let letters: usize = words.iter().map(|word| word.len()).sum();
    let digits = value.matches(|c: char| c.is_ascii_digit()).count();
    let is_file = (value.contains('/') || Path::new(value).extension().is_some())
        && words.iter().all(|it| is_word(it));
    let is_plain = value.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:+*%".contains(c));
    let is_short = match (letters, digits) {
        (0..=5, _) => digits <= NUMBER_DIGITS,
        (_, 0) => words.len() <= 2 && letters <= LETTERS && words.iter().all(|it| is_word(it)),
        _ => is_region(value),
    };
    value.len() <= 2 || (is_plain && (is_short || is_model || is_file))
}

fn is_word(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    let is_usual = |(one, next): &(char, char)| {
        let mut rows = USUAL_PAIRS.split(' ').filter_map(|row| row.strip_prefix(*one));
        rows.any(|followers| followers.contains(*next))
    };
    let pairs = word.chars().zip(word.chars().skip(1));
    let odd = pairs.filter(|pair| !is_usual(pair)).count();
    word.len() <= ABBREVIATION_CHARS || odd <= word.len() / 5
}

/// As in `ap-southeast-2`, `europe-west4-a` and `eastus2`.
fn is_region(value: &str) -> bool {
    ["north", "south", "east", "west", "central"].iter().any(|side| value.contains(side))
        && value.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

/// With a port or a mailbox, if it has one.
fn is_host(value: &str) -> bool {
    let (mailbox, host) = value.split_once('@').unwrap_or(("", value));
    let with_port = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let host = with_port.map_or(host, |(host, _)| host);
    let is_top_level =
        |it: &str| (2..=9).contains(&it.len()) && it.chars().all(|c| c.is_ascii_lowercase());
    let is_named = host.rsplit_once('.').is_some_and(|(_, last)| is_top_level(last))
        || (with_port.is_some() && runs(host).all(is_readable));
    let is_spelled = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    let is_address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok();
    runs(mailbox).all(is_readable) && (is_address || (is_named && host.chars().all(is_spelled)))
}
