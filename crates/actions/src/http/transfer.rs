//! A request from `sp mcp` whose body comes from a file, or whose reply goes into one.

use sealpoint_core::http::HttpRequest;
use sealpoint_core::http::delivery::Delivery;
use sealpoint_core::outcome::Outcome;
use sealpoint_core::redact::Ending;
use sealpoint_core::refusal::Refusal;

use super::{HttpSender, relay, reply};
use crate::refusal::timed_out;
use crate::senders::Job;
use crate::stream::CallStreams;

impl HttpSender {
    /// The action's timeout applies while nothing moves, in either direction.
    pub async fn transfer(
        &self,
        request: HttpRequest,
        streams: &CallStreams,
        job: &Job<'_>,
    ) -> Result<Outcome, Refusal> {
        let timeout = job.action.timeout.0;
        tokio::select! {
            ended = self.exchange_files(request, streams, job) => ended,
            () = streams.stalled(timeout) => Err(timed_out(timeout, job.progress.stage())),
        }
    }

    async fn exchange_files(
        &self,
        mut request: HttpRequest,
        streams: &CallStreams,
        job: &Job<'_>,
    ) -> Result<Outcome, Refusal> {
        let own = job.caller.session.of(&job.action.name);
        let asked = relay::Asked::of(&request);
        let delivery = std::mem::take(&mut request.delivery);
        let mut exchange = self.open(request, Some(streams), &own.cookies, job).await?;
        streams.note_movement();
        let status = exchange.head.status;
        // An error page is for the agent to read, and must not pass for the file.
        if !matches!(delivery, Delivery::Saved) || !status.is_success() {
            streams.keep_no_reply();
            return reply::delivered(exchange, delivery, job).await;
        }
        streams.while_wanted(relay::relay(&mut exchange, &asked, streams, job.caller)).await?;
        // A body without a length also ends when its socket is reset from this side.
        job.progress.overtaken().map_or(Ok(()), Err)?;
        job.progress.release();
        let headers = http::HeaderMap::new();
        Ok(Outcome::http(status.as_u16(), &headers, Vec::new(), Ending::Whole, &exchange.finish()))
    }
}
