//! A refused push in git's own protocol, so that git prints why beside each ref.
//!
//! The format is in git's `gitprotocol-pack`, under "Report Status".

use sealpoint_core::git::{self, Push};
use sealpoint_core::refusal::{Executed, Refusal};
use sealpoint_core::text;

pub const MEDIA_TYPE: &str = "application/x-git-receive-pack-result";
const FLUSH: &[u8] = b"0000";
const LINE_BYTES: usize = 65_520;
const REASON_CHARS: usize = 1000;
const DATA_BAND: u8 = 1;
const TEXT_BAND: u8 = 2;

/// The server's answer to the push that begins with `start`. git prints `remark` as a `remote:` line.
///
/// `None` if a ref may have moved, or if git expects no report and would take the push for done.
pub fn report(start: &[u8], refusal: &Refusal, remark: Option<&str>) -> Option<Vec<u8>> {
    let capabilities = git::capabilities(start);
    let has = |name| capabilities.contains(&name);
    if refusal.executed != Executed::No || !(has("report-status") || has("report-status-v2")) {
        return None;
    }
    let (code, message) = (refusal.code, text::clip(&text::line(&refusal.message), REASON_CHARS));
    let mut status = Vec::new();
    match Push::read(start) {
        None => add_line(&mut status, format!("unpack Sealpoint: {code}\n").as_bytes())?,
        Some(push) => {
            add_line(&mut status, b"unpack ok\n")?;
            for update in &push.updates {
                let is_cause = push.updates.len() == 1
                    || refusal.message.contains(&text::quoted(&update.name));
                let why = if is_cause { message.as_str() } else { "The whole push is refused." };
                let line = format!("ng {} Sealpoint: {code}: {why}\n", update.name);
                add_line(&mut status, line.as_bytes())?;
            }
        }
    }
    status.extend(FLUSH);
    if !has("side-band-64k") {
        return Some(status);
    }
    let remark = remark.map(|it| format!("{}\n", text::line(it))).unwrap_or_default();
    let mut banded = Vec::new();
    for (band, bytes) in [(TEXT_BAND, remark.as_bytes()), (DATA_BAND, status.as_slice())] {
        for piece in bytes.chunks(LINE_BYTES - 5) {
            add_line(&mut banded, &[[band].as_slice(), piece].concat())?;
        }
    }
    banded.extend(FLUSH);
    Some(banded)
}

fn add_line(to: &mut Vec<u8>, line: &[u8]) -> Option<()> {
    let length = Some(line.len() + 4).filter(|length| *length <= LINE_BYTES)?;
    to.extend(format!("{length:04x}").as_bytes());
    to.extend(line);
    Some(())
}
