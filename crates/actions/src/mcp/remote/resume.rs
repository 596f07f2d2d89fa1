//! When a stream that ended before its response is asked for again, by a GET that holds no message.

use std::time::Duration;

use http::HeaderValue;
use sealpoint_core::refusal::Refusal;
use sealpoint_core::time::Span;

use crate::mcp::events::Events;
use crate::refusal::failed;

/// GETs for one response.
const RESUMES: u32 = 1000;
/// GETs in a row that get no stream.
const FAILED_RESUMES: u32 = 3;
/// The wait before a GET, where the server has named none.
const RESUME_WAIT: Duration = Duration::from_secs(1);
/// The least wait doubles from the first to the second while no new event comes.
const LEAST_WAITS: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(2)];

#[derive(Default)]
pub struct Resumption {
    tries: u32,
    failures: u32,
    last_id: Option<HeaderValue>,
    least_wait: Duration,
}

impl Resumption {
    /// The `Last-Event-ID` of the next GET and the wait before it, or else `ended`, which says how
    /// the stream ended.
    pub fn next(
        &mut self,
        events: &Events,
        timeout: Duration,
        ended: Refusal,
    ) -> Result<(HeaderValue, Duration), Refusal> {
        let id = events.last_id().and_then(|id| HeaderValue::from_bytes(id).ok());
        let Some(id) = id.filter(|_| self.failures < FAILED_RESUMES) else { return Err(ended) };
        self.tries += 1;
        if self.tries > RESUMES {
            return Err(failed(format!(
                "The server ended its stream {RESUMES} times without an answer."
            )));
        }
        if let Some(retry) = events.retry().filter(|retry| *retry >= timeout) {
            return Err(failed(format!(
                "The server ended its stream and asks for a wait of {}, which the action's timeout \
                 of {} doesn't allow.",
                Span(retry),
                Span(timeout)
            )));
        }
        let [first, longest] = LEAST_WAITS;
        let is_stuck = self.last_id.replace(id.clone()).is_some_and(|last| last == id);
        self.least_wait = if is_stuck { longest.min(self.least_wait * 2) } else { first };
        Ok((id, events.retry().unwrap_or(RESUME_WAIT).max(self.least_wait)))
    }

    pub fn note(&mut self, got_stream: bool) {
        self.failures = if got_stream { 0 } else { self.failures + 1 };
    }
}
