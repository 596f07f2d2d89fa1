//! Redacts a request or a result for its row, and stores what is too long for a row in a recording.

use std::sync::Arc;

use sealpoint_core::excerpt::{Excerpt, RowExcerpt, Unredacted};
use sealpoint_core::record::RecordingSeal;
use sealpoint_core::redact::Redactor;
use serde::Serialize;

use crate::ports::Store;

/// With no `name` for a recording, only the row's part is kept. A small excerpt costs no file and no
/// other thread.
pub async fn keep(
    store: &Arc<dyn Store>,
    name: Option<String>,
    excerpt: Unredacted,
    redactor: &Redactor,
) -> Box<RowExcerpt> {
    let whole = if excerpt.is_large() {
        let redactor = redactor.clone();
        match tokio::task::spawn_blocking(move || excerpt.redact(&redactor)).await {
            Ok(whole) => whole,
            Err(error) => return row(Excerpt::default(), Some(Err(unstored(error)))),
        }
    } else {
        excerpt.redact(redactor)
    };
    match (whole.shortened(), name) {
        (None, _) => row(whole, None),
        (Some(start), None) => row(start, None),
        (Some(start), Some(name)) => row(start, Some(record(store, name, whole).await)),
    }
}

/// Stores a recording. Gives its seal, or why it was not stored.
pub async fn record(
    store: &Arc<dyn Store>,
    name: String,
    recording: impl Serialize + Send + 'static,
) -> Result<RecordingSeal, String> {
    let store = Arc::clone(store);
    let stored = tokio::task::spawn_blocking(move || {
        let json = serde_json::to_vec(&recording).map_err(unstored)?;
        store.keep_recording(&name, &json).map_err(unstored)
    });
    stored.await.map_err(unstored)?
}

fn row(start: Excerpt, stored: Option<Result<RecordingSeal, String>>) -> Box<RowExcerpt> {
    let recording_lost = stored.as_ref().and_then(|stored| stored.as_ref().err().cloned());
    Box::new(RowExcerpt { start, recording: stored.and_then(Result::ok), recording_lost })
}

fn unstored(error: impl std::fmt::Display) -> String {
    format!("it could not be stored: {error}")
}
