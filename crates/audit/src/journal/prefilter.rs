//! Leaves out a segment's entries that can't be part of a chosen row, before they are parsed in full.
//!
//! It only saves time. What it lets through is joined into rows, and [`Choice::admits`] decides on those.

use std::borrow::Cow;
use std::collections::HashMap;

use memchr::memmem;
use sealpoint_core::call_end::CallEnd;
use sealpoint_core::limits::SEGMENT_BYTES;
use sealpoint_core::record::Decision;
use sealpoint_core::time::Time;
use serde::Deserialize;
use serde_json::json;

use super::choice::Fields;
use super::index::Contents;
use super::{Chain, Choice, Search, Which};
use crate::error::LogError;
use crate::reader::{Decrypted, SegmentReader};
use crate::recordings::Recordings;

const PART_BYTES: u64 = 2 * SEGMENT_BYTES as u64;
const PART_ITEMS: usize = 32_768;

pub(crate) struct Prefilter<'a> {
    pub(crate) journal: Which,
    pub(crate) choice: &'a Choice,
    /// `None` also if the text may be in a row without being in its entries.
    search: Option<Search<'a>>,
    recording: memmem::Finder<'static>,
}

/// The few fields of an entry that are read here.
#[derive(Deserialize)]
struct Head<'a> {
    r#type: Type,
    time: Time,
    #[serde(borrow)]
    call_id: Option<Text<'a>>,
    #[serde(borrow)]
    session_id: Option<Text<'a>>,
    #[serde(borrow)]
    action: Option<Text<'a>>,
    decision: Option<Decision>,
}

/// Serde borrows a `Cow` only where that is the field's own type.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Type {
    Call,
    Outcome,
    SessionStart,
    SessionAdmitted,
    SessionEnd,
    Event,
}

impl<'a> Head<'a> {
    /// With the entry's whole text.
    fn of(item: &'a Decrypted) -> Option<(Self, &'a str)> {
        let Decrypted::Entry { json, .. } = item else { return None };
        let json = str::from_utf8(json).ok()?;
        Some((serde_json::from_str(json).ok()?, json))
    }

    fn journal(&self) -> Which {
        match self.r#type {
            Type::Call | Type::Outcome => Which::Activity,
            Type::SessionStart | Type::SessionAdmitted | Type::SessionEnd => Which::Sessions,
            Type::Event => Which::Events,
        }
    }

    /// `None` unless the entry begins a row.
    fn fields(&self) -> Option<Fields<'_>> {
        matches!(self.r#type, Type::Call | Type::SessionStart | Type::Event).then(|| Fields {
            time: self.time,
            session: self.session_id.as_ref().map(|text| &*text.0),
            action: self.action.as_ref().map(|text| &*text.0),
            refused: self.decision == Some(Decision::Refused),
        })
    }
}

pub(crate) struct Kept {
    pub item: Decrypted,
    /// False if it begins a row that the filters rule out, and that may end in a later segment.
    pub may_be_chosen: bool,
}

#[derive(Default)]
struct Output {
    kept: Vec<Option<Kept>>,
    /// The places of the calls that are left out with their outcome, unless that has the text.
    undecided: HashMap<String, usize>,
}

impl<'a> Prefilter<'a> {
    pub(crate) fn new(
        journal: Which,
        choice: &'a Choice,
        chain: &Chain,
        recordings: &'a Recordings,
    ) -> Self {
        // What a call's row shows that its entries don't spell out.
        let added = json!([chain.name(), CallEnd::ALL, "no"]);
        let search = choice.grep.as_ref().map(|text| Search::new(text, recordings));
        let search = search.filter(|search| !search.is_in(&added));
        Self { journal, choice, search, recording: memmem::Finder::new(r#""recording":"#) }
    }

    /// What is left of the rest of a segment, or of its next part if it is longer than a writer makes
    /// one. Adds all that was read to `contents`.
    pub(crate) fn read(
        &self,
        reader: &mut SegmentReader,
        contents: &mut Contents,
    ) -> Result<Vec<Kept>, LogError> {
        let (mut output, end) = (Output::default(), reader.offset().unwrap_or(0) + PART_BYTES);
        while reader.offset().is_some_and(|offset| offset < end) && output.kept.len() < PART_ITEMS {
            let Some(item) = reader.next_line()? else { continue };
            let verdict = match (&item, Head::of(&item)) {
                (Decrypted::NewWriter, _) => {
                    output.undecided.clear();
                    contents.add_new_writer();
                    Some(true)
                }
                (_, Some((head, json))) => {
                    contents.add(head.journal(), head.fields());
                    self.judge(&head, json, &mut output)
                }
                (_, None) => {
                    contents.add_unreadable();
                    Some(true)
                }
            };
            output.kept.extend(verdict.map(|may_be_chosen| Some(Kept { item, may_be_chosen })));
        }
        Ok(output.kept.into_iter().flatten().collect())
    }

    /// `None` leaves the entry out. Otherwise this is its [`Kept::may_be_chosen`].
    fn judge(&self, head: &Head<'_>, json: &str, output: &mut Output) -> Option<bool> {
        let Output { kept, undecided } = output;
        if head.journal() != self.journal {
            return None;
        }
        let is_admitted = head.fields().is_none_or(|fields| self.choice.admits_fields(&fields));
        let may_be_found = || is_admitted && self.may_match(json);
        match (head.r#type, head.decision, &head.call_id) {
            (Type::Event, ..) => is_admitted.then_some(true),
            (Type::Call, Some(Decision::Refused), _) => may_be_found().then_some(true),
            (Type::Call, _, Some(Text(id))) => {
                match may_be_found() {
                    true => undecided.remove(&**id),
                    false => undecided.insert(id.to_string(), kept.len()),
                };
                Some(is_admitted)
            }
            (Type::Outcome, _, Some(Text(id))) => {
                let call = undecided.remove(&**id).and_then(|place| kept.get_mut(place));
                let is_ruled_out = |call: &mut Kept| !(call.may_be_chosen && self.may_match(json));
                call.and_then(|call| call.take_if(is_ruled_out)).is_none().then_some(true)
            }
            _ => Some(is_admitted),
        }
    }

    fn may_match(&self, json: &str) -> bool {
        self.search.as_ref().is_none_or(|search| {
            search.may_be_in_json(json) || self.recording.find(json.as_bytes()).is_some()
        })
    }
}
