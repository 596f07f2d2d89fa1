//! The door's part in a push that the daemon takes as two calls. The daemon trusts none of it.

use sealpoint_core::git::{self, Push};
use sealpoint_core::limits::CARD_BYTES;
use tokio::io::{AsyncRead, AsyncReadExt};

/// Reads git's updates and options, and the first four bytes of its pack. Of anything else it returns
/// as much as it has read, for the daemon to refuse.
pub async fn read_updates(from: &mut (impl AsyncRead + Unpin)) -> Vec<u8> {
    let mut start = Vec::new();
    let read = async {
        section(from, &mut start).await?;
        if git::capabilities(&start).contains(&"push-options") {
            section(from, &mut start).await?;
        }
        let push = Push::read(&start)?;
        if push.updates.iter().any(|update| update.verb() != "delete") {
            more(from, &mut start, 4).await?;
        }
        Some(())
    };
    read.await;
    start
}

async fn section(from: &mut (impl AsyncRead + Unpin), start: &mut Vec<u8>) -> Option<()> {
    while start.len() <= CARD_BYTES {
        more(from, start, 4).await?;
        match git::line_length(start.last_chunk::<4>()?)? {
            0 => return Some(()),
            length => more(from, start, length.checked_sub(4)?).await?,
        }
    }
    None
}

async fn more(
    from: &mut (impl AsyncRead + Unpin),
    start: &mut Vec<u8>,
    count: usize,
) -> Option<()> {
    let read = from.take(count as u64).read_to_end(start).await.ok()?;
    (read == count).then_some(())
}

/// Drops the list of refs that the server sends again in the second call.
#[derive(Default)]
pub struct RepeatedList {
    digits: Vec<u8>,
    /// What is left of the current line.
    left: usize,
    is_over: bool,
}

impl RepeatedList {
    /// What of `bytes` comes after the list.
    pub fn skip<'a>(&mut self, mut bytes: &'a [u8]) -> &'a [u8] {
        while !self.is_over
            && let Some((byte, rest)) = bytes.split_first()
        {
            bytes = rest;
            if self.left > 0 {
                self.left -= 1;
                continue;
            }
            self.digits.push(*byte);
            if self.digits.len() == 4 {
                let length = git::line_length(&self.digits).unwrap_or(0);
                (self.left, self.is_over) = (length.saturating_sub(4), length == 0);
                self.digits.clear();
            }
        }
        bytes
    }
}
