//! Every entry of the three journals, in the order of each chain.
//!
//! Nothing is joined, so a line is final once it is written, and its number or its cursor says where to go on.

use sealpoint_core::op::OpError;
use sealpoint_core::record::{Entry, Event};
use serde_json::{Map, Value, json};

use super::cursor::Cursor;
use super::position::{Mark, Marks, Position};
use super::source::Source;
use super::{Read, Said};
use crate::Item;
use crate::journal::{Chain, archived_rows};

struct Lane<'a> {
    cursor: Cursor<'a>,
    /// The last row that the reader had at first. A copy of another replica's chain may end before it.
    after: Mark,
    next: Option<Item>,
    is_at_end: bool,
}

impl<'a> Lane<'a> {
    /// A stream that `is_new` begins with the first row that is not archived.
    fn open(
        source: &'a Source<'a>,
        chain: Chain,
        marks: &mut Marks,
        is_new: bool,
        follow: bool,
    ) -> Read<Self> {
        let archived = archived_rows(&chain.dir)?;
        for id in &chain.earlier {
            if let Some(mark) = marks.0.remove(id.as_str()) {
                marks.0.insert(chain.id().to_owned(), mark);
            }
        }
        let after = marks.0.get(chain.id()).cloned().unwrap_or_default();
        if after.seq < archived {
            marks.0.insert(chain.id().to_owned(), Mark::new(archived, None));
        }
        if after.seq < archived && !is_new {
            let (whose, rest) = match chain.is_shared {
                true => (format!(" of {}", chain.title()), marks.to_string()),
                false => (String::new(), archived.to_string()),
            };
            return Err(OpError::refused(format!(
                "rows {} to {archived}{whose} are archived; have the owner stream them with \
                 --archive DIR, and go on with --after {rest}",
                after.seq + 1
            )));
        }
        if after.seq > archived {
            // The row may be one that no journal lists, such as a signature.
            let mut probe = Cursor::after(source, chain.clone(), after.seq - 1, false);
            let hash = match probe.read()? {
                Some(Item::Entry { seq, hash, .. }) if seq == after.seq => Some(hash),
                _ => None,
            };
            let differs = if probe.row < after.seq { chain.is_own } else { !after.fits(hash) };
            if differs {
                return Err(diverged(&chain, &after));
            }
            if probe.row < after.seq {
                source.warn_unless_verified(&chain, Some(probe.row))?;
                let cursor = Cursor::after(source, chain, probe.row, follow);
                return Ok(Self { cursor, after, next: None, is_at_end: false });
            }
        }
        source.warn_unless_verified(&chain, Some(after.seq.max(archived.saturating_add(1))))?;
        let cursor = Cursor::after(source, chain, after.seq.max(archived), follow);
        Ok(Self { cursor, after: Mark::default(), next: None, is_at_end: false })
    }

    /// Reads up to the next entry that the reader lacks.
    fn fill(&mut self) -> Read {
        while self.next.is_none() && !self.is_at_end {
            match self.cursor.read()? {
                Some(Item::Entry { seq, hash, .. }) if seq <= self.after.seq => {
                    if seq == self.after.seq && !self.after.fits(Some(hash)) {
                        return Err(diverged(&self.cursor.chain, &self.after));
                    }
                }
                Some(item) => self.next = Some(item),
                None => self.is_at_end = true,
            }
        }
        Ok(())
    }
}

fn diverged(chain: &Chain, after: &Mark) -> OpError {
    OpError::refused(format!(
        "{} has no row {} as the stream had it, as after a restore; see `sp audit verify`, and \
         begin a new stream with --after a row that both have",
        chain.title(),
        after.seq
    ))
}

