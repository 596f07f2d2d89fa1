//! What the name of a variable, header, parameter or flag says of its value.

use crate::words::{is_in, words};

const CREDENTIAL_WORDS: &str =
    "auth authorization bearer creds jwt licence license mnemonic pat pin pw pwd salt sig";
/// People also run these together with others, as in `apikey`.
const CREDENTIAL_ENDINGS: &str = "cookie credential credentials key pass passcode passphrase passwd password secret signature token";
const NOT_PASSWORDS: &str = "askpass bypass compass";
/// After one of these, a `key` or a `token` is no credential.
const QUALIFIERS: &str = "cache config foreign hot max min no partition public publishable sort";
/// The last word of a setting's name.
const SETTING_WORDS: &str = "\
    accept account addr address age agent algorithm app arch args arn bucket audience base bits branch \
    browser budget cc channel cluster collection color colors command config context count cwd \
    cxx database dataset date days db deployment description desktop dir directory domain driver \
    editor email enabled encoding endpoint engine env environment expiration expiry features file \
    filter flags folder format from group header histcontrol histignore home host hosts hours \
    image in index interval issuer label lang language length level lifetime limit locale \
    location log logname message method minutes mode model models modifier modifiers module ms \
    name namespace options opts org organization origin owner package pager parallelism path \
    paths pattern platform port prefix profile program project prompt protocol provider proxy ps \
    pythonwarnings queue ref referer region repo repository retries role root rounds schema scope \
    scopes seconds secs service shell site size stage suffix table tag tags target team tenant \
    term theme timeout timezone title toolchain tools toolsets topic transport ttl type tz uri \
    url urls user username version warehouse warnings with workspace xmodifiers zone";
/// Their values look random, and are public.
const IDENTIFIER_WORDS: &str =
    "checksum commit digest fingerprint hostname id ids revision sha uuid";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Credential,
    Identifier,
    Setting,
    Unknown,
}

pub fn role(name: &str) -> Role {
    let words: Vec<_> = words(name).map(str::to_ascii_lowercase).collect();
    let before = [""].into_iter().chain(words.iter().map(String::as_str));
    let telling: Vec<_> = before.zip(&words).filter(|(_, word)| is_credential(word)).collect();
    let names_credential = telling.iter().any(|(before, word)| !is_qualified(before, word));
    let last = words.last().map_or("", String::as_str);
    if is_in(IDENTIFIER_WORDS, last) {
        // Whoever has a session's id or a vault's secret id is signed in.
        let opens = names_credential || words.iter().any(|word| word == "session");
        return if opens { Role::Setting } else { Role::Identifier };
    }
    if is_in(SETTING_WORDS, last) || last.ends_with("flags") || last.ends_with("path") {
        return Role::Setting;
    }
    match (names_credential, telling.is_empty()) {
        (true, _) => Role::Credential,
        (false, false) => Role::Setting,
        (false, true) => Role::Unknown,
    }
}

/// `NO_AUTH` and `MAX_TOKEN` are no credentials, and `CONFIG_AUTH` is one.
fn is_qualified(before: &str, word: &str) -> bool {
    is_in(QUALIFIERS, before) && (before != "config" || word == "key")
}

fn is_credential(word: &str) -> bool {
    let has_ending = CREDENTIAL_ENDINGS.split(' ').any(|end| word.ends_with(end));
    is_in(CREDENTIAL_WORDS, word) || has_ending && !is_in(NOT_PASSWORDS, word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_known_inside_a_word_and_after_config() {
        for name in ["SSHPASS", "DBPASS", "NPM_CONFIG__AUTH", "npm_config_token"] {
            assert_eq!(role(name), Role::Credential, "{name}");
        }
        for name in ["GIT_ASKPASS", "PROXY_BYPASS", "GIT_CONFIG_KEY_0", "MAX_TOKEN"] {
            assert_ne!(role(name), Role::Credential, "{name}");
        }
    }
}
