//! Reads a file that a person saved: UTF-8 or UTF-16, with any line ends.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::path::Path;

use sealpoint_core::limits::MIB;
use zeroize::Zeroizing;

use crate::exit::{Done, Failure};

/// What messages call the file.
pub fn name(file: &Path) -> String {
    if file == "-" { "standard input".into() } else { file.display().to_string() }
}

/// The text of `file`, or of standard input for `-`, with `\n` at the end of each line.
pub fn read(file: &Path, limit: usize) -> Done<Zeroizing<String>> {
    let wrong = |why: &str| Failure::usage(format!("{} {why}", name(file)));
    // Past `Stdin`, and into a buffer that never moves: either would leave a copy.
    let opened = match file == "-" {
        true => std::io::stdin().as_fd().try_clone_to_owned().map(File::from),
        false => File::open(file),
    };
    let mut bytes = Vec::with_capacity(limit + 1);
    let read = opened.and_then(|open| open.take(limit as u64 + 1).read_to_end(&mut bytes));
    let text = decoded(&bytes);
    zeroize::Zeroize::zeroize(bytes.as_mut_slice());
    if read.map_err(|error| wrong(&format!("can't be read: {error}")))? > limit {
        return Err(wrong(&format!(
            "is over {} MiB; check that it is the right file",
            limit / MIB
        )));
    }
    let text = text.map_err(|line| {
        wrong(&format!("is not UTF-8 text (see line {line}); save it as UTF-8 and try again"))
    })?;
    let unix = Zeroizing::new(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"));
    Ok(Zeroizing::new(unix.replace('\r', "\n")))
}

/// Fails with the line that can't be read. UTF-16 is what Windows PowerShell's `>` writes.
fn decoded(bytes: &[u8]) -> Result<Zeroizing<String>, usize> {
    let mut text = Zeroizing::new(String::with_capacity(2 * bytes.len()));
    let mut wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = rest.as_chunks();
        let mut chars = char::decode_utf16(pairs.iter().copied().map(unit));
        chars.all(|c| c.map(|c| text.push(c)).is_ok()) && odd.is_empty()
    };
    let whole = match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        _ => bytes.utf8_chunks().next().is_none_or(|start| {
            text.push_str(start.valid());
            start.invalid().is_empty()
        }),
    };
    match text.split_once('\0') {
        None if whole => Ok(text),
        cut => Err(cut.map_or(text.as_str(), |(before, _)| before).split('\n').count()),
    }
}
