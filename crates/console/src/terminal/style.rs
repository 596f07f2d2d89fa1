//! Styles. They use the terminal's own palette, and never convey meaning by colour alone.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Padding, Widget};

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().add_modifier(Modifier::BOLD);
pub const FAINT: Style = Style::new().add_modifier(Modifier::DIM);
pub const CHOSEN: Style = Style::new().add_modifier(Modifier::REVERSED);
pub const GOOD: Style = Style::new().fg(Color::Green);
pub const BAD: Style = Style::new().fg(Color::Red);
/// Yellow letters can't be read on a light background, so yellow is only ever behind them.
pub const URGENT: Style = Style::new().fg(Color::Black).bg(Color::Yellow);

pub fn badge(text: &str, style: Style) -> Span<'static> {
    Span::styled(format!(" {text} "), style)
}

pub fn frame(title: &str) -> Block<'static> {
    let title = badge(title, STRONG.remove_modifier(Modifier::DIM));
    let block = Block::bordered().border_type(BorderType::Rounded).border_style(FAINT);
    block.padding(Padding::horizontal(1)).title(title)
}

/// Writes `lines` from the top of `area`, as many as fit.
pub fn put<'a>(lines: impl IntoIterator<Item = Line<'a>>, area: Rect, page: &mut Buffer) {
    lines.into_iter().zip(area.rows()).for_each(|(line, row)| line.render(row, page));
}

/// For `NO_COLOR`. What stood out by its background still stands out.
pub fn strip_colours(page: &mut Buffer) {
    for cell in &mut page.content {
        if cell.bg != Color::Reset {
            cell.modifier.insert(Modifier::REVERSED);
        }
        (cell.fg, cell.bg) = (Color::Reset, Color::Reset);
    }
}
