//! Removes echoes of a secret from what a target sends back.
//!
//! Encoders differ in which characters they escape, so the text is unescaped and searched again
//! instead of guessing at spellings. This guards against echoes, not against a hostile target.

mod stream;

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE, URL_SAFE_NO_PAD};
use memchr::{memchr, memmem};
use zeroize::Zeroizing;

pub use self::stream::Scrubber;
use crate::limits::ECHO_ESCAPES;

pub const MARKER: &str = "[REDACTED]";

/// A derived form shorter than this would turn up by chance.
const SHORTEST_DERIVED: usize = 6;
const SHORTEST_LINE: usize = 12;

type Wiped = Zeroizing<Vec<u8>>;

/// Whether `secret` can be told from ordinary text, and so is taken out of results.
pub fn is_redacted(secret: &[u8]) -> bool {
    !secret.trim_ascii().is_empty()
}

#[derive(Clone)]
pub struct Redactor {
    forms: Vec<Wiped>,
}

impl Redactor {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut forms = Vec::new();
        // Servers trim header values, so the echo may lack the secret's outer white space.
        for secret in secrets.into_iter().map(<[u8]>::trim_ascii).filter(|s| !s.is_empty()) {
            forms.push(Zeroizing::new(secret.to_vec()));
            forms.extend(derived(secret).into_iter().filter(|f| f.len() >= SHORTEST_DERIVED));
        }
        forms.sort_unstable_by(|a, b| a.as_slice().cmp(b));
        forms.dedup();
        Self { forms }
    }

    /// Also finds `secrets`.
    pub fn and<'a>(mut self, secrets: impl IntoIterator<Item = &'a [u8]>) -> Self {
        self.forms.extend(Self::new(secrets).forms);
        self
    }

    /// Also finds each long line of `keys` as it is written, whatever the line ends around it.
    pub fn and_lines_of<'a>(mut self, keys: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let lines =
            keys.into_iter().flat_map(|key| key.split(|b| *b == b'\n')).map(<[u8]>::trim_ascii);
        let telling =
            lines.filter(|line| line.len() >= SHORTEST_LINE && !line.starts_with(b"-----"));
        self.forms.extend(telling.map(|line| Zeroizing::new(line.to_vec())));
        self
    }

    /// `text` with each echo replaced by [`MARKER`].
    pub fn scrub(&self, text: Vec<u8>) -> Vec<u8> {
        let Some(marks) = self.mark(&text, ECHO_ESCAPES) else { return text };
        let text = Zeroizing::new(text);
        let mut clean = Vec::with_capacity(text.len());
        let mut within = false;
        for (byte, marked) in text.iter().zip(marks) {
            match (marked, within) {
                (false, _) => clean.push(*byte),
                (true, false) => clean.extend(MARKER.as_bytes()),
                (true, true) => {}
            }
            within = marked;
        }
        clean
    }

    pub fn scrub_text(&self, text: String) -> String {
        String::from_utf8_lossy(&self.scrub(text.into_bytes())).into_owned()
    }

    /// For each byte of `text`, whether it is part of an echo; `None` if none is.
    fn mark(&self, text: &[u8], layers: usize) -> Option<Vec<bool>> {
        let mut marks = None;
        let mut mark = |span: Range<usize>| {
            let marks = marks.get_or_insert_with(|| vec![false; text.len()]);
            marks.get_mut(span).unwrap_or_default().fill(true);
        };
        // Most texts are short and hold no echo, and a single search needs no preparation.
        for form in self
            .forms
            .iter()
            .filter(|form| form.len() <= text.len() && memmem::find(text, form).is_some())
        {
            memmem::find_iter(text, form.as_slice()).for_each(|at| mark(at..at + form.len()));
        }
        for escape in ESCAPES.iter().filter(|_| layers > 0 && !self.forms.is_empty()) {
            let Some(plain) = escape.undo(text) else { continue };
            let Some(inner) = self.mark(&plain, layers - 1) else { continue };
            let mut inner = inner.into_iter();
            escape.walk(text, |source, meaning| {
                let written_out = source.len() == meaning.len();
                for (at, marked) in (source.start..).zip(inner.by_ref().take(meaning.len())) {
                    if marked {
                        mark(if written_out { at..at + 1 } else { source.clone() });
                    }
                }
            });
        }
        marks
    }
}

