//! Asks for a secret's value at a hidden prompt.

use std::io;

use sealpoint_core::limits::SECRET_BYTES;
use sealpoint_core::secret::{PEM_START, SecretValue};
use sealpoint_os::terminal::{Keys, ask_hidden};
use zeroize::Zeroizing;

const PEM_END: &[u8] = b"-----END ";

/// The first line that is not blank, or a PEM block up to its end. To stop any earlier would leave
/// the rest of a paste to whatever reads the terminal next.
pub fn ask_value(prompt: &str) -> io::Result<Zeroizing<Vec<u8>>> {
    // Keeps echo off between the lines, too.
    let _mute = Keys::take()?;
    let mut line = ask_hidden(prompt)?;
    while SecretValue::typed(&line).is_blank() {
        line = ask_hidden(prompt)?;
    }
    if !SecretValue::typed(&line).expose().starts_with(PEM_START.as_bytes()) {
        return Ok(line);
    }
    let mut block = Zeroizing::new(Vec::with_capacity(3 * SECRET_BYTES));
    loop {
        block.extend_from_slice(&line);
        block.push(b'\n');
        if line.windows(PEM_END.len()).any(|part| part == PEM_END) || block.len() > SECRET_BYTES {
            return Ok(block);
        }
        line = ask_hidden("")?;
    }
}