pub(super) fn tell(source: &Source<'_>, after: Option<&Position>, follow: bool) -> Read {
    let (asker, mut known) = (source.asker, source.home.clone());
    let archive = source.chains.first().filter(|_| source.files.archive.is_some());
    let first = archive.map_or(source.home.first_id(), Chain::id);
    let mut marks = after.map(|after| after.marks(first)).unwrap_or_default();
    let is_shared = source.chains.iter().any(|chain| chain.is_shared);
    if !is_shared && after.is_some_and(|after| after.cursor.is_some()) {
        return Err(OpError::refused(
            "that cursor is a cluster's, and this home has none; give --after a line's `seq`",
        ));
    }
    let mut lanes = Vec::new();
    for chain in &source.chains {
        lanes.push(Lane::open(source, chain.clone(), &mut marks, after.is_none(), follow)?);
    }
    let mut is_behind = true;
    loop {
        loop {
            lanes.iter_mut().try_for_each(Lane::fill)?;
            let waiting = lanes.iter_mut().filter(|lane| lane.next.is_some());
            let oldest = waiting.min_by_key(|lane| lane.next.as_ref().and_then(Item::time));
            let Some(Lane { cursor, next, .. }) = oldest else { break };
            let (chain, Some(item)) = (&cursor.chain, next.take()) else { continue };
            let Item::Entry { seq, hash, .. } = item else { continue };
            let Some(mut line) = line(item) else { continue };
            marks.0.insert(chain.id().to_owned(), Mark::new(seq, Some(hash)));
            if let Some(fields) = line.as_object_mut().filter(|_| chain.is_shared) {
                fields.insert("replica".into(), json!(chain.name()));
                fields.insert("cursor".into(), json!(marks));
            }
            source.await_leave(follow)?;
            asker.tell(Said::Row(line))?;
            is_behind = true;
        }
        if std::mem::take(&mut is_behind) {
            asker.tell(Said::CaughtUp)?;
        }
        if !follow {
            return Ok(());
        }
        for chain in source.poll(&mut known)? {
            let Some(lane) = lanes.iter_mut().find(|it| it.cursor.chain.dir == chain.dir) else {
                lanes.push(Lane::open(source, chain, &mut marks, false, follow)?);
                continue;
            };
            // The home may have joined a cluster meanwhile.
            if let Some(mark) = marks.0.remove(lane.cursor.chain.id()) {
                marks.0.insert(chain.id().to_owned(), mark);
            }
            lane.cursor.chain = chain;
        }
        lanes.iter_mut().for_each(|lane| lane.is_at_end = false);
    }
}

fn line(item: Item) -> Option<Value> {
    let Item::Entry { seq, hash, entry, keyless } = item else { return None };
    let journal = match &*entry {
        Entry::Call(_) | Entry::Outcome(_) => "activity",
        Entry::SessionStart(_) | Entry::SessionAdmitted(_) | Entry::SessionEnd(_) => "sessions",
        Entry::Event(it) if matches!(it.event, Event::Limits(_) | Event::Uses(_)) => return None,
        Entry::Event(_) => "events",
    };
    let Value::Object(mut fields) = json!(entry) else { return None };
    // An event has a `kind` of its own, which replaces this one.
    let kind = fields.shift_remove("type");
    fields.shift_remove("charge");
    if matches!(*entry, Entry::Call(_)) {
        fields.entry("approvers").or_insert(json!([]));
    }
    withhold_keys(&mut fields);
    let mut line = Map::new();
    let own = [("seq", json!(seq)), ("journal", json!(journal)), ("kind", json!(kind))];
    line.extend(own.map(|(name, value)| (name.to_owned(), value)));
    line.extend(fields);
    line.extend([("keyless".to_owned(), json!(keyless)), ("hash".to_owned(), json!(hash))]);
    Some(line.into())
}

/// Leaves only its digest of each recording's seal, at any depth.
fn withhold_keys(fields: &mut Map<String, Value>) {
    if let Some(seal) = fields.shift_remove("recording") {
        fields.insert("recording_sha256".into(), json!(seal.get("sha256")));
    }
    fields.values_mut().filter_map(Value::as_object_mut).for_each(withhold_keys);
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[test]
    fn no_kind_of_entry_brings_a_key_or_loses_its_place() {
        let hash = serde_json::from_value("1".repeat(64).into()).unwrap();
        let sample = include_str!("../../samples/entries.jsonl");
        let key = "0e".repeat(32);
        assert!(sample.contains(&key));
        for entry in sample.lines().map(|entry| serde_json::from_str(entry).unwrap()) {
            let Some(line) = line(Item::Entry { seq: 7, hash, entry, keyless: false }) else {
                continue;
            };
            assert!(!line.to_string().contains(&key), "{line}");
            assert!(line["kind"].is_string() && line["kind"] != "event", "{line}");
            assert_eq!(Position::deserialize(&line).unwrap().seq, 7);
        }
    }
}
