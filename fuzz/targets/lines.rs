//! The MCP line reader, against a plain split of the whole input.
//!
//! The first byte sets the size of a read; the rest is the input. Each read has a stamp of its own.

#![cfg_attr(feature = "engine", no_main)]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use sealpoint_core::id::Epoch;
use sealpoint_core::limits::BATCH_MESSAGES;
use sealpoint_mcp::lines::{LineReader, StampedLine};
use sealpoint_mcp::message::{self, Id, Message, Params, Parsed};
use serde_json::Value;

static STAMPS: LazyLock<[Epoch; 61]> = LazyLock::new(|| std::array::from_fn(|_| Epoch::fresh()));

fuzz_target!(|data: &[u8]| {
    let Some((size, input)) = data.split_first() else { return };
    let size = usize::from(*size) + 1;
    let stamp = |read: usize| Some(STAMPS[read % STAMPS.len()]);

    let (mut lines, mut seen) = (LineReader::default(), Vec::new());
    let mut take =
        |line: StampedLine<'_>| seen.push((line.stamp, line.text.to_owned(), line.rejection));
    for (read, bytes) in input.chunks(size).enumerate() {
        lines.push(bytes, stamp(read), &mut take);
    }
    lines.finish(&mut take);

    let (mut seen, mut offset) = (seen.into_iter(), 0);
    for written in input.split_inclusive(|byte| *byte == b'\n') {
        let first_read = offset / size;
        offset += written.len();
        let lossy = String::from_utf8_lossy(written);
        let wanted = lossy.trim_start_matches('\u{feff}').trim_ascii();
        if wanted.is_empty() {
            continue;
        }
        let (stamped, text, rejection) = seen.next().expect("no line is lost");
        assert_eq!(stamped, stamp(first_read), "a line has the stamp of its first byte");
        assert_eq!(
            rejection.is_some(),
            str::from_utf8(written).is_err(),
            "only whole text can run"
        );
        match rejection {
            None => assert_eq!(text, wanted),
            Some(_) => keeps_its_id(wanted, &text),
        }
        read_messages(&text);
    }
    assert!(seen.next().is_none(), "no line is made up");
});

/// The sender of a rejected line must still get its answer.
fn keeps_its_id(line: &str, outline: &str) {
    let Ok(whole @ Value::Object(_)) = serde_json::from_str(line) else { return };
    let outline: Value = serde_json::from_str(outline).expect("the outline of JSON is JSON");
    assert!(!whole["id"].is_number() || whole["id"] == outline["id"]);
}

fn read_messages(line: &str) {
    let messages = match message::parse(line) {
        Ok(Parsed::One(one)) => vec![one],
        Ok(Parsed::Batch(batch)) => batch,
        Err(_) => return,
    };
    assert!((1..=BATCH_MESSAGES).contains(&messages.len()));
    for message in messages.into_iter().filter_map(|raw| message::object::<Message>(Some(raw))) {
        if let (Some(id), Some(raw)) = (Id::of(message.id), message.id) {
            let value = |json| serde_json::from_str::<Value>(json).ok();
            assert_eq!(value(id.json()), value(raw.get()), "an answer carries its request's id");
        }
        let params = message::object::<Params>(message.params).unwrap_or_default();
        message::client(params.client_info);
        assert!(params.arguments.is_none_or(|arguments| line.contains(arguments.get())));
    }
}

#[cfg(not(feature = "engine"))]
fn main() {
    eprintln!("Run this with scripts/fuzz.");
}
