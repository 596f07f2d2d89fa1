//! A table, with more about its chosen row below it.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Padding, Widget};

use super::input::Key;
use super::style::{self, CHOSEN, FAINT, PLAIN, STRONG};
use super::wrap;

const PAGE_ROWS: usize = 10;
const GUTTER: usize = 2;
/// No column but the last is wider.
const COLUMN_CELLS: usize = 24;

pub struct List {
    pub title: String,
    pub headings: &'static [&'static str],
    pub rows: Vec<Row>,
    /// Shown in place of no rows. A line that starts with a space is a command.
    pub empty: &'static [&'static str],
}

pub struct Row {
    /// The selection is kept by id, not by position, so it can't slide to another row.
    pub id: String,
    pub cells: Vec<(String, Style)>,
    pub facts: Vec<(&'static str, String)>,
}

impl List {
    fn place(&self, chosen: Option<&str>) -> Option<usize> {
        self.rows.iter().position(|row| Some(row.id.as_str()) == chosen)
    }

    /// The row to which `key` moves the choice, if it is a key that does.
    pub fn moved(&self, chosen: Option<&str>, key: &Key) -> Option<String> {
        let (at, last) = (self.place(chosen), self.rows.len().checked_sub(1)?);
        let to = match key {
            Key::Down | Key::Char('j') => at.map_or(0, |at| at + 1),
            Key::Up | Key::Char('k') => at.unwrap_or(0).saturating_sub(1),
            Key::PageDown => at.unwrap_or(0) + PAGE_ROWS,
            Key::PageUp => at.unwrap_or(0).saturating_sub(PAGE_ROWS),
            Key::Home | Key::Char('g') => 0,
            Key::End | Key::Char('G') => last,
            _ => return None,
        };
        self.rows.get(to.min(last)).map(|row| row.id.clone())
    }

    pub fn draw(&self, chosen: Option<&str>, area: Rect, page: &mut Buffer) {
        if self.rows.is_empty() {
            return explain(&self.title, self.empty, area, page);
        }
        let at = self.place(chosen);
        let width = usize::from(area.width.saturating_sub(4));
        let facts = at.and_then(|at| self.rows.get(at)).into_iter().flat_map(|row| &row.facts);
        let facts: Vec<_> =
            facts.flat_map(|(label, fact)| wrap::fact(label, fact, width)).collect();
        let wanted = u16::try_from(facts.len() + 2).unwrap_or(u16::MAX);
        let height =
            if facts.is_empty() || area.height < 10 { 0 } else { wanted.min(area.height * 3 / 5) };
        let [above, below] =
            Layout::vertical([Constraint::Fill(1), Constraint::Length(height)]).areas(area);
        self.draw_table(at, above, page);

        let mut frame = style::frame("Details");
        if wanted > height {
            let cut = style::badge(&format!("{} more in a taller window", wanted - height), PLAIN);
            frame = frame.title_bottom(Line::from(cut).right_aligned());
        }
        style::put(facts, frame.inner(below), page);
        frame.render(below, page);
    }

    fn draw_table(&self, at: Option<usize>, area: Rect, page: &mut Buffer) {
        let mut frame = style::frame(&self.title).padding(Padding::right(1));
        let inner = frame.inner(area);
        let fitting = usize::from(inner.height.saturating_sub(1)).max(1);
        let top = at.unwrap_or(0) / fitting * fitting;
        let shown = || self.rows.iter().enumerate().skip(top).take(fitting);
        if self.rows.len() > fitting {
            let part = format!("{}-{} of {}", top + 1, top + shown().count(), self.rows.len());
            frame = frame.title_bottom(Line::from(style::badge(&part, PLAIN)).right_aligned());
        }

        let mut left = usize::from(inner.width.saturating_sub(1));
        let most = COLUMN_CELLS.min(left / 4);
        let mut widths = Vec::new();
        for (column, heading) in self.headings.iter().enumerate() {
            let cells = shown().filter_map(|(_, row)| row.cells.get(column));
            let widest = cells.map(|(text, _)| Span::raw(text).width()).max().unwrap_or_default();
            let is_last = column + 1 == self.headings.len();
            let width = if is_last { left } else { widest.max(heading.len()).min(most).min(left) };
            left = left.saturating_sub(width + GUTTER);
            widths.push(width);
        }
        let line = |mark: &'static str, cells: Vec<(&str, Style)>| {
            let spans = cells.into_iter().zip(&widths).map(|((text, style), width)| {
                Span::styled(wrap::cell(text, *width) + &" ".repeat(GUTTER), style)
            });
            Line::from_iter(std::iter::once(Span::raw(mark)).chain(spans))
        };
        let headings = line(" ", self.headings.iter().map(|heading| (*heading, FAINT)).collect());
        let rows = shown().map(|(place, row)| {
            let cells = row.cells.iter().map(|(text, style)| (text.as_str(), *style));
            if Some(place) == at {
                line("›", cells.map(|(text, _)| (text, CHOSEN)).collect())
            } else {
                line(" ", cells.collect())
            }
        });
        style::put(std::iter::once(headings).chain(rows), inner, page);
        frame.render(area, page);
    }
}

pub fn explain(title: &str, paragraphs: &[&str], area: Rect, page: &mut Buffer) {
    let margin = if area.height > 12 { Padding::new(3, 3, 1, 0) } else { Padding::horizontal(1) };
    let frame = style::frame(title).padding(margin);
    let inner = frame.inner(area);
    let lines = paragraphs.iter().flat_map(|text| {
        wrap::prose(text, inner.width.into(), if text.starts_with(' ') { STRONG } else { PLAIN })
    });
    style::put(lines, inner, page);
    frame.render(area, page);
}
