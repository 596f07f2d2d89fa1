//! The page: the vault's state and the tabs, a row for waiting cards, the view, a notice, the keys.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Position, Rect};
use ratatui::style::Modifier;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;
use sealpoint_core::reply::State;
use sealpoint_core::time::Time;

use super::app::{App, Overlay};
use super::forms::Purpose;
use super::style::{self, BAD, CHOSEN, FAINT, GOOD, PLAIN, STRONG, URGENT};
use super::tabs::{self, Tab};
use super::{list, wrap};
use crate::card;

const LEAST_COLUMNS: u16 = 40;
const LEAST_ROWS: u16 = 10;
const GONE: &str = "That card is gone: expired, withdrawn, or answered elsewhere";
const QUARANTINED: &[&str] = &[
    "The vault and its audit log contradict each other, so nothing runs.",
    "",
    "See what is wrong, and accept it if you know the cause:",
    "     sp status",
    "     sp audit accept",
];
const CUT_OFF: &[&str] = &[
    "It refuses every call, and keeps none. Other replicas may be open:",
    "     sp cluster status",
];

type Hints = Vec<(&'static str, &'static str)>;

/// Returns the cursor's place, if a form wants it shown.
pub fn all(app: &mut App<'_>, page: &mut Buffer) -> Option<Position> {
    app.cards.drawing();
    let area = page.area;
    if area.width < LEAST_COLUMNS || area.height < LEAST_ROWS {
        too_small(app, page);
        return None;
    }
    let row = Constraint::Length(1);
    let [top, alert, body, notice, bottom] =
        Layout::vertical([row, row, Constraint::Fill(1), notice_rows(app, area), row]).areas(area);
    header(app, top, page);
    let mut cursor = None;
    match &app.overlay {
        Some(Overlay::Form(form)) => cursor = form.draw(body, page),
        Some(Overlay::Presets { presets, chosen }) => {
            tabs::presets(presets).draw(Some(chosen), body, page);
        }
        None if app.state == State::Quarantined => {
            let reason = app.quarantine.as_deref().unwrap_or_default();
            list::explain("Quarantine", &[&[reason, ""], QUARANTINED].concat(), body, page);
        }
        None if app.is_cut_off && app.cards.ids.is_empty() => {
            let why = app.trouble.as_deref().unwrap_or_default();
            list::explain("Closed", &[&[why, ""], CUT_OFF].concat(), body, page);
        }
        None if app.tab == Tab::Calls => calls(app, body, page),
        None => tabs::list(app).draw(app.chosen.as_deref(), body, page),
    }
    let width = usize::from(area.width) - 1;
    if let Some(text) = banner(app).or_else(|| app.trouble.clone().filter(|_| !app.is_cut_off)) {
        Line::styled(format!(" {}", wrap::cell(&text, width)), URGENT).render(alert, page);
    }
    // Under a form, a notice about an earlier step would read as that form's result.
    if let (Some((text, style, _)), None) = (&app.notice, &app.overlay) {
        let lines = wrap::prose(text, width, *style);
        style::put(lines, Rect { x: 1, width: notice.width - 1, ..notice }, page);
    }
    footer(app, bottom, page);
    cursor
}

/// A long notice gets a second row, unless that would move a card.
fn notice_rows(app: &App<'_>, area: Rect) -> Constraint {
    let is_long = |text: &str| wrap::prose(text, usize::from(area.width) - 1, PLAIN).len() > 1;
    let wraps = app.notice.as_ref().is_some_and(|(text, ..)| is_long(text));
    Constraint::Length(if wraps && app.cards.ids.is_empty() { 2 } else { 1 })
}

/// No card is drawn here, so none can be answered.
fn too_small(app: &App<'_>, page: &mut Buffer) {
    let mut lines = vec![Line::from(state(app))];
    lines.extend((!app.cards.ids.is_empty()).then(|| Line::styled(waiting(app), URGENT)));
    let advice = format!("Needs {LEAST_COLUMNS}x{LEAST_ROWS}. Ctrl-L locks, Ctrl-C leaves.");
    lines.extend(wrap::prose(&advice, page.area.width.into(), PLAIN));
    style::put(lines, page.area, page);
}

