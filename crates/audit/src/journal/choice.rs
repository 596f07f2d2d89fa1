//! Which rows of which journal are asked for.

use sealpoint_core::record::Decision;
use sealpoint_core::time::Time;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Chain, JournalRow, Search};
use crate::recordings::Recordings;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Which {
    Activity,
    Sessions,
    Events,
}

/// The filters of `sp journal`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Choice {
    pub grep: Option<String>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub session: Option<String>,
    pub action: Option<String>,
    pub refused: bool,
}

/// What every filter but `grep` looks at. A row has all of it from its first entry.
pub(crate) struct Fields<'a> {
    pub time: Time,
    pub session: Option<&'a str>,
    pub action: Option<&'a str>,
    pub refused: bool,
}

impl Choice {
    pub(crate) fn admits(
        &self,
        chain: &Chain,
        row: &impl JournalRow,
        recordings: &Recordings,
    ) -> bool {
        let fields = Fields {
            time: row.time(),
            session: row.session().map(|session| session.as_str()),
            action: row.call().and_then(|call| call.action.as_deref()),
            refused: row.call().is_some_and(|call| call.decision == Decision::Refused),
        };
        self.admits_fields(&fields)
            && self.grep.as_ref().is_none_or(|text| {
                let search = Search::new(text, recordings);
                search.is_in(&json!(chain.name())) || search.finds(row)
            })
    }

    pub(crate) fn admits_fields(&self, fields: &Fields<'_>) -> bool {
        self.since.is_none_or(|since| since <= fields.time)
            && self.until.is_none_or(|until| fields.time <= until)
            && self.session.as_deref().is_none_or(|wanted| Some(wanted) == fields.session)
            && self.action.as_deref().is_none_or(|wanted| Some(wanted) == fields.action)
            && (!self.refused || fields.refused)
    }
}
