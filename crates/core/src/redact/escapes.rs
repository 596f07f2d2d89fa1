//! Percent, backslash and HTML escapes. Encoders differ in which characters they escape, so a text
//! is unescaped and searched again instead of guessing at spellings.

use std::ops::Range;

use memchr::memchr;
use zeroize::Zeroizing;

use super::Wiped;

/// The length of a surrogate pair, `\ud83d\ude42`.
const LONGEST: usize = 12;

/// HTML's names for U+00A0 to U+00FF.
const LATIN_1: [&str; 96] = [
    "nbsp", "iexcl", "cent", "pound", "curren", "yen", "brvbar", "sect", "uml", "copy", "ordf",
    "laquo", "not", "shy", "reg", "macr", "deg", "plusmn", "sup2", "sup3", "acute", "micro",
    "para", "middot", "cedil", "sup1", "ordm", "raquo", "frac14", "frac12", "frac34", "iquest",
    "Agrave", "Aacute", "Acirc", "Atilde", "Auml", "Aring", "AElig", "Ccedil", "Egrave", "Eacute",
    "Ecirc", "Euml", "Igrave", "Iacute", "Icirc", "Iuml", "ETH", "Ntilde", "Ograve", "Oacute",
    "Ocirc", "Otilde", "Ouml", "times", "Oslash", "Ugrave", "Uacute", "Ucirc", "Uuml", "Yacute",
    "THORN", "szlig", "agrave", "aacute", "acirc", "atilde", "auml", "aring", "aelig", "ccedil",
    "egrave", "eacute", "ecirc", "euml", "igrave", "iacute", "icirc", "iuml", "eth", "ntilde",
    "ograve", "oacute", "ocirc", "otilde", "ouml", "divide", "oslash", "ugrave", "uacute", "ucirc",
    "uuml", "yacute", "thorn", "yuml",
];

/// One way to write a character as several.
pub struct Escape {
    opens_with: u8,
    /// Given the text after the opening byte: how much of it belongs to the escape, and its meaning.
    read: fn(&[u8]) -> Option<(usize, Meaning)>,
}

enum Meaning {
    Byte(u8),
    Char(char),
}

pub const PERCENT: Escape = Escape { opens_with: b'%', read: percent };
pub const BACKSLASH: Escape = Escape { opens_with: b'\\', read: backslash };
pub const ESCAPES: [Escape; 3] = [PERCENT, BACKSLASH, Escape { opens_with: b'&', read: html }];

impl Escape {
    /// `None` if `text` holds no such escape.
    pub fn undo(&self, text: &[u8]) -> Option<Wiped> {
        memchr(self.opens_with, text)?;
        let mut plain = Zeroizing::new(Vec::with_capacity(text.len()));
        self.walk(text, |_, meaning| plain.extend_from_slice(meaning));
        (plain.len() < text.len()).then_some(plain)
    }

    /// `text` without an escape at its end that has begun and is not complete.
    pub fn finished<'a>(&self, text: &'a [u8]) -> &'a [u8] {
        let is_unfinished = |at: &usize| match text.get(*at..) {
            Some([first, rest @ ..]) if *first == self.opens_with => {
                let may_go_on = |byte: &u8| byte.is_ascii_alphanumeric() || b"#\\".contains(byte);
                rest.iter().all(may_go_on) && (self.read)(rest).is_none()
            }
            _ => false,
        };
        let start = (text.len().saturating_sub(LONGEST)..text.len()).find(is_unfinished);
        start.and_then(|start| text.get(..start)).unwrap_or(text)
    }

    /// Maps the offset `place` in the unescaped text back to an offset in `text`.
    pub fn source_of(&self, text: &[u8], place: usize) -> usize {
        let mut found = text.len();
        let mut undone = 0;
        self.walk(text, |source, meaning| {
            if (undone..undone + meaning.len()).contains(&place) {
                let written_out = source.len() == meaning.len();
                found = source.start + if written_out { place - undone } else { 0 };
            }
            undone += meaning.len();
        });
        found
    }

    /// Visits each escape, and each run between escapes, with its place and its meaning. An escape
    /// is always longer than its meaning.
    pub fn walk(&self, text: &[u8], mut visit: impl FnMut(Range<usize>, &[u8])) {
        let mut done = 0;
        for at in memchr::memchr_iter(self.opens_with, text) {
            let rest = text.get(at + 1..).filter(|_| at >= done);
            let Some((length, meaning)) = rest.and_then(self.read) else { continue };
            visit(done..at, text.get(done..at).unwrap_or_default());
            done = at + 1 + length;
            match meaning {
                Meaning::Byte(byte) => visit(at..done, &[byte]),
                Meaning::Char(c) => visit(at..done, c.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
        visit(done..text.len(), text.get(done..).unwrap_or_default());
    }
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    digits.first()?;
    digits.iter().try_fold(0u32, |sum, digit| {
        sum.checked_mul(radix)?.checked_add(char::from(*digit).to_digit(radix)?)
    })
}

fn percent(rest: &[u8]) -> Option<(usize, Meaning)> {
    Some((2, Meaning::Byte(number(rest.get(..2)?, 16)?.try_into().ok()?)))
}

/// As JSON writes them, and the `\x` and octal bytes of Python, C and shells.
fn backslash(rest: &[u8]) -> Option<(usize, Meaning)> {
    let byte = match rest.first()? {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'f' => 0x0c,
        same @ (b'"' | b'\'' | b'\\' | b'/') => *same,
        b'x' => return Some((3, percent(rest.get(1..)?)?.1)),
        b'0'..=b'3' => {
            return Some((3, Meaning::Byte(number(rest.get(..3)?, 8)?.try_into().ok()?)));
        }
        b'u' => {
            let unit = |at: usize| u16::try_from(number(rest.get(at..at + 4)?, 16)?).ok();
            let second = unit(7).filter(|_| rest.get(5..7) == Some(b"\\u"));
            let c = char::decode_utf16([unit(1)?].into_iter().chain(second)).next()?.ok()?;
            return Some((c.len_utf16() * 6 - 1, Meaning::Char(c)));
        }
        _ => return None,
    };
    Some((1, Meaning::Byte(byte)))
}

fn html(rest: &[u8]) -> Option<(usize, Meaning)> {
    let end = rest.iter().take("#x10ffff;".len()).position(|byte| *byte == b';')?;
    let c = match rest.get(..end)? {
        b"amp" => '&',
        b"lt" => '<',
        b"gt" => '>',
        b"quot" => '"',
        b"apos" => '\'',
        [b'#', b'x' | b'X', digits @ ..] => char::from_u32(number(digits, 16)?)?,
        [b'#', digits @ ..] => char::from_u32(number(digits, 10)?)?,
        name => {
            char::from((0xa0..=0xff).zip(LATIN_1).find(|(_, known)| known.as_bytes() == name)?.0)
        }
    };
    Some((end + 1, Meaning::Char(c)))
}
