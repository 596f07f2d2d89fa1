//! Fits text to a width. Escapes control characters, and marks every cut with an ellipsis.

use std::fmt::Write;

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use sealpoint_core::text;

use super::style::FAINT;

/// A row breaks after a space if one is this near its end.
const WORD_BYTES: usize = 16;
const LABEL_CELLS: usize = 11;

fn cells(c: char) -> usize {
    if c.is_ascii() { 1 } else { Span::raw(&*c.encode_utf8(&mut [0; 4])).width() }
}

/// Also spells out combining marks, of which any number could hide in one cell.
fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text::line(text).chars() {
        match cells(c) {
            0 => drop(write!(shown, "\\u{{{:x}}}", u32::from(c))),
            _ => shown.push(c),
        }
    }
    shown
}

/// At least one row. Put together again, the rows are the whole text.
pub fn rows(text: &str, width: usize) -> Vec<String> {
    let (mut rows, mut row, mut used) = (Vec::new(), String::new(), 0);
    for c in visible(text).chars() {
        if used + cells(c) > width && !row.is_empty() {
            let space = row.rfind(' ').filter(|at| *at > 1 && row.len() - at <= WORD_BYTES);
            let rest = space.map(|at| row.split_off(at + 1)).unwrap_or_default();
            used = rest.chars().map(cells).sum();
            rows.push(std::mem::replace(&mut row, rest));
        }
        row.push(c);
        used += cells(c);
    }
    rows.push(row);
    rows
}

pub fn prose(text: &str, width: usize, style: Style) -> Vec<Line<'static>> {
    rows(text, width).into_iter().map(|row| Line::styled(row, style)).collect()
}

/// The value never reaches the column of the labels, so it can't pose as another fact.
pub fn fact(label: &str, value: &str, width: usize) -> Vec<Line<'static>> {
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    let rows = rows(value, width.saturating_sub(LABEL_CELLS)).into_iter().zip(labels);
    rows.map(|(row, label)| {
        Line::from(vec![Span::styled(cell(label, LABEL_CELLS), FAINT), row.into()])
    })
    .collect()
}

/// Exactly `width` cells, the last being an ellipsis if the text has more.
pub fn cell(text: &str, width: usize) -> String {
    let mut shown = visible(&text::clip(text, width + 1));
    let mut used: usize = shown.chars().map(cells).sum();
    if used > width {
        while used >= width
            && let Some(last) = shown.pop()
        {
            used -= cells(last);
        }
        if width > 0 {
            shown.push('…');
            used += 1;
        }
    }
    shown + &" ".repeat(width.saturating_sub(used))
}

/// The end of a text that is being typed.
pub fn tail(text: &str, width: usize) -> String {
    let shown = visible(text);
    let (mut rest, mut used) = (shown.chars(), shown.chars().map(cells).sum::<usize>());
    if used <= width {
        return shown;
    }
    while used >= width
        && let Some(first) = rest.next()
    {
        used -= cells(first);
    }
    format!("…{}", rest.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_fit_and_lose_nothing() {
        let text =
            "to  漢字漢字漢字 a-long-word-without-any-space   x 漢字漢字漢字漢字 end ".repeat(3);
        for width in 8..60 {
            let rows = rows(&text, width);
            assert_eq!(rows.concat(), text);
            assert!(rows.iter().all(|row| Span::raw(row).width() <= width), "{rows:?}");
        }
    }

    #[test]
    fn what_takes_no_room_is_spelled_out_and_a_cut_is_marked() {
        assert_eq!(rows("e\u{301}\x1b", 40), ["e\\u{301}\\u{1b}"]);
        assert_eq!([cell("漢字漢", 4), cell("ab", 3), tail("abcdef", 4)], ["漢… ", "ab ", "…def"]);
    }
}
