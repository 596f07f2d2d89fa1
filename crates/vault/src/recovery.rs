//! The recovery code: a second way to the data key, made to be written on paper and typed back.

use std::fmt;

use sealpoint_core::id::random;
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::VaultError;

/// No two of these are easily taken for each other in handwriting.
const ALPHABET: &[u8; 27] = b"0123456789ACDEFHJKMNPRTVWXY";
/// 133 bits, which is why the code needs no stretching.
const RANDOM_CHARS: usize = 28;
const CHECK_CHARS: usize = 4;
const CODE_CHARS: usize = RANDOM_CHARS + CHECK_CHARS;
const GROUP_CHARS: usize = 4;

/// The code's random characters, each from the alphabet.
pub struct RecoveryCode(Zeroizing<Vec<u8>>);

impl RecoveryCode {
    pub fn fresh() -> Self {
        let mut chars = Zeroizing::new(Vec::with_capacity(RANDOM_CHARS));
        while chars.len() < RANDOM_CHARS {
            // Drawing again for the five numbers past the alphabet keeps all characters equally likely.
            let [byte] = random();
            chars.extend(ALPHABET.get(usize::from(byte % 32)));
        }
        Self(chars)
    }

    /// Reads a code as people type and save it: alone, or among labels and other lines.
    pub fn parse(text: &str) -> Result<Self, VaultError> {
        // A part that is a code with a typo says more than the length of the whole.
        let mut mistyped = false;
        for part in std::iter::once(text).chain(text.split(['\n', ':', '=', ','])) {
            let mut chars = Zeroizing::new(Vec::with_capacity(part.len()));
            chars.extend(part.chars().filter(|c| c.is_alphanumeric()).map(meant));
            match chars.split_at_checked(RANDOM_CHARS).filter(|_| chars.len() == CODE_CHARS) {
                Some((drawn, given)) if check(drawn) == given => {
                    return Ok(Self(Zeroizing::new(drawn.to_vec())));
                }
                Some(_) => mistyped = true,
                None => {}
            }
        }
        Err(VaultError::MistypedCode(if mistyped {
            "a character is wrong or out of place".into()
        } else {
            let found = text.chars().filter(|c| c.is_alphanumeric()).count();
            format!("it has {found} letters and digits, and a code has {CODE_CHARS}")
        }))
    }

    /// The code as the owner is shown it.
    pub fn spelled(&self) -> Zeroizing<String> {
        let mut spelled = Zeroizing::new(String::with_capacity(2 * CODE_CHARS));
        for (at, char) in self.0.iter().chain(&check(&self.0)).enumerate() {
            if at > 0 && at % GROUP_CHARS == 0 {
                spelled.push('-');
            }
            spelled.push(char::from(*char));
        }
        spelled
    }

    pub(crate) fn expose(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for RecoveryCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RecoveryCode(hidden)")
    }
}

/// Each letter that the alphabet lacks stands for the character that it looks like.
fn meant(typed: char) -> u8 {
    match typed.to_ascii_uppercase() {
        'O' | 'Q' => b'0',
        'I' | 'L' => b'1',
        'Z' => b'2',
        'S' => b'5',
        'G' => b'6',
        'B' => b'8',
        'U' => b'V',
        other => u8::try_from(other).unwrap_or(b'?'),
    }
}

/// Check characters, which distinguish a typo from another vault's code.
fn check(drawn: &[u8]) -> Vec<u8> {
    let digest = Sha256::digest(drawn);
    let chars = digest.iter().filter_map(|byte| ALPHABET.get(usize::from(*byte) % ALPHABET.len()));
    chars.take(CHECK_CHARS).copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> String {
        RecoveryCode(Zeroizing::new([&ALPHABET[..], b"0"].concat())).spelled().to_string()
    }

    #[test]
    fn case_separators_labels_and_look_alikes_are_forgiven() {
        let code = sample();
        let alike = [('0', "O"), ('1', "l"), ('2', "z"), ('5', "S"), ('6', "G"), ('8', "B")];
        for typed in [
            code.to_lowercase().replace('v', "u"),
            code.replace('-', ""),
            code.replace('-', " \u{2013} "),
            code.replace('-', "\r\n"),
            format!("\u{feff}# Sealpoint\r\n\r\nRecovery code: \"{code}\"\r\n"),
            format!(r#"{{"ok":true,"recovery_code":"{code}","home":"/h"}}"#),
            alike.iter().fold(code.clone(), |code, (from, to)| code.replace(*from, to)),
        ] {
            assert_eq!(*RecoveryCode::parse(&typed).unwrap().spelled(), code, "{typed}");
        }
    }

    #[test]
    fn every_wrong_missing_or_swapped_character_of_a_code_is_noticed() {
        let code = sample().replace('-', "").into_bytes();
        let read = |chars: &[u8]| RecoveryCode::parse(str::from_utf8(chars).unwrap()).is_ok();
        for at in 0..code.len() {
            for other in ALPHABET {
                let mut changed = code.clone();
                changed[at] = *other;
                assert_eq!(read(&changed), changed == code);
            }
            let mut swapped = code.clone();
            swapped.swap(at, (at + 1) % code.len());
            assert_eq!(read(&swapped), swapped == code);
            assert!(!read(&[&code[..at], &code[at + 1..]].concat()));
        }
    }

    #[test]
    fn fresh_codes_use_the_whole_alphabet() {
        let drawn: Vec<u8> = (0..100).flat_map(|_| RecoveryCode::fresh().0.to_vec()).collect();
        assert!(ALPHABET.iter().all(|char| drawn.contains(char)));
    }
}
