//! Reads a file that a person saved: UTF-8 or UTF-16, with any line ends.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::path::Path;

use sealpoint_core::limits::MIB;
use sealpoint_core::text;
use zeroize::Zeroizing;

use crate::Done;

/// What messages call the file.
pub fn name(file: &Path) -> String {
    if file == "-" { "standard input".into() } else { file.display().to_string() }
}

/// The text of `file`, or of standard input for `-`, with `\n` at the end of each line.
pub fn read(file: &Path, limit: usize) -> Done<Zeroizing<String>> {
    let wrong = |why: &str| usage!("{} {why}", name(file));
    // `Stdin`'s own buffer would keep a copy, and so would a buffer that grows.
    let opened = match file == "-" {
        true => std::io::stdin().as_fd().try_clone_to_owned().map(File::from),
        false => File::open(file),
    };
    let mut bytes = Vec::with_capacity(limit + 1);
    let read = opened.and_then(|open| open.take(limit as u64 + 1).read_to_end(&mut bytes));
    let text = text::decode(&bytes);
    zeroize::Zeroize::zeroize(bytes.as_mut_slice());
    if read.map_err(|error| wrong(&format!("can't be read: {error}")))? > limit {
        let most = limit / MIB;
        return Err(wrong(&format!("is over {most} MiB; check that it is the right file")));
    }
    text.map_err(|line| {
        wrong(&format!("is not UTF-8 text (see line {line}); save it as UTF-8 and try again"))
    })
}
