//! Finds any of many byte strings in one pass over a text.
//!
//! A table of bits rules out nearly every offset, and a binary search settles the rest. An automaton
//! from a library would take many times the secrets' size, in memory that is never wiped.

use std::ops::Range;
use std::sync::Arc;

use zeroize::Zeroizing;

use super::Wiped;
use super::encodings::{ENCODINGS, Encoding, in_other_charsets};
use super::ordinary::is_redacted;
use super::parts::parts;

/// Anything shorter would turn up by chance.
pub const SHORTEST: usize = 6;
/// The shortest prefix of a form that counts as its start.
const SHORTEST_START: usize = 4;
/// Every form covers four bytes from an offset that is a multiple of this.
const STRIDE: usize = SHORTEST - SHORTEST_START + 1;
/// Of a longer value only this much is kept encoded, since all its encodings together are 18 times
/// as long. The rest is encoded when that start turns up.
const ENCODED_BYTES: usize = 96;
/// The search goes on this far before the end of a long echo, so that one which repeats itself is not
/// compared anew at every byte.
const OVERLAP_BYTES: usize = 256;

pub enum Hit {
    Whole(Range<usize>),
    /// From here to its end, the text is the start of a form.
    Begun(usize),
}

/// One way in which a secret, or a part of one, can be written.
struct Form {
    bytes: Arc<Wiped>,
    /// What gives the whole form, if `bytes` is only its start.
    whole: Option<(Arc<Wiped>, Encoding)>,
}

/// All that it holds is wiped when it is dropped.
#[derive(Default)]
pub struct Matcher {
    /// Sorted by their bytes.
    forms: Vec<Form>,
    filter: Filter,
}

impl Matcher {
    /// Leaves out each of `secrets` for which [`is_redacted`] is false.
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut forms = Vec::new();
        // Servers trim header values, so the echo may lack the secret's outer white space.
        for secret in secrets.into_iter().map(<[u8]>::trim_ascii).filter(|s| is_redacted(s)) {
            let parts = parts(secret);
            for value in parts.credentials.into_iter().chain([Zeroizing::new(secret.to_vec())]) {
                in_other_charsets(&value).into_iter().for_each(|other| add(&mut forms, other));
                add(&mut forms, value);
            }
            let lines = parts.lines.into_iter();
            forms.extend(lines.map(|line| Form { bytes: line.into(), whole: None }));
        }
        forms.retain(|form| form.bytes.len() >= SHORTEST);
        forms.sort_unstable_by(|a, b| a.bytes.as_slice().cmp(&b.bytes));
        forms.dedup_by(|a, b| a.bytes == b.bytes && a.whole == b.whole);
        let filter = Filter::new(&forms);
        Self { forms, filter }
    }

    pub fn is_empty(&self) -> bool {
        self.forms.is_empty()
    }

    pub(super) fn search(&self, text: &[u8], mut hit: impl FnMut(Hit)) {
        if self.is_empty() {
            return;
        }
        let mut rest = text;
        let mut resume = 0;
        while let [a, b, c, after @ ..] = rest
            && let [d, ..] = after
        {
            if self.filter.has(u64::from_le_bytes([*a, *b, *c, *d, 0, 0, 0, 0])) {
                let sampled = text.len() - rest.len();
                for at in sampled.saturating_sub(STRIDE - 1).max(resume)..=sampled {
                    let start = text.get(at..at + SHORTEST);
                    if start.is_some_and(|start| self.filter.has(key(start))) {
                        resume = self.compare(text, at, &mut hit).saturating_sub(OVERLAP_BYTES);
                    }
                }
            }
            rest = after;
        }
        for length in SHORTEST_START..SHORTEST {
            if let Some(at) = text.len().checked_sub(length)
                && text.get(at..at + SHORTEST_START).is_some_and(|it| self.filter.has(key(it)))
            {
                self.compare(text, at, &mut hit);
            }
        }
    }

    /// Reports the forms that stand or begin at `at`, and returns where the longest ends.
    fn compare(&self, text: &[u8], at: usize, hit: &mut impl FnMut(Hit)) -> usize {
        let rest = text.get(at..).unwrap_or_default();
        let (mut before, after) = split(&self.forms, rest);
        if after.first().is_some_and(|form| form.bytes.starts_with(rest)) {
            hit(Hit::Begun(at));
        }
        let mut end = at;
        while let Some((form, earlier)) = before.split_last() {
            let shared = form.bytes.iter().zip(rest).take_while(|(a, b)| a == b).count();
            if shared < SHORTEST {
                break;
            }
            if shared < form.bytes.len() {
                // Any other form that stands here is a start of what these two share.
                before = split(earlier, rest.get(..shared).unwrap_or_default()).0;
                continue;
            }
            let encoded = form.whole.as_ref().map(|(value, encoding)| encoding.apply(value));
            let whole = encoded.as_ref().unwrap_or(&form.bytes);
            if rest.starts_with(whole) {
                hit(Hit::Whole(at..at + whole.len()));
                end = end.max(at + whole.len());
            } else if whole.starts_with(rest) {
                hit(Hit::Begun(at));
            }
            before = earlier;
        }
        end
    }
}

/// The forms that sort up to `text`, and those after it.
fn split<'a>(forms: &'a [Form], text: &[u8]) -> (&'a [Form], &'a [Form]) {
    forms.split_at(forms.partition_point(|form| form.bytes.as_slice() <= text))
}

/// Adds `value` as it is and in each encoding.
fn add(forms: &mut Vec<Form>, value: Wiped) {
    let value = Arc::new(value);
    let start = value.get(..ENCODED_BYTES).filter(|start| start.len() < value.len());
    for encoding in ENCODINGS.into_iter().filter(|encoding| encoding.applies_to(&value)) {
        let bytes = encoding.apply(start.unwrap_or(&value)).into();
        forms.push(Form { bytes, whole: start.map(|_| (Arc::clone(&value), encoding)) });
    }
    forms.push(Form { bytes: value, whole: None });
}

/// A bit for the first six bytes of each form, and for each four among them.
#[derive(Default)]
struct Filter {
    bits: Wiped,
    shift: u32,
}

impl Filter {
    /// With this many bits for each form, under one offset in a hundred passes by chance.
    const BITS_PER_FORM: usize = 512;
    const MOST_BITS: usize = 1 << 24;

    fn new(forms: &[Form]) -> Self {
        let size =
            (forms.len() * Self::BITS_PER_FORM).next_power_of_two().clamp(8, Self::MOST_BITS);
        let mut filter = Self { bits: vec![0; size / 8].into(), shift: u64::BITS - size.ilog2() };
        for start in forms.iter().filter_map(|form| form.bytes.get(..SHORTEST)) {
            for bytes in start.windows(SHORTEST_START).chain([start]) {
                let place = filter.place(key(bytes));
                if let Some(byte) = filter.bits.get_mut(place / 8) {
                    *byte |= 1 << (place % 8);
                }
            }
        }
        filter
    }

    fn has(&self, key: u64) -> bool {
        let place = self.place(key);
        matches!(self.bits.get(place / 8), Some(byte) if *byte & 1 << (place % 8) != 0)
    }

    /// Fibonacci hashing.
    fn place(&self, key: u64) -> usize {
        (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> self.shift) as usize
    }
}

fn key(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |key, byte| key << 8 | u64::from(*byte))
}
