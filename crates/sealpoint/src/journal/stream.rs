//! `sp journal stream`: asks again from the last line that it has, until it is refused for good.

use std::path::Path;
use std::time::Duration;

use sealpoint_audit::reading::{Position, Question, Said};
use sealpoint_core::limits::JOURNAL_POLL;
use sealpoint_server::journal::Wanted;
use serde::Deserialize;

use super::feed::Feed;
use super::local;
use super::remote::{self, Unanswered};
use crate::{Context, Done, output};

/// The longest wait between two attempts to reach the server.
const STREAM_RETRY: Duration = Duration::from_secs(5);

struct Stream {
    after: Option<Position>,
    /// `None` for standard output.
    feed: Option<Feed>,
    /// Why the server was last not to be had, unless it has answered since.
    trouble: Option<String>,
}

pub fn run(
    cx: &Context,
    archive: Option<&Path>,
    after: Option<Position>,
    out: Option<&Path>,
    follow: bool,
) -> Done {
    let feed = out.map(Feed::open).transpose()?;
    let reached = feed.as_ref().and_then(|feed| feed.reached.clone());
    let after = after.into_iter().chain(reached).reduce(Position::max);
    let (mut stream, mut wait) = (Stream { after, feed, trouble: None }, JOURNAL_POLL);
    loop {
        let question = Question::Stream { after: stream.after.clone(), follow };
        let take = |said| stream.take(said);
        let ended = match cx.is_remote() {
            true => remote::ask(cx, &Wanted::Journal(question), take),
            false => local::ask(cx, archive, &question, take).map_err(Unanswered::ForGood),
        };
        stream.commit()?;
        let why = match ended {
            Err(Unanswered::ForNow(why)) if follow => why.to_string(),
            ended => return Ok(ended?),
        };
        wait = if stream.trouble.is_some() { STREAM_RETRY.min(2 * wait) } else { JOURNAL_POLL };
        if stream.trouble.as_ref() != Some(&why) {
            output::warn(&format!("{why}; the stream keeps trying"));
        }
        stream.trouble = Some(why);
        std::thread::sleep(wait);
    }
}

impl Stream {
    fn take(&mut self, said: Said) -> Done {
        self.trouble = None;
        match said {
            Said::Row(line) => {
                let position = Position::deserialize(&line).map_err(|_| remote::unexpected())?;
                match &mut self.feed {
                    Some(feed) => feed.append(&line, position.clone())?,
                    None => output::json(&line),
                }
                self.after = Some(position);
            }
            Said::CaughtUp => self.commit()?,
            Said::Warning(warning) => output::warn(&warning),
            _ => {}
        }
        Ok(())
    }

    fn commit(&mut self) -> Done {
        self.feed.as_mut().map_or(Ok(()), Feed::commit)
    }
}
