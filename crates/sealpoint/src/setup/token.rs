//! Guesses which values are credentials, from their names and their shapes.

/// The last word of a name that is given to a credential.
const NAMES: [&str; 8] = ["auth", "authorization", "bearer", "dsn", "pass", "pat", "pwd", "sig"];
/// The same, for words that people also run together, as in `apikey`.
const ENDINGS: [&str; 10] = [
    "cookie",
    "credential",
    "credentials",
    "key",
    "passphrase",
    "passwd",
    "password",
    "secret",
    "signature",
    "token",
];
const PREFIXES: [&str; 14] = [
    "AIza",
    "AKIA",
    "gho_",
    "ghp_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "hf_",
    "npm_",
    "ntn_",
    "sk-",
    "sk_",
    "xoxb-",
    "xoxp-",
];
const SETTINGS: [&str; 10] = ["", "0", "1", "false", "no", "none", "off", "on", "true", "yes"];
/// Words and version numbers are shorter than this, and random keys are longer.
const RANDOM_CHARS: usize = 20;

pub fn is_token(name: &str, value: &str) -> bool {
    let value = value.trim();
    let setting = SETTINGS.iter().any(|setting| value.eq_ignore_ascii_case(setting));
    !setting && !is_path(value) && !is_reference(value) && (names_one(name) || holds_one(value))
}

fn names_one(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let last = name.split(|c: char| !c.is_ascii_alphabetic()).rfind(|word| !word.is_empty());
    last.is_some_and(|last| NAMES.contains(&last) || ENDINGS.iter().any(|end| last.ends_with(end)))
}

/// Base64 may start with a slash too, but has neither dots nor a folder that exists.
fn is_path(value: &str) -> bool {
    let rooted = value.starts_with('/')
        && (value.contains('.') || !holds_one(value) || std::path::Path::new(value).exists());
    rooted || ["./", "../", "~/"].iter().any(|start| value.starts_with(start))
}

/// As in `Bearer ${TOKEN}`, which the server fills in itself.
fn is_reference(value: &str) -> bool {
    let last = value.rsplit(' ').next().unwrap_or_default();
    last.starts_with("${") && last.ends_with('}') && !last.contains(":-")
}

fn holds_one(value: &str) -> bool {
    let mut assignments = value.split([';', ' ', ',']).filter_map(|part| part.split_once('='));
    let telling = value.contains("PRIVATE KEY-----")
        || value.contains("Bearer ")
        || assignments.any(|(name, value)| names_one(name) && !value.is_empty());
    // A value may be a URL, or hold one among other things.
    let mut parts =
        value.split([' ', '"', '\'', '\n']).flat_map(|part| match part.split_once("://") {
            Some((before, _)) if before.contains(';') => part.split(';').collect(),
            _ => vec![part],
        });
    telling
        || parts.any(|part| match part.contains("://") {
            true => in_url(part),
            false => {
                part.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)).any(is_random)
            }
        })
}

pub fn is_random(word: &str) -> bool {
    let mixed = |run: &str| {
        run.len() >= RANDOM_CHARS
            && run.contains(|c: char| c.is_ascii_digit())
            && run.contains(|c: char| c.is_ascii_alphabetic())
    };
    let hex = word.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    (word.len() >= RANDOM_CHARS && PREFIXES.iter().any(|prefix| word.starts_with(prefix)))
        || (hex && mixed(word))
        || word.split(|c: char| !c.is_ascii_alphanumeric()).any(mixed)
}

pub fn in_url(url: &str) -> bool {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (rest, query) = rest.split_once(['?', ';']).unwrap_or((rest, ""));
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let mut parameters = query.split(['&', ';']).map(|it| it.split_once('=').unwrap_or(("", it)));
    authority.rsplit_once('@').is_some_and(|(user, _)| user.contains(':') || is_random(user))
        || path.split('/').any(is_random)
        || parameters.any(|(name, value)| !value.contains("://") && is_token(name, value))
}

/// The positions of the words after the program that hold a token.
pub fn in_arguments(words: &[String]) -> Vec<usize> {
    let holds = |before: &str, word: &str| {
        let flag = if before.starts_with('-') && !before.contains('=') { before } else { "" };
        match word.split_once(['=', ':']) {
            // A digest pins an image, and is public.
            _ if word.contains("@sha256:") => false,
            Some((name, value)) if !value.starts_with("//") => {
                is_token(name, value) || (!word.starts_with('-') && is_token(flag, word))
            }
            _ => !word.starts_with('-') && is_token(flag, word),
        }
    };
    let pairs = words.iter().zip(words.iter().enumerate().skip(1));
    pairs.filter(|(before, (_, word))| holds(before, word)).map(|(_, (at, _))| at).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_known_by_its_name_or_its_shape() {
        for (name, value) in [
            ("GITHUB_PERSONAL_ACCESS_TOKEN", "x"),
            ("apiKey", "short"),
            ("PGPASSWORD", "hunter2"),
            ("API_KEY_2", "short"),
            ("DATABASE_URL", "postgres://app:hunter2@db/app"),
            ("CONNECTION", "Server=db;Password=hunter2"),
            ("OPENAPI_MCP_HEADERS", r#"{"Authorization": "Bearer abc"}"#),
            ("HOOK", "https://example.com/hook/9f8e7d6c5b4a39281706f5e4"),
            ("ACCOUNT", r#"{"uri": "https://example.com", "k": "-----BEGIN PRIVATE KEY-----"}"#),
            ("ACCOUNT", r#"{"uri":"https://example.com","k":"9f8e7d6c5b4a39281706f5e4"}"#),
            ("STORAGE", "AccountKey=abc;BlobEndpoint=https://example.com"),
            ("X", "123e4567-e89b-12d3-a456-426614174000"),
            ("AWS_SECRET_ACCESS_KEY", "/JalrXUtnFEMIK7MDENGbPxRfiCYEXAMPLEKEY12"),
        ] {
            assert!(is_token(name, value), "{name}");
        }
    }

    #[test]
    fn a_setting_is_no_token() {
        for (name, value) in [
            ("MAX_TOKENS", "4096"),
            ("USE_AUTH", "true"),
            ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/google.json"),
            ("TOKEN_URL", "https://example.com/oauth/token?v=2"),
            ("Authorization", "Bearer ${TOKEN}"),
            ("MODEL", "some-model-name-4-20250514"),
        ] {
            assert!(!is_token(name, value), "{name}");
        }
    }

    #[test]
    fn arguments_are_judged_with_the_flag_before_them() {
        let words = "npx -y @scope/server@1.2.3 --api-key abc --token=abc --port 80 -e KEY=abc \
                     postgres://a:b@db https://example.com/mcp --password a:b --no-auth --quiet";
        let words: Vec<_> = words.split(' ').map(str::to_owned).collect();
        assert_eq!(in_arguments(&words), [4, 5, 9, 10, 13]);
    }
}