fn state(app: &App<'_>) -> Span<'static> {
    if app.is_daemon_silent() {
        return style::badge("NO ANSWER", URGENT.patch(STRONG));
    }
    let colour = if app.state == State::Open { GOOD } else { BAD };
    style::badge(&app.state.to_string().to_uppercase(), colour.patch(CHOSEN).patch(STRONG))
}

fn header(app: &App<'_>, area: Rect, page: &mut Buffer) {
    let mut secrets = app.inventory.iter().flat_map(|all| &all.secrets);
    let has_expiring = secrets.any(|secret| secret.expiry(Time::now()).is_some());
    let line = |name: &'static str, gap: &'static str, wide: bool| {
        let mut line = Line::from(vec![Span::styled(name, STRONG), state(app), " ".into()]);
        for (number, tab) in (1..).zip(Tab::ALL) {
            let here = tab == app.tab;
            let name = match (tab, app.sessions.len()) {
                _ if !wide && !here => String::new(),
                (Tab::Sessions, count @ 1..) => format!("Sessions ({count})"),
                (Tab::Secrets, _) if has_expiring => "Secrets (!)".to_owned(),
                _ => tab.name().to_owned(),
            };
            let style = if here { STRONG.add_modifier(Modifier::UNDERLINED) } else { PLAIN };
            line.push_span(Span::styled(format!("{gap} {number} "), FAINT));
            line.push_span(Span::styled(name, style));
        }
        line
    };
    let wide =
        [(" Sealpoint ", "  "), (" ", " "), (" ", "")].map(|(name, gap)| line(name, gap, true));
    let fitting = wide.into_iter().find(|line| line.width() <= area.width.into());
    fitting.unwrap_or_else(|| line(" ", "", false)).render(area, page);
}

fn waiting(app: &App<'_>) -> String {
    match app.cards.ids.len() {
        1 => "1 card waits".to_owned(),
        count => format!("{count} cards wait"),
    }
}

/// Announces waiting cards whenever the front one is not on screen.
fn banner(app: &App<'_>) -> Option<String> {
    if app.is_daemon_silent() {
        return Some(app.link.silence().to_owned());
    }
    if app.signed_out && !app.link.is_remote() {
        return Some("Signed out: the passphrase or the recovery code was changed".to_owned());
    }
    let way = match &app.overlay {
        Some(Overlay::Form(form))
            if !app.can_act() && !matches!(form.purpose, Purpose::Unlock(_)) =>
        {
            let saving =
                if app.link.is_remote() { "" } else { ", and saving asks for the passphrase" };
            return Some(format!("Locked. This form keeps its text{saving}"));
        }
        Some(Overlay::Form(form)) if form.purpose.card().is_some() => {
            let front = app
                .cards
                .front
                .as_ref()
                .filter(|front| Some(&front.card.id) == form.purpose.card());
            let own = front.map_or_else(
                || match form.purpose {
                    Purpose::Grant(..) => "This form's card is gone".to_owned(),
                    _ => "This form's card is gone. Saving still adds the action".to_owned(),
                },
                |front| format!("{} left for this card", card::left(&front.card)),
            );
            return Some(match app.cards.ids.len().saturating_sub(front.iter().len()) {
                0 => own,
                more => format!("{own} · {more} more waiting"),
            });
        }
        Some(_) if app.tab == Tab::Calls => "press Esc",
        Some(_) => "press Esc, then 1",
        None if app.tab != Tab::Calls => "press 1",
        None if app.cards.gap.is_some() => "press Enter",
        None => return None,
    };
    let oldest = app.cards.oldest()?;
    Some(format!("{} · {} left · {way} · {}", waiting(app), card::left(oldest), oldest.summary))
}

/// The front card takes the rows that it needs, then come the other cards, then the activity.
fn calls(app: &mut App<'_>, mut bounds: Rect, page: &mut Buffer) {
    let shrink = |bounds: &mut Rect, rows: u16| {
        (bounds.y, bounds.height) = (bounds.y + rows, bounds.height.saturating_sub(rows));
    };
    if let Some((_, name)) = &app.cards.gap {
        list::explain(GONE, &[name], Rect { height: 3, ..bounds }, page);
        shrink(&mut bounds, 3);
    }
    let taken = app.cards.draw(bounds, page);
    shrink(&mut bounds, taken);
    for card in app.cards.others().take(bounds.height.into()) {
        let left = Span::styled(format!("  {:>7}  ", card::left(card)), STRONG);
        let summary =
            wrap::cell(&card.summary, usize::from(bounds.width).saturating_sub(left.width() + 2));
        style::put([Line::from(vec![left, summary.into()])], bounds, page);
        shrink(&mut bounds, 1);
    }
    let activity = tabs::list(app);
    if app.cards.ids.is_empty() && app.cards.gap.is_none() {
        activity.draw(app.chosen.as_deref(), bounds, page);
    } else if bounds.height >= 4 && !activity.rows.is_empty() {
        activity.draw(None, bounds, page);
    }
}

fn footer(app: &App<'_>, area: Rect, page: &mut Buffer) {
    let mut always = match (&app.overlay, app.state) {
        (Some(Overlay::Form(_)), State::Open) => vec![("Ctrl-L", "lock")],
        (Some(Overlay::Form(_)), _) => vec![("Ctrl-C", "quit")],
        (_, State::Open) if app.signed_out => vec![("u", "sign in"), ("l", "lock"), ("q", "quit")],
        // A card's own keys need the row.
        (None, State::Open) if app.tab != Tab::Calls || app.cards.front.is_none() => {
            vec![("l", "lock"), ("d", "leave open"), ("q", "quit")]
        }
        (_, State::Open) => vec![("l", "lock"), ("q", "quit")],
        _ => vec![("u", "unlock"), ("q", "quit")],
    };
    always.retain(|(key, _)| !(app.link.is_remote() && matches!(*key, "u" | "d")));
    let line = |hints: &Hints| {
        Line::from_iter(hints.iter().flat_map(|(key, effect)| {
            [Span::styled(format!(" {key}"), STRONG), Span::raw(format!(" {effect} "))]
        }))
    };
    let (always, mut hints) = (line(&always), hints(app));
    while line(&hints).width() + always.width() > area.width.into() && hints.pop().is_some() {}
    line(&hints).render(area, page);
    always.right_aligned().render(area, page);
}

/// The most needed first, since a narrow window drops the last.
fn hints(app: &App<'_>) -> Hints {
    let (choose, views) = (("↑↓", "choose"), ("Tab", "next view"));
    match (&app.overlay, app.tab, &app.cards.front) {
        (Some(Overlay::Form(form)), ..) if form.sent => vec![("Esc", "close")],
        (Some(Overlay::Form(form)), ..) => {
            let enter = match form.purpose {
                _ if !form.is_at_end() => "next",
                Purpose::Unlock(_) if app.state == State::Open => "sign in",
                Purpose::Unlock(_) => "unlock",
                Purpose::Grant(..) => "approve",
                _ => "save",
            };
            let mut hints = vec![("Enter", enter), ("Esc", "cancel")];
            hints.extend((form.fields.len() > 1).then_some(("↑↓", "field")));
            hints.extend((!form.fields.is_empty()).then_some(("Ctrl-U", "clear")));
            hints
        }
        (Some(Overlay::Presets { .. }), ..) => vec![("Enter", "next"), ("Esc", "cancel"), choose],
        (None, Tab::Calls, Some(front)) => {
            let (card, mut hints) = (&front.card, Vec::new());
            if front.armed {
                hints.push(match &card.proposal {
                    _ if card.needs_passkey => ("sp console", "approves"),
                    _ if !front.all_seen => ("Space", "read on"),
                    Some(_) => ("y", "enter the value"),
                    None => ("y", "approve"),
                });
                hints.push(("n", "deny"));
                let grants = front.all_seen && !card.needs_passkey && card.grant.is_some();
                hints.extend(card.similar().filter(|_| grants).map(|_| ("s", "all similar")));
                hints.extend(grants.then_some(("t", "for a time")));
                hints.extend(front.scrolls().then_some(("↑↓", "scroll")));
                hints.extend((app.cards.ids.len() > 1).then_some(("←→", "cards")));
            }
            hints
        }
        (None, Tab::Calls, None) if !app.cards.ids.is_empty() => vec![("Enter", "next card")],
        _ if !app.can_act() => vec![views],
        (None, Tab::Calls, None) if app.calls.listed.is_empty() => {
            vec![("a", "add an action"), views]
        }
        (None, Tab::Calls, None) => vec![("↑↓", "details"), views],
        (None, Tab::Sessions, _) if app.sessions.is_empty() => vec![views],
        (None, Tab::Sessions, _) => vec![("r", "revoke"), choose, views],
        (None, Tab::Actions, _) => vec![("a", "add an action"), choose, views],
        (None, Tab::Secrets, _) => vec![("a", "add a secret"), choose, views],
        (None, Tab::Limits | Tab::Settings, _) => vec![choose, views],
    }
}
