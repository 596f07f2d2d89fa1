//! What was recorded of one call.

use sealpoint_audit::journal::{self, Activity, Chain, Merged};
use sealpoint_audit::recordings::Recordings;
use sealpoint_core::excerpt::Part;
use serde::Deserialize;
use serde_json::{Value, json};

use super::problem::{Handled, Problem};
use super::sign_in::SignIn;

#[derive(Deserialize)]
pub struct Recorded {
    call_id: String,
}

pub fn of_call(sign_in: &SignIn, Recorded { call_id }: Recorded) -> Handled {
    let key = &sign_in.journal_key()?;
    let chains = sign_in.home.journals().map_err(Problem::refused)?.all;
    let found = Merged::<Activity>::new(&chains, key, |chain: &Chain| chain.later(false))
        .and_then(|mut rows| rows.page(1, |_, row| row.call.call_id.as_str() == call_id));
    let logs: Vec<_> = chains.iter().map(|chain| chain.dir.as_path()).collect();
    let none = || Problem::refused("that call has no recording");
    let row = found.map_err(Problem::refused)?.pop().ok_or_else(none)?.row;
    let recordings = Recordings::new(sign_in.home.recordings());
    let opened = journal::recording(&recordings, &row, &logs, key).map_err(Problem::refused)?;
    let whole = |part| {
        let fields = journal::excerpt(&recordings, &row, part, &logs, key);
        fields.map(in_lines).map_err(Problem::refused)
    };
    let (request, result) = (whole(Part::Request)?, whole(Part::Result)?);
    let mut fields = match opened {
        Ok(Some(recording)) => in_lines(recording.in_full()),
        Ok(None) if request.is_null() => return Err(none()),
        Ok(None) => json!({}),
        Err(why) if request.is_null() => return Err(Problem::refused(why.message)),
        Err(why) => json!(why),
    };
    if let Some(fields) = fields.as_object_mut() {
        fields.extend([("request".into(), request), ("result".into(), result)]);
    }
    Ok(fields)
}

/// Long texts as lines, since a line break within a string is spelled out.
fn in_lines(mut fields: Value) -> Value {
    for name in ["command", "stdin", "stdout", "stderr", "headers", "arguments", "body"] {
        if let Some(text) = fields.get_mut(name) {
            *text = lines(text.as_str().unwrap_or_default());
        }
    }
    fields
}

pub fn lines(text: &str) -> Value {
    text.lines().map(|line| Value::from(line.replace('\t', "    "))).collect()
}