/// The forms of `secret` that unescaping doesn't lead back to it.
fn derived(secret: &[u8]) -> Vec<Wiped> {
    let mut wide = Vec::with_capacity(secret.len() * 2);
    wide.extend(secret.iter().flat_map(|byte| [0, *byte]).skip(1));
    let mut forms = Vec::from(
        [
            // The names of headers arrive in lower case.
            secret.to_ascii_lowercase(),
            // A form writes a space as '+'.
            secret.iter().map(|byte| if *byte == b' ' { b'+' } else { *byte }).collect(),
            // ASCII in UTF-16 of either byte order.
            wide,
            hex::encode(secret).into_bytes(),
            hex::encode_upper(secret).into_bytes(),
            STANDARD.encode(secret).into_bytes(),
            URL_SAFE.encode(secret).into_bytes(),
        ]
        .map(Zeroizing::new),
    );
    // Inside longer base64 the secret can start at any of three places in a group. Only the
    // characters that take all their bits from the secret are the same every time.
    for shift in 0..3usize {
        let shifted = Zeroizing::new([vec![0; shift].as_slice(), secret].concat());
        let own = (shift * 8).div_ceil(6)..shifted.len() * 8 / 6;
        for engine in [&STANDARD_NO_PAD, &URL_SAFE_NO_PAD] {
            let encoded = Zeroizing::new(engine.encode(shifted.as_slice()));
            forms.extend(encoded.as_bytes().get(own.clone()).map(|own| own.to_vec().into()));
        }
    }
    forms
}

/// One way to write a character as several.
struct Escape {
    opens_with: u8,
    /// Given the text after the opening byte: how much of it belongs to the escape, and its meaning.
    read: fn(&[u8]) -> Option<(usize, Meaning)>,
}

enum Meaning {
    Byte(u8),
    Char(char),
}

const ESCAPES: [Escape; 3] = [
    Escape { opens_with: b'%', read: percent },
    Escape { opens_with: b'\\', read: json },
    Escape { opens_with: b'&', read: html },
];

impl Escape {
    /// `None` if `text` holds no such escape.
    fn undo(&self, text: &[u8]) -> Option<Wiped> {
        memchr(self.opens_with, text)?;
        let mut plain = Zeroizing::new(Vec::with_capacity(text.len()));
        self.walk(text, |_, meaning| plain.extend_from_slice(meaning));
        (plain.len() < text.len()).then_some(plain)
    }

    /// Visits each escape, and each run between escapes, with its place and its meaning. An escape
    /// is always longer than its meaning.
    fn walk(&self, text: &[u8], mut visit: impl FnMut(Range<usize>, &[u8])) {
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

fn json(rest: &[u8]) -> Option<(usize, Meaning)> {
    let byte = match rest.first()? {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'f' => 0x0c,
        same @ (b'"' | b'\'' | b'\\' | b'/') => *same,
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
        _ => return None,
    };
    Some((end + 1, Meaning::Char(c)))
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SECRET: &str = "k/ey+\"é🙂 &Z=9?~";

    fn scrubbed(secret: &str, text: &str) -> String {
        Redactor::new([secret.as_bytes()]).scrub_text(text.into())
    }

    #[test]
    fn every_spelling_of_an_echo_is_replaced_whole() {
        let base64 = STANDARD.encode(SECRET);
        for echo in [
            SECRET,
            &base64,
            &URL_SAFE.encode(SECRET),
            &hex::encode(SECRET),
            &percent_encode(base64.as_bytes(), NON_ALPHANUMERIC).to_string(),
            "k%2Fey%2B%22%C3%A9%F0%9F%99%82%20%26Z%3D9%3F~",
            "%6b/ey%2b%22%c3%a9%f0%9f%99%82+%26Z=9%3f%7e",
            "k%252Fey%252B%2522é🙂%2520%2526Z=9?~",
            r#"k\/ey\u002B\"\u00e9\ud83d\ude42 \u0026Z=9?~"#,
            r#"k\\/ey+\\\"é🙂 &Z=9?~"#,
            r#"k\/ey%2B%22é🙂%20%26Z=9?~"#,
            "k&#x2F;ey&#43;&quot;é🙂 &amp;Z=9?~",
        ] {
            let page = format!("50% \\n <{echo}> &amp; %41");
            assert_eq!(scrubbed(SECRET, &page), "50% \\n <[REDACTED]> &amp; %41", "{echo}");
        }
    }

    #[test]
    fn overlapping_secrets_leave_no_part_behind() {
        let redactor = Redactor::new([b"abcdef".as_slice(), b"defghi", b""]);
        assert_eq!(redactor.scrub_text("-abcdefghi-".into()), "-[REDACTED]-");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_secret_is_found_anywhere_inside_base64(
            secret in "[!-~]{8,40}", before in "[ -~]{0,9}", after in "[ -~]{0,9}",
        ) {
            let echo = STANDARD.encode(format!("{before}{secret}{after}"));
            let left = scrubbed(&secret, &echo).replace(MARKER, "").replace('=', "");
            prop_assert!(left.len() <= (before.len() + after.len()) * 8 / 6 + 3, "{left}");
        }

        #[test]
        fn text_without_an_echo_is_unchanged(text in r"[%\\&#;ux0-9a-fé]{0,60}") {
            prop_assert_eq!(scrubbed(SECRET, &text), text);
        }
    }
}
