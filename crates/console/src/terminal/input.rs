//! The terminal's bytes as keys and pastes.
//!
//! Crossterm's reader would do, but it keeps a paste in buffers that it neither bounds nor wipes.

use std::time::Duration;

use sealpoint_core::limits::SECRET_BYTES;
use zeroize::Zeroizing;

/// How long the rest of a key's sequence may take. An escape with nothing after it is the Esc key.
const SEQUENCE_WAIT: Duration = Duration::from_millis(100);
/// A paste that stalls for this long is given up, so that it can't swallow the key that locks.
const PASTE_WAIT: Duration = Duration::from_secs(2);
const SEQUENCE_BYTES: usize = 32;
/// Room for the longest secret with CRLF line ends.
const PASTE_BYTES: usize = 2 * SECRET_BYTES;
const PASTE_END: [u8; 6] = *b"\x1b[201~";
const ESCAPE: u8 = 0x1b;

#[derive(PartialEq)]
#[cfg_attr(test, derive(Debug))]
pub enum Key {
    Char(char),
    Ctrl(char),
    Enter,
    Tab,
    BackTab,
    Backspace,
    Escape,
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    Home,
    End,
    Paste(Zeroizing<Vec<u8>>),
    /// A paste that was too long, or never ended.
    LostPaste,
    Other,
}

/// Reads the key that starts with `first`. `next` waits for one more byte.
pub fn decode(first: u8, mut next: impl FnMut(Duration) -> Option<u8>) -> Key {
    let mut byte = first;
    // The last of several escapes may open a paste, whose text must not be taken for keys.
    while byte == ESCAPE {
        match next(SEQUENCE_WAIT) {
            None => return Key::Escape,
            Some(b'[' | b'O') => return sequence(next),
            // Ctrl-C and Ctrl-L count, however soon after Esc they come.
            Some(control @ ..b' ') => byte = control,
            Some(_) => return Key::Other,
        }
    }
    match byte {
        b'\r' | b'\n' => Key::Enter,
        b'\t' => Key::Tab,
        0x08 | 0x7f => Key::Backspace,
        0x01..=0x1a => Key::Ctrl(char::from(byte + b'a' - 1)),
        b' '..=b'~' => Key::Char(char::from(byte)),
        0xc2..=0xf4 => {
            let mut bytes = Zeroizing::new([byte, 0, 0, 0]);
            for place in bytes.iter_mut().take(byte.leading_ones() as usize).skip(1) {
                *place = next(SEQUENCE_WAIT).unwrap_or_default();
            }
            let text = str::from_utf8(bytes.as_slice()).ok();
            text.and_then(|text| text.chars().next()).map_or(Key::Other, Key::Char)
        }
        _ => Key::Other,
    }
}

fn sequence(mut next: impl FnMut(Duration) -> Option<u8>) -> Key {
    let mut bytes = Vec::new();
    while bytes.len() < SEQUENCE_BYTES
        && let Some(byte) = next(SEQUENCE_WAIT)
    {
        bytes.push(byte);
        if byte >= b'@' {
            break;
        }
    }
    match bytes.as_slice() {
        b"A" => Key::Up,
        b"B" => Key::Down,
        b"C" => Key::Right,
        b"D" => Key::Left,
        b"Z" => Key::BackTab,
        b"H" | b"1~" | b"7~" => Key::Home,
        b"F" | b"4~" | b"8~" => Key::End,
        b"5~" => Key::PageUp,
        b"6~" => Key::PageDown,
        b"200~" => paste(next),
        _ => Key::Other,
    }
}

fn paste(mut next: impl FnMut(Duration) -> Option<u8>) -> Key {
    // Reserved at once, so that growth leaves no copy behind.
    let mut text = Zeroizing::new(Vec::with_capacity(PASTE_BYTES));
    let mut last = Zeroizing::new([0; PASTE_END.len()]);
    while let Some(byte) = next(PASTE_WAIT) {
        if text.len() < PASTE_BYTES {
            text.push(byte);
        }
        let [_, a, b, c, d, e] = *last;
        *last = [a, b, c, d, e, byte];
        if *last == PASTE_END {
            let Some(length) = text.strip_suffix(&PASTE_END).map(<[u8]>::len) else { break };
            text.truncate(length);
            return Key::Paste(text);
        }
    }
    Key::LostPaste
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(bytes: &[u8]) -> Vec<Key> {
        let mut bytes = bytes.iter().copied();
        std::iter::from_fn(|| Some(decode(bytes.next()?, |_| bytes.next()))).collect()
    }

    #[test]
    fn no_letter_of_a_sequence_becomes_a_key() {
        let typed = keys("\x1bOA\x1b[?1;2y\x1byé\x1b\x03\x1b".as_bytes());
        let (letter, leave) = (Key::Char('é'), Key::Ctrl('c'));
        assert_eq!(typed, [Key::Up, Key::Other, Key::Other, letter, leave, Key::Escape]);
    }

    #[test]
    fn a_paste_is_one_key_and_is_never_taken_in_part() {
        let pasted = || Key::Paste(b"y\r\x1b[A".to_vec().into());
        assert_eq!(keys(b"\x1b[200~y\r\x1b[A\x1b[201~q"), [pasted(), Key::Char('q')]);
        assert_eq!(keys(b"\x1b\x1b[200~y\r\x1b[A\x1b[201~"), [pasted()]);
        assert_eq!(keys(b"\x1b[200~yyy"), [Key::LostPaste]);
        let long = [b"\x1b[200~", &[b'y'; PASTE_BYTES][..], b"\x1b[201~q"].concat();
        assert_eq!(keys(&long), [Key::LostPaste, Key::Char('q')]);
    }
}
