//! A card as lines of text.

use sealpoint_core::card::{Card, CardKind};
use sealpoint_core::text;
use sealpoint_core::time::Time;

/// Every line is safe to print. The call's own lines stand behind a bar, so none can pose as ours.
pub fn lines(card: &Card) -> Vec<String> {
    let what = match card.kind {
        CardKind::Session => "New session",
        CardKind::Call => "Confirm a call",
        CardKind::Credential => "Credential wanted",
    };
    let left = card.expires.since(Time::now()).as_secs();
    let mut lines = vec![format!("{}  {what}, {left}s left", card.id)];
    lines.extend(card.facts().iter().map(|(label, fact)| format!("  {label:<11} {fact}")));
    lines.extend(card.call.lines.iter().map(|line| format!("  | {}", text::line(line))));
    lines
}
