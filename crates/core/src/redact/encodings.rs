//! Encodings of a secret that unescaping can't undo, so each is searched for as it is.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use zeroize::Zeroizing;

use super::Wiped;
use super::ordinary::is_redacted;
use crate::limits::KIB;

/// A longer value is looked for only in its own character set.
const TRANSCODED_BYTES: usize = 4 * KIB;

/// The characters that Windows-1252 has at 0x80 to 0x9f, where Latin-1 has controls.
const WINDOWS_1252: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";

/// Each encodes a prefix of a value, in whole groups of three bytes, to a prefix of the value's form.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    /// The names of headers arrive in lower case.
    Lowercase,
    /// A form writes a space as '+'.
    Plus,
    /// ASCII in UTF-16 of either byte order.
    Wide,
    Hex,
    UpperHex,
    Base64(Alphabet),
    /// Inside longer base64, after so many bytes of a group.
    WithinBase64(Alphabet, u8),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Alphabet {
    Standard,
    UrlSafe,
}

pub const ENCODINGS: [Encoding; 13] = [
    Encoding::Lowercase,
    Encoding::Plus,
    Encoding::Wide,
    Encoding::Hex,
    Encoding::UpperHex,
    Encoding::Base64(Alphabet::Standard),
    Encoding::Base64(Alphabet::UrlSafe),
    Encoding::WithinBase64(Alphabet::Standard, 0),
    Encoding::WithinBase64(Alphabet::Standard, 1),
    Encoding::WithinBase64(Alphabet::Standard, 2),
    Encoding::WithinBase64(Alphabet::UrlSafe, 0),
    Encoding::WithinBase64(Alphabet::UrlSafe, 1),
    Encoding::WithinBase64(Alphabet::UrlSafe, 2),
];

impl Encoding {
    pub fn applies_to(self, value: &[u8]) -> bool {
        match self {
            // `PassWord` is redacted, and `password` is not.
            Self::Lowercase => {
                value.iter().any(u8::is_ascii_uppercase) && is_redacted(&self.apply(value))
            }
            Self::Plus => value.contains(&b' '),
            Self::Wide => value.is_ascii(),
            _ => true,
        }
    }

    pub fn apply(self, value: &[u8]) -> Wiped {
        let bytes = value.iter().copied();
        match self {
            Self::Lowercase => value.to_ascii_lowercase().into(),
            Self::Plus => wiped(value.len(), bytes.map(|b| if b == b' ' { b'+' } else { b })),
            Self::Wide => wiped(2 * value.len(), bytes.flat_map(|byte| [0, byte]).skip(1)),
            Self::Hex | Self::UpperHex => {
                let mut digits = Zeroizing::new(vec![0; 2 * value.len()]);
                // It fails only for a buffer of another length.
                let _ = hex::encode_to_slice(value, &mut digits);
                if self == Self::UpperHex {
                    digits.make_ascii_uppercase();
                }
                digits
            }
            Self::Base64(Alphabet::Standard) => STANDARD.encode(value).into_bytes().into(),
            Self::Base64(Alphabet::UrlSafe) => URL_SAFE.encode(value).into_bytes().into(),
            Self::WithinBase64(alphabet, shift) => {
                let shift = usize::from(shift);
                let shifted = Zeroizing::new([vec![0; shift].as_slice(), value].concat());
                let mut encoded = Self::Base64(alphabet).apply(&shifted);
                // Only the characters that take all their bits from the value are always the same.
                encoded.truncate(shifted.len() * 8 / 6);
                let mixed = (shift * 8).div_ceil(6).min(encoded.len());
                encoded.drain(..mixed);
                encoded
            }
        }
    }
}

/// What becomes of a value that is not ASCII when a server takes it for another character set, or
/// answers in one.
pub fn in_other_charsets(value: &[u8]) -> Vec<Wiped> {
    if value.is_ascii() || value.len() > TRANSCODED_BYTES {
        return Vec::new();
    }
    let capacity = 3 * value.len();
    let in_utf8 = |chars: &mut dyn Iterator<Item = char>| {
        let mut text = String::with_capacity(capacity);
        text.extend(chars);
        Zeroizing::new(text.into_bytes())
    };
    let bytes = || value.iter().copied();
    let mut others =
        vec![in_utf8(&mut bytes().map(char::from)), in_utf8(&mut bytes().map(from_windows_1252))];
    for stand_in in ['?', char::REPLACEMENT_CHARACTER] {
        let ascii = |c: char| if c.is_ascii() { c } else { stand_in };
        others.push(in_utf8(&mut bytes().map(char::from).map(ascii)));
        others.extend(str::from_utf8(value).map(|text| in_utf8(&mut text.chars().map(ascii))));
    }
    if let Ok(text) = str::from_utf8(value) {
        others.extend([
            wiped(capacity, text.chars().map(|c| u8::try_from(c).unwrap_or(b'?'))),
            wiped(capacity, text.chars().map(to_windows_1252)),
            wiped(capacity, text.encode_utf16().flat_map(u16::to_le_bytes)),
            wiped(capacity, text.encode_utf16().flat_map(u16::to_be_bytes)),
        ]);
    }
    others.retain(|other| is_redacted(other));
    others
}

fn from_windows_1252(byte: u8) -> char {
    let special = byte.checked_sub(0x80).and_then(|at| WINDOWS_1252.chars().nth(at.into()));
    special.unwrap_or(byte.into())
}

fn to_windows_1252(c: char) -> u8 {
    let special = (0x80..).zip(WINDOWS_1252.chars()).find(|(_, special)| *special == c);
    special.map_or(u8::try_from(c).unwrap_or(b'?'), |(byte, _)| byte)
}

/// `capacity` must hold all of `bytes`, since a buffer that grows leaves a copy behind.
fn wiped(capacity: usize, bytes: impl Iterator<Item = u8>) -> Wiped {
    let mut all = Zeroizing::new(Vec::with_capacity(capacity));
    all.extend(bytes);
    all
}
